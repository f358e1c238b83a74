"""Estimates how much a model's weights lost when they were quantised."""

import math
import statistics

import numpy as np
from onnx import TensorProto

from trt_agent.worker.graph.model import OnnxModel, all_tensors

_FEWEST_VALUES = 256
_MAX_READ = 1 << 16


def is_rounded_weight(tensor: TensorProto) -> bool:
    """Return True for an 8-bit table that is large enough to be learned, and not set by hand."""
    is_table = len(tensor.dims) > 1 and math.prod(tensor.dims) >= _FEWEST_VALUES
    return is_table and tensor.data_type in (TensorProto.INT8, TensorProto.UINT8)


def weight_rounding_error(model: OnnxModel) -> float | None:
    """Return the rounding error of a typical 8-bit weight tensor, as a share of its spread."""
    spreads = [
        float(model.array(tensor).reshape(-1)[:_MAX_READ].std(dtype=np.float32))
        for tensor in all_tensors(model.graph)
        if is_rounded_weight(tensor)
    ]
    # Rounding to a whole step has an RMS error of 1/sqrt(12) steps.
    return 12**-0.5 / max(statistics.median(spreads), 12**-0.5) if spreads else None
