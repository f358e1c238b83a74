"""Builds and verifies engines. This package makes the decisions, and workers do the work.

A build is `prepare`, then `attempts` that `strategies` choose, then `reporting`. Every call blocks,
and runs one worker at a time. Nothing is stored here: the caller keeps what it wants.
"""

from trt_agent.pipeline.building import build
from trt_agent.pipeline.builtin import builtin_model, guess_shapes
from trt_agent.pipeline.preflight import identify, inspect, weight_files
from trt_agent.pipeline.verifying import health, record_references, verify, verify_imported
from trt_agent.runner.job import Job, Known, Outcome

__all__ = [
    "Job",
    "Known",
    "Outcome",
    "build",
    "builtin_model",
    "guess_shapes",
    "health",
    "identify",
    "inspect",
    "record_references",
    "verify",
    "verify_imported",
    "weight_files",
]
