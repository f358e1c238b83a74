"""One measure for each task. It reads each sample's answer from the outputs, and scores a pair."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Generic, TypeVar

import numpy as np

from trt_agent.protocol.events import Tally
from trt_agent.protocol.model import Ranking
from trt_agent.protocol.requests import Tolerances
from trt_agent.spec.model import Task
from trt_agent.worker.compare.detection_formats import DetectionFormat
from trt_agent.worker.compare.detector_heads import (
    Candidates,
    SplitHead,
    YoloHead,
    are_corners,
    image_size,
    overlaps,
    to_corners,
)
from trt_agent.worker.compare.numeric import is_float, rms_of, without_masks, worst_excess
from trt_agent.worker.compare.probabilities import map_axes
from trt_agent.worker.data import Array, Arrays
from trt_agent.worker.data.reference import Reference

AnswerT = TypeVar("AnswerT")

USUAL_THRESHOLD = 0.25
"""The score above which applications show a detection, if the graph has no higher threshold."""

_SUPPRESSION = 0.5
_SAME_OBJECT = 0.5
_MAX_DETECTIONS = 300
_SHORTEST_SEQUENCE = 8
_WIDEST_MARGIN = 0.1
_HUGE = 1e15


@dataclass(frozen=True)
class Measure(ABC, Generic[AnswerT]):
    task: ClassVar[Task]
    outputs: tuple[str, ...]
    limits: Tolerances

    @abstractmethod
    def read(self, result: Reference, batch: int) -> Sequence[AnswerT]:
        """Return each sample's answer, or one answer if the outputs have no batch axis."""

    @abstractmethod
    def score(self, expected: AnswerT, actual: AnswerT) -> Tally: ...

    @property
    def varies_in_length(self) -> bool:
        return False

    def is_empty(self, answer: AnswerT) -> bool:
        return False

    def label(self, answer: AnswerT) -> Hashable:
        """Return the answer as a value that can be counted, if the task has few answers."""
        return None

    def _rows(self, result: Reference, batch: int) -> Array:
        return by_sample(result.outputs[self.outputs[0]], batch)


def by_sample(values: Array, batch: int) -> Array:
    """Return the values with a first axis that has one entry for each sample."""
    return (
        values if values.shape[:1] == (batch,) and (batch > 1 or values.ndim > 1) else values[None]
    )


def _finite(logits: Array) -> Array:
    """Return logits whose squares can be summed, with NaN as the lowest."""
    return np.nan_to_num(logits.astype(np.float32), nan=-_HUGE).clip(-_HUGE, _HUGE)


def _tie_margin(logits: Array, limits: Tolerances) -> Array:
    """Return the gap within which two logits tie. An offset that they share doesn't widen it."""
    spread = logits.std(-1) if logits.shape[-1] > 2 else np.abs(logits).max(-1)
    margin: Array = 2 * limits.score_margin * np.minimum(spread, 1)
    return margin


@dataclass(frozen=True)
class Choices:
    """The class chosen at each position of one sample, and the logits, if they are known."""

    labels: Array
    logits: Array | None


@dataclass(frozen=True)
class Top1(Measure[Choices]):
    """The share of top-1 answers that are the same. A sequence has one at each position.

    Where most positions hold one class, such as the blank of a text recogniser, keeping it earns
    nothing.
    """

    task = "classify"
    are_probabilities: bool = False
    ranking: Ranking | None = None

    def read(self, result: Reference, batch: int) -> list[Choices]:
        name, rows = self.outputs[0], self._rows(result, batch)
        if self.ranking and name in result.scores:
            return self._ranked(result.outputs[name], result.scores[name], self.ranking, len(rows))
        if self.ranking or not is_float(rows):
            is_top_k = self.ranking and self.ranking.paired
            return [Choices(np.ravel(row[..., 0] if is_top_k else row), None) for row in rows]
        logits = _finite(rows)
        while logits.ndim > 2 and logits.shape[-1] == 1:
            logits = logits[..., 0]
        logits = logits.reshape(len(rows), -1, logits.shape[-1] if logits.ndim > 1 else 1)
        if logits.shape[-1] == 1:  # one score decides between two classes
            logits = np.concatenate([self.are_probabilities - logits, logits], -1)
        if self.are_probabilities:
            logits = np.log(np.maximum(logits, 1e-12))
        labels = np.where(np.ptp(logits, axis=-1) > 0, logits.argmax(-1), -1)  # -1 is no answer
        return [Choices(*pair) for pair in zip(labels, logits, strict=True)]

    @staticmethod
    def _ranked(indices: Array, scores: Array, ranking: Ranking, rows: int) -> list[Choices]:
        shape = list(scores.shape)
        shape[ranking.axis] = -1
        first = indices.reshape(shape).take(0, ranking.axis).reshape(rows, -1).astype(np.int64)
        logits = np.moveaxis(_finite(scores), ranking.axis, -1)
        logits = logits.reshape(rows, -1, logits.shape[-1])
        return [Choices(*pair) for pair in zip(first, logits, strict=True)]

    def score(self, expected: Choices, actual: Choices) -> Tally:
        ours, theirs = expected.labels, actual.labels
        if ours.shape != theirs.shape:
            return Tally(kept=0, total=len(ours))
        ties = np.zeros(len(ours), bool)
        if (logits := expected.logits) is not None:
            best = np.take_along_axis(logits, ours[:, None], 1)
            near = np.abs(logits - best) <= _tie_margin(logits, self.limits)[:, None]
            picked = np.arange(logits.shape[1]) == theirs[:, None]
            ties = (near.sum(1) > 1) & (near & picked).any(1) | (ours < 0)
        counted = ~ties
        classes, counts = np.unique(ours, return_counts=True)
        if len(ours) >= _SHORTEST_SEQUENCE and 2 * counts.max() > len(ours):
            counted &= (ours != classes[counts.argmax()]) | (theirs != ours)
        return Tally(
            kept=(counted & (ours == theirs)).sum(), total=counted.sum(), ties=int(ties.sum())
        )

    def label(self, answer: Choices) -> Hashable:
        return answer.labels.tobytes()


@dataclass(frozen=True)
class Mask:
    labels: Array
    """For each map and pixel, the class. 0 is outside the mask of a map with one class."""
    unsure: Array
    background: int


@dataclass(frozen=True)
class MaskOverlap(Measure[Mask]):
    """The intersection over union of the pixels that are not background."""

    task = "segment"
    are_probabilities: bool = False
    are_exclusive: bool = False
    """Each pixel has one class. Otherwise each channel is a mask of its own."""

    def read(self, result: Reference, batch: int) -> list[Mask]:
        rows = self._rows(result, batch)
        if rows.ndim == 4:
            rows = np.moveaxis(rows, 3, 1) if map_axes(rows.shape) == (1, 2) else rows
        else:
            rows = rows.reshape(len(rows), -1, *rows.shape[-2:])
        return [self._mask(row) for row in rows]

    def _mask(self, maps: Array) -> Mask:
        margin = min(self.limits.score_margin, _WIDEST_MARGIN)
        if not is_float(maps):
            labels, unsure = maps.astype(np.int64), np.zeros(maps.shape, bool)
        elif self.are_exclusive:
            second, best = np.partition(maps.astype(np.float32), -2, axis=0)[-2:]
            labels, unsure = maps.argmax(0)[None], (best - second <= margin)[None]
        else:
            middle, margin = (0.5, margin) if self.are_probabilities else (0, 4 * margin)
            maps = maps.astype(np.float32)
            return Mask(maps > middle, np.abs(maps - middle) <= margin, background=0)
        classes, counts = np.unique(labels, return_counts=True)
        return Mask(labels, unsure, background=int(classes[counts.argmax()]))

    def score(self, expected: Mask, actual: Mask) -> Tally:
        ours, theirs = expected.labels, actual.labels
        if ours.shape != theirs.shape:
            return Tally(kept=0, total=ours.size)
        union = (ours != expected.background) | (theirs != expected.background)
        counted = union & ~expected.unsure
        ties = int((union & expected.unsure).sum())
        return Tally(kept=(counted & (ours == theirs)).sum(), total=counted.sum(), ties=ties)

    def is_empty(self, answer: Mask) -> bool:
        sure = answer.labels[~answer.unsure]
        return not sure.size or bool(sure.min() == sure.max())


@dataclass(frozen=True)
class Cosine(Measure[Array]):
    """The mean cosine between the vectors along the last axis."""

    task = "embed"

    def read(self, result: Reference, batch: int) -> list[Array]:
        rows = np.nan_to_num(self._rows(result, batch).astype(np.float32)).astype(np.float64)
        is_sequence = rows.ndim == 3 and rows.shape[2] > 1
        return [row if is_sequence else row.reshape(1, -1) for row in rows]

    def score(self, expected: Array, actual: Array) -> Tally:
        if expected.shape != actual.shape:
            return Tally(kept=0, total=1)
        ours, theirs = np.linalg.norm(expected, axis=1), np.linalg.norm(actual, axis=1)
        if not (used := ours > 0).any():  # padding may be all zeros
            return Tally(kept=0, total=float(theirs.any()))
        cosines = (expected * actual).sum(1)[used] / np.maximum(ours * theirs, 1e-300)[used]
        return Tally(kept=float(cosines.mean().clip(0, 1)), total=1)


@dataclass(frozen=True)
class Closeness(Measure[Array]):
    """1 for a sample within the tolerance. Otherwise the allowed error divided by the real one."""

    task = "tensor"

    def read(self, result: Reference, batch: int) -> list[Array]:
        return [np.asarray(row)[None] for row in self._rows(result, batch)]

    def score(self, expected: Array, actual: Array) -> Tally:
        if expected.shape != actual.shape:
            return Tally(kept=0, total=1)
        if not expected.size:
            return Tally(kept=0, total=0)
        ratio = min(worst_excess(expected, actual, self.limits).ratio, 1e9)
        if ratio <= 1:
            return Tally(kept=1, total=1, quality=ratio)
        # An output of zeros is only 1/rtol times its limit, and yet it keeps nothing.
        ours, theirs = without_masks(expected, actual, self.limits)
        with np.errstate(invalid="ignore"):
            left = np.nan_to_num(1 - rms_of(theirs - ours) / max(float(rms_of(ours)), 1e-30))
        return Tally(kept=float(np.clip(left, 0, 1 / ratio)), total=1, quality=ratio)


@dataclass(frozen=True)
class Objects:
    candidates: Candidates
    kept: Array
    """The indices of the candidates that suppression leaves."""


@dataclass(frozen=True)
class MatchedDetections(Measure[Objects]):
    """The F1 score of the engine's detections, with the reference's as the truth."""

    task = "detect"
    head: YoloHead | SplitHead | DetectionFormat
    threshold: float = USUAL_THRESHOLD
    corners: bool = True
    """Whether a `DetectionFormat` has its boxes as corners."""

    @property
    def _margin(self) -> float:
        return min(self.limits.score_margin, _WIDEST_MARGIN)

    @property
    def varies_in_length(self) -> bool:
        return isinstance(self.head, DetectionFormat)

    def fitted_to(self, outputs: Arrays) -> "MatchedDetections":
        lists = self.head.split(outputs) if isinstance(self.head, DetectionFormat) else None
        return replace(self, corners=all(are_corners(each.boxes) for each in lists or ()))

    def read(self, result: Reference, batch: int) -> list[Objects]:
        floor = self.threshold - self._margin
        outputs = {name: np.nan_to_num(result.outputs[name]) for name in self.outputs}
        if not isinstance(self.head, DetectionFormat):
            decoded = self.head.decode(outputs, image_size(result.inputs), floor)
            return [Objects(each, _suppress(each)) for each in decoded]
        found = []
        for listed in self.head.split(outputs) or ():
            best = np.argsort(-listed.scores, kind="stable")[: (listed.scores >= floor).sum()]
            boxes = listed.boxes if self.corners else to_corners(listed.boxes)
            # The class, and the image's index if there is one, as one number.
            labels = listed.labels @ 100_000.0 ** np.arange(listed.labels.shape[1])[::-1]
            each = Candidates(
                boxes[best],
                listed.scores[best],
                labels[best].astype(np.int64),
                np.ones(len(best), bool),
            )
            found.append(Objects(each, np.arange(min(len(best), _MAX_DETECTIONS))))
        return found

    def score(self, expected: Objects, actual: Objects) -> Tally:
        clear, ours, theirs = self.threshold + self._margin, expected.candidates, actual.candidates
        free = [int(row) for row in actual.kept if theirs.scores[row] >= self.threshold]
        ious, lost, ties = list[float](), 0, 0
        for row in expected.kept[ours.scores[expected.kept] >= self.threshold]:
            overlap = self._overlaps(ours, row, theirs)
            partner = max(free, key=overlap.__getitem__, default=None)
            if partner is not None and overlap[partner] >= _SAME_OBJECT:
                free.remove(partner)
                if ours.scores[row] >= clear:
                    ious.append(float(overlap[partner]))
                    continue
            elif ours.scores[row] >= clear and not self._nearly_kept(
                ours.scores[row], overlap, actual
            ):
                lost += 1
                continue
            ties += 1
        new = sum(
            theirs.scores[row] >= clear
            and not self._nearly_kept(
                theirs.scores[row], self._overlaps(theirs, row, ours), expected
            )
            for row in free
        )
        kept = 2 * len(ious)
        return Tally(
            kept=kept,
            total=kept + lost + new,
            lost=lost,
            new=int(new),
            ties=ties + len(free) - int(new),
            quality=sum(ious),
        )

    def _overlaps(self, own: Candidates, row: int, other: Candidates) -> Array:
        """Return the IoU with each box of the other side of that class, above the threshold."""
        same = (other.labels == own.labels[row]) & (other.scores >= self.threshold)
        identical = (other.boxes == own.boxes[row]).all(1)  # a box may have no area
        return np.where(same, np.maximum(overlaps(own.boxes[row], other.boxes), identical), 0)

    def _nearly_kept(self, score: float, overlap: Array, other: Objects) -> bool:
        """Return True if the other side has the box too, and lost it to a neighbour or a class."""
        alike = (overlap >= self.limits.iou) & (other.candidates.scores >= score - 2 * self._margin)
        return bool(np.delete(alike, other.kept).any())

    def is_empty(self, answer: Objects) -> bool:
        return not (answer.candidates.scores >= self.threshold + self._margin).any()


def _suppress(candidates: Candidates) -> Array:
    """Run non-maximum suppression within each class, and return the indices that are left."""
    boxes, labels = candidates.boxes, candidates.labels
    alive, kept = candidates.is_best.copy(), list[int]()
    while alive.any() and len(kept) < _MAX_DETECTIONS:
        kept.append(best := int(alive.argmax()))
        alive &= (labels != labels[best]) | (overlaps(boxes[best], boxes) <= _SUPPRESSION)
        alive[best] = False
    return np.array(kept, np.intp)
