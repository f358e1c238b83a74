"""Calibrates a job's model for INT8 when an attempt first needs it, and keeps the result."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from trt_agent.findings import Failure, Finding, error, warning
from trt_agent.pipeline.gate.references import room_in
from trt_agent.pipeline.gate.test_cases import ProfileShapes, case_for_sample, rows_of
from trt_agent.pipeline.preflight import model_file
from trt_agent.pipeline.prepare import Prepared
from trt_agent.protocol.calibration import (
    CalibrateRequest,
    CalibrationBatch,
    ReadSamplesRequest,
    SamplesRead,
)
from trt_agent.protocol.cases import Case, Data
from trt_agent.protocol.model import SampleInfo
from trt_agent.report import Calibration
from trt_agent.runner.workers import Workers
from trt_agent.spec.sample_files import MAX_CALIBRATION_SAMPLES, even_spread
from trt_agent.spec.shapes import format_shapes

_MAX_LISTED = 6


class Calibrator:
    def __init__(self, prepared: Prepared, workers: Workers) -> None:
        self._prepared, self._workers = prepared, workers
        self.latest = prepared.int8.kept if prepared.int8 else None
        """The strictest result so far. It may come from an earlier build."""
        self.findings: tuple[Finding, ...] = ()

    def calibrate(self, max_error: float | None) -> Calibration:
        """Return a result with no larger error than this. Raises Failure if there is none."""
        if self.latest and (max_error is None or self.latest.error <= max_error):
            self._workers.log("A calibration of the same model and inputs is used again")
        else:
            self.latest = self._run(max_error)
        return self.latest

    def _run(self, max_error: float | None) -> Calibration:
        plan, context = self._prepared.int8, self._prepared.context
        assert plan
        assert context.min_agreement is not None
        with TemporaryDirectory(dir=self._workers.job.folder, prefix="calibration-") as name:
            folder = Path(name)
            request = CalibrateRequest(
                model=model_file(context.spec),
                data=Data(
                    model=context.model, preprocess=context.spec.preprocess, references=folder
                ),
                max_bytes=room_in(folder),
                batches=self._batches,
                limits=context.tolerances,
                task=context.spec.task,
                min_agreement=context.min_agreement,
                key=plan.key,
                inputs=tuple(plan.files),
                max_error=max_error,
                refused=self.latest,
            )
            run = self._workers.run("calibrate", request)
        self.findings += tuple(run.notes)
        return run.answer(Calibration)

    @cached_property
    def _batches(self) -> tuple[CalibrationBatch, ...]:
        """Give each sample a case of its own, with the smallest batch, to need the least memory."""
        plan, context = self._prepared.int8, self._prepared.context
        request = ReadSamplesRequest(
            model=context.model, paths=tuple(plan.files.values()) if plan else ()
        )
        read = self._workers.run("calibrate", request).answer(SamplesRead)
        spaces = [ProfileShapes.of(context, *each) for each in enumerate(context.profiles)]
        batches, unusable = list[CalibrationBatch](), list(read.unusable)
        for index, sample in enumerate(read.samples):
            if case := _smallest_case(sample, spaces):
                batches += _batches_of(sample, case.model_copy(update={"sample": index}))
            else:
                shapes = format_shapes(sample.shapes)
                unusable.append(f"{sample.name} has {shapes}, which no profile holds.")
        if not batches:
            message = "None of the calibration inputs can be used."
            fix = "Give inputs of this model in `calibrate`."
            raise Failure(error("bad-sample", message, fix, unusable[:_MAX_LISTED]))
        if unusable:
            message = f"{len(unusable)} of {len(request.paths)} calibration inputs were left out."
            fix = "Correct them, or remove them."
            self.findings += (warning("samples-left-out", message, fix, unusable[:_MAX_LISTED]),)
        return even_spread(batches, MAX_CALIBRATION_SAMPLES)


def _smallest_case(sample: SampleInfo, spaces: Sequence[ProfileShapes]) -> Case | None:
    for space in spaces:
        if case := case_for_sample(sample, space):
            return case.with_batch(max(1, space.at("min").batch))
    return None


def _batches_of(sample: SampleInfo, case: Case) -> Iterator[CalibrationBatch]:
    rows = rows_of(sample, case)
    step = case.batch * math.ceil(rows / case.batch / MAX_CALIBRATION_SAMPLES)
    for row in range(0, rows, step):
        at_row = case.model_copy(update={"row": row})
        yield CalibrationBatch(
            path=Path(sample.name), case=at_row, rows=min(case.batch, rows - row)
        )
