"""Watches a run of samples for what agreement can't show: a blind engine, and untested classes."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trt_agent.protocol.events import QuietClasses
from trt_agent.worker.compare.agreement import read_answers
from trt_agent.worker.compare.measures import Measure, Top1, by_sample
from trt_agent.worker.compare.probabilities import is_bounded, softmax_axis
from trt_agent.worker.data import Array, Arrays
from trt_agent.worker.data.reference import Reference

_BY_CHANCE = 1e-3
_QUIET = 1e-4


@dataclass
class _Responses:
    """What one engine's output did over the samples."""

    samples: int = 0
    empty: int = 0
    flat: int = 0
    fingerprints: set[int] = field(default_factory=set)
    labels: Counter[Hashable] = field(default_factory=Counter)

    def add(self, measure: Measure[Any], rows: Array, answers: Sequence[Any]) -> None:
        for row in np.nan_to_num(rows.astype(np.float32)):
            self.samples += 1
            self.flat += bool(row.size > 1 and row.min() == row.max())
            self.fingerprints.add(zlib.crc32(row.tobytes()))
        self.empty += sum(map(measure.is_empty, answers))
        self.labels.update(filter(None, map(measure.label, answers)))


class BlindnessTest:
    """Finds outputs that are constant or empty, on samples where the active engine's are not."""

    def __init__(self, measures: Sequence[Measure[Any]]) -> None:
        self._watched = [(measure, _Responses(), _Responses()) for measure in measures]

    def add(self, active: Reference, outputs: Arrays, batch: int, samples: int) -> None:
        for measure, *both in self._watched:
            name = measure.outputs[0]
            for responses, given in zip(both, (active.outputs, outputs), strict=True):
                if name in given:
                    answers = read_answers(measure, active, given, batch)[:samples]
                    responses.add(measure, by_sample(given[name], batch)[:samples], answers)

    def reasons(self) -> Iterator[str]:
        for measure, old, new in self._watched:
            if new.samples and (reason := _why_blind(old, new)):
                yield f"{measure.outputs[0]} {reason}"


def _why_blind(old: _Responses, new: _Responses) -> str | None:
    count = new.samples
    if new.empty >= count and old.empty < old.samples:
        found = f"{old.samples - old.empty} of {count}"
        return f"holds nothing in any sample, and the active engine finds something in {found}"
    if new.flat == count and old.flat < old.samples:
        return "holds one number throughout, and the active engine's does not"
    if len(new.fingerprints) == 1 < len(old.fingerprints) and old.empty < old.samples:
        return f"is the same for all {count} samples, and the active engine's is not"
    # A few samples may all belong to one class of a new model.
    if (
        len(new.labels) == 1
        and old.labels
        and (max(old.labels.values()) / count) ** count < _BY_CHANCE
    ):
        return f"has one class for {count} samples, and the active engine has {len(old.labels)}"
    return None


class ClassCoverage:
    """Tracks the highest probability that each class reaches in the reference."""

    def __init__(self, measures: Sequence[Measure[Any]]) -> None:
        self._classifiers = {m.outputs[0] for m in measures if isinstance(m, Top1)}
        self._highest: Arrays = {}
        self._winners: defaultdict[str, set[int]] = defaultdict(set)

    def add(self, outputs: Arrays) -> None:
        for name, values in outputs.items():
            axis = softmax_axis(values)
            if (
                axis is None
                and name in self._classifiers
                and values.size > 1
                and is_bounded(values)
            ):
                axis = values.ndim - 1  # a sigmoid for each class
            if axis is None:
                continue
            table = np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])
            before = self._highest.get(name, table[0])
            if before.shape == table[0].shape:  # the weights of attention vary in length
                self._highest[name] = np.maximum(before, table.max(0))
                self._winners[name].update(table.argmax(1).tolist())

    def quiet(self) -> Iterator[QuietClasses]:
        for name, highest in self._highest.items():
            if count := int((highest < _QUIET).sum()):
                winners = len(self._winners[name])
                yield QuietClasses(output=name, classes=len(highest), quiet=count, winners=winners)
