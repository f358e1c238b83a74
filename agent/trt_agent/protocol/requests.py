"""The requests that a worker accepts. Each names the events that answer it."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal

from trt_agent.findings import Frozen
from trt_agent.protocol.cases import Case, Data, Place, ScoredCase
from trt_agent.protocol.model import ModelFile, ModelInfo
from trt_agent.report import Int8Layer, Recipe
from trt_agent.spec.model import BackendChoice, BackendName, Precision, Task, Tiling
from trt_agent.spec.shapes import Profile


class Request(Frozen):
    pass


class IdentifyRequest(Request):
    """Answered by Machine."""

    backend: BackendChoice


class InspectRequest(Request):
    """Answered by ModelInfo, then by Machine if a backend is named."""

    model: ModelFile
    fp32_layers: tuple[str, ...] = ()
    samples: tuple[Path, ...] = ()
    backend: BackendChoice | None = None


class PreviewRequest(Request):
    """Rewrite a model for a TensorRT that need not be installed.

    Answered by WorkingShapes if the model runs at one of several candidates, by Rewritten, and by
    FindingEmitted for each fault that is left.
    """

    model: ModelFile
    info: ModelInfo
    backend: BackendName
    version: str
    candidates: tuple[Profile, ...]
    values: dict[str, float]
    folder: Path


class BuildRequest(Request):
    """Answered by Rewritten, WorkspaceSet, then Progress and GpuUse until the engine is written."""

    backend: BackendName
    model: ModelFile
    engine: Path
    folder: Path
    precision: Precision
    profiles: tuple[Profile, ...]
    recipe: Recipe
    tiling_level: Tiling | None = None
    tf32: bool = True
    strongly_typed: bool = False
    dla_core: int | None = None
    gpu_fallback: bool = True
    plugins: tuple[Path, ...] = ()
    calibration_cache: Path | None = None
    int8_layers: dict[str, Int8Layer] | None = None
    """The layers to give Q/DQ nodes, by name. The others run in FP16."""
    timing_cache: Path | None = None
    """Read if it is there, and written after the build."""
    gpu_budget: int | None = None
    tactic_dram: int | None = None
    our_allocator: bool = True
    """False only where `selftest` compares it with TensorRT's own."""
    save_onnx: Path | None = None
    """Where to write the graph that the parser is given."""


class EngineHandle(Frozen):
    """An engine file, and how to load it."""

    path: Path
    backend: BackendName
    plugins: tuple[Path, ...] = ()
    dla_core: int | None = None
    gpu_budget: int | None = None
    our_allocator: bool = True

    def sanitizer_advice(self, tool: str) -> str:
        plugins = "".join(f" --staticPlugins={path}" for path in self.plugins)
        return (
            "To find the kernel, keep the engine with `verify: false` and run "
            f"`compute-sanitizer --tool {tool} trtexec --loadEngine=ENGINE{plugins}`."
        )


class DescribeRequest(Request):
    """Answered by ModelInfo and Interface, as far as the engine alone can tell."""

    engine: EngineHandle
    samples: tuple[Path, ...] = ()


class Tolerances(Frozen):
    """The tolerances of a comparison, with every default filled in."""

    atol: float
    rtol: float
    iou: float
    score_margin: float
    task: Task | None = None
    """The task that decides how outputs are compared. None lets the comparison infer it."""

    @property
    def step(self) -> float:
        """The relative error of rounding a value a few times: 0.2% in FP16."""
        return self.rtol / 25


class ReferenceRequest(Request):
    """Store reference outputs. Answered by a ReferenceResult for each case, and by RowsTested."""

    source: ModelFile | EngineHandle | None
    """What computes the outputs. None means the expected outputs that came with the samples."""
    data: Data
    limits: Tolerances
    tileable: tuple[Case, ...]
    """If rows are independent, only the basis of each of these is computed."""
    exact: tuple[Case, ...]
    rows_independent: bool | None = None
    """None asks the worker to test it, if that could save work."""
    optional: tuple[Case, ...] = ()
    """Tileable cases, of which as many are computed as cost little."""
    outputs_only: bool = False
    max_bytes: int | None = None
    """No case is started once the folder holds this much."""


class Scoring(Frozen):
    """The cases over which agreement is measured, and the folders of outputs to score against."""

    cases: tuple[ScoredCase, ...]
    folders: tuple[Path, ...]
    """The first that has a case's outputs is used. A case that none has is left out."""
    is_separate: bool = False
    """The outputs come from a float model, and not from the model that was built."""
    active: Path | None = None

    def without(self, failed: Collection[Case]) -> "Scoring":
        cases = tuple(each for each in self.cases if each.case not in failed)
        return self.model_copy(update={"cases": cases})


class RunRequest(Request):
    """Runs an engine.

    Answered by Interface, by CaseStarted and CaseResult for each case, by CaseScored for each
    scored case and then Coverage, and last by DeterminismResult and LatencyResult.
    """

    engine: EngineHandle
    data: Data
    limits: Tolerances
    cases: tuple[Case, ...]
    optional_cases: tuple[Case, ...] = ()
    optional_seconds: float = 0
    """No optional case starts after this many seconds."""
    usual: Case | None = None
    """The case to time the engine at, after the others."""
    probe: bool = False
    """Whether to test determinism there too."""
    scoring: Scoring | None = None


class RangesRequest(Request):
    """Answered by Ranges."""

    model: ModelFile
    data: Data
    cases: tuple[Case, ...]
    kept: tuple[str, ...]
    """Nodes that are in FP32 already."""


class SizeRuleRequest(Request):
    """Find sizes near a failing case at which the model works. Answered by SizeRule, if any is."""

    model: ModelFile
    data: Data
    case: Case
    suspects: tuple[tuple[tuple[Place, ...], ...], ...]
    """Groups of axes to try in turn. An axis is the places that must have the same size."""


BuiltIn = Literal["classifier", "instance-norm", "overflow", "convolutions", "ballast"]


class WriteModelRequest(Request):
    path: Path
    name: BuiltIn
    weight_bytes: int = 0
