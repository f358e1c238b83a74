"""The record of a build or a check. The pipeline writes it; the store, CLI and daemon read it."""

from trt_agent.report.accuracy import (
    GATE_VERSION,
    Accuracy,
    Box,
    GateLimits,
    OutputError,
    Overlay,
    Picture,
    WorstSample,
)
from trt_agent.report.calibration import Calibration, Int8Layer, LayerKind, Residual
from trt_agent.report.engine import (
    EngineFile,
    Interface,
    Platform,
    Recipe,
    Rewrite,
    ShapeSource,
    Source,
    Tensor,
)
from trt_agent.report.memory import AllocatorUse, Budgets, Memory, MemorySample
from trt_agent.report.report import (
    Attempt,
    Check,
    CheckName,
    Latency,
    Report,
    ShapeResult,
    WorkspaceAudit,
    WorkspaceSummary,
)

__all__ = [
    "GATE_VERSION",
    "Accuracy",
    "AllocatorUse",
    "Attempt",
    "Box",
    "Budgets",
    "Calibration",
    "Check",
    "CheckName",
    "EngineFile",
    "GateLimits",
    "Int8Layer",
    "Interface",
    "Latency",
    "LayerKind",
    "Memory",
    "MemorySample",
    "OutputError",
    "Overlay",
    "Picture",
    "Platform",
    "Recipe",
    "Report",
    "Residual",
    "Rewrite",
    "ShapeResult",
    "ShapeSource",
    "Source",
    "Tensor",
    "WorkspaceAudit",
    "WorkspaceSummary",
    "WorstSample",
]
