"""`build` and `verify`: run the pipeline on this machine, without a daemon."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from trt_agent import pipeline
from trt_agent.cli import flags
from trt_agent.cli.cache import Cache
from trt_agent.cli.job_log import JobLog
from trt_agent.cli.output import JsonFlag, print_json, reporting_failures, stdout
from trt_agent.cli.report_file import ReportFile, ReportFlag
from trt_agent.cli.summary import print_report
from trt_agent.cli.workplace import check_target, not_writable, open_job
from trt_agent.findings import Failure, Finding, error, exit_code, ordered, with_severity
from trt_agent.hashing import sha256_of
from trt_agent.report import EngineFile, Report
from trt_agent.spec.model import BackendChoice, ModelSpec
from trt_agent.spec.sample_files import select_samples
from trt_agent.store.atomic import move_into_place, writing
from trt_agent.store.exports import to_ultralytics

Notes = Callable[[Report], Iterable[Finding]]
"""Takes a report, and returns the findings to show in place of its own."""
EngineStep = Callable[[Path, pipeline.Job], Iterable[Finding]]
"""Does more with an engine that has passed, and returns findings to add to the report."""
_NO_PAGE = ReportFile(None, Path())


@flags.with_model_flags()
def build(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", show_default=False)],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="ENGINE", help="Written only if the build succeeds."
        ),
    ],
    backend: flags.Backend = "auto",
    *,
    model_flags: flags.ModelFlags,
    no_verify: Annotated[
        bool, typer.Option("--no-verify", help="Build without verifying the engine.")
    ] = False,
    engine_format: flags.Format = "plan",
    save_onnx: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the graph that was built, with its rewrites."),
    ] = None,
    report: ReportFlag = None,
    verbose: flags.Verbose = False,
    as_json: JsonFlag = False,
) -> None:
    """Build an engine from an ONNX model, and verify it by inference."""
    with reporting_failures(as_json), ReportFile(report, model, output, save_onnx) as page:
        chosen, chosen_format = flags.parse_backend(backend), flags.parse_format(engine_format)
        if chosen_format == "ultralytics" and chosen == "onnxruntime":
            message = "--format ultralytics holds a TensorRT plan, which ONNX Runtime can't build."
            raise Failure(error("bad-spec", message, "Leave out --format or --backend."))
        spec = model_flags.spec(model)
    run_build(
        spec,
        output,
        backend=chosen,
        verify=not no_verify,
        engine_format=chosen_format,
        save_onnx=save_onnx,
        as_json=as_json,
        verbose=verbose,
        page=page,
    )


@flags.with_model_flags(
    without=("precision", "fp16", "int8", "workspace", "shapes", "calibrate", "allow")
)
def verify(
    engine: Annotated[Path, typer.Argument(metavar="ENGINE", show_default=False)],
    onnx: Annotated[
        Path | None, typer.Option(metavar="MODEL.onnx", help="The model to compare it with.")
    ] = None,
    backend: flags.Backend = "auto",
    precision: Annotated[
        str, typer.Option(metavar="NAME", help="Sets the tolerances: fp32, fp16 or int8.")
    ] = "fp16",
    *,
    model_flags: flags.ModelFlags,
    report: ReportFlag = None,
    verbose: flags.Verbose = False,
    as_json: JsonFlag = False,
) -> None:
    """Verify an engine that was built by any tool."""
    with reporting_failures(as_json), ReportFile(report, engine, onnx) as page:
        chosen = flags.parse_backend(backend)
        spec = replace(model_flags, precision=precision).spec(onnx)
    run_verify(engine, spec, backend=chosen, as_json=as_json, verbose=verbose, page=page)


def run_build(
    spec: ModelSpec,
    output: Path | None,
    *,
    backend: BackendChoice = "auto",
    verify: bool = True,
    engine_format: flags.EngineFormat = "plan",
    as_json: bool = False,
    verbose: bool = False,
    timing_cache: Path | None = None,
    save_onnx: Path | None = None,
    notes: Notes | None = None,
    with_engine: EngineStep | None = None,
    page: ReportFile = _NO_PAGE,
) -> NoReturn:
    """Build, print the report and exit. With no `output`, the engine is not kept."""
    with reporting_failures(as_json), page:
        inputs = (spec.onnx, spec.reference, *spec.samples, *spec.calibrate, *spec.plugins)
        target = output and check_target(output, *inputs)
        cache = Cache(spec.onnx, timing_cache and check_target(timing_cache, spec.onnx, output))
        graph = save_onnx and check_target(save_onnx, output, *inputs)
    log = JobLog()
    try:
        with open_job(target, backend, verbose, log) as job:
            outcome = pipeline.build(
                spec, job, cache.known(), verify=verify, save_as=graph.name if graph else None
            )
            report = _after_step(outcome, job, with_engine)
            if outcome.engine and target:
                report = _save_engine(outcome.engine, target, engine_format, spec, report)
            if graph:
                report = _save_graph(outcome.graph_files, graph, spec, report)
            cache.save(outcome)
    except Failure as failure:
        report = Report(status="failed", findings=failure.findings)
    if report.engine:
        placed = report.engine.model_copy(update={"path": str(output.absolute() if output else "")})
        report = report.model_copy(update={"engine": placed})
    _finish(report, spec, log, as_json, notes, page)


def _after_step(outcome: pipeline.Outcome, job: pipeline.Job, step: EngineStep | None) -> Report:
    added = step(outcome.engine, job) if step and outcome.engine else ()
    return _with_findings(outcome.report, [*outcome.report.findings, *added])


def _save_engine(
    plan: Path, target: Path, engine_format: flags.EngineFormat, spec: ModelSpec, report: Report
) -> Report:
    """Write the engine to `target`, and return the report with that file's size and hash."""
    metadata = report.source.metadata if report.source else {}
    try:
        if engine_format == "plan":
            move_into_place(plan, target)
            return report
        to_ultralytics(plan, metadata, target, spec.dla_core)
        engine = EngineFile(path=str(target), sha256=sha256_of(target), bytes=target.stat().st_size)
    except OSError as problem:
        raise not_writable(target, str(problem.strerror)) from None
    return report.model_copy(update={"engine": engine})


def _save_graph(files: Sequence[Path], target: Path, spec: ModelSpec, report: Report) -> Report:
    """Copy the graph to `target`, with its weights beside it. A failure here keeps the engine."""
    names = report.source.weights if report.source and spec.onnx else ()
    own_weights = [spec.onnx.parent / name for name in names if spec.onnx]
    try:
        places = [check_target(target.with_name(file.name), *own_weights) for file in files]
        for file, place in zip(files, places, strict=True):
            with file.open("rb") as source, writing(place) as copy:
                shutil.copyfileobj(source, copy)
    except (Failure, OSError) as problem:
        reason = problem if isinstance(problem, Failure) else not_writable(target, str(problem))
        warnings = (with_severity(found, "warning") for found in reason.findings)
        return _with_findings(report, [*report.findings, *warnings])
    return report


def run_verify(
    engine: Path,
    spec: ModelSpec,
    *,
    backend: BackendChoice = "auto",
    as_json: bool = False,
    verbose: bool = False,
    notes: Notes | None = None,
    with_engine: EngineStep | None = None,
    page: ReportFile = _NO_PAGE,
) -> NoReturn:
    # The cached report of this model's last build may describe a different engine.
    known = replace(Cache(spec.onnx).known(), earlier=None)
    log = JobLog()
    try:
        with open_job(None, backend, verbose, log) as job:
            outcome = pipeline.verify(engine.absolute(), spec, job, known)
            report = _after_step(outcome, job, with_engine)
    except Failure as failure:
        report = Report(status="failed", findings=failure.findings)
    _finish(report, spec, log, as_json, notes, page)


def _finish(
    report: Report,
    spec: ModelSpec,
    log: JobLog,
    as_json: bool,
    notes: Notes | None,
    page: ReportFile,
) -> NoReturn:
    findings = list(notes(report) if notes else report.findings)
    with suppress(Failure):  # The report already has the error for samples that can't be read.
        findings += select_samples(spec.samples).findings
    report = _with_findings(report, findings)
    log_path = log.finish(report)
    report = _with_findings(report, [*findings, *page.write(report)])
    if as_json:
        data = report.model_dump(mode="json", exclude={"accuracy": {"pictures"}})
        print_json(data | ({"log": str(log_path)} if log_path else {}))
    else:
        print_report(report)
        if log_path:
            stdout.print(f"\nThe whole log is in {log_path}", soft_wrap=True)
    raise typer.Exit(exit_code(report.findings))


def _with_findings(report: Report, findings: Iterable[Finding]) -> Report:
    return report.model_copy(update={"findings": ordered(findings)})
