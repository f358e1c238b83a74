"""Health checks: hashing an engine's file, and running it. What follows is for `decide`."""

import logging
import threading
from dataclasses import replace

from trt_agent import pipeline
from trt_agent.daemon.context import DaemonContext
from trt_agent.daemon.model import ManagedModel
from trt_agent.daemon.reconcile.observed import EngineHealth, HealthResult, version_mismatch
from trt_agent.findings import Blame, Finding, blame_of, error, errors, findings_of
from trt_agent.hashing import signature
from trt_agent.store.integrity import intact
from trt_agent.store.records import EngineRecord

log = logging.getLogger(__name__)


def hash_file(context: DaemonContext, model: ManagedModel, engine: str) -> None:
    """Read an engine's file through, and record whether it has its hash."""
    path, began = model.store.path(engine), context.now().uptime
    record, seen = model.store.engines.get(engine), signature(path)
    is_intact = record is not None and intact(path, record.sha256)
    with context.lock:
        known = model.health.get(engine) or EngineHealth(intact=True)
        if known.intact != is_intact:  # The last check was of other bytes, so check again now.
            known = replace(known, last_check=None)
        model.set_health(engine, replace(known, intact=is_intact, signature=seen, hashed_at=began))


def check(
    context: DaemonContext, model: ManagedModel, engine: str, cancel: threading.Event
) -> None:
    """Run a health check of any stored engine, and record its result."""
    result = HealthResult(at=context.now().uptime, sequence=model.store.state.desired.sequence)
    result, known = replace(result, platform=context.platform.current[0]), model.health.get(engine)
    if (
        known is None
        or known.signature != signature(model.store.path(engine))
        or known.hashed_at < max(result.at - model.entry.health.interval, model.check_requested_at)
    ):
        hash_file(context, model, engine)
    record = model.store.engines.get(engine)
    if record is None:
        return
    if static := model.observe().static_faults(record):
        result = replace(result, findings=static)
    else:
        result = _infer_if_possible(context, model, record, result, cancel)
    with context.lock:
        if not cancel.is_set():
            _record(context, model, engine, result, is_verdict=not static)


def record_gate(
    context: DaemonContext, model: ManagedModel, engine: EngineRecord, sequence: int
) -> None:
    """Count the gate that a new engine has just passed as its first check. Hold the daemon's lock.

    The gate hashed this very file and ran all that a check runs. Loading it once more would only
    keep the application stopped for longer.
    """
    now, run = context.now().uptime, engine.report.memory.run
    seen = signature(model.store.path(engine.id))
    model.set_health(engine.id, EngineHealth(intact=True, signature=seen, hashed_at=now))
    result = HealthResult(
        at=now,
        sequence=sequence,
        latency=engine.report.latency,
        peak_bytes=run.peak_bytes if run else None,
        platform=context.platform.current[0],
    )
    _record(context, model, engine.id, result, is_verdict=True)


def _record(
    context: DaemonContext, model: ManagedModel, engine: str, result: HealthResult, is_verdict: bool
) -> None:
    now, known = context.now(), model.health[engine]
    result = replace(result, ended_at=now.uptime)
    verdict = result if is_verdict and result.outcome != "skipped" else known.last_verdict
    model.set_health(engine, replace(known, last_check=result, last_verdict=verdict))
    model.metrics.count_check(result)
    if result.outcome == "passed":
        model.last_success = now.wall
    elif result.outcome == "failed":
        reasons = " ".join(finding.message for finding in errors(result.findings))
        log.error("%s: engine %s failed its check. %s", model.name, engine, reasons)


def _infer_if_possible(
    context: DaemonContext,
    model: ManagedModel,
    engine: EngineRecord,
    result: HealthResult,
    cancel: threading.Event,
) -> HealthResult:
    platform, findings = context.platform.current
    if platform:
        findings = version_mismatch(model.entry.tensorrt_version, platform)
    with context.worker_lock.for_check() as held:
        if findings or not held:
            return replace(result, findings=_skipped(findings))
        try:
            return _infer(context, model, engine, result, cancel)
        except OSError as problem:
            return replace(result, findings=findings_of(problem))


def _skipped(reasons: tuple[Finding, ...]) -> tuple[Finding, ...]:
    reason = reasons[0].message if reasons else "A build is running."
    return (error("check-skipped", f"The engine was not run. {reason}"),)


def _infer(
    context: DaemonContext,
    model: ManagedModel,
    engine: EngineRecord,
    result: HealthResult,
    cancel: threading.Event,
) -> HealthResult:
    store, blobs, timeout = model.store, context.store.blobs, model.entry.health.timeout
    with (
        context.scratch_job(cancel, on_disk=context.store.has_room()) as job,
        context.liveness.allowing(timeout),
    ):
        spec = blobs.lay_out(engine.origin, job.folder.parent).model_copy(
            update={"timeout": timeout}
        )
        known = pipeline.Known(
            earlier=store.report(engine), references=context.references(engine, job)
        )
        outcome = pipeline.health(store.path(engine.id), spec, job, known)
        report = outcome.report
        passed = blame_of(report.findings) is Blame.NOBODY
        if passed and outcome.references and not known.references:
            files = blobs.move_in(outcome.references)
            store.amend(engine.model_copy(update={"references": files, "report": known.earlier}))
    model.metrics.count_run(report, outcome.latencies)
    context.platform.invalidate_for(report.findings)
    peak = report.memory.run.peak_bytes if report.memory.run else None
    return replace(result, findings=report.findings, latency=report.latency, peak_bytes=peak)
