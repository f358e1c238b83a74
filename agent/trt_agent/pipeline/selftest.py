"""Tests on the user's own board: the reference, the gate's hard cases, and the largest engine."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

from trt_agent.findings import Blame, Failure, Finding, Frozen, blame_of, error, errors
from trt_agent.pipeline.building import build
from trt_agent.pipeline.builtin import builtin_model
from trt_agent.pipeline.preflight import model_file, open_workers
from trt_agent.protocol.requests import BuildRequest, BuiltIn, DescribeRequest, EngineHandle
from trt_agent.report import Recipe, Report
from trt_agent.runner.job import Job, Known
from trt_agent.spec.model import BackendName, ModelSpec
from trt_agent.spec.sizes import Bytes, KiB, MiB

AllocatorName = Literal["default", "ours"]

_SMALLEST_BALLAST = 64 * MiB
_BALLAST_WORKSPACE = 256 * MiB
_BISECTIONS = 2
# What is tested, the model, its settings, and the error that it must end in, if any.
_TRIALS: tuple[tuple[str, BuiltIn, dict[str, object], str | None], ...] = (
    ("FP32, batch 1 to 4", "classifier", {"precision": "fp32"}, None),
    ("FP16 in a workspace of 64 MiB", "classifier", {"workspace": Bytes(64 * MiB)}, None),
    ("InstanceNormalization in FP16, batch 1 to 4", "instance-norm", {}, None),
    ("A model that overflows FP16", "overflow", {}, None),
    ("Convolutions in INT8, against FP16", "convolutions", {"precision": "auto"}, None),
    (
        "A GPU budget of 32 KiB is enforced",
        "classifier",
        {"gpu_budget": Bytes(32 * KiB), "workspace": Bytes(64 * MiB)},
        "gpu-budget-exceeded",
    ),
)


class SelftestResult(Frozen):
    name: str
    passed: bool
    report: Report


class Capacity(Frozen):
    """The largest weights that succeeded, in bytes. None if even the smallest failed."""

    allocator: AllocatorName
    build_bytes: int | None
    load_bytes: int | None
    stopped_by: tuple[Finding, ...]
    """Empty if the search reached its limit."""


def trial_build(job: Job, model: BuiltIn = "classifier", **settings: object) -> Report:
    """Build and prove a built-in model. The engine is not kept."""
    with _in_own_folder(job) as own:
        spec = builtin_model(own, model).model_copy(update=settings)
        return build(spec, own, Known()).report.model_copy(update={"engine": None})


def check_reference(job: Job, report: Report) -> tuple[Finding, ...]:
    """Return why ONNX Runtime, the reference, doesn't work here. Empty if it does.

    The gate falls back to other references, so a build can pass while ONNX Runtime is broken.
    Unless `report` shows that it worked, it is tried alone on a built-in model.
    """
    if report.reference == "onnxruntime":
        return ()
    causes = errors(trial_build(replace(job, backend="onnxruntime"), precision="fp32").findings)
    if not causes or blame_of(causes) in (Blame.MACHINE, Blame.RESOURCES):
        return causes
    return (
        error(
            "library-missing",
            "ONNX Runtime can't run a small model here, so engines would have no reference.",
            "Install it again: `pip install --force-reinstall onnxruntime`.",
            [line for cause in causes for line in (cause.message, *cause.evidence)],
        ),
    )


def run_trials(job: Job) -> Iterator[SelftestResult]:
    for name, model, settings, fault in _TRIALS:
        report = trial_build(job, model, **settings)
        first = next((found.code for found in errors(report.findings)), None)
        # A precision that can't be built here is passed over. One that computes wrongly fails.
        is_wrong = any(each.outcome == "accuracy-loss" for each in report.attempts)
        yield SelftestResult(name=name, passed=first == fault and not is_wrong, report=report)


def measure_capacity(job: Job, backend: BackendName, limit: int) -> list[Capacity]:
    """Doubles a model's weights until something fails or `limit` is reached, then bisects."""
    names: tuple[AllocatorName, ...] = ("default", "ours")
    best: dict[tuple[AllocatorName, str], int] = {}
    stopped: dict[AllocatorName, tuple[Finding, ...]] = {}

    def succeeds(size: int, allocator: AllocatorName) -> bool:
        for step, failure in _build_and_load(job, backend, size, allocator):
            if failure:
                stopped[allocator] = failure
                return False
            best[allocator, step] = max(size, best.get((allocator, step), 0))
        return True

    for allocator in names:
        good, size = 0, min(_SMALLEST_BALLAST, limit)
        while good < limit and succeeds(size, allocator):
            good, size = size, min(2 * size, limit)
        for _ in range(_BISECTIONS if 0 < good < limit else 0):
            middle = (good + size) // 2
            good, size = (middle, size) if succeeds(middle, allocator) else (good, middle)
    return [
        Capacity(
            allocator=name,
            build_bytes=best.get((name, "build")),
            load_bytes=best.get((name, "load")),
            stopped_by=stopped.get(name, ()),
        )
        for name in names
    ]


def _build_and_load(
    job: Job, backend: BackendName, size: int, allocator: AllocatorName
) -> Iterator[tuple[str, tuple[Finding, ...]]]:
    """With no budget and no retry, so that only the allocator differs. The watchdog stays on."""
    with _in_own_folder(job) as own:
        try:
            spec = builtin_model(own, "ballast", size)
        except Failure as failure:
            if job.cancel.is_set():
                raise
            yield "build", failure.findings
            return
        workers = open_workers(ModelSpec(), own, spec.timeout)
        ours = allocator == "ours"
        request = BuildRequest(
            backend=backend,
            model=model_file(spec),
            engine=own.folder / "ballast.plan",
            folder=own.folder,
            precision="fp32",
            profiles=(),
            recipe=Recipe(workspace_bytes=_BALLAST_WORKSPACE),
            our_allocator=ours,
        )
        yield "build", workers.run("build", request).failure
        engine = EngineHandle(path=request.engine, backend=backend, our_allocator=ours)
        yield "load", workers.run("load", DescribeRequest(engine=engine)).failure


@contextmanager
def _in_own_folder(job: Job) -> Iterator[Job]:
    with tempfile.TemporaryDirectory(dir=job.folder) as folder:
        yield replace(job, folder=Path(folder))
