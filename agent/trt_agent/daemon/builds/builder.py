"""One build: it reuses, verifies, imports or builds an engine and stores it. It never promotes."""

import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from trt_agent import pipeline
from trt_agent.daemon.builds import packaged_engine
from trt_agent.daemon.builds.queue import BuildQueue
from trt_agent.daemon.builds.recovery import is_worth_recording
from trt_agent.daemon.context import DaemonContext
from trt_agent.daemon.health import hash_file
from trt_agent.daemon.model import ManagedModel
from trt_agent.daemon.reconcile.observed import version_mismatch
from trt_agent.daemon.snapshot import repair_blobs
from trt_agent.findings import Failure, Finding, errors
from trt_agent.hashing import signature
from trt_agent.report import MemorySample, Platform, Report
from trt_agent.spec.sample_files import holds_samples
from trt_agent.store.build_log import BuildLog
from trt_agent.store.records import BuildRecord, EngineRecord


class Builder:
    """`run` raises if the build fails. Either way, `report` says as much as is known."""

    def __init__(
        self,
        context: DaemonContext,
        queue: BuildQueue,
        model: ManagedModel,
        record: BuildRecord,
        cancel: threading.Event,
    ) -> None:
        assert record.origin
        assert record.revision
        self.report: Report | None = None
        self.wrote_files = False
        self.proved: EngineRecord | None = None
        """A new engine that has just passed the gate."""
        self._context, self._queue, self._model, self._store = context, queue, model, model.store
        self._record, self._origin, self._revision = record, record.origin, record.revision
        self._cancel = cancel
        self._log = BuildLog(context.store.history.log_path(record.id))
        self._phase = ""
        self._notes: tuple[Finding, ...] = ()
        """Why a package's engine is not used."""
        self._recorded: MemorySample | None = None

    def run(self, stopped_units: ExitStack) -> None:
        """If there is real work, this stops the application. The caller closes the stack."""
        context = self._context
        with context.liveness.allowing(self._model.entry.health.timeout):
            self._progress("identify")
            with context.worker_lock.for_build():
                platform = context.platform.identify(context.job(self._cancel))
        if mismatch := version_mismatch(self._model.entry.tensorrt_version, platform):
            raise Failure(*mismatch)
        engine = self._find_stored(platform)
        if engine and self._needs_no_check(engine):
            self._reuse(engine)
        else:
            engine = self._prove(platform, engine, stopped_units)
        self._update(engine=engine.id)
        self._progress("health")

    def _reuse(self, engine: EngineRecord) -> None:
        self.report = self._store.report(engine)
        self._update(action="reused")
        self._log.write(f"Engine {engine.id} is already built from this spec.")
        if engine.origin.package != self._origin.package:  # It has been published again.
            self._store.amend(
                engine.model_copy(update={"origin": self._origin, "report": self.report})
            )

    def _prove(
        self, platform: Platform, stored: EngineRecord | None, stopped_units: ExitStack
    ) -> EngineRecord:
        """Stop the application, and then import, verify or build an engine."""
        context, imports = self._context, self._can_import(platform, stored)
        if not (imports or stored or self._may_build):
            raise packaged_engine.refusal(self._notes)
        self._update(action="imported" if imports else "verified" if stored else "built")
        if not imports:
            repair_blobs(context.store, self._origin)
        units = self._model.entry.stop_units
        stopped_units.enter_context(context.units.stopped(units, self._cancel))
        with context.liveness.allowing(self._origin.spec.timeout), context.worker_lock.for_build():
            if stored and not imports:
                return self._verify_or_build_again(platform, stored)
            return self._run_pipeline(platform, stored, imports)

    def _verify_or_build_again(self, platform: Platform, stored: EngineRecord) -> EngineRecord:
        """Verify a stored engine. If it fails the new checks and another could pass, build that."""
        try:
            return self._run_pipeline(platform, stored, imports=False)
        except Failure as failure:
            if not self._may_choose_again(failure):
                raise
        self._log.write(f"Engine {stored.id} fails the new checks. Another is built.")
        self._update(action="built")
        return self._run_pipeline(platform, None, imports=False)

    @property
    def _may_build(self) -> bool:
        return self._model.entry.allow_build is not False

    def _may_choose_again(self, failure: Failure) -> bool:
        """Return True if another precision, or other INT8 layers, could pass the new checks."""
        has_choice = self._origin.is_float or self._origin.spec.precision == "auto"
        is_inaccurate = any(found.code == "accuracy-loss" for found in failure.findings)
        return bool(has_choice and is_inaccurate and self._may_build)

    def _can_import(self, platform: Platform, stored: EngineRecord | None) -> bool:
        """Return True if the engine is a package's. An operator's `force` asks for a real build."""
        package, record = self._origin.package, self._record
        if package is None or (stored and stored.sha256 != package.engine):
            return False
        if record.force and not record.restore and self._may_build:
            return False
        obstacle = packaged_engine.why_not_importable(package, platform, self._context.store.blobs)
        if obstacle:
            self._notes = (obstacle,)
            self._log.write(obstacle.message)
        return obstacle is None

    def _find_stored(self, platform: Platform) -> EngineRecord | None:
        """Return a sound engine of the same build part, preferring the active one."""
        engines, record = self._store.engines, self._record
        candidates = [engines.get(record.engine or "")]  # From a try that was cut off.
        if not record.force:
            candidates += [self._store.active, *self._store.newest_first()]
        for engine in filter(None, candidates):
            is_same = engine.is_built_as(self._revision)
            if is_same and engine.platform.identity == platform.identity and self._is_sound(engine):
                return engine
        return None

    def _is_sound(self, engine: EngineRecord) -> bool:
        known = self._model.health.get(engine.id)
        if known is None or known.signature != signature(self._store.path(engine.id)):
            hash_file(self._context, self._model, engine.id)
        return not self._model.observe().faults(engine.id)

    def _needs_no_check(self, engine: EngineRecord) -> bool:
        """Return True if an engine can be used as it is. Another interface needs the gate."""
        active = self._store.active
        if not engine.revision.satisfies(self._revision):
            return False
        if active is None or active.id == engine.id:
            return True
        return self._store.report(active).interface == self._store.report(engine).interface

    def _run_pipeline(
        self, platform: Platform, stored: EngineRecord | None, imports: bool
    ) -> EngineRecord:
        """Build or import an engine, or verify a stored one again, and keep what was learned."""
        context, metrics = self._context, self._model.metrics
        self.wrote_files = True
        if not stored:
            context.store.collect(context.config.quota)
        hooks: dict[str, Any] = {"on_progress": self._progress, "on_memory": self._memory}
        with context.scratch_job(self._cancel, on_log=self._log.write, **hooks) as job:
            outcome = self._make_and_verify(job, platform, stored, imports)
            report = packaged_engine.with_findings(outcome.report, *self._notes)
            report = self.report = without_scratch_paths(report, job.folder.parent)
            metrics.count_run(report, outcome.latencies)
            metrics.count_findings(report.findings)
            if outcome.timing_cache:
                context.store.keep_timing_cache(report.platform or platform, outcome.timing_cache)
            if report.status == "failed":
                context.platform.invalidate_for(report.findings)
                raise Failure(*errors(report.findings))
            return self._keep(replace(outcome, report=report), platform, stored)

    def _make_and_verify(
        self, job: pipeline.Job, platform: Platform, stored: EngineRecord | None, imports: bool
    ) -> pipeline.Outcome:
        store, known, started = self._context.store, self._known(stored, job), time.monotonic()
        path = self._store.path(stored.id) if stored else None
        if imports:
            return packaged_engine.verify_packaged_engine(
                store, self._origin, path, job, known, platform
            )
        spec = store.blobs.lay_out(self._origin, job.folder.parent)
        if self._record.restore:  # The config's samples may have gone since.
            inputs = {"samples": spec.samples, "calibrate": spec.calibrate}
            left = {key: tuple(filter(holds_samples, paths)) for key, paths in inputs.items()}
            spec = spec.model_copy(update=left)
        if path:
            return pipeline.verify(path, spec, job, known)
        outcome = pipeline.build(spec, job, known)
        self._model.metrics.count_builder_run(outcome.report, time.monotonic() - started)
        return outcome

    def _known(self, stored: EngineRecord | None, job: pipeline.Job) -> pipeline.Known:
        store, active = self._store, self._store.active
        restored = active if self._record.restore else None
        earlier = stored or restored or next(iter(store.newest_first()), None)
        is_comparable = active and active != stored and not self._model.observe().faults(active.id)
        package = self._origin.package
        built_before = store.report(restored) if restored else package.report if package else None
        return pipeline.Known(
            calibration=built_before.calibration if built_before else None,
            active=store.report(active) if active else None,
            earlier=store.report(earlier) if earlier else None,
            references=self._context.references(earlier, job),
            timing_cache=self._context.store.timing_cache,
            active_engine=store.path(active.id) if active and is_comparable else None,
            restoring=self._record.restore,
        )

    def _keep(
        self, outcome: pipeline.Outcome, platform: Platform, stored: EngineRecord | None
    ) -> EngineRecord:
        self._progress("store")
        blobs, report = self._context.store.blobs, outcome.report
        assert report.engine, "a report that passed names its engine"
        identifier = stored.id if stored else self._record.id
        file = report.engine.model_copy(update={"path": str(self._store.path(identifier))})
        self.report = report.model_copy(update={"engine": file})
        references = stored.references if stored else {}
        engine = EngineRecord(
            id=identifier,
            sha256=file.sha256,
            bytes=file.bytes,
            created_at=stored.created_at if stored else time.time(),
            platform=report.platform or platform,
            origin=self._origin,
            revision=self._revision,
            references=blobs.move_in(outcome.references) if outcome.references else references,
            report=self.report,
        )
        if outcome.engine and not stored:
            self._store.add(engine, outcome.engine)
            self.proved = engine
        else:
            self._store.amend(engine)
        return engine

    def _update(self, **changes: Any) -> None:
        with self._context.lock:
            self._queue.update(self._record.id, **changes)

    def _progress(self, phase: str, fraction: float | None = None) -> None:
        if phase != self._phase:
            self._phase = phase
            self._log.write(f"== {phase}")
        self._update(phase=phase, progress=fraction)

    def _memory(self, sample: MemorySample) -> None:
        if is_worth_recording(sample, self._recorded):
            self._recorded = sample
            with suppress(OSError):  # The build itself will report a full disk.
                self._context.store.history.save_memory(self._record.id, sample)


def without_scratch_paths(report: Report, scratch: Path) -> Report:
    """Name files as their owner did, and not by the folder that they were laid out in."""
    texts = (finding.model_dump_json().replace(f"{scratch}/", "") for finding in report.findings)
    return report.model_copy(update={"findings": tuple(map(Finding.model_validate_json, texts))})
