"""Infers the task of each output, from the model's graph and its reference values."""

import re
from collections.abc import Mapping

import numpy as np

from trt_agent.protocol.model import Output
from trt_agent.spec.model import Task
from trt_agent.worker.compare.numeric import is_float
from trt_agent.worker.compare.probabilities import is_probability_map, map_axes, softmax_axis
from trt_agent.worker.data import Array

_EMBEDDING_NAME = re.compile("embed|feat|hidden|pool|descriptor", re.I)
_CLASS_NAME = re.compile("logit|class|label|prob", re.I)
_MASK_NAME = re.compile("seg|mask|logit", re.I)
_LAYER = re.compile(".*(Gemm|MatMul|Conv|Pool|Softmax|ReduceMean).*|Sigmoid")


def infer_tasks(outputs: Mapping[Output, Array], asked: Task | None) -> dict[Output, Task]:
    """Return the task of each output, given with one row for each sample.

    If none is inferred to have the task that was asked for, each that can be read that way has it.
    """
    tasks = {output: _infer(output, values) for output, values in outputs.items()}
    if asked == "tensor" or (asked and asked not in tasks.values()):
        tasks |= {output: asked for output, values in outputs.items() if _can_be(asked, values)}
    return tasks


def _infer(output: Output, values: Array) -> Task:
    is_map = map_axes(values.shape) is not None
    if not is_float(values):
        is_mask = is_map and not output.rounded
        return "segment" if is_mask else "classify" if output.ranking else "tensor"
    if output.sorted or values.ndim < 2:
        return "tensor"
    if is_probability_map(values) or (values.ndim == 4 and is_map and _has_classes(output, values)):
        return "segment"
    while values.ndim > 2 and values.shape[-1] == 1:
        values = values[..., 0]
    width = values.shape[-1]
    if softmax_axis(values) == values.ndim - 1:
        return "classify"
    if width < 2 or values.ndim > 3:
        return "tensor"
    if _CLASS_NAME.search(output.name):
        return "classify"
    has_unit_length = np.allclose(np.linalg.norm(values.astype("f8"), axis=-1), 1, atol=0.01)
    if _EMBEDDING_NAME.search(output.name) or has_unit_length:
        return "embed"
    ends_in_a_layer = output.last_operator is None or _LAYER.fullmatch(output.last_operator)
    if width > 64 and width % 64 == 0:  # embeddings come in such widths, and classes seldom do
        return "embed" if output.last_operator != "Sigmoid" else "tensor"
    return "classify" if ends_in_a_layer and values.ndim == 2 else "tensor"


def _has_classes(output: Output, values: Array) -> bool:
    """Return True for a map of class scores, which is neither an image nor a map of features."""
    channels = count_channels(values)
    if softmax_axis(values) or _MASK_NAME.search(output.name):
        return True
    is_layer = output.last_operator in ("Conv", "ConvTranspose", "Resize")
    return is_layer and channels not in (1, 3, 4) and channels % 16 != 0 and channels < 200


def count_channels(values: Array) -> int:
    """Return the number of channels of an NCHW or NHWC map, and 1 for any other shape."""
    return (
        int(values.shape[3 if map_axes(values.shape) == (1, 2) else 1]) if values.ndim == 4 else 1
    )


def _can_be(task: Task, values: Array) -> bool:
    if task == "segment":
        return values.ndim >= 3
    return task in ("classify", "tensor") or (
        task == "embed" and is_float(values) and values[0].size > 1
    )
