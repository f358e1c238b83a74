"""Measures the error of a float output in the way that suits its task."""

from dataclasses import dataclass

import numpy as np

from trt_agent.protocol.requests import Tolerances
from trt_agent.spec.model import Task
from trt_agent.worker.compare.detection_formats import DetectionFormat
from trt_agent.worker.compare.detector_heads import SplitHead, YoloHead
from trt_agent.worker.compare.drift import drifts_of
from trt_agent.worker.compare.measures import by_sample
from trt_agent.worker.compare.numeric import Excess, worst_excess
from trt_agent.worker.compare.probabilities import (
    is_bounded,
    is_probability_map,
    map_excess,
    sequence_excess,
    softmax_axis,
)
from trt_agent.worker.data import Array


@dataclass(frozen=True)
class OutputTasks:
    """What the outputs of one batch are for."""

    head: YoloHead | SplitHead | DetectionFormat | None
    """The outputs that together hold detections."""
    others: dict[str, Task]
    """The task of each other output. One that only its tolerance can judge has none."""
    limits: Tolerances
    batch: int

    def excess(self, name: str, expected: Array, actual: Array) -> Excess | None:
        """Return the worst error, or None if the output's task has no rule of its own for it."""
        task, limits, batch = self.others.get(name), self.limits, self.batch
        if isinstance(self.head, YoloHead | SplitHead) and name in self.head.outputs:
            anchors = self.head.anchor_axes[name]
            return worst_excess(expected, actual, limits, batch, positions=anchors)
        if task == "segment" and is_probability_map(expected):
            return map_excess(expected, actual, limits)
        expected, actual = by_sample(expected, batch), by_sample(actual, batch)
        if expected.ndim != 3 or min(expected.shape[1:]) == 1:  # no sequence of vectors
            return None
        if task == "embed":
            return worst_excess(expected, actual, limits, batch, positions=1, one_unit=True)
        if task == "classify" and softmax_axis(expected) == 2:
            return sequence_excess(expected, actual, limits)
        if task == "classify" and not is_bounded(expected):
            return worst_excess(expected, actual, limits, batch, positions=1)
        return None

    def drifts(self, name: str, expected: Array, actual: Array) -> list[Excess]:
        """Measure against the tighter limit. A head's scores are measured apart from its boxes."""
        if not isinstance(head := self.head, YoloHead) or name != head.output:
            are_classes = self.others.get(name) == "classify"
            return drifts_of(expected, actual, self.limits, are_classes=are_classes)
        ours, theirs = (
            np.moveaxis(each, 2 - head.channels_first, 0) for each in (expected, actual)
        )
        is_score = np.isin(np.arange(len(ours)), range(4, head.classes.stop))
        parts = (drifts_of(ours[part], theirs[part], self.limits) for part in (is_score, ~is_score))
        return [drift for part in parts for drift in part]
