"""Calibrates a float model for INT8: measures its ranges, then searches for the layers to spare."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import TypeVar

import numpy as np
import onnx

from trt_agent.findings import Failure, error, warning
from trt_agent.protocol.calibration import CalibrateRequest, CalibrationBatch
from trt_agent.protocol.events import FindingEmitted, Progress
from trt_agent.report import Calibration, Int8Layer, Residual
from trt_agent.spec.sample_files import even_spread
from trt_agent.worker.backends.base import RunFailed
from trt_agent.worker.backends.ort import Runner
from trt_agent.worker.calibration.ranges import PERCENTILES, RangeMeter
from trt_agent.worker.calibration.search import Layers, search
from trt_agent.worker.calibration.simulation import Loss, Simulation
from trt_agent.worker.channel import Channel
from trt_agent.worker.compare.numeric import is_float
from trt_agent.worker.data import Arrays
from trt_agent.worker.data.feeds import Feeds
from trt_agent.worker.data.reference import Reference, load_reference
from trt_agent.worker.graph.flow import Flow
from trt_agent.worker.graph.load import load_model
from trt_agent.worker.graph.model import OnnxModel
from trt_agent.worker.graph.quantize.layers import Layer, find_layers
from trt_agent.worker.graph.quantize.qdq import prepare_for_qdq, rounded_weights
from trt_agent.worker.graph.rewrites import rewrite
from trt_agent.worker.graph.rewrites.editor import Editor, original_name
from trt_agent.worker.graph.rewrites.targets import onnxruntime

ResultT = TypeVar("ResultT")

_SEARCH_BATCHES = 64
_LEAST_SHARE = 0.05
"""Layers that do less of the work than this gain too little for their risk, and stay in FP16."""


def calibrate(request: CalibrateRequest, channel: Channel) -> None:
    def step(start: float, end: float) -> Callable[[float], None]:
        return lambda done: channel.send(Progress(fraction=start + done * (end - start)))

    job, refused = _Job(request, channel), request.refused
    try:
        simulation = Simulation.of(request, job.open_model, job.store_float_outputs())
        options = (
            {refused.percentile: refused.layers}
            if refused
            else job.measure_layers(simulation.batches, step(0.1, 0.5))
        )
        # The samples that judge the engine are others, so half of the allowed loss is spared.
        least, most = (1 + request.min_agreement) / 2, request.max_error or 1

        def is_enough(loss: Loss) -> bool:
            return loss.agreement >= least and loss.error <= most

        choice = search(simulation, options, is_enough, step(0.5, 0.95))
    except RunFailed as problem:
        message = "Calibration needs ONNX Runtime, which can't run the model."
        fix = "Quantise the model with Q/DQ nodes, or set `precision: fp16`."
        raise Failure(error("int8-calibration-missing", message, fix, [str(problem)])) from None
    result = Calibration(
        key=request.key,
        inputs=request.inputs,
        layers=dict(options[choice.percentile]),
        percentile=choice.percentile,
        fp16_layers=choice.fp16_layers,
        error=choice.loss.error,
        max_error=request.max_error,
    )
    channel.send(result)


@dataclass(frozen=True)
class _Job:
    request: CalibrateRequest
    channel: Channel

    @cached_property
    def _original(self) -> Editor:
        folder = Path(mkdtemp(dir=self.request.data.references))
        editor = Editor(load_model(self.request.model), onnxruntime(), folder)
        rewrite(editor)
        prepare_for_qdq(editor)
        names = {layer.name for layer in find_layers(editor)}
        for node in editor.model.graph.node:
            if node.name in names:
                rounded_weights(editor, node)  # once, for all the copies
        return editor

    def open_model(self) -> Editor:
        """Return a copy of the graph, for the caller to change. The weights stay on disk."""
        original, proto = self._original, onnx.ModelProto()
        proto.CopyFrom(original.model.proto)
        model = OnnxModel(proto, original.model.folder)
        return Editor(model, original.target, self.request.data.references)

    def store_float_outputs(self) -> list[CalibrationBatch]:
        """Run the float model on the batches for the search, and return those that found room."""
        data, stored, used = self.request.data, list[CalibrationBatch](), 0
        ranked = {each.name: each.ranking.scores for each in data.model.outputs if each.ranking}
        runner = Runner(self.open_model().model, also=list(ranked.values()))
        for batch in even_spread(self.request.batches, _SEARCH_BATCHES):
            results = _run_sample(
                runner.run, batch, inputs := self._feeds(batch).inputs(batch.case)
            )
            outputs = {each.name: results[each.name] for each in data.model.outputs}
            scores = {name: results[tensor] for name, tensor in ranked.items()}
            Reference(inputs, outputs, scores).save(path := data.reference_file(batch.case))
            stored.append(batch)
            if (used := used + path.stat().st_size) > self.request.max_bytes:
                break
        return stored

    def measure_layers(
        self, stored: Sequence[CalibrationBatch], on_step: Callable[[float], None]
    ) -> dict[float, Layers]:
        """Return the layers that can take INT8, with their ranges at each percentile."""
        layers, batches = self._layers(), self.request.batches
        skips = (layer.residual[2] for layer in layers if layer.residual)
        meter = RangeMeter(self.open_model().model, {*(layer.input for layer in layers), *skips})
        for done, batch in enumerate(batches, 1):
            _run_sample(meter.add_peaks, batch, self._feeds(batch).inputs(batch.case))
            on_step(done / len(batches))
        for batch in stored:
            if reference := load_reference(self.request.data, batch.case):
                meter.add_values(reference.inputs)
        total = max(1, sum(meter.multiply_adds.values()))
        shares = {name: work / total for name, work in meter.multiply_adds.items()}
        options = {p: dict(_with_ranges(layers, meter.ranges(p), shares)) for p in PERCENTILES}
        if not all(options.values()):
            message = "No layer of the model can run in INT8."
            needs = "INT8 needs a Conv, ConvTranspose, Gemm or MatMul with constant weights."
            raise Failure(error("unsupported-option", message, "Set `precision: fp16`.", [needs]))
        return dict(options)

    def _layers(self) -> list[Layer]:
        """Find the layers, without those that the user keeps in FP32 or that would see noise."""
        request, editor = self.request, self._original
        layers = [
            layer
            for layer in find_layers(editor)
            if original_name(layer.name) not in request.data.model.fp32_nodes
        ]
        firsts = {batch.path: batch for batch in reversed(request.batches)}.values()
        noise = sorted({name for each in firsts for name in self._feeds(each).noise(each.case)})
        noisy = Flow(editor.model).downstream(noise)
        clean = [
            layer
            for layer in layers
            if layer.input not in noisy and not (layer.residual and layer.residual[2] in noisy)
        ]
        if len(clean) < len(layers):
            message = f"The calibration inputs give no values for {', '.join(noise)}, so "
            fix = "Save every input of the model in .npz files, or set a constant with `value`."
            if not clean:
                message += "every layer would be calibrated on noise."
                raise Failure(error("int8-calibration-missing", message, fix))
            message += f"{len(layers) - len(clean)} layers that depend on them stay in FP16."
            self.channel.send(FindingEmitted(finding=warning("calibrated", message, fix)))
        return clean

    def _feeds(self, batch: CalibrationBatch) -> Feeds:
        return Feeds(self.request.data.model_copy(update={"samples": (batch.path,)}))


def _run_sample(
    run: Callable[[Arrays], ResultT], batch: CalibrationBatch, inputs: Arrays
) -> ResultT:
    try:
        # Minus infinity may be a mask.
        if any(is_float(values) and not (values < np.inf).all() for values in inputs.values()):
            raise RunFailed("the sample holds NaN or infinity")
        return run(inputs)
    except RunFailed as problem:
        message = f"The model can't be calibrated on {batch.path}, at {batch.case}."
        fix = "Correct the sample or `shapes`, or leave the sample out."
        raise Failure(error("bad-sample", message, fix, [str(problem)[:400]])) from None


def _worth_quantising(layers: Sequence[Layer], shares: dict[str, float]) -> list[Layer]:
    """Leave out the last layers, and then a whole kind of layer, if they do little of the work.

    A last layer reads values that are large only when the model finds something. Calibration
    inputs with few such finds would give it a range that cuts them off.
    """

    def is_little(group: Iterable[Layer]) -> bool:
        return sum(shares[layer.name] for layer in group) < _LEAST_SHARE

    if is_little(layer for layer in layers if layer.is_last):
        layers = [layer for layer in layers if not layer.is_last]
    return [each for each in layers if not is_little(x for x in layers if x.kind == each.kind)]


def _with_ranges(
    layers: Sequence[Layer], ranges: dict[str, float], shares: dict[str, float]
) -> Iterator[tuple[str, Int8Layer]]:
    for layer in _worth_quantising([each for each in layers if each.input in ranges], shares):
        residual = None
        if layer.residual and (skip := ranges.get(layer.residual[2])):
            residual = Residual(node=layer.residual[0], input=layer.residual[1], range=skip)
        share, magnitude = shares[layer.name], ranges[layer.input]
        yield (
            layer.name,
            Int8Layer(kind=layer.kind, share=share, range=magnitude, residual=residual),
        )
