"""Runs the model with some layers quantised, and measures how far its answers move."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from trt_agent.protocol.calibration import CalibrateRequest, CalibrationBatch
from trt_agent.protocol.events import Tally
from trt_agent.protocol.requests import Tolerances
from trt_agent.report import Int8Layer
from trt_agent.worker.backends.base import RunFailed
from trt_agent.worker.backends.ort import Runner
from trt_agent.worker.compare.agreement import AgreementMeter
from trt_agent.worker.compare.numeric import is_float, without_masks
from trt_agent.worker.data import Array
from trt_agent.worker.data.reference import Reference, load_reference
from trt_agent.worker.graph.quantize.qdq import insert_qdq
from trt_agent.worker.graph.rewrites.editor import Editor

_EXAMPLES = 4


@dataclass(frozen=True)
class Loss:
    agreement: float
    """In the task's terms, as the gate measures it. It is 1 if there was nothing to count."""
    errors: tuple[float, ...]
    """The relative error of each batch. It tells layers apart where no answer changes."""

    @property
    def error(self) -> float:
        return sum(self.errors) / len(self.errors)

    @property
    def harm(self) -> float:
        return 1 - self.agreement + self.error


@dataclass(frozen=True)
class Simulation:
    """Holds one batch in memory at a time. The float model's outputs are on disk."""

    request: CalibrateRequest
    open_model: Callable[[], Editor]
    batches: Sequence[CalibrationBatch]
    meter: AgreementMeter

    @classmethod
    def of(
        cls,
        request: CalibrateRequest,
        open_model: Callable[[], Editor],
        batches: Sequence[CalibrationBatch],
    ) -> "Simulation":
        stored = islice(_stored(request, batches), _EXAMPLES)
        examples = ((reference, batch.case.batch) for batch, reference in stored)
        meter = AgreementMeter.for_model(request.data.model, request.limits, request.task, examples)
        return cls(request, open_model, batches, meter)

    def run(self, layers: Mapping[str, Int8Layer]) -> Loss:
        editor = self.open_model()
        insert_qdq(editor, layers)
        runner = Runner(editor.model)
        tallies: defaultdict[str, list[Tally]] = defaultdict(list)
        errors = []
        for batch, reference in _stored(self.request, self.batches):
            try:
                outputs = runner.run(reference.inputs)
            except RunFailed:  # such as a shape that depends on the values
                return Loss(0, (1,) * len(self.batches))
            names = [str(batch.path)] * batch.rows
            for score in self.meter.score(reference, outputs, batch.case.batch, names):
                tallies[score.output].append(score.tally)
            each = (
                relative_error(v, outputs[name], self.request.limits)
                for name, v in reference.outputs.items()
            )
            errors.append(max(each))
        return Loss(min(map(_pooled, tallies.values()), default=1), tuple(errors))


def _stored(
    request: CalibrateRequest, batches: Sequence[CalibrationBatch]
) -> Iterator[tuple[CalibrationBatch, Reference]]:
    for batch in batches:
        reference = load_reference(request.data, batch.case)
        assert reference, "only batches with stored outputs are simulated"
        yield batch, reference


def _pooled(tallies: Sequence[Tally]) -> float:
    total = sum(tally.total for tally in tallies)
    return sum(tally.kept for tally in tallies) / total if total else 1


def relative_error(expected: Array, actual: Array, limits: Tolerances) -> float:
    """Return the error against the spread of the values, from 0 to 1.

    Each channel counts by itself, so that a detector's boxes can't hide its scores. The channels
    are taken to be the shortest axis after the batch.
    """
    if expected.shape != actual.shape or not expected.size:
        return float(expected.shape != actual.shape)
    if not is_float(expected):
        return float(np.mean(expected != actual))
    ours, theirs = without_masks(expected, actual, limits)
    axes = [axis for axis in range(1, ours.ndim) if ours.shape[axis] > 1]
    channels = min(axes, key=ours.shape.__getitem__) if len(axes) > 1 else None
    over = tuple(axis for axis in range(ours.ndim) if axis != channels)
    with np.errstate(all="ignore"):
        spread = ours.var(over) + 1e-4 * np.mean(ours**2, over) + 1e-30
        shares = np.mean((ours - theirs) ** 2, over) / spread
    return math.sqrt(np.nan_to_num(shares, nan=1).clip(0, 1).mean())
