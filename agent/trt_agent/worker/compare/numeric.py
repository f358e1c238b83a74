"""Compares two tensors element by element. Each channel is measured against its own scale."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trt_agent.protocol.requests import Tolerances
from trt_agent.spec.shapes import format_shape
from trt_agent.worker.data import Array

PEAK_ALLOWANCE = 8
"""A single element may be this many tolerances off. The average must be within one."""

_FEWEST_IN_A_CHANNEL = 4
_NARROW_RANGE = 16
_LINE_ALLOWANCE = 4
_PIXELS = 16  # coordinates go beyond this, and scores, logits and angles don't
_MAX_COORDINATES = 128  # a box and its key points
_MILDEST_MASK = -9e3  # BERT's is -10000
_MASKED_OUT = -6e4  # a mask's "minus infinity" is a different huge number in each precision


def is_float(values: Array) -> bool:
    return "float" in values.dtype.name


def falls(values: Array) -> bool:
    """Return True if each row is in falling order, as the scores of a top k are."""
    if not values.size or values.shape[-1:] <= (1,):
        return False
    return bool((values[..., 1:] <= values[..., :-1]).all())


def non_finite(expected: Array, actual: Array) -> str | None:
    """Describe any NaN or Inf where the reference has a number."""
    if not is_float(actual) or np.isfinite(actual).all():
        return None
    bad = ~np.isfinite(actual)
    if expected.shape == actual.shape:
        bad &= np.isfinite(expected) & ~_both_masked(expected, actual)
    elif not np.isfinite(expected).all():
        return None
    if not bad.any():
        return None
    nans = int(np.isnan(actual[bad]).sum())
    first = [int(index) for index in np.unravel_index(bad.argmax(), bad.shape)]
    return f"{nans} NaN and {int(bad.sum()) - nans} Inf in {bad.size} values, the first at {first}"


def wrong_shape(expected: Array, actual: Array) -> str:
    return f"has shape {format_shape(actual.shape)}, not {format_shape(expected.shape)}"


def compare_tensor(
    expected: Array, actual: Array, limits: Tolerances, batch: int = 1
) -> str | None:
    """Return what is wrong, or None."""
    if expected.shape != actual.shape:
        return wrong_shape(expected, actual)
    if not expected.size or np.array_equal(expected, actual):
        return None
    if not is_float(expected):
        return _compare_integers(expected, actual, limits)
    worst = worst_excess(expected, actual, limits, batch)
    return str(worst) if not worst.ratio <= 1 else None


def compare_rounded(expected: Array, actual: Array, limits: Tolerances, batch: int) -> str | None:
    """Compare floats that were rounded to integers. In a narrow range they count as labels."""
    if not expected.size or int(expected.max()) - int(expected.min()) <= _NARROW_RANGE:
        return compare_tensor(expected, actual, limits, batch)
    lenient = limits.model_copy(update={"atol": limits.atol + 1})
    return compare_tensor(expected.astype(np.float64), actual.astype(np.float64), lenient, batch)


@dataclass(frozen=True)
class Excess:
    """An error, and the error that is allowed."""

    what: str
    error: float
    allowed: float

    @property
    def ratio(self) -> float:
        return self.error / self.allowed if self.allowed else np.inf if self.error else 0.0

    def __str__(self) -> str:
        return f"{self.what} is {self.error:.3g}, and {self.allowed:.3g} is allowed"


def without_masks(expected: Array, actual: Array, limits: Tolerances) -> tuple[Array, Array]:
    """Return copies in float64, with 0 where both have the same NaN, Inf or masked-out value."""
    expected, actual = (np.atleast_1d(values).astype(np.float64) for values in (expected, actual))
    same = (expected == actual) & np.isinf(expected) | np.isnan(expected) & np.isnan(actual)
    same |= _both_masked(expected, actual)
    with np.errstate(invalid="ignore"):
        same |= (
            (expected <= _MILDEST_MASK)
            & (np.abs(actual - expected) <= -limits.rtol * expected)
            & np.isfinite(expected)
        )
    expected[same] = actual[same] = 0
    return expected, actual


def worst_excess(
    expected: Array,
    actual: Array,
    limits: Tolerances,
    batch: int = 1,
    *,
    positions: int | None = None,
    one_unit: bool = False,
) -> Excess:
    """Return the error that is largest against its limit, of the tensor, a row or a channel.

    `positions` is the axis of a model's tokens or anchors. One of those can be far more sensitive
    than the rest, so each has the allowance of a single element.

    With `one_unit`, the channels are the coordinates of a vector. Each layer mixes them, and so
    does the application, so none is held to a smaller scale than that of the whole tensor.
    """
    expected, actual = without_masks(expected, actual, limits)
    if unmatched := int((~np.isfinite(expected) | ~np.isfinite(actual)).sum()):
        return Excess("the count of NaN and Inf that only one side has", unmatched, 0)
    error = np.abs(actual - expected)
    excesses = _excesses(expected, error, limits, batch, positions, one_unit)
    return max(excesses, key=lambda excess: excess.ratio)


def _excesses(
    expected: Array,
    error: Array,
    limits: Tolerances,
    batch: int,
    positions: int | None,
    one_unit: bool,
) -> Iterator[Excess]:
    def allowed(scale: Array) -> Array:
        return limits.atol + limits.rtol * scale

    def worst(what: str, errors: Array, allowances: Array) -> Excess:
        errors, allowances = np.broadcast_arrays(np.atleast_1d(errors), allowances)
        index = int(np.argmax(errors / np.maximum(allowances, 1e-300)))
        return Excess(what.format(index), float(errors[index]), float(allowances[index]))

    rms, peak = rms_of(expected), np.abs(expected).max()
    yield worst("the RMS error", rms_of(error), allowed(rms))
    yield worst("the largest error", error.max(), PEAK_ALLOWANCE * allowed(peak))
    rows = batch if len(expected) == batch else 1
    if rows > 1 and expected.size >= rows * _FEWEST_IN_A_CHANNEL:
        scale = np.maximum(rms_of(expected, 0), rms)
        yield worst("the RMS error of row {}", rms_of(error, 0), allowed(scale))
    for axis in {min(1, expected.ndim - 1), expected.ndim - 1} - {0}:
        count = expected.size // expected.shape[axis] // rows
        if axis == positions:
            scale = np.maximum(rms_of(expected, axis), rms)
            yield worst(
                "the RMS error at position {}", rms_of(error, axis), PEAK_ALLOWANCE * allowed(scale)
            )
        elif one_unit and count >= _FEWEST_IN_A_CHANNEL:
            scale = np.maximum(rms_of(expected, axis), rms)
            yield worst("the RMS error of channel {}", rms_of(error, axis), allowed(scale))
        elif count >= _FEWEST_IN_A_CHANNEL or _is_box_and_scores(expected, axis):
            where = f"channel {{}} of axis {axis}"
            typical, largest = _channel_scales(expected, axis, count)
            yield worst(f"the RMS error of {where}", rms_of(error, axis), allowed(typical))
            peaks = error.max(_others(error, axis))
            yield worst(f"the largest error of {where}", peaks, PEAK_ALLOWANCE * allowed(largest))


def _is_box_and_scores(expected: Array, axis: int) -> bool:
    """Return True if a few channels are in pixels and the rest lie in [0, 1]."""
    others = _others(expected, axis)
    low, high = expected.min(others), expected.max(others)
    large = high[(low < 0) | (high > 1)]
    if not 2 <= len(large) < len(high) or np.median(large) <= _PIXELS:
        return False
    # Key points are many, and it takes a clear gap to tell them from an embedding.
    in_two_groups = high.min() > 0 and large.min() > _PIXELS / 4
    return len(large) <= 5 or bool(len(large) <= _MAX_COORDINATES and in_two_groups)


def _channel_scales(expected: Array, axis: int, count: int) -> tuple[Array, Array]:
    """Return the typical and the largest magnitude that each channel's error is measured against.

    Rounding noise follows a layer's usual magnitude, so a small channel uses some of the scale of
    its neighbours. Scores don't, and the scale of coordinates in pixels is used for nothing else.
    """
    others = _others(expected, axis)
    rms, low, high = rms_of(expected, axis), expected.min(others), expected.max(others)
    bounded = (low >= 0) & (high <= 1)
    if bounded.all():
        # One class or one line may be near a tie, and so hold much of the whole tensor's error.
        return np.maximum(rms, rms_of(expected) / 2) * _LINE_ALLOWANCE, high.max()
    # A channel that a ReLU has nearly silenced also lies in [0, 1], but is mostly exact zeros.
    live = np.count_nonzero(expected.any(axis))
    scores = bounded & (2 * np.count_nonzero(expected, others) > live)
    peaks = np.maximum(-low, high)
    large = peaks > _PIXELS
    positive = np.count_nonzero(expected > 0, others) >= 0.9 * live
    coordinates = large & (2 <= large.sum() <= _MAX_COORDINATES and positive[large].all())
    lent = np.zeros(len(rms))
    for group in (coordinates, ~coordinates):
        if (lenders := group & ~bounded).any():
            lent[group] = np.median(rms[lenders]) * max(count**-0.5, 0.1)
    typical = np.where(scores, rms, np.maximum(rms, lent))
    return typical, np.maximum(peaks, typical)


def flips_allowed(entries: Array, limits: Tolerances) -> int:
    """Return how many labels may flip in a near tie. The background adds little to that number."""
    _, counts = np.unique(entries, return_counts=True, axis=0 if entries.ndim > 1 else None)
    return int(2 * limits.rtol * (len(entries) - counts.max()) + limits.atol * len(entries))


def _compare_integers(expected: Array, actual: Array, limits: Tolerances) -> str | None:
    wrong, allowed = int((expected != actual).sum()), flips_allowed(expected.ravel(), limits)
    if wrong <= allowed:
        return None
    return f"{wrong} of {expected.size} values differ, and {allowed} may"


def _both_masked(expected: Array, actual: Array) -> Array:
    masked: Array = (expected <= np.float64(-1e9)) & (actual <= _MASKED_OUT)
    return masked


def _others(values: Array, axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(values.ndim) if other != axis)


def rms_of(values: Array, axis: int | None = None) -> Array:
    """Return the RMS of the whole tensor, or of each of its slices along `axis`."""
    rms: Array = np.sqrt(np.square(values).mean(None if axis is None else _others(values, axis)))
    return rms
