"""Exports packages, imports them, and pulls them from a registry."""
