"""What a worker finds out about a model and about the machine."""

import re
from pathlib import Path
from typing import Literal

from trt_agent.findings import Finding, Frozen
from trt_agent.report import Platform, Tensor
from trt_agent.spec.model import IoType

Content = Literal[
    "noise", "indices", "mask", "padding", "zeros", "segments", "positions", "image-size"
]
"""What an input holds. A mask is 1 where there is data, and padding is 1 where there is none."""

_QUANTISING = re.compile("(Dynamic)?Quantize.*|QLinear.*|QGemm|(MatMul|Conv)Integer.*")


class ModelFile(Frozen):
    """An ONNX file, and the types that its inputs and outputs are to have."""

    path: Path
    input_types: tuple[IoType, ...] = ()
    output_types: tuple[IoType, ...] = ()
    as_float: bool = False
    """Whether a reference is computed with the quantisation taken out."""


class Input(Tensor):
    content: Content = "noise"
    """What a valid generated value looks like."""
    limit: int | None = None
    """For indices, the number of rows in the table that they index."""

    def can_hold(self, value: float) -> bool:
        if "float" in self.dtype:
            return abs(value) <= (65504 if self.dtype == "float16" else 3e38)
        bits = int(re.sub(r"\D", "", self.dtype) or 1)
        low = -(1 << bits - 1) if self.dtype.startswith("int") else 0
        return value % 1 == 0 and low <= value < low + (1 << bits)


class Ranking(Frozen):
    """An output holds the indices of the best entries of the tensor `scores`, along `axis`."""

    scores: str
    axis: int
    paired: bool = False
    """The sorted scores are an output too, so each index must be in the position of its score."""


class Output(Tensor):
    selected: bool = False
    """Sorting, suppression or a threshold chose its rows, so their order and count may vary."""
    sorted: bool = False
    """It holds a sort's keys. They are stable, but the rows that they belong to may swap."""
    decided: bool = False
    """Floats chosen by a threshold, an ArgMax or a router. A few may flip, and none may drift."""
    ranking: Ranking | None = None
    rounded: bool = False
    """Integers rounded from floats, which may therefore have the error of floats."""
    last_operator: str | None = None
    """The operator that computes it, apart from a bias, a reshape or a rounding."""


class Branch(Frozen):
    """One side of an If."""

    name: str
    inputs: tuple[str, ...]
    """The inputs whose values decide whether it runs."""
    parent: int | None = None
    """The index of the branch that it is inside."""


class SampleInfo(Frozen):
    name: str
    shapes: dict[str, tuple[int, ...]]
    """Empty for an image or a sound, which is fitted to any shape."""
    is_image: bool = False


class ModelInfo(Frozen):
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    has_graph: bool = True
    """False if only an engine was seen, so that what each output is must be guessed."""
    operators: frozenset[str] = frozenset()
    random_nodes: tuple[str, ...] = ()
    thresholds: tuple[float, ...] = ()
    """The scores below which the graph drops a detection."""
    suppression_overlap: float | None = None
    """The least overlap at which the graph lets one detection suppress another."""
    weight_files: tuple[str, ...] = ()
    weight_bytes: int = 0
    fp32_weight_bytes: int = 0
    has_half: bool = False
    """Some weight, input or output is a 16-bit float already."""
    fp32_nodes: tuple[str, ...] = ()
    """The nodes that the spec's `fp32_layers` name."""
    opset: int | None = None
    reference_caveat: str | None = None
    """Why ONNX Runtime runs a rewritten form of the model, if it can't load the model itself."""
    metadata: dict[str, str] = {}  # noqa: RUF012
    samples: tuple[SampleInfo, ...] = ()
    unused_samples: dict[str, str] = {}  # noqa: RUF012
    """The path of each sample that is left out, and why."""
    weight_rounding: float | None = None
    """The typical relative error of its 8-bit weights, if it has any."""
    branches: tuple[Branch, ...] = ()
    switches: dict[str, tuple[float, ...]] = {}  # noqa: RUF012
    """The values to try for each input that the graph compares with constants."""

    @property
    def quantises_activations(self) -> bool:
        """True for Q/DQ, QOperator and dynamic quantisation, and False for weights alone."""
        return any(_QUANTISING.fullmatch(operator) for operator in self.operators)

    @property
    def has_coarse_weights(self) -> bool:
        """True if its 8-bit weights are rounded by over 3%. A scale for each channel gives 1%."""
        return (self.weight_rounding or 0) > 0.03

    @property
    def is_quantised(self) -> bool:
        return "DequantizeLinear" in self.operators

    @property
    def is_float(self) -> bool:
        return not self.is_quantised and not self.quantises_activations


class Capabilities(Frozen):
    """What a backend can do. Versions are no guide: TensorRT-RTX 1.4 is newer than TensorRT 10."""

    builds_on_gpu: bool = False
    workspace: bool = False
    precision_flags: bool = False
    """FP16 and INT8 can be asked of the builder. Otherwise precision must be in the graph."""
    strong_typing: bool = False
    weight_streaming: bool = False
    tiling: bool = False
    plugins: bool = False
    calibration: bool = False
    progress: bool = False
    streamed_plan: bool = False
    mapped_weights: bool = False


class Machine(Frozen):
    platform: Platform
    capabilities: Capabilities
    dla_cores: int = 0
    integrated: bool = False
    """The GPU shares the machine's memory, as on a Jetson."""
    gpu_total_bytes: int | None = None
    gpu_free_bytes: int | None = None
    gpu_problem: Finding | None = None
    """Why no engine can run here."""
