"""Compares outputs whose order means nothing, or can change with a rounding error."""

import numpy as np

from trt_agent.protocol.model import Ranking
from trt_agent.protocol.requests import Tolerances
from trt_agent.worker.compare.numeric import compare_tensor, is_float, rms_of, wrong_shape
from trt_agent.worker.data import Array

_MAX_ROWS_TESTED = 500


def compare_ranking(
    expected: Array,
    actual: Array,
    scores: Array,
    ranking: Ranking,
    limits: Tolerances,
    *,
    centred: bool,
) -> str | None:
    """Compare top-k or ArgMax indices by the scores that the reference gives them.

    If `centred`, an offset that all scores share doesn't make more of them a near tie.
    """
    if expected.shape != actual.shape:
        return wrong_shape(expected, actual)
    if not expected.size:
        return None
    axis, shape = ranking.axis, list(scores.shape)
    shape[axis] = -1
    ours, theirs = (indices.reshape(shape).astype(np.int64) for indices in (expected, actual))
    if theirs.min() < 0 or theirs.max() >= scores.shape[axis]:
        return f"holds indices outside 0 to {scores.shape[axis] - 1}"
    if (np.diff(np.sort(theirs, axis), axis=axis) == 0).any():
        return "names the same index twice"
    scores = np.nan_to_num(scores.astype(np.float32))
    best, chosen = (np.take_along_axis(scores, indices, axis) for indices in (ours, theirs))
    if not ranking.paired:
        best, chosen = np.sort(best, axis), np.sort(chosen, axis)
    # The median stands in for the far end, which may be a mask's minus infinity.
    lead = np.abs(best - np.median(scores, axis, keepdims=True)).max(axis, keepdims=True)
    size = np.sqrt(np.square(best).mean())
    margin = limits.atol + limits.rtol * (lead + size / 2)
    if centred:
        # Large scores are rounded coarsely. That may hide a near tie, but not the usual lead.
        rounding = min(limits.step * size, max(np.median(lead), 2 * limits.score_margin))
        margin = np.minimum(margin, limits.atol + limits.rtol * 3 * lead + rounding)
    wrong = np.abs(best - chosen) > margin
    if not wrong.any():
        return None
    gap = np.abs(best - chosen).max()
    return (
        f"{wrong.sum()} of {wrong.size} indices are not near ties: they score up to {gap:.3g} off"
    )


def compare_rows(
    expected: Array, actual: Array, limits: Tolerances, *, batched: bool
) -> str | None:
    """Compare rows that a threshold or a sort chose, in any order. A few may come or go."""
    expected, actual = np.atleast_1d(expected, actual)
    varying = [
        axis for axis, size in enumerate(actual.shape) if expected.shape[axis:][:1] != (size,)
    ]
    if expected.ndim != actual.ndim or len(varying) > 1 or (batched and 0 in varying):
        return wrong_shape(expected, actual)
    if batched:
        verdicts = (
            compare_rows(ours, theirs, limits, batched=False)
            for ours, theirs in zip(expected, actual, strict=True)
        )
        return next(filter(None, verdicts), None)
    if not varying and expected.ndim == 1 and is_float(expected):
        # Single numbers all have a near neighbour, so only their order is forgiven.
        return compare_tensor(np.sort(expected), np.sort(actual), limits)
    # NonZero lists its finds along the last axis, and all else along the first that isn't 1.
    listing = (
        expected.ndim == 2 and not is_float(expected) and expected.shape[0] < expected.shape[1]
    )
    axis = varying[0] if varying else 1 if listing else int(np.argmax(np.array(expected.shape) > 1))
    return _compare_along(expected, actual, axis, limits)


def compare_beside(expected: Array, actual: Array, keys: Array, limits: Tolerances) -> str | None:
    """Compare rows that belong to sorted scores. They may change places only in a near tie."""
    if expected.shape != actual.shape:
        return wrong_shape(expected, actual)
    count = keys.shape[-1]
    keys = np.nan_to_num(keys.astype(np.float32)).reshape(-1, count)
    tables = (each.astype(np.float64).reshape(*keys.shape, -1) for each in (expected, actual))
    for scores, ours, theirs in zip(keys, *tables, strict=True):
        margins = limits.atol + limits.rtol * np.abs(scores)
        tolerance = _tolerance(ours, limits, exact=not is_float(expected))
        tested = range(0, count, -(-count // _MAX_ROWS_TESTED))
        strays = [
            row
            for row in tested
            if _unmatched(theirs[row, None], ours[abs(scores - scores[row]) <= margins], tolerance)
        ]
        # The last may have tied with the first one that was left out.
        at_the_end = any(scores[row] - scores[-1] <= margins[row] for row in strays)
        allowed = int(2 * limits.rtol * len(tested)) + at_the_end
        if len(strays) > allowed:
            return (
                f"{len(strays)} of {len(tested)} rows don't go with their scores; {allowed} may not"
            )
    return None


def _tolerance(rows: Array, limits: Tolerances, *, exact: bool) -> Array:
    return np.zeros(()) if exact else limits.atol + limits.rtol * rms_of(rows, 1)


def _compare_along(expected: Array, actual: Array, axis: int, limits: Tolerances) -> str | None:
    ours, theirs = (np.moveaxis(values, axis, 0) for values in (expected, actual))
    counts = len(ours), len(theirs)
    allowed = int(2 * limits.rtol * max(counts)) + (counts[0] != counts[1] and min(counts) > 0)
    if min(counts) == 0:
        strays = max(counts)
    else:
        ours, theirs = (rows.reshape(len(rows), -1).astype(np.float64) for rows in (ours, theirs))
        tolerance = _tolerance(ours, limits, exact=not is_float(expected))
        strays = max(
            abs(counts[0] - counts[1]),
            _unmatched(ours, theirs, tolerance),
            _unmatched(theirs, ours, tolerance),
        )
    if strays <= allowed:
        return None
    return f"has {counts[1]} rows for {counts[0]}; {strays} have no match, and {allowed} may"


def _unmatched(rows: Array, others: Array, tolerance: Array) -> int:
    """Estimate how many rows have no partner. Of very many, an even spread is tested."""
    tested = rows[:: -(-len(rows) // _MAX_ROWS_TESTED)]
    floor = np.maximum(tolerance, 1e-30)
    lonely = sum(not (np.square((others - row) / floor).mean(1) <= 1).any() for row in tested)
    return round(lonely * len(rows) / len(tested))
