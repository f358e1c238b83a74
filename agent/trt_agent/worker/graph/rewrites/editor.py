"""The tools that rewrites share: queries on a graph, and the replacement of its nodes."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from trt_agent.spec.model import Precision
from trt_agent.spec.shapes import Profile
from trt_agent.worker.graph.lazy_weights import SMALL_TENSOR, point_at
from trt_agent.worker.graph.model import (
    OnnxModel,
    all_graphs,
    all_nodes,
    all_tensors,
    attribute,
    extent,
    reads,
    replace_nodes,
    subgraphs,
)
from trt_agent.worker.graph.rewrites.targets import STANDARD_DOMAINS, Target

Array = NDArray[Any]
Operand = str | float | int | list[int] | Array
"""A tensor's name, or a constant. Integers become int64, and a float gets the node's float type."""
Rule = Callable[[onnx.NodeProto, "Replacement"], str | Sequence[str] | None]
"""Returns the tensors that replace a node's outputs, or None to keep the node."""

_SEPARATOR = "~"
_ALIGNMENT = 64
_CONSTANT_TYPES = {"value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}
# The input whose type an operator's output has, where that is not the first.
_TYPED_BY = {"Where": 1, "CastLike": 1, "EmbedLayerNormalization": 2, "DequantizeLinear": 1}
_CACHES = (
    "opset",
    "nodes",
    "operators",
    "producers",
    "readers",
    "_initializers",
    "_outputs",
    "_types",
)


class NotExact(Exception):
    """A rule can't replace this node exactly, so the node is kept."""


def original_name(name: str) -> str:
    """Return the name of the user's node that this node was made from."""
    return name.partition(_SEPARATOR)[0]


def label(node: onnx.NodeProto) -> str:
    return original_name(node.name or next(filter(None, node.output), node.op_type))


def padded(names: Sequence[str], count: int) -> list[str]:
    """Return `count` names, with an empty one for each optional input or output that is absent."""
    return [*names, *[""] * count][:count]


def attributes(node: onnx.NodeProto, without: Collection[str] = ()) -> dict[str, Any]:
    kept = (item for item in node.attribute if item.name not in without)
    return {item.name: helper.get_attribute_value(item) for item in kept}


def rename(nodes: Iterable[onnx.NodeProto], names: dict[str, str]) -> None:
    """Rename tensors in these nodes and in their subgraphs."""
    for node in nodes:
        for used in (node.input, node.output):
            used[:] = [names.get(name, name) for name in used]
        for body in subgraphs(node):
            rename_in_graph(body, names)


def rename_in_graph(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for tensor in graph.initializer:
        tensor.name = names.get(tensor.name, tensor.name)
    rename(graph.node, names)


def defined_names(graph: onnx.GraphProto) -> set[str]:
    made = {name for node in graph.node for name in node.output if name}
    return made | {value.name for value in graph.input} | {t.name for t in graph.initializer}


class Editor:
    """A model that is being rewritten for one target. New weights are written to `folder`."""

    def __init__(
        self,
        model: OnnxModel,
        target: Target,
        folder: Path,
        profiles: Sequence[Profile] = (),
        precision: Precision = "fp32",
    ) -> None:
        self.model, self.target, self.profiles, self.precision = model, target, profiles, precision
        self._weights_file = folder.resolve() / "weights.rewritten"
        self._numbers = itertools.count()
        self._make_names_unique()

    @cached_property
    def opset(self) -> int:
        return self.model.opset

    @property
    def is_too_new(self) -> bool:
        return self.opset > self.target.max_opset

    @cached_property
    def nodes(self) -> list[onnx.NodeProto]:
        return list(all_nodes(self.model.graph))

    @cached_property
    def operators(self) -> set[str]:
        return {node.op_type for node in self.nodes}

    @cached_property
    def producers(self) -> dict[str, onnx.NodeProto]:
        return {name: node for node in self.nodes for name in node.output if name}

    @cached_property
    def readers(self) -> defaultdict[str, list[onnx.NodeProto]]:
        readers = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                readers[name].append(node)
        return readers

    def is_output(self, name: str) -> bool:
        """Return True if the tensor is an output of the model or of a subgraph."""
        return name in self._outputs

    def has(self, operators: Iterable[str]) -> bool:
        return not self.operators.isdisjoint(operators)

    def lacks(self, node: onnx.NodeProto) -> bool:
        """Return True for a standard operator that the target can't import."""
        return is_standard(node) and self.target.lacks(node.op_type, self.opset)

    def lacks_operators(self) -> bool:
        return any(self.target.lacks(operator, self.opset) for operator in self.operators)

    def has_constant_work(self) -> bool:
        """Return True if some node may compute the same for every input."""
        return self.target.is_tensorrt and any(
            node.op_type == "Shape" or (node.input and all(map(self.is_constant, node.input)))
            for node in self.nodes
            if not node.op_type.endswith("uantizeLinear")
        )

    def is_constant(self, name: str) -> bool:
        node = self.producers.get(name)
        return not name or name in self._initializers or bool(node and node.op_type == "Constant")

    def constant(self, name: str) -> Array | None:
        """Return the value of an initializer or a Constant node. A large one stays on disk."""
        while (node := self.producers.get(name)) and node.op_type == "Identity":
            name = node.input[0]
        tensor = self._initializers.get(name)
        if node and node.op_type == "Constant":
            kind = node.attribute[0].name
            if kind in _CONSTANT_TYPES:
                return np.array(attribute(node, kind), _CONSTANT_TYPES[kind])
            tensor = attribute(node, "value")
        if tensor is None or TensorProto.UINT4 <= tensor.data_type <= TensorProto.FLOAT4E2M1:
            return None
        return self.model.array(tensor)

    def required_constant(self, name: str) -> Array:
        if (value := self.constant(name)) is None:
            raise NotExact
        return value

    def element_type(self, name: str) -> int:
        """Return a tensor's type. ONNX infers none after an operator that it doesn't know."""
        while not (known := self._types.get(name)) or not known.tensor_type.elem_type:
            node = self.producers.get(name)
            if node is None or not node.input or any(subgraphs(node)):
                if (value := self.constant(name)) is None:
                    raise NotExact
                return int(helper.np_dtype_to_tensor_dtype(value.dtype))
            if node.op_type == "Cast":
                return int(attribute(node, "to"))
            if node.op_type in ("Shape", "Size"):
                return int(TensorProto.INT64)
            name = node.input[_TYPED_BY.get(node.op_type, 0)]
        return int(known.tensor_type.elem_type)

    def type_of(self, name: str) -> onnx.TypeProto:
        known = self._types.get(name)
        if known and known.tensor_type.elem_type:
            return known
        return helper.make_tensor_type_proto(self.element_type(name), None)

    def rank(self, name: str) -> int | None:
        known = self._types.get(name)
        has_shape = known and known.tensor_type.HasField("shape")
        return len(known.tensor_type.shape.dim) if known and has_shape else None

    def required_rank(self, name: str) -> int:
        if (rank := self.rank(name)) is None:
            raise NotExact
        return rank

    def ranges(self, name: str, axis: int) -> list[tuple[int, int, int]]:
        """Return the min, opt and max of an input's axis in each profile."""
        given = (profile[name] for profile in self.profiles if name in profile)
        return [(r.min[axis], r.opt[axis], r.max[axis]) for r in given if axis < len(r.min)]

    def new_name(self, base: str, what: str) -> str:
        while (name := f"{base}{_SEPARATOR}{what}_{next(self._numbers)}") in self.producers:
            pass
        return name

    def replace(self, rule: Rule, operators: Collection[str] | None = None) -> list[str]:
        """Apply a rule to the nodes of every graph, in order. Returns the nodes that it changed."""
        changed: list[str] = []

        def visit(graph: onnx.GraphProto) -> None:
            nodes, is_changed = [], False
            for node in graph.node:
                for body in subgraphs(node):
                    visit(body)
                is_wanted = operators is None or node.op_type in operators
                if is_wanted and (made := Replacement(self, node).made_by(rule)) is not None:
                    changed.append(label(node))
                    nodes += made
                    is_changed = True
                else:
                    nodes.append(node)
            if is_changed:
                replace_nodes(graph, nodes)

        visit(self.model.graph)
        if changed:
            self.remove_unused()
        return changed

    def remove_unused(self) -> None:
        """Delete the nodes and the weights that no output depends on."""
        _remove_unused(self.model.graph)
        self.forget()

    def raise_opset(self, opset: int) -> bool:
        """Convert the model to at least this opset. Returns False if ONNX can't."""
        if self.opset < opset:
            try:
                self.model.proto = onnx.version_converter.convert_version(self.model.proto, opset)
            except (
                RuntimeError,
                onnx.version_converter.ConvertError,
                onnx.shape_inference.InferenceError,
            ):
                return False
            self.forget()
        return True

    def forget(self) -> None:
        """Drop all that is cached about the graph, after it has changed."""
        for name in _CACHES:
            self.__dict__.pop(name, None)

    def add_weight(self, name: str, values: Array) -> None:
        """Add an initializer to the main graph, with its data on disk."""
        self._include_folder(self._weights_file.parent)
        with self._weights_file.open("ab") as file:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            offset = file.tell()
            file.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        tensor = self.model.graph.initializer.add(name=name, dims=values.shape, data_type=kind)
        location = str(self._weights_file.relative_to(self.model.folder))
        point_at(tensor, location, offset, values.nbytes)
        self._initializers[name] = tensor
        self.model.unmap()  # the file has grown, and what was read of the old weights can go

    def _include_folder(self, folder: Path) -> None:
        """Move the model's folder up until it holds `folder`. No location may leave it."""
        model = self.model
        if not folder.is_relative_to(model.folder):
            common = Path(os.path.commonpath([folder, model.folder]))
            for tensor in all_tensors(model.graph):
                if where := extent(tensor):
                    location = str((model.folder / where.location).relative_to(common))
                    point_at(tensor, location, where.offset, where.length)
            model.folder = common

    @cached_property
    def _initializers(self) -> dict[str, TensorProto]:
        return {t.name: t for graph in all_graphs(self.model.graph) for t in graph.initializer}

    @cached_property
    def _outputs(self) -> set[str]:
        return {value.name for graph in all_graphs(self.model.graph) for value in graph.output}

    @cached_property
    def _types(self) -> dict[str, onnx.TypeProto]:
        return tensor_types(self.model.inferred().graph)

    def _make_names_unique(self) -> None:
        """Two subgraphs may use the same name, and the tables here are for the whole model."""
        main, *bodies = all_graphs(self.model.graph)
        seen = defined_names(main) if bodies else set()
        for body in bodies:
            own = defined_names(body)
            if clashes := sorted(own & seen):
                rename_in_graph(body, {name: self.new_name(name, "local") for name in clashes})
            seen |= own
        self.forget()


def tensor_types(main: onnx.GraphProto) -> dict[str, onnx.TypeProto]:
    types: dict[str, onnx.TypeProto] = {}
    for graph in all_graphs(main):
        types |= {v.name: v.type for v in (*graph.value_info, *graph.output, *graph.input)}
        for tensor in graph.initializer:
            types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
    return types


def _remove_unused(graph: onnx.GraphProto) -> None:
    needed = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if needed.isdisjoint(node.output):
            del graph.node[index]
            continue
        for body in subgraphs(node):
            _remove_unused(body)
        needed.update(reads(node))
    for values in (graph.initializer, graph.value_info):
        for index in reversed(range(len(values))):
            if values[index].name not in needed:
                del values[index]


class Replacement:
    """Collects the nodes that replace one node. Its methods suit any opset from 11 on."""

    def __init__(self, editor: Editor, node: onnx.NodeProto) -> None:
        self.editor, self._node = editor, node
        self.nodes: list[onnx.NodeProto] = []

    @cached_property
    def float_type(self) -> int:
        """The type of float constants. It is that of the first input, unless a rule sets it."""
        return self.editor.element_type(self._node.input[0])

    def made_by(self, rule: Rule) -> list[onnx.NodeProto] | None:
        try:
            results = rule(self._node, self)
        except NotExact:
            return None
        if results is None:
            return None
        given = padded([results] if isinstance(results, str) else results, len(self._node.output))
        if any(not r and self._is_read(o) for o, r in zip(self._node.output, given, strict=True)):
            return None
        own = {name for node in self.nodes for name in node.output}
        names: dict[str, str] = {}
        for output, result in zip(self._node.output, given, strict=True):
            if output and result and output != result:
                is_new = result in own and result not in names
                names[result if is_new else self.op("Identity", result)] = output
        rename(self.nodes, names)
        return self.nodes

    def _is_read(self, name: str) -> bool:
        return bool(name and (self.editor.readers[name] or self.editor.is_output(name)))

    def name(self, what: str) -> str:
        return self.editor.new_name(label(self._node), what)

    def op(self, operator: str, *inputs: Operand, **options: Any) -> str:
        return self.ops(operator, 1, *inputs, **options)[0]

    def ops(self, operator: str, count: int, *inputs: Operand, **options: Any) -> list[str]:
        """Add a node that has `count` outputs."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        while names and not names[-1]:
            names.pop()
        outputs = [self.name(operator) for _ in range(count)]
        self.nodes.append(helper.make_node(operator, names, outputs, outputs[0], **options))
        return outputs

    def constant(self, value: float | list[int] | Array, name: str = "") -> str:
        """Add a constant. A large one is an initializer, and gets `name` if one is given."""
        if isinstance(value, np.ndarray | np.generic):
            values = np.asarray(value)
        elif isinstance(value, float):
            values = np.array(value, helper.tensor_dtype_to_np_dtype(self.float_type))
        else:
            values = np.array(value, np.int64)
        if values.nbytes < SMALL_TENSOR:
            return self.op("Constant", value=numpy_helper.from_array(values))
        if not name or self.editor.is_output(name):
            name = self.name("weight")
        self.editor.add_weight(name, values)
        return name

    def add_if_given(self, tensor: str, term: str) -> str:
        return self.op("Add", tensor, term) if term else tensor

    def cast(self, tensor: str, to: int) -> str:
        return self.op("Cast", tensor, to=to)

    def unsqueeze(self, tensor: str, *axes: int) -> str:
        if self.editor.opset >= 13:
            return self.op("Unsqueeze", tensor, list(axes))
        return self.op("Unsqueeze", tensor, axes=axes)

    def reduce(self, operator: str, tensor: str, axes: list[int] | None, keepdims: int = 1) -> str:
        if axes and self.editor.opset >= (13 if operator == "ReduceSum" else 18):
            return self.op(operator, tensor, axes, keepdims=keepdims)
        return self.op(operator, tensor, axes=axes, keepdims=keepdims)

    def slice(self, tensor: str, axis: int, start: int | str, end: int | str | None = None) -> str:
        bounds = (start, np.iinfo(np.int32).max if end is None else end)
        return self.op("Slice", tensor, *(b if isinstance(b, str) else [b] for b in bounds), [axis])

    def size(self, tensor: str, axis: int) -> str:
        """Return the size of an axis, as a scalar."""
        return self.op("Gather", self.op("Shape", tensor), axis)

    def positions(self, tensor: str, axis: int) -> str:
        """Return 0, 1, 2 and so on, for each position along an axis."""
        return self.op("Range", 0, self.size(tensor, axis), 1)


def is_standard(node: onnx.NodeProto) -> bool:
    return node.domain in STANDARD_DOMAINS
