"""Returns more layers to FP16 when a calibrated engine agrees too little, and describes the mix."""

import math
from collections.abc import Iterator, Sequence

from trt_agent.findings import Finding, info, warning
from trt_agent.pipeline.attempts import AttemptResult
from trt_agent.pipeline.prepare import Prepared
from trt_agent.report import Recipe

_MAX_ATTEMPTS = 6
_LARGEST_STEP, _SMALLEST_STEP = 0.5, 0.9
"""The part of a calibration's error that the next one may have."""
_LITTLE = 0.5


def return_layers_to_fp16(prepared: Prepared, attempts: Sequence[AttemptResult]) -> Recipe | None:
    """The gate's agreement says how much less error is needed. The CPU chooses the layers."""
    last = attempts[-1]
    if not last.calibration or not last.gate or not _loses_too_much(prepared, last):
        return None
    if not (prepared.int8 and prepared.int8.files) or len(attempts) >= _MAX_ATTEMPTS:
        return None
    # The answers that are lost grow about as the square of the error.
    allowed, lost = 1 - (prepared.context.min_agreement or 0), 1 - (last.agreement or 0)
    step = (
        min(max(math.sqrt(allowed / lost), _LARGEST_STEP), _SMALLEST_STEP)
        if lost
        else _LARGEST_STEP
    )
    return last.config.recipe.model_copy(update={"max_int8_error": step * last.calibration.error})


def _loses_too_much(prepared: Prepared, attempt: AttemptResult) -> bool:
    """Return True if the engine's rounding loses too many answers."""
    if attempt.gate and not attempt.passed:
        # NaN or another type is a fault of the engine. Rounding can't cause it.
        kinds = {m.kind for each in attempt.gate.trial.results.values() for m in each.mismatches}
        return attempt.cause.name == "accuracy-loss" and kinds <= {"different"}
    # With few samples an agreement under the limit passes, but a better one may exist.
    return bool(prepared.int8 and not prepared.int8.kept and attempt.is_under_limit)


def describe_calibration(prepared: Prepared, attempt: AttemptResult) -> Iterator[Finding]:
    if not (calibration := attempt.calibration) or not (layers := attempt.config.int8_layers):
        return
    count, spared = len(calibration.inputs), calibration.fp16_layers
    share = sum(layer.share for layer in layers.values())
    message = (
        f"Calibrated on {count} file{'s' * (count != 1)}. INT8 runs {len(layers)} "
        f"layer{'s' * (len(layers) != 1)}, with {share:.0%} of the multiply-adds."
    )
    if spared:
        stay = "layer stays" if len(spared) == 1 else "layers stay"
        message += f" To keep the agreement, {len(spared)} {stay} in FP16, the worst first."
    if share < _LITTLE and prepared.spec.precision == "int8":
        fix = "Set `precision: auto` to measure whether this is faster than FP16."
        yield warning("calibrated", message, fix, spared)
    else:
        yield info("calibrated", message, evidence=spared)
