"""Takes the quantisation out of a model, so that the loss from it can be measured.

Each quantised activation gets a float twin, and the nodes that turn it back into floats read the
twin instead. What is then unused is deleted.

A weight that the file holds as floats is used as it is. One that it holds as integers has lost its
float value, which lay up to half a step away. Noise of that size is added to it, anew in each run.
The result is as far from the quantised model as the float model was, so the loss can be estimated.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from trt_agent.worker.data import Array
from trt_agent.worker.graph.model import OnnxModel, attribute, reads, replace_nodes, subgraphs
from trt_agent.worker.graph.quantize.weights import is_rounded_weight

_MOVING = {
    "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GlobalMaxPool", "Identity", "MaxPool",
    "Resize", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Transpose", "Unsqueeze",
}  # fmt: skip
_ELEMENTWISE = {"QLinearAdd", "QLinearMul", "QLinearMatMul"}
_UNARY = {
    "QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid",
    "QLinearSoftmax",
}  # fmt: skip
_NOT_IN_FLOAT = ("channels_last", "opset")
_WIDEST_CLIP = 20


def remove_quantisation(model: OnnxModel) -> None:
    _Rewriter(model).rewrite(model.graph)


@dataclass
class _Rewriter:
    model: OnnxModel
    constants: dict[str, onnx.TensorProto | None] = field(default_factory=dict)
    """The tensors that depend on no input, with their values where the file holds them."""
    twins: dict[str, str] = field(default_factory=dict)
    """The float tensor that stands for each quantised tensor."""
    scales: dict[str, str] = field(default_factory=dict)
    products: dict[str, str] = field(default_factory=dict)
    """The float tensor that stands for the int32 result of a MatMulInteger or ConvInteger."""
    producers: dict[str, str] = field(default_factory=dict)
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    count: int = 0

    def rewrite(self, graph: onnx.GraphProto) -> None:
        self.constants |= {tensor.name: tensor for tensor in graph.initializer}
        outer, self.nodes = self.nodes, []
        for node in graph.node:
            for body in subgraphs(node):
                self.rewrite(body)
            if all(name in self.constants for name in reads(node)):
                value = attribute(node, "value") if node.op_type == "Constant" else None
                value = self.constants.get(node.input[0]) if node.op_type == "Identity" else value
                self.constants |= dict.fromkeys(node.output, value)
                self.nodes.append(self._visit_constant(node))
            else:
                self.nodes.append(self._visit(node))
            self.producers |= dict.fromkeys(node.output, node.op_type)
        replace_nodes(graph, _used(self.nodes, (output.name for output in graph.output)))
        self.nodes = outer

    def _visit_constant(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """Return the node, or what replaces it if it turns a weight back into floats."""
        if node.op_type == "QuantizeLinear":
            self.twins[node.output[0]] = node.input[0]
        if node.op_type != "DequantizeLinear" or attribute(node, "block_size", 0):
            return node
        name, scale, zero = [*node.input, ""][:3]
        if name not in self.twins and not self._rounded_weight(name):
            return node
        value = self._real(name, scale, zero, attribute(node, "axis", 1))
        return helper.make_node("Identity", [value], node.output, node.name)

    def _visit(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """Add the node's float twin, if it has one. Returns the node, or what replaces it."""
        kind, first, output = node.op_type, node.input[0] if node.input else "", node.output[0]
        inputs = [*node.input, *[""] * 9]
        if kind == "DequantizeLinear" and first in self.twins:
            return helper.make_node("Identity", [self.twins[first]], [output], node.name)
        if kind == "Cast" and first in self.products:
            node.input[0] = self.products[first]
        elif kind == "QuantizeLinear":
            is_folded = self.producers.get(first, "Relu") not in ("Relu", "Clip")
            self.twins[output] = self._clipped(first, *inputs[1:3]) if is_folded else first
            self.scales[output] = inputs[1]
        elif kind == "DynamicQuantizeLinear":
            self.twins[output], self.scales[output] = first, node.output[1]
        elif kind in ("MatMulInteger", "ConvInteger") and first in self.scales:
            axis = 0 if kind == "ConvInteger" else -1
            operands = [
                self._in_steps(inputs[0], inputs[2], axis),
                self._in_steps(inputs[1], inputs[3], axis),
            ]
            self.products[output] = self._add(kind.removesuffix("Integer"), operands, like=node)
        elif kind in _MOVING and all(name in self.twins for name in self._moved(node)):
            twin = helper.make_node(
                kind,
                [self.twins.get(name, name) for name in node.input],
                [self._name() for _ in node.output],
            )
            twin.attribute.extend(node.attribute)
            self.nodes.append(twin)
            moved = len(node.output) if kind == "Split" else 1
            self.twins |= zip(node.output[:moved], twin.output, strict=False)
        elif result := self._float_operator(node, inputs):
            value, scale, zero = result
            if not scale:  # a QGemm may give floats
                return helper.make_node("Identity", [value], [output], node.name)
            self.twins[output] = self._clipped(value, scale, zero)
        return node

    @staticmethod
    def _moved(node: onnx.NodeProto) -> Iterable[str]:
        return list(node.input if node.op_type == "Concat" else node.input[:1])

    def _float_operator(
        self, node: onnx.NodeProto, inputs: list[str]
    ) -> tuple[str, str, str] | None:
        """Add the float form of a QOperator node. Returns its result, scale and zero point."""
        kind = node.op_type
        if kind in ("QLinearConv", "QGemm"):
            is_conv = kind == "QLinearConv"
            bias, scale, zero = (inputs[8], *inputs[6:8]) if is_conv else inputs[6:9]
            axis = 0 if is_conv or attribute(node, "transB", 0) else 1
            operands = [
                self._real(inputs[0], inputs[1], inputs[2]),
                self._real(inputs[3], inputs[4], inputs[5], axis),
            ]
            if bias:
                steps = self._add("Cast", [bias], to=TensorProto.FLOAT)
                operands.append(self._add("Mul", [steps, self._add("Mul", [inputs[1], inputs[4]])]))
                if (alpha := attribute(node, "alpha", 1.0)) != 1:
                    operands[2] = self._add("Mul", [operands[2], self._number(alpha)])
            return self._add("Conv" if is_conv else "Gemm", operands, like=node), scale, zero
        if kind in _ELEMENTWISE:
            operands, (scale, zero) = (
                [
                    self._real(inputs[0], inputs[1], inputs[2]),
                    self._real(inputs[3], inputs[4], inputs[5], -1),
                ],
                inputs[6:8],
            )
        elif kind in _UNARY and not attribute(node, "channels_last", 0):
            operands, (scale, zero) = [self._real(inputs[0], inputs[1], inputs[2])], inputs[3:5]
        elif kind == "QLinearConcat":
            starts = range(2, len(node.input), 3)
            operands, (scale, zero) = (
                [self._real(inputs[i], inputs[i + 1], inputs[i + 2]) for i in starts],
                inputs[:2],
            )
        else:
            return None
        return self._add(kind.removeprefix("QLinear"), operands, like=node), scale, zero

    def _real(self, name: str, scale: str, zero: str, axis: int = 1) -> str:
        """Return the float value of a quantised activation or weight."""
        if name in self.twins:
            return self.twins[name]
        per_axis = {"axis": axis} if self.model.opset >= 13 else {}
        value = self._add("DequantizeLinear", [name, scale, zero], None, **per_axis)
        if not (weights := self._rounded_weight(name)):
            return value
        shape = np.ones(len(weights.dims), np.int64)
        shape[axis] = -1
        step = self._add("Reshape", [scale, self._constant(shape)])
        return self._add("Add", [value, self._add("Mul", [self._rounding(name, value), step])])

    def _rounded_weight(self, name: str) -> onnx.TensorProto | None:
        tensor = self.constants.get(name)
        return tensor if tensor and is_rounded_weight(tensor) else None

    def _rounding(self, name: str, value: str) -> str:
        """Return noise of up to half a step. A zero gets none, since pruning makes exact zeros."""
        seed = float(zlib.crc32(name.encode()) >> 8)
        noise = self._add("RandomUniformLike", [value], low=-0.5, high=0.5, seed=seed)
        return self._add("Mul", [noise, self._add("Sign", [value])])

    def _in_steps(self, name: str, zero: str, axis: int) -> str:
        """Return an operand of an integer product as floats, with no rounding of an activation."""
        if name in self.scales:
            return self._add("Div", [self.twins[name], self.scales[name]])
        steps = self._add("Cast", [name], to=TensorProto.FLOAT)
        if zero:
            offset = self._add("Cast", [zero], to=TensorProto.FLOAT)
            if axis == 0 and (weights := self.constants.get(name)):
                shape = np.array([-1, *[1] * (len(weights.dims) - 1)], np.int64)
                offset = self._add("Reshape", [offset, self._constant(shape)])
            steps = self._add("Sub", [steps, offset])
        if not self._rounded_weight(name):
            return steps
        return self._add("Add", [steps, self._rounding(name, steps)])

    def _clipped(self, value: str, scale: str, zero: str) -> str:
        """Put back a Relu or a Clip that the quantiser folded into the range of a tensor.

        A range that starts at 0 may have been a Relu, and one of a whole width a Clip such as
        Relu6. Any other limit comes from calibration, so what it cuts off is part of the loss.
        """
        step, offset = self.constants.get(scale), self.constants.get(zero)
        if not step or np.prod(step.dims) != 1 or (zero and not offset):
            return value
        size = self.model.array(step)
        point = self.model.array(offset) if offset else np.uint8(0)
        if point.dtype.kind not in "iu":
            return value
        whole = np.iinfo(point.dtype.name)
        low, high = (
            (end - int(point.item())) * float(size.item()) for end in (whole.min, whole.max)
        )
        if high - low < _WIDEST_CLIP and np.isclose(high - low, round(high - low), 1e-5, 0):
            for operator, bound in (("Max", low), ("Min", high)):
                value = self._add(operator, [value, self._constant(np.array(bound, size.dtype))])
            return value
        return self._add("Relu", [value]) if low == 0 else value

    def _number(self, value: float) -> str:
        return self._constant(np.array(value, np.float32))

    def _constant(self, values: Array) -> str:
        return self._add("Constant", [], value=numpy_helper.from_array(values))

    def _add(
        self, kind: str, inputs: list[str], like: onnx.NodeProto | None = None, **attributes: Any
    ) -> str:
        """Add a node, with the attributes of `like`, and return the name of its output."""
        node = helper.make_node(kind, inputs, [self._name()], **attributes)
        node.attribute.extend(
            a for a in (like.attribute if like else ()) if a.name not in _NOT_IN_FLOAT
        )
        self.nodes.append(node)
        return str(node.output[0])

    def _name(self) -> str:
        self.count += 1
        return f"trt_agent/float_{self.count}"


def _used(nodes: list[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            needed.update(reads(node))
            kept.append(node)
    return kept[::-1]
