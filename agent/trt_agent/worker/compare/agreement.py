"""Scores how much of a reference's answer an engine keeps, one sample at a time."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trt_agent.findings import Failure, error
from trt_agent.protocol.events import SampleScore, Tally
from trt_agent.protocol.model import ModelInfo, Output
from trt_agent.protocol.requests import Tolerances
from trt_agent.spec.model import Task
from trt_agent.spec.shapes import format_shapes
from trt_agent.worker.compare.comparator import Comparator
from trt_agent.worker.compare.infer_task import count_channels
from trt_agent.worker.compare.measures import (
    USUAL_THRESHOLD,
    Closeness,
    Cosine,
    MaskOverlap,
    MatchedDetections,
    Measure,
    Top1,
    by_sample,
)
from trt_agent.worker.compare.numeric import is_float
from trt_agent.worker.compare.probabilities import is_bounded, softmax_axis
from trt_agent.worker.data import Array, Arrays
from trt_agent.worker.data.reference import Reference

_PRIORITY: tuple[Task, ...] = ("detect", "segment", "classify", "embed", "tensor")
"""A model with outputs of several kinds has the first of these tasks."""


@dataclass(frozen=True)
class AgreementMeter:
    """Scores batches. `pipeline.gate.agreement.pool` turns the scores into one figure."""

    measures: tuple[Measure[Any], ...]
    """The main one first."""
    unmeasured: tuple[str, ...]
    """The outputs that only their tolerance can judge."""

    @classmethod
    def for_model(
        cls,
        model: ModelInfo,
        limits: Tolerances,
        task: Task | None,
        examples: Iterable[tuple[Reference, int]],
    ) -> "AgreementMeter":
        """Infer the task from a few batches and their sizes. One alone may hold no detection.

        Raises Failure if `task` is given and no output can be read that way.
        """
        comparator = Comparator(model, limits.model_copy(update={"task": task}))
        guesses, shapes = [], {}
        for reference, batch in examples:
            guesses.append(_choose_measures(comparator, reference, batch))
            shapes = {name: values.shape for name, values in reference.outputs.items()}

        def rank(measures: list[Measure[Any]]) -> tuple[bool, int]:
            main = measures[0].task if measures else "tensor"
            return main != task, _PRIORITY.index(main)

        best = min(guesses, key=rank, default=[])
        if task not in (None, "tensor") and guesses and rank(best)[0]:
            message = (
                f"The task is {task}, and no output can be read that way: {format_shapes(shapes)}."
            )
            raise Failure(error("bad-spec", message, "Leave out `task`, or set `task: tensor`."))
        claimed = {name for measure in best for name in measure.outputs}
        return cls(tuple(best), tuple(o.name for o in model.outputs if o.name not in claimed))

    def score(
        self,
        reference: Reference,
        actual: Arrays,
        batch: int,
        samples: Sequence[str],
        wrong: Collection[str] = (),
    ) -> Iterator[SampleScore]:
        """Score the first rows of a batch, which `samples` names.

        `wrong` names the outputs that are beyond their tolerance.
        """
        for measure in self.measures:
            pairs = answer_pairs(measure, reference, actual, batch)
            for sample, (ours, theirs) in zip(samples, pairs, strict=False):
                tally = Tally(kept=0, total=1) if theirs is None else measure.score(ours, theirs)
                yield SampleScore(
                    sample=sample, output=measure.outputs[0], task=measure.task, tally=tally
                )
        for name in self.unmeasured:
            tally = Tally(kept=name not in wrong, total=1)
            yield SampleScore(sample=samples[0], output=name, task="tensor", tally=tally)


def _choose_measures(
    comparator: Comparator, reference: Reference, batch: int
) -> list[Measure[Any]]:
    """Return the measures that cover the outputs, the main one first."""
    values, limits = reference.outputs, comparator.limits
    comparator = comparator.informed_by(values, batch)
    tasks, measures = comparator.tasks(reference, batch), list[Measure[Any]]()
    if head := tasks.head:
        threshold = max(USUAL_THRESHOLD, min(comparator.model.thresholds, default=0))
        measures.append(MatchedDetections(head.outputs, limits, head, threshold).fitted_to(values))
    for output in comparator.model.outputs:
        task, rows = tasks.others.get(output.name), by_sample(values[output.name], batch)
        if task and (measure := _measure(task, output, rows, limits)):
            measures.append(measure)
    return sorted(measures, key=lambda each: (each.task != limits.task, _PRIORITY.index(each.task)))


def _measure(task: Task, output: Output, values: Array, limits: Tolerances) -> Measure[Any] | None:
    names, bounded = (output.name,), is_bounded(values)
    if task == "classify":
        return Top1(names, limits, bounded, output.ranking)
    if task == "segment":
        exclusive = count_channels(values) > 1 and (not bounded or softmax_axis(values) is not None)
        return MaskOverlap(names, limits, bounded, exclusive)
    if task == "embed":
        return Cosine(names, limits)
    return Closeness(names, limits) if is_float(values) else None


def answer_pairs(
    measure: Measure[Any], reference: Reference, actual: Arrays, batch: int
) -> list[tuple[Any, Any]]:
    """Return both answers for each sample. The engine's is None if its outputs can't be read."""
    ours = measure.read(reference, batch)
    theirs = read_answers(measure, reference, actual, batch)
    return list(zip(ours, theirs if len(theirs) == len(ours) else [None] * len(ours), strict=True))


def read_answers(
    measure: Measure[Any], like: Reference, outputs: Arrays, batch: int
) -> Sequence[Any]:
    """Read the answers from outputs, or none if they are not laid out as those of `like` are."""
    for name in measure.outputs:
        ours = like.outputs[name]
        if name not in outputs or outputs[name].ndim != ours.ndim:
            return ()
        if outputs[name].shape != ours.shape and not measure.varies_in_length:
            return ()
    return measure.read(replace(like, outputs=outputs), batch)
