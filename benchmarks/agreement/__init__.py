"""The table of trained models and seeded faults. docs/evaluation.md says how to run it."""
