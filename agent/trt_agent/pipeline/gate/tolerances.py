"""How far an engine's output may be from the reference."""

from trt_agent.protocol.model import ModelInfo
from trt_agent.protocol.requests import Tolerances
from trt_agent.spec.model import BackendName, ModelSpec, Precision

_DEFAULTS: dict[Precision, Tolerances] = {
    "fp32": Tolerances(atol=1e-4, rtol=0.005, iou=0.95, score_margin=0.005),
    "fp16": Tolerances(atol=2e-3, rtol=0.05, iou=0.8, score_margin=0.05),
    "int8": Tolerances(atol=2e-2, rtol=0.2, iou=0.6, score_margin=0.15),
}
_QUANTISED_AGREEMENT = 0.95


def lowest_precision(spec: ModelSpec, model: ModelInfo, is_calibrated: bool) -> Precision:
    """Return the precision whose limits apply. Every candidate of `auto` takes the same test."""
    if is_calibrated or model.quantises_activations:
        return "int8"
    if spec.precision != "auto":
        return spec.precision
    return "int8" if spec.calibration_cache or model.is_quantised else "fp16"


def tolerances_for(
    precision: Precision, spec: ModelSpec, model: ModelInfo, backend: BackendName
) -> Tolerances:
    """Return a model's tolerances. They depend on no attempt, so no attempt can loosen them."""
    # TF32 has FP16's mantissa. And a model that is itself in FP16 is no more exact than that.
    uses_tf32 = spec.tf32 and backend != "onnxruntime"
    if precision == "fp32" and (uses_tf32 or model.has_half):
        precision = "fp16"
    own = spec.tolerance.model_dump(exclude_none=True)
    return _DEFAULTS[precision].model_copy(update=own | {"task": spec.task})


def min_agreement_for(precision: Precision, spec: ModelSpec) -> float | None:
    """Return the least agreement that passes, or None if only the tolerances decide."""
    default = _QUANTISED_AGREEMENT if precision == "int8" else None
    return default if spec.min_agreement is None else spec.min_agreement
