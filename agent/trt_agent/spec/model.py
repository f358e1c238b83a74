"""A model's spec: how to build its engine, and how to verify it."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, model_validator

from trt_agent.findings import CODES
from trt_agent.spec.durations import Duration
from trt_agent.spec.shapes import Profile, Shape
from trt_agent.spec.sizes import Size, Workspace
from trt_agent.spec.validation import AnyCase, LocalPath, OneOrMany, Strict, suggest

BackendName = Literal["tensorrt", "tensorrt-rtx", "onnxruntime"]
BackendChoice = Literal["auto", BackendName]
Precision = Literal["fp32", "fp16", "int8"]
PrecisionChoice = Literal[Precision, "auto"]
Tiling = Literal["none", "fast", "moderate", "full"]
Task = Literal["classify", "detect", "segment", "embed", "tensor"]
IoType = Literal["fp32", "fp16", "int32", "int64", "uint8", "bool"]
Repair = Literal[
    "instance-norm-rewrite",
    "fp32-layers",
    "no-tiling",
    "static-profiles",
    "fp32",
    "weight-streaming",
]

PerChannel = Annotated[tuple[float, ...], OneOrMany, Field(min_length=1, max_length=4)]


def _check_accepted_code(code: str) -> str:
    if code not in CODES:
        raise ValueError(f"{code!r} is not a finding code: {suggest(code, CODES)}")
    if CODES[code].crash:
        raise ValueError(f"{code} is a crash, and can't be accepted: remove it from accept")
    return code


def _check_fraction(value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"{value:g} is not between 0 and 1: write 0.95 for 95%")
    return value


class Preprocess(Strict):
    """How an image becomes an input: `(pixel * scale - mean) / std`."""

    fit: Annotated[Literal["resize", "letterbox"], AnyCase] = "resize"
    color: Annotated[Literal["rgb", "bgr"], AnyCase] = "rgb"
    scale: float = 1 / 255
    mean: PerChannel = (0.0,)
    std: PerChannel = (1.0,)
    sample_rate: int = Field(16000, ge=1000, le=384000)
    """The rate in Hz that a WAV file is converted to."""

    @model_validator(mode="after")
    def _std_is_not_zero(self) -> "Preprocess":
        if 0 in self.std:
            raise ValueError("std is 0, and it is a divisor: leave it out, or write 1")
        return self


class Tolerance(Strict):
    """How far an output may be from the reference. The defaults depend on the precision."""

    atol: float | None = Field(None, ge=0)
    rtol: float | None = Field(None, ge=0)
    iou: float | None = Field(None, gt=0, le=1)
    score_margin: float | None = Field(None, ge=0)


class BuildSpec(Strict):
    """The settings that affect the engine. Changing any of them needs a new build."""

    precision: Annotated[PrecisionChoice, AnyCase] = "fp32"
    workspace: Workspace | None = None
    shapes: Annotated[tuple[Profile, ...], OneOrMany, Field(max_length=64)] = ()
    optimization_level: int | None = Field(None, ge=0, le=5)
    tiling_level: Annotated[Tiling, AnyCase] | None = None
    tf32: bool = True
    strongly_typed: bool = False
    fp32_layers: Annotated[tuple[str, ...], OneOrMany] = ()
    input_types: Annotated[tuple[Annotated[IoType, AnyCase], ...], OneOrMany] = ()
    output_types: Annotated[tuple[Annotated[IoType, AnyCase], ...], OneOrMany] = ()
    dla_core: int | None = Field(None, ge=0)
    gpu_fallback: bool = True
    gpu_budget: Size | None = None
    allow: Annotated[tuple[Annotated[Repair, AnyCase], ...], OneOrMany] = ()


class GateSpec(Strict):
    """The settings of the gate. A change to any of them verifies again without building."""

    multiple_of: dict[str, Shape] = Field(default_factory=dict)
    preprocess: Preprocess = Preprocess()
    tolerance: Tolerance = Tolerance()
    task: Annotated[Task, AnyCase] | None = None
    min_agreement: Annotated[float, AfterValidator(_check_fraction)] | None = None
    value: dict[str, float] = Field(default_factory=dict)
    """The number that fills an input in every test, by the input's name."""
    max_slowdown: float | None = Field(None, ge=1)
    sweep_time_limit: Duration = 600.0
    accept: Annotated[
        tuple[Annotated[str, AnyCase, AfterValidator(_check_accepted_code)], ...], OneOrMany
    ] = ()


class PortableSpec(GateSpec, BuildSpec):
    """Every setting that names nothing on the local machine, and so may arrive over HTTP."""

    host_budget: Size | None = None
    timeout: Duration = 4 * 3600.0


class ModelSpec(PortableSpec):
    onnx: LocalPath | None = None
    reference: LocalPath | None = None
    """The float model that a quantised one is compared with."""
    samples: Annotated[tuple[LocalPath, ...], OneOrMany] = ()
    plugins: Annotated[tuple[LocalPath, ...], OneOrMany] = ()
    calibration_cache: LocalPath | None = None
    calibrate: Annotated[tuple[LocalPath, ...], OneOrMany] = ()
    """The inputs that set the INT8 scales. Without any, a part of the samples does."""

    @property
    def may_calibrate(self) -> bool:
        """True if a float model is given Q/DQ nodes. The DLA takes none."""
        takes_qdq = self.dla_core is None and not self.calibration_cache
        return self.precision in ("int8", "auto") and takes_qdq
