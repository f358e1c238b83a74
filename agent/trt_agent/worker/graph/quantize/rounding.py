"""Rounds a convolution's weights to INT8 so that the errors within each kernel cancel.

Neighbouring pixels have similar values, so the error of a convolution's result is mostly the sum of
the errors in each kernel. Rounding a few weights the other way brings that sum under half a step.
It needs no data. The idea is from SQuant (Guo and others, ICLR 2022).
"""

import numpy as np

from trt_agent.worker.graph.rewrites.editor import Array

LEVELS = 127


def round_kernels(weights: Array) -> Array:
    """Return weights that INT8 holds exactly, with one scale for each entry of the first axis."""
    rounded = weights.copy()
    for channel in rounded:
        if step := float(np.abs(channel).max()) / LEVELS:
            # Where each kernel is a single weight, the whole channel counts as one kernel.
            kernels = len(channel) if channel[0].size > 1 else 1
            levels = _round_keeping_sums(channel.reshape(kernels, -1).astype(np.float64) / step)
            channel[...] = step * levels.reshape(channel.shape)
    return rounded


def _round_keeping_sums(rows: Array) -> Array:
    """Round each value up or down, so that the sum of each row moves by half at most."""
    nearest = rows.round()
    errors = rows - nearest
    missing = errors.sum(1, keepdims=True).round()
    direction = np.sign(missing)
    # The values that were closest to being rounded in that direction go first.
    order = (-direction * errors).argsort(1).argsort(1)
    result: Array = nearest + direction * (order < np.abs(missing))
    return result
