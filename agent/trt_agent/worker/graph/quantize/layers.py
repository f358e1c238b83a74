"""Finds where a float graph takes Q/DQ nodes, as NVIDIA's guide to explicit quantisation advises.

Only the input and the weights of a convolution or a matrix product are quantised, and no output.
TensorRT can then fuse the bias, the batch normalisation and the activation that follow, and round
once. The skip input of a residual Add is quantised too, so that the Add joins the same kernel.
Everything else stays in floats, such as attention, normalisation and a detector's decoding.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx

from trt_agent.report import LayerKind
from trt_agent.worker.graph.flow import Flow
from trt_agent.worker.graph.model import attribute
from trt_agent.worker.graph.rewrites.editor import Editor, Replacement, is_standard

KINDS: dict[str, LayerKind] = {
    "Conv": "convolution",
    "ConvTranspose": "convolution",
    "Gemm": "matmul",
    "MatMul": "matmul",
}
# What TensorRT fuses into the convolution before it. SiLU is exported as Sigmoid and Mul.
_FUSED = frozenset(
    [
        "BatchNormalization",
        "Add",
        "Mul",
        "Relu",
        "LeakyRelu",
        "PRelu",
        "Clip",
        "Sigmoid",
        "HardSigmoid",
        "HardSwish",
    ]
)
_MAX_FUSED = 6


@dataclass(frozen=True)
class Layer:
    name: str
    kind: LayerKind
    input: str
    is_last: bool
    """No other layer reads what it computes."""
    residual: tuple[str, int, str] | None = None
    """The Add that its result goes into, and the position and name of that Add's other input."""


def fold_weights(editor: Editor) -> None:
    """Make a constant of each weight that a layer reads through an Identity or a Transpose."""

    def fold(node: onnx.NodeProto, new: Replacement) -> str | None:
        readers = editor.readers[node.output[0]]
        if not any(each.op_type in KINDS and each.input[1] == node.output[0] for each in readers):
            return None
        values = editor.required_constant(node.input[0])
        if node.op_type == "Transpose":
            values = np.transpose(values, attribute(node, "perm"))
        return new.constant(values, node.output[0])

    editor.replace(fold, ["Identity", "Transpose"])


def output_axis(node: onnx.NodeProto) -> int:
    """Return the axis of a layer's weights that has one entry for each output channel."""
    return int(node.op_type != "Conv" and not attribute(node, "transB"))


def find_layers(editor: Editor) -> list[Layer]:
    """Return the layers of the main graph that can run in INT8, in the graph's order."""
    flow = Flow(editor.model)
    nodes = [node for node in flow.nodes if _takes_int8(node, editor, flow)]
    residuals = dict(_residuals(nodes, editor, flow))
    inner = {node.input[0] for node in nodes}
    for node in reversed(flow.nodes):
        if not inner.isdisjoint(node.output):
            inner.update(node.input)
    return [
        Layer(
            name=node.name,
            kind=KINDS[node.op_type],
            input=node.input[0],
            is_last=node.output[0] not in inner,
            residual=residuals.get(node.name),
        )
        for node in nodes
    ]


def _takes_int8(node: onnx.NodeProto, editor: Editor, flow: Flow) -> bool:
    if node.op_type not in KINDS or not is_standard(node) or node.input[0] not in flow.varying:
        return False
    weights = editor.constant(node.input[1])
    if weights is None or weights.dtype not in (np.float32, np.float16):
        return False
    if KINDS[node.op_type] == "matmul" and weights.ndim != 2:
        return False
    if node.op_type == "ConvTranspose" and attribute(node, "group", 1) != 1:
        return False  # its weights have no axis of output channels
    # One channel gains nothing. It is a final score, or the sum that decodes a detector's boxes.
    return bool(weights.shape[output_axis(node)] > 1)


def _residuals(
    layers: list[onnx.NodeProto], editor: Editor, flow: Flow
) -> Iterator[tuple[str, tuple[str, int, str]]]:
    """Pair each residual Add with the convolution at the end of its longer branch."""
    convolutions = {node.name for node in layers if node.op_type == "Conv"}
    depths: dict[str, int] = {}
    for node in flow.nodes:
        depth = max((depths.get(name, 0) for name in node.input), default=0)
        depths |= dict.fromkeys(node.output, depth + (node.op_type == "Conv"))
        if node.op_type == "Add" and flow.varying.issuperset(node.input):
            skip = int(depths.get(node.input[1], 0) <= depths.get(node.input[0], 0))
            source = _fused_convolution(node.input[1 - skip], node, editor, flow)
            if source in convolutions and node.input[0] != node.input[1]:
                yield source, (node.name, skip, node.input[skip])


def _fused_convolution(tensor: str, add: onnx.NodeProto, editor: Editor, flow: Flow) -> str | None:
    """Return the one convolution that a tensor comes from, if only `add` reads their result."""
    pending, chain, sources = [tensor], {add.name}, set[str]()
    passed = set[str]()
    while pending and len(chain) <= _MAX_FUSED:
        if not (node := flow.producer.get(name := pending.pop())):
            return None
        passed.add(name)
        if node.op_type in _FUSED:
            chain.add(node.name)
            pending += [each for each in node.input if each in flow.varying]
        else:
            sources.add(node.name)
    is_private = all(
        reader.name in chain and not editor.is_output(name)
        for name in passed
        for reader in editor.readers[name]
    )
    return sources.pop() if len(sources) == 1 and is_private and not pending else None
