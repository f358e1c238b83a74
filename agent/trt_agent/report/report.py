"""The report itself. Its JSON is public: add fields, and change none."""

from typing import Literal

from trt_agent.findings import Finding, Frozen
from trt_agent.report.accuracy import Accuracy, GateLimits
from trt_agent.report.calibration import Calibration
from trt_agent.report.engine import (
    EngineFile,
    Interface,
    Platform,
    Recipe,
    Rewrite,
    ShapeSource,
    Source,
)
from trt_agent.report.memory import Memory
from trt_agent.spec.model import Precision, Repair

CheckName = Literal["workspace", "log", "shapes", "accuracy", "determinism", "interface", "latency"]


class Check(Frozen):
    name: CheckName
    result: Literal["passed", "failed", "skipped"]
    detail: str
    """What was tested, or why it was skipped."""


class WorkspaceSummary(Frozen):
    requested_bytes: int | None = None
    effective_bytes: int | None = None


class WorkspaceAudit(Frozen):
    applied_bytes: int | None = None
    effective_bytes: int | None = None
    """The limit read back from the builder."""
    scratch_bytes: int | None = None
    """The scratch memory that TensorRT logged."""
    tactics_skipped: int | None = None


class Attempt(Frozen):
    repairs: tuple[Repair | Rewrite, ...] = ()
    workspace: WorkspaceAudit = WorkspaceAudit()
    optimization_level: int | None = None
    seconds: float | None = None
    findings: tuple[Finding, ...] = ()
    precision: Precision | None = None
    agreement: float | None = None
    latency_seconds: float | None = None
    int8_share: float | None = None
    """The part of the multiply-adds that calibration put in INT8."""
    engine_bytes: int | None = None
    memory_bytes: int | None = None
    """The peak while the engine ran: on the GPU, or on the host with the CPU backend."""
    outcome: str | None = None
    """kept, slower, the code of the finding that ruled it out, or passed in a cancelled job. Only
    the best attempt at each precision or mix has one."""


class ShapeResult(Frozen):
    profile: int
    shapes: dict[str, tuple[int, ...]]
    result: Literal["passed", "wrong", "crashed", "incompatible", "left-out"]
    compared: bool = False
    """Whether the output was compared with a reference, or the shape was only run."""


class Latency(Frozen):
    p50_seconds: float | None = None
    p99_seconds: float | None = None
    method: Literal["cuda-graph", "enqueue", "cpu"] | None = None
    runs: int | None = None
    shapes: dict[str, tuple[int, ...]] | None = None


class Report(Frozen):
    schema_version: Literal[1] = 1
    status: Literal["verified", "unverified", "failed"]
    backend: str | None = None
    inputs: Literal["generated", "real"] | None = None
    engine: EngineFile | None = None
    workspace: WorkspaceSummary = WorkspaceSummary()
    memory: Memory = Memory()
    attempts: tuple[Attempt, ...] = ()
    checks: tuple[Check, ...] = ()
    latency: Latency = Latency()
    findings: tuple[Finding, ...] = ()

    key: str | None = None
    """Hashes what was asked for and where. Equal keys need no new build."""
    gate_key: str | None = None
    """Hashes the samples and the gate's settings. Equal keys need no new verification."""
    seconds: float | None = None
    precision: Precision | None = None
    platform: Platform | None = None
    source: Source | None = None
    interface: Interface | None = None
    recipe: Recipe | None = None
    reference: Literal["onnxruntime", "samples", "fp32-engine"] | None = None
    shapes: tuple[ShapeResult, ...] = ()
    shapes_from: ShapeSource | None = None
    """What gave the shapes that the spec left out. If the samples did, they shaped the engine."""
    accuracy: Accuracy | None = None
    limits: GateLimits = GateLimits()
    calibration: Calibration | None = None
    """The samples that it names were not used to judge any engine of this build."""
    created_at: float | None = None
    """Seconds since 1970, at the end of the job."""
    device: str | None = None
    """The machine's host name, and its board if that is known."""

    @property
    def kept_attempt(self) -> Attempt | None:
        """The attempt that built the engine. In a report of release 0.1 it is the last."""
        kept = (each for each in self.attempts if each.outcome == "kept")
        return next(kept, self.attempts[-1] if self.attempts else None)
