"""Signed packages: their format, their signatures, their files and the registry.

`signing` and `registry` load large libraries, so only the CLI and workers import them.
"""
