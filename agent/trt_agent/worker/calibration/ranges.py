"""Measures the ranges of the tensors that are to be quantised, in constant memory.

The graph itself reduces each tensor to its largest magnitude and a thinned copy, so no tensor
outlives its readers. ONNX Runtime's histogram then gives the percentiles.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import redirect_stdout
from io import StringIO
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from trt_agent.worker.backends.ort import Runner  # first, since it imports ONNX Runtime safely
from trt_agent.worker.data import Arrays
from trt_agent.worker.graph.flow import Flow
from trt_agent.worker.graph.model import OnnxModel, attribute, replace_nodes
from trt_agent.worker.graph.quantize.layers import KINDS

# isort: split
from onnxruntime.quantization.calibrate import HistogramCollector

PERCENTILES = (100.0, 99.999, 99.99)

_BINS = 2048
_THINNED = 1 << 15
"""About this many values of a tensor go into its histogram from each batch."""


class RangeMeter:
    """Give it every batch with `add_peaks` first, and then some of them with `add_values`.

    The histograms are laid out for the final peaks. Otherwise they would have to grow, without
    limit after a first photo that is dark.
    """

    def __init__(self, model: OnnxModel, tensors: Collection[str]) -> None:
        """The model is changed."""
        flow = Flow(model)
        self._products = {
            node.name: (node.op_type, attribute(node, "transB"))
            for node in flow.nodes
            if node.op_type in KINDS and node.output[0] in flow.varying
        }
        self._runner = Runner(model, also=_add_probes(model, tensors, self._products))
        self._histograms = HistogramCollector("percentile", True, _BINS, 128, 100.0, "same")
        self.peaks = dict.fromkeys(tensors, 0.0)
        """The largest magnitude of each tensor. It is infinite if one was NaN."""
        self.multiply_adds = dict.fromkeys(self._products, 0)
        """The work of every convolution and matrix product, by its name."""

    def add_peaks(self, inputs: Arrays) -> None:
        results = self._runner.run(inputs)
        for name, peak in self.peaks.items():
            found = float(results[f"{name}/peak"].item())
            self.peaks[name] = max(peak, found) if not math.isnan(found) else math.inf
        for name, (operator, is_transposed) in self._products.items():
            shapes = (results[f"{name}/shape{index}"].tolist() for index in range(3))
            self.multiply_adds[name] += _multiply_adds(operator, is_transposed, *shapes)

    def add_values(self, inputs: Arrays) -> None:
        results = self._runner.run(inputs)
        for name, peak in self.peaks.items():
            if 0 < peak < math.inf:
                ends = np.array([0, peak], np.float32)
                first = [] if name in self._histograms.histogram_dict else [ends]
                values = np.concatenate([results[f"{name}/thinned"], *first])
                self._histograms.collect_absolute_value({name: values[np.isfinite(values)]})

    def ranges(self, percentile: float) -> dict[str, float]:
        """Return the range of each tensor that was neither all 0 nor infinite."""
        peaks = {name: self.peaks[name] for name in self._histograms.histogram_dict}
        if percentile == 100 or not peaks:
            return peaks
        self._histograms.percentile = percentile
        with redirect_stdout(StringIO()):
            found = self._histograms.compute_percentile()
        # It gives the lower edge of a bin.
        return {name: float(found[name][1]) + peak / _BINS for name, peak in peaks.items()}


def _multiply_adds(
    operator: str, is_transposed: Any, data: list[int], weights: list[int], result: list[int]
) -> int:
    if operator == "ConvTranspose":
        return math.prod(data) * math.prod(weights[1:])
    if operator == "Conv":
        return math.prod(result) * math.prod(weights[1:])
    return math.prod(result) * weights[-1 if is_transposed or len(weights) == 1 else -2]


def _add_probes(model: OnnxModel, tensors: Collection[str], products: Collection[str]) -> list[str]:
    """Add the nodes that measure, each right after what it reads. Returns their outputs."""
    for name, value in (("zero", 0), ("one", 1), ("flat", -1), ("block", 2 * _THINNED)):
        constant = numpy_helper.from_array(np.array([value], np.int64), f"probe/{name}")
        model.graph.initializer.append(constant)
    nodes = [probe for value in model.graph.input for probe in _probe(value.name, tensors)]
    outputs = [f"{name}/{what}" for name in tensors for what in ("peak", "thinned")]
    for node in model.graph.node:
        nodes += [node, *(probe for name in node.output for probe in _probe(name, tensors))]
        measured: Sequence[str] = (*node.input[:2], node.output[0]) if node.name in products else ()
        for index, name in enumerate(measured):
            outputs.append(f"{node.name}/shape{index}")
            nodes.append(helper.make_node("Shape", [name], outputs[-1:]))
    replace_nodes(model.graph, nodes)
    return outputs


def _probe(tensor: str, wanted: Collection[str]) -> Iterator[onnx.NodeProto]:
    def node(operator: str, output: str, *inputs: str, **options: Any) -> onnx.NodeProto:
        names = [name if "/" in name else f"{tensor}/{name}" for name in inputs] or [tensor]
        return helper.make_node(operator, names, [f"{tensor}/{output}"], **options)

    if tensor in wanted:
        yield node("Cast", "float", to=TensorProto.FLOAT)
        yield node("Abs", "magnitudes", "float")
        yield node("Reshape", "flattened", "magnitudes", "probe/flat")
        yield node("ReduceMax", "peak", "flattened")
        yield node("Shape", "count", "flattened")
        # An odd step, since an even one could miss every second column or channel.
        yield node("Div", "blocks", "count", "probe/block")
        yield node("Add", "even", "blocks", "blocks")
        yield node("Add", "step", "even", "probe/one")
        yield node("Slice", "thinned", "flattened", "probe/zero", "count", "probe/zero", "step")
