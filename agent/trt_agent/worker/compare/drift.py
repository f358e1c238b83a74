"""Measures an output against a tighter limit than its tolerance: the error of healthy engines."""

import numpy as np

from trt_agent.protocol.requests import Tolerances
from trt_agent.worker.compare.numeric import PEAK_ALLOWANCE, Excess, rms_of, without_masks
from trt_agent.worker.compare.probabilities import is_bounded, softmax_axis
from trt_agent.worker.data import Array

_VALUES = 0.3  # times rtol: 1.5% in FP16
_SCORES = 0.6  # a sigmoid makes an error larger
_FAINT = 0.2
_LOG_FLOOR = 1e-6  # FP16 has only 16 steps below this


def drifts_of(
    expected: Array, actual: Array, limits: Tolerances, *, are_classes: bool = False
) -> list[Excess]:
    """Return the errors of a float output, each beside the most that a healthy engine has."""
    expected, actual = without_masks(expected, actual, limits)
    if (axis := softmax_axis(expected)) is not None:
        return _of_softmax(expected, actual, axis, limits)
    drifts = _of_values(expected, actual, limits)
    if are_classes and is_bounded(expected) and expected.all():  # a sigmoid for each class
        drifts.append(_of_rare_classes(expected, actual, limits))
    return drifts


def _of_values(expected: Array, actual: Array, limits: Tolerances) -> list[Excess]:
    error = np.abs(actual - expected)
    if is_bounded(expected):
        # A few unsure scores hold most of the error, so only the clear ones count.
        clear = expected > max(expected.max() / 2, _FAINT)
        if not clear.any():
            return []
        allowed = limits.atol + _SCORES * limits.rtol * float(np.median(expected[clear]))
        return [
            Excess("the typical error of a high score", float(np.median(error[clear])), allowed)
        ]
    # An offset that all values share is no part of their scale, except that it costs precision.
    centred, floor = expected - expected.mean(), limits.atol + limits.step * abs(expected.mean())
    rtol = _VALUES * limits.rtol
    scale = float(rms_of(centred)) if expected.size > 1 else abs(expected.item())
    largest = PEAK_ALLOWANCE * (floor + rtol * max(float(np.abs(centred).max()), scale))
    return [
        Excess("the RMS error", float(rms_of(error)), floor + rtol * scale),
        Excess("the largest error", float(error.max()), largest),
    ]


def _of_softmax(expected: Array, actual: Array, axis: int, limits: Tolerances) -> list[Excess]:
    total = float(np.abs(actual.sum(axis) - expected.sum(axis)).max())
    allowed = limits.atol + _VALUES * limits.rtol
    return [
        _of_rare_classes(expected, actual, limits),
        Excess("the error in the sum of the probabilities", total, allowed),
    ]


def _of_rare_classes(expected: Array, actual: Array, limits: Tolerances) -> Excess:
    """Compare logarithms, so that a rare class counts as much as the top one."""
    ours, theirs = (np.log(np.maximum(each, 0) + _LOG_FLOOR) for each in (expected, actual))
    largest, allowed = float(np.abs(theirs - ours).max()), 0.1 + 10 * limits.rtol
    return Excess("the largest error in the logarithm of a probability", largest, allowed)
