"""The bodies of the HTTP API. They are public: add fields, and change none."""

from typing import Annotated, Any, Literal

from pydantic import Field

from trt_agent.daemon.fit import Fit, memory_to_run
from trt_agent.daemon.model import HealthState, ManagedModel
from trt_agent.daemon.reconcile.rebuild import spec_failure
from trt_agent.device import Board, Snapshot
from trt_agent.findings import Finding, Frozen
from trt_agent.release.statement import Release
from trt_agent.report import Latency, Platform, Report
from trt_agent.spec.validation import Strict
from trt_agent.store.records import AS_BODY, Build, EngineRecord, Upload
from trt_agent.store.state import BadMark, FailedBuild, Hold, HoldCause, RollbackCause
from trt_agent.store.traffic import EngineTraffic

Reason = Annotated[str, Field(max_length=500)]


class BuildOptions(Strict):
    model_config = AS_BODY

    force: bool = False
    promote: bool = True
    reason: Reason = ""
    spec: Upload | None = None
    """Replaces the model's spec in the same step, so that no other request can come between."""


class EngineRequest(Strict):
    model_config = AS_BODY

    engine: str | None = None
    reason: Reason = ""


class Problem(Frozen):
    findings: tuple[Finding, ...]


class HoldView(Frozen):
    cause: HoldCause
    by: str
    reason: str
    at: float
    message: str


class BadEngineView(Frozen):
    engine: str
    replaced_by: str
    cause: RollbackCause
    by: str
    reason: str
    at: float


class FailureView(Frozen):
    findings: tuple[Finding, ...]
    platform: str
    count: int
    at: float
    final: bool
    retry_at: float | None


class PackageView(Frozen):
    id: str
    label: str
    key: str
    release: Release | None


class PullView(Frozen):
    channel: str
    sequence: int | None
    """Of the newest release that has been seen there."""
    last_success: float | None
    findings: tuple[Finding, ...]


class EngineView(Frozen):
    id: str
    sha256: str
    bytes: int
    status: str
    platform: str
    onnx_sha256: str | None
    created_at: float
    source: str
    precision: str | None
    latency_seconds: float | None
    task: str | None
    agreement: float | None
    memory_bytes: int
    """What it needs to run."""
    package: PackageView | None


class ModelView(Frozen):
    name: str
    source: Literal["config", "upload"]
    state: HealthState
    ready: bool
    path: str
    active: EngineView | None
    previous: EngineView | None
    engines: tuple[EngineView, ...]
    held: bool
    hold: HoldView | None
    bad: tuple[BadEngineView, ...]
    failure: FailureView | None
    last_success: float | None
    latency: Latency | None
    findings: tuple[Finding, ...]
    build: Build | None
    upload: dict[str, Any] | None
    pull: PullView | None
    traffic: dict[str, EngineTraffic]
    """By engine, for each that an application has reported."""
    rollback_if: dict[str, float | None] | None


class ModelDetail(ModelView):
    report: Report | None
    fit: Fit


class ModelList(Frozen):
    models: tuple[ModelView, ...]
    fit: Fit


class Switched(ModelView):
    changed: bool


class Checked(ModelView):
    result: str


class BuildDetail(Build):
    report: Report | None


class BuildList(Frozen):
    builds: tuple[Build, ...]


class DeviceView(Frozen):
    version: str
    board: Board
    platform: Platform | None
    readings: Snapshot
    disk_free_bytes: int
    limits: dict[str, int]
    findings: tuple[Finding, ...]


def describe(model: ManagedModel, last_build: Build | None, uptime: float) -> ModelView:
    store, passed = model.store, model.last_pass
    state, active, previous = store.state, store.active, store.previous
    upload, hold = None if model.entry.onnx else store.upload, state.hold
    failure = spec_failure(state, model.observe())
    return ModelView(
        name=model.name,
        source="config" if model.entry.onnx else "upload",
        state=model.health_state(uptime),
        ready=model.ready,
        path=str(store.active_path),
        active=_engine(active) if active else None,
        previous=_engine(previous) if previous else None,
        engines=tuple(map(_engine, store.newest_first())),
        held=hold is not None,
        hold=_hold(hold) if hold else None,
        bad=tuple(map(_bad, reversed(state.status.bad.values()))),
        failure=_failure(failure) if failure else None,
        last_success=model.last_success,
        latency=passed.latency if passed else None,
        findings=model.findings,
        build=last_build,
        upload=upload.model_dump(mode="json", exclude_unset=True) if upload else None,
        pull=_pull(model),
        traffic=dict(model.traffic.engines),
        rollback_if=dict(model.entry.rollback_if) if model.entry.rollback_if else None,
    )


def _engine(engine: EngineRecord) -> EngineView:
    onnx, package, accuracy = engine.origin.spec.onnx, engine.origin.package, engine.report.accuracy
    return EngineView(
        id=engine.id,
        sha256=engine.sha256,
        bytes=engine.bytes,
        status=engine.report.status,
        platform=engine.platform.identity,
        onnx_sha256=engine.origin.onnx,
        created_at=engine.created_at,
        source=f"package {package.name}" if package else str(onnx or "upload"),
        precision=engine.report.precision,
        latency_seconds=engine.report.latency.p50_seconds,
        task=accuracy.task if accuracy else None,
        agreement=accuracy.agreement if accuracy else None,
        memory_bytes=memory_to_run(engine),
        package=PackageView(id=package.id, **dict(package)) if package else None,
    )


def _pull(model: ManagedModel) -> PullView | None:
    pull, status = model.entry.pull, model.pull
    if pull is None:
        return None
    return PullView(
        channel=str(pull.channel),
        sequence=status.newest.sequence if status.newest else None,
        last_success=status.last_success,
        findings=status.findings or (),
    )


def _hold(hold: Hold) -> HoldView:
    return HoldView(**dict(hold), message=hold.summary)


def _bad(mark: BadMark) -> BadEngineView:
    return BadEngineView(**dict(mark))


def _failure(failure: FailedBuild) -> FailureView:
    retry_at = None if failure.retry_after is None else failure.at + failure.retry_after
    return FailureView(**dict(failure), final=retry_at is None, retry_at=retry_at)
