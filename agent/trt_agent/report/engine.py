"""Describes an engine: its file, its tensors, its platform, its source and its recipe."""

from typing import Literal

from pydantic import Field

from trt_agent.findings import Frozen
from trt_agent.report.calibration import LayerKind
from trt_agent.spec.model import BackendName, Precision, Repair
from trt_agent.spec.shapes import Profile

Rewrite = Literal[
    "shared-symbols",
    "opset-raised",
    "quantized-operators",
    "dequantize",
    "fused-operators",
    "function-operators",
    "recurrent-layout",
    "constant-inputs",
    "constant-folding",
    "cast-like",
    "infinite-clip",
    "trilu-offset",
    "pool-ceil-mode",
    "grid-sample-mode",
    "grid-sample-gather",
    "opset-lowered",
]
"""A repair that changes the graph before the parser reads it."""
ShapeSource = Literal["samples", "metadata"]


class EngineFile(Frozen):
    path: str
    sha256: str
    bytes: int


class Tensor(Frozen):
    name: str
    dtype: str
    """The type's name in numpy."""
    dims: tuple[int | str, ...]
    """A dynamic axis is its symbol, or "?" if it has none."""
    is_shape: bool = False
    """An input whose values, not its dimensions, decide shapes."""

    @property
    def dynamic(self) -> bool:
        return self.is_shape or any(isinstance(size, str) for size in self.dims)


class Interface(Frozen):
    """The engine's contract with its application."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    profiles: tuple[Profile, ...] = ()


class Platform(Frozen):
    """Where an engine is built, and the only place where it is sure to load."""

    backend: BackendName
    version: str
    gpu: str | None = None
    sm: str | None = None
    sm_count: int | None = None
    """It is no part of the identity, which stored hashes hold. Only an import compares it."""
    cuda: str | None = None
    libraries: tuple[str, ...] = ()
    """Paths of the TensorRT and CUDA libraries really loaded."""

    @property
    def identity(self) -> str:
        return f"{self.backend} {self.version} on {self.gpu or 'no GPU'}, SM {self.sm or 'none'}"


class Source(Frozen):
    """The model that an engine was built from."""

    sha256: str
    weights: dict[str, str] = Field(default_factory=dict)
    """The hash of each external weights file, by its path from the ONNX file's folder."""
    metadata: dict[str, str] = Field(default_factory=dict)


class Recipe(Frozen):
    """What one attempt chose, beyond the spec. The one that worked is tried first next time."""

    precision: Precision | None = None
    """What `precision: auto` chose. None is the spec's own precision."""
    int8_only: LayerKind | None = None
    """The only kind of layer that a calibrated engine runs in INT8. None is both."""
    max_int8_error: float | None = None
    """The largest `Calibration.error` to accept, after an engine that agreed too little."""
    workspace_bytes: int | None = None
    optimization_level: int | None = None
    repairs: tuple[Repair | Rewrite, ...] = ()
    instance_norm_as_primitives: bool = False
    fp32_nodes: tuple[str, ...] = ()
    limits_lifted: bool = False
    """TACTIC_DRAM is not set, and there is no GPU budget unless the user set one."""
    reserve_lifted: bool = False
    """The build may use the memory that was kept for the application, unless the user set that."""
