"""Recognises outputs that hold probabilities, and compares maps and sequences of them."""

import numpy as np

from trt_agent.protocol.requests import Tolerances
from trt_agent.worker.compare.numeric import PEAK_ALLOWANCE, Excess, is_float, rms_of
from trt_agent.worker.data import Array

SMALLEST_MAP = 16
"""The least height and width of a mask."""

_SURE = 0.1
_SURE_SHARE = 0.7
_EDGE_SHIFT = 0.5
_SHORTEST_EDGE = 100
_LOGIT_ERROR = 40  # times rtol: 2 in FP16
_LARGEST_ERROR = 16  # times the tolerance: 0.83 in FP16


def is_bounded(values: Array) -> bool:
    """Return True for floats that all lie between 0 and 1."""
    return bool(is_float(values) and values.size and values.min() >= 0 and values.max() <= 1)


def softmax_axis(values: Array) -> int | None:
    """Return the axis along which the values sum to 1, if that is the last or the second."""
    if not values.ndim or not is_bounded(values):
        return None
    for axis in (values.ndim - 1, min(1, values.ndim - 1)):
        if values.shape[axis] > 1 and np.allclose(values.sum(axis, np.float32), 1, atol=0.005):
            return axis
    return None


def softmax(logits: Array) -> Array:
    raised = np.exp(logits - logits.max(-1, keepdims=True))
    result: Array = raised / raised.sum(-1, keepdims=True)
    return result


def sigmoid(logits: Array) -> Array:
    result: Array = 0.5 + 0.5 * np.tanh(logits / 2)
    return result


def map_axes(shape: tuple[int, ...]) -> tuple[int, int] | None:
    """Return the height and width axes of an NHW, NCHW or NHWC shape, if both are large enough."""
    if len(shape) not in (3, 4):
        return None
    channels_last = len(shape) == 4 and shape[3] < shape[1] and shape[3] != shape[2]
    first = 1 if len(shape) == 3 or channels_last else 2
    return (first, first + 1) if min(shape[first : first + 2]) >= SMALLEST_MAP else None


def is_probability_map(values: Array) -> bool:
    """Return True for a map in which most pixels are clearly in or out, as in no photo."""
    if not map_axes(values.shape) or not is_bounded(values):
        return False
    if values.ndim == 3 and (
        softmax_axis(values) or max(values.shape[1:]) > 8 * min(values.shape[1:])
    ):
        return False  # the scores of a sequence, or of a detector's anchors
    return bool(((values < _SURE) | (values > 1 - _SURE)).mean() >= _SURE_SHARE)


def sequence_excess(expected: Array, actual: Array, limits: Tolerances) -> Excess:
    """Return the worst error of a sequence of softmax rows, as the probability that has moved.

    That doesn't depend on the number of classes. A class has no limit of its own: most come once
    or never in a sequence, so their error is that of one position, which may be a sensitive one.
    """
    moved = np.abs(actual.astype(np.float32) - expected).sum(-1) / 2
    allowed, position = limits.atol + limits.rtol, int(moved.max(0).argmax())
    return max(
        Excess("the mean probability that has moved", float(moved.mean(1).max()), allowed),
        Excess(
            f"the probability that has moved at position {position}",
            float(moved.max()),
            PEAK_ALLOWANCE * allowed,
        ),
        key=lambda excess: excess.ratio,
    )


def map_excess(expected: Array, actual: Array, limits: Tolerances) -> Excess:
    """Return the worst error of a probability map.

    A small error in a logit moves parts of an edge by a pixel, and changes an unsure pixel a lot.
    Neither is counted.
    """
    expected, actual = expected.astype(np.float32), actual.astype(np.float32)
    axes = map_axes(expected.shape) or ()
    error = np.maximum(
        _beyond_neighbours(expected, actual, axes), _beyond_neighbours(actual, expected, axes)
    )
    middle = np.clip((expected + actual) / 2, 0, 1)
    # The slope of the sigmoid. A pixel of which the reference is sure gets no allowance.
    unsure = np.minimum(middle * (1 - middle), 4 * expected * (1 - expected))
    slack = _LOGIT_ERROR * limits.rtol * unsure
    at_edges = np.maximum(np.abs(actual - expected) - slack, 0)[
        _dilate(expected, axes) + _dilate(-expected, axes) > 0.5
    ]
    shift = (
        2 * float(at_edges.sum()) / max(at_edges.size, _SHORTEST_EDGE)
    )  # the band is 2 pixels wide
    return max(
        Excess(
            "the RMS error",
            float(rms_of(np.maximum(error - slack, 0))),
            limits.atol + limits.rtol * float(rms_of(expected)),
        ),
        Excess(
            "the largest error", float(error.max()), _LARGEST_ERROR * (limits.atol + limits.rtol)
        ),
        Excess("the mean shift of the edges, in pixels,", shift, _EDGE_SHIFT),
        key=lambda excess: excess.ratio,
    )


def _beyond_neighbours(values: Array, other: Array, axes: tuple[int, ...]) -> Array:
    """Return how far each value lies outside the range of the 3x3 pixels around it in `other`."""
    beyond: Array = np.maximum(values - _dilate(other, axes), -_dilate(-other, axes) - values)
    return beyond


def _dilate(values: Array, axes: tuple[int, ...]) -> Array:
    for axis in axes:
        before = np.moveaxis(values, axis, 0)
        after = before.copy()
        np.maximum(after[1:], before[:-1], out=after[1:])
        np.maximum(after[:-1], before[1:], out=after[:-1])
        values = np.moveaxis(after, 0, axis)
    return values
