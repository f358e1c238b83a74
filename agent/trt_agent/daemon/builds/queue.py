"""The builds that have not finished, in the order in which they were asked for."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from trt_agent.daemon.context import DaemonContext
from trt_agent.daemon.model import ManagedModel
from trt_agent.daemon.reconcile.actions import StartBuild
from trt_agent.daemon.reconcile.observed import BuildProgress
from trt_agent.findings import Failure, Finding, error, ordered
from trt_agent.report import Report
from trt_agent.store.build_log import BuildLog
from trt_agent.store.records import BuildRecord, BuildState
from trt_agent.store.state import DAEMON, Author, SpecSnapshot

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Entry:
    progress: BuildProgress
    not_before: float = 0
    """The uptime before which it may not start."""
    cancel: threading.Event = field(default_factory=threading.Event)
    report: Report | None = None


class BuildQueue:
    """Call the methods that change it under the daemon's lock."""

    def __init__(self, context: DaemonContext) -> None:
        self.checks_are_waiting = False
        """An engine is yet to have its first check, which a build would put off."""
        self._is_paused = False
        self._context = context
        self._history = context.store.history
        self._entries: dict[str, _Entry] = {}

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Wait until no build runs, and let none start in the block. It takes the lock itself."""
        context = self._context
        with context.lock:
            context.lock.wait_for(
                lambda: (
                    context.stopping.is_set() or not (self._is_paused or self.records("running"))
                )
            )
            self._is_paused = True
        try:
            yield
        finally:
            with context.lock:
                self._is_paused = False
                context.lock.notify_all()

    def records(self, state: BuildState) -> list[BuildRecord]:
        records = (entry.progress.record for entry in list(self._entries.values()))
        return [record for record in records if record.state == state]

    def unfinished(self, model: str) -> tuple[BuildProgress, ...]:
        return tuple(e.progress for e in self._entries.values() if e.progress.record.model == model)

    def progress(self, identifier: str) -> BuildProgress | None:
        return self._entries[identifier].progress if identifier in self._entries else None

    def get(self, identifier: str) -> BuildRecord:
        build = self._history.builds.get(identifier)
        if build is None:
            fix = "`trt-agent status` shows each model's last build."
            raise Failure(error("not-found", f"There is no build {identifier!r:.80}.", fix))
        return build

    def find_equal(
        self, model: str, spec: SpecSnapshot, *, force: bool, promote: bool
    ) -> BuildRecord | None:
        """Return a build that will do what a new request asks, so that the request can join it."""
        for build in self.unfinished(model):
            record = build.record
            is_same = (record.revision, record.promote) == (spec.revision, promote)
            is_same &= record.origin is not None and record.origin.package == spec.origin.package
            builds_anew = record.state == "queued" or record.force or record.action == "built"
            is_open = build.ended_at is None and not build.cancelled and not record.restore
            if is_same and is_open and (builds_anew or not force):
                return record
        return None

    def refuse_if_full(self) -> None:
        """Raise if the queue is full. Automatic builds don't count, since none may be dropped."""
        waiting = sum(not record.automatic for record in self.records("queued"))
        if waiting >= self._context.config.limits.queue:
            fix = "Wait or cancel one, or raise limits.queue."
            raise Failure(error("queue-full", f"{waiting} builds are already waiting.", fix))

    def add(self, model: str, *, delay: float = 0, **fields: Any) -> BuildRecord:
        now = self._context.now()
        record = BuildRecord(id=self._history.new_id(), model=model, created_at=now.wall, **fields)
        try:
            self._history.save(record)
        except OSError:
            self._history.forget(record.id)
            if not record.automatic:
                raise
            self._history.remember(record)  # It will fail too, and so be put off.
        self.resume(record, delay)
        return record

    def add_automatic(self, model: str, action: StartBuild, sequence: int) -> None:
        self.add(model, automatic=True, sequence=sequence, by=DAEMON, **vars(action))

    def add_failed(self, model: str, findings: tuple[Finding, ...], **fields: Any) -> BuildRecord:
        """Record a build that can't even start, because its spec can't be read."""
        now = self._context.now().wall
        record = BuildRecord(id=self._history.new_id(), model=model, created_at=now, **fields)
        self.resume(record)
        self.finish(record.id, findings)
        return self.get(record.id)

    def resume(self, record: BuildRecord, delay: float = 0) -> None:
        """Queue a build whose record is stored."""
        self._entries[record.id] = _Entry(BuildProgress(record), self._context.now().uptime + delay)
        self._context.lock.notify_all()

    def join(self, record: BuildRecord, sequence: int, force: bool, author: Author) -> BuildRecord:
        """Make an existing build answer a new request. That ends any back-off."""
        self._entries[record.id] = replace(self._entries[record.id], not_before=0)
        asked = {"force": record.force or force, "by": author.by, "reason": author.reason}
        self._context.lock.notify_all()
        return self.update(record.id, save=True, sequence=sequence, automatic=False, **asked)

    def give_spec_to_old_builds(self, model: ManagedModel) -> None:
        """Give the model's spec to builds that release 0.1 queued, which named none."""
        desired = model.store.state.desired
        for build in self.unfinished(model.name):
            if build.record.revision is None and desired.spec:
                spec = {"revision": desired.spec.revision, "origin": desired.spec.origin}
                self.update(build.record.id, save=True, sequence=desired.sequence, **spec)

    def update(self, identifier: str, *, save: bool = False, **changes: Any) -> BuildRecord:
        record = self.get(identifier).model_copy(update=changes)
        self._set_progress(identifier, record=record)
        if save:
            self._save(record)
        else:
            self._history.remember(record)
        return record

    def start_next(self) -> tuple[BuildRecord, threading.Event] | None:
        """Mark the first build that may start as running. Return it, and what cancels it."""
        now, models = self._context.now(), self._context.models
        for record in () if self.checks_are_waiting or self._is_paused else self.records("queued"):
            entry, model = self._entries[record.id], models.get(record.model)
            is_read = model is not None and model.spec_findings is not None
            is_due = entry.not_before <= now.uptime and not entry.progress.cancelled
            if is_read and is_due and record.origin:
                self._set_progress(record.id, holds_units=True)
                running = self.update(record.id, save=True, state="running", started_at=now.wall)
                return running, entry.cancel
        return None

    def end(
        self,
        identifier: str,
        findings: tuple[Finding, ...],
        report: Report | None = None,
        platform: str | None = None,
    ) -> None:
        """Hand a build's result to the reconciler, which finishes the build."""
        self._entries[identifier] = replace(self._entries[identifier], report=report)
        ended_at = self._context.now().uptime
        self._set_progress(identifier, ended_at=ended_at, findings=findings, platform=platform)
        self._context.lock.notify_all()

    def release_units(self, identifier: str) -> None:
        if identifier in self._entries:
            self._set_progress(identifier, holds_units=False)
        self._context.lock.notify_all()

    def cancel(self, identifier: str) -> None:
        entry = self._entries[identifier]
        entry.cancel.set()
        self._set_progress(identifier, cancelled=True)
        if entry.progress.record.state == "queued":
            self.end(identifier, (error("cancelled", "It was cancelled in the queue."),))
        self._context.lock.notify_all()

    def interrupt(self) -> None:
        """Stop the running worker, because the daemon is stopping."""
        for record in self.records("running"):
            self._entries[record.id].cancel.set()

    def fail_ended(self, model: str, findings: tuple[Finding, ...]) -> None:
        """Finish the builds that only wait for the reconciler, when it can't go on."""
        for build in self.unfinished(model):
            if build.ended_at is not None:
                self.finish(build.record.id, build.findings or findings)

    def finish(
        self, identifier: str, findings: tuple[Finding, ...], state: BuildState | None = None
    ) -> None:
        entry = self._entries.pop(identifier)
        record, report = entry.progress.record, entry.report
        cancelled = any(finding.code == "cancelled" for finding in findings)
        state = state or ("cancelled" if cancelled else "failed" if findings else "succeeded")
        if report and findings:
            merged = ordered((*findings, *report.findings))
            report = report.model_copy(update={"status": "failed", "findings": merged})
        model = self._context.models.get(record.model)
        is_active = model is not None and model.store.state.status.active == record.engine
        ending = {"state": state, "findings": findings, "finished_at": self._context.now().wall}
        ending |= {"promoted": record.promoted and is_active, "was_live": record.promoted}
        finished = record.model_copy(update=ending | dict.fromkeys(("phase", "progress", "origin")))
        last_line = "; ".join([state, *(f"{f.code}: {f.message}" for f in findings)])
        if identifier not in self._history.builds:
            self._save(record)  # It makes the folder for the log.
        BuildLog(self._history.log_path(identifier)).append(f"== {last_line}")
        level = logging.ERROR if state == "failed" else logging.INFO
        log.log(level, "%s: build %s %s", record.model, identifier, last_line)
        if model:
            model.metrics.count_build(state)
        self._save(finished, report)
        self._context.lock.notify_all()

    def _set_progress(self, identifier: str, **changes: Any) -> None:
        entry = self._entries[identifier]
        self._entries[identifier] = replace(entry, progress=replace(entry.progress, **changes))

    def _save(self, record: BuildRecord, report: Report | None = None) -> None:
        try:
            self._history.save(record, report)
            if record.finished:
                self._history.trim()
        except OSError as problem:
            log.error("Build %s can't be recorded: %s", record.id, problem)
            self._history.remember(record)
