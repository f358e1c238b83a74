"""Inserts Q/DQ pairs in the form that every TensorRT from 8.6 takes.

They are symmetric int8, with zero points of 0. Biases stay floats. So do the weights, which get a
pair of their own with one scale for each output channel.

Scales are FP32, with casts around the pair in an FP16 graph, which TensorRT fuses. With FP16
scales, TensorRT-RTX 1.4 converts a layer's integer sums to FP16 before it scales them, so they
overflow, and ONNX Runtime 1.23 quantises by rounding towards zero.
"""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from trt_agent.findings import Failure, error
from trt_agent.report import Int8Layer
from trt_agent.worker.graph.model import replace_nodes
from trt_agent.worker.graph.quantize.layers import fold_weights, output_axis
from trt_agent.worker.graph.quantize.rounding import LEVELS, round_kernels
from trt_agent.worker.graph.rewrites.editor import Array, Editor, original_name

_PER_CHANNEL_OPSET = 13
_SMALLEST_SCALE = 2.0**-100  # The reciprocal of a smaller one could overflow.


def prepare_for_qdq(editor: Editor) -> None:
    """Raise the opset and fold the weights. This must come before a conversion to FP16."""
    if not editor.raise_opset(_PER_CHANNEL_OPSET):
        message = f"INT8 needs opset {_PER_CHANNEL_OPSET}, and opset {editor.opset} of this model "
        fix = f"Export it with opset {_PER_CHANNEL_OPSET} or later, or set `precision: fp16`."
        raise Failure(error("unsupported-option", f"{message}can't be converted to it.", fix))
    fold_weights(editor)


def insert_qdq(editor: Editor, layers: Mapping[str, Int8Layer]) -> None:
    """Quantise the inputs of these layers. A tensor gets one pair, which its readers share."""
    pairs = _Pairs(editor)
    residuals = {each.residual.node: each.residual for each in layers.values() if each.residual}
    # Types can be inferred only while the graph is whole.
    sums = {n.name: editor.element_type(n.output[0]) for n in editor.nodes if n.name in residuals}
    for node in editor.model.graph.node:
        layer = layers.get(node.name)
        if layer and (weights := editor.constant(node.input[1])) is not None:
            kind, axis = helper.np_dtype_to_tensor_dtype(weights.dtype), output_axis(node)
            others = tuple(each for each in range(weights.ndim) if each != axis)
            ranges = np.maximum(weights.max(others), -weights.min(others))
            node.input[0] = pairs.add(node.input[0], kind, np.array(layer.range))
            node.input[1] = pairs.add(rounded_weights(editor, node), kind, ranges, axis)
        elif residual := residuals.get(node.name):
            skip = node.input[residual.input]
            magnitude = np.array(residual.range)
            node.input[residual.input] = pairs.add(skip, sums[node.name], magnitude)
        pairs.nodes.append(node)
    replace_nodes(editor.model.graph, pairs.nodes)
    editor.model.unmap()
    editor.remove_unused()


def rounded_weights(editor: Editor, node: onnx.NodeProto) -> str:
    """Return the name of the weights to quantise. A convolution's are written once, rounded."""
    if node.op_type != "Conv":
        return str(node.input[1])
    if not editor.is_constant(name := f"{node.input[1]}~rounded"):
        editor.add_weight(name, round_kernels(editor.required_constant(node.input[1])))
    return name


class _Pairs:
    """Rebuilds the list of nodes, with each pair before its first reader."""

    def __init__(self, editor: Editor) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._editor = editor
        self._made: dict[tuple[str, int | None], str] = {}

    def add(self, tensor: str, kind: int, ranges: Array, axis: int | None = None) -> str:
        """Return the name of a tensor's quantised form. `kind` is its element type."""
        if (tensor, axis) not in self._made:
            if kind != TensorProto.FLOAT:
                wide = self._node("Cast", tensor, to=TensorProto.FLOAT)
                result = self._node(
                    "Cast", self.add(wide, TensorProto.FLOAT, ranges, axis), to=kind
                )
            else:
                scales = np.maximum(ranges.astype(np.float64) / LEVELS, _SMALLEST_SCALE)
                scale = self._constant(tensor, scales.astype(np.float32))
                zero = self._constant(tensor, np.zeros(ranges.shape, np.int8))
                levels = self._node("QuantizeLinear", tensor, scale, zero, axis=axis)
                result = self._node("DequantizeLinear", levels, scale, zero, axis=axis)
            self._made[tensor, axis] = result
        return self._made[tensor, axis]

    def _node(
        self, operator: str, *inputs: str, to: int | None = None, axis: int | None = None
    ) -> str:
        name = self._editor.new_name(original_name(inputs[0]), operator)
        self.nodes.append(helper.make_node(operator, inputs, [name], name, to=to, axis=axis))
        return name

    def _constant(self, tensor: str, values: Array) -> str:
        name = self._editor.new_name(tensor, "zero" if values.dtype == np.int8 else "scale")
        self._editor.model.graph.initializer.append(
            numpy_helper.from_array(np.asarray(values), name)
        )
        return name
