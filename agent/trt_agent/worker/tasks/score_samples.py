"""Runs an engine on every sample, and scores its answers against those stored on disk."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from trt_agent.findings import Failure
from trt_agent.protocol.cases import Case, ScoredCase
from trt_agent.protocol.events import CaseResult, CaseScored, CaseStarted, Coverage, SampleScore
from trt_agent.protocol.requests import RunRequest, Scoring
from trt_agent.worker.backends.base import DeviceFault, RunFailed, Session
from trt_agent.worker.channel import Channel
from trt_agent.worker.compare import Comparator
from trt_agent.worker.compare.agreement import AgreementMeter
from trt_agent.worker.compare.coverage import BlindnessTest, ClassCoverage
from trt_agent.worker.data import Arrays
from trt_agent.worker.data.feeds import Feeds
from trt_agent.worker.data.reference import Reference, load_reference

if TYPE_CHECKING:
    from trt_agent.worker.compare.pictures import WorstPictures

_EXAMPLES = 4


class _Baseline:
    """One set of stored outputs, and the measures that suit them."""

    def __init__(
        self, request: RunRequest, scoring: Scoring, folders: tuple[Path, ...], feeds: Feeds
    ) -> None:
        self._data, self._folders, self._feeds = request.data, folders, feeds
        model, first = request.data.model, next(self._examples(scoring), None)
        outputs = tuple(o for o in model.outputs if first and o.name in first[0].outputs)
        self.comparator = Comparator(model.model_copy(update={"outputs": outputs}), request.limits)
        examples = islice(self._examples(scoring), _EXAMPLES)
        self.meter = AgreementMeter.for_model(
            self.comparator.model, request.limits, request.limits.task, examples
        )

    def load(self, case: Case, inputs: Arrays | None = None) -> Reference | None:
        for folder in self._folders:
            if stored := load_reference(self._data.model_copy(update={"references": folder}), case):
                return replace(stored, inputs=stored.inputs or inputs or self._feeds.inputs(case))
        return None

    def _examples(self, scoring: Scoring) -> Iterator[tuple[Reference, int]]:
        for each in scoring.cases:
            if reference := self.load(each.case):
                yield reference, each.case.batch

    def score(
        self, scored: ScoredCase, reference: Reference, outputs: Arrays, wrong: set[str]
    ) -> tuple[SampleScore, ...]:
        return tuple(self.meter.score(reference, outputs, scored.case.batch, scored.samples, wrong))


def score_samples(
    request: RunRequest, scoring: Scoring, session: Session, feeds: Feeds, channel: Channel
) -> None:
    """Only one batch is in memory at a time."""
    original, active = (
        _Baseline(request, scoring, scoring.folders, feeds),
        _active(request, scoring, feeds),
    )
    blindness = BlindnessTest(active.meter.measures if active else ())
    classes = ClassCoverage(original.meter.measures)
    pictures = _pictures(request, original.meter)
    for scored in scoring.cases:
        case = scored.case
        if not (reference := original.load(case)):
            continue
        channel.send(CaseStarted(case=case))
        try:
            outputs = session.run(reference.inputs, case.profile).outputs
        except DeviceFault:
            raise
        except RunFailed as problem:
            channel.send(CaseResult(case=case, error=str(problem)))
            continue
        mismatches = original.comparator.compare(reference, outputs, case.batch)
        scores = original.score(scored, reference, outputs, {each.output for each in mismatches})
        against_active: tuple[SampleScore, ...] = ()
        if active and (before := active.load(case, reference.inputs)):
            changed = (
                active.comparator.compare(before, outputs, case.batch)
                if active.meter.unmeasured
                else ()
            )
            against_active = active.score(
                scored, before, outputs, {each.output for each in changed}
            )
            blindness.add(before, outputs, case.batch, len(scored.samples))
        classes.add(reference.outputs)
        if (
            pictures
            and case.sample is not None
            and request.data.model.samples[case.sample].is_image
        ):
            pictures.add(reference, outputs, case.batch, scored.samples)
        channel.send(
            CaseScored(
                case=case, scores=scores, against_active=against_active, mismatches=mismatches
            )
        )
    channel.send(
        Coverage(
            blind=tuple(blindness.reasons()),
            quiet=tuple(classes.quiet()),
            pictures=pictures.pictures if pictures else (),
        )
    )


def _active(request: RunRequest, scoring: Scoring, feeds: Feeds) -> _Baseline | None:
    if not scoring.active:
        return None
    try:
        return _Baseline(request, scoring, (scoring.active,), feeds)
    except Failure:  # the active model may have another task
        inferring = {"limits": request.limits.model_copy(update={"task": None})}
        return _Baseline(request.model_copy(update=inferring), scoring, (scoring.active,), feeds)


def _pictures(request: RunRequest, meter: AgreementMeter) -> "WorstPictures | None":
    model = request.data.model
    if not any(sample.is_image for sample in model.samples) or not meter.measures:
        return None
    from trt_agent.worker.compare.pictures import WorstPictures
    from trt_agent.worker.data.images import takes_images

    if meter.measures[0].task not in ("detect", "segment", "classify"):
        return None
    name = next(tensor.name for tensor in model.inputs if takes_images(tensor))
    return WorstPictures(meter.measures[0], name, request.data.preprocess)
