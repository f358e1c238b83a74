"""The loop that runs the queue's builds, one at a time."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from trt_agent.daemon.builds.builder import Builder
from trt_agent.daemon.builds.queue import BuildQueue
from trt_agent.daemon.context import DaemonContext
from trt_agent.daemon.health import record_gate
from trt_agent.daemon.liveness import STEP_SECONDS
from trt_agent.daemon.model import ManagedModel
from trt_agent.daemon.reconcile.promotion import awaits_activation
from trt_agent.findings import Failure, Finding, findings_of
from trt_agent.store.records import BuildRecord

log = logging.getLogger(__name__)

_IDLE_SECONDS = 60.0


class BuildLoop:
    def __init__(self, context: DaemonContext, queue: BuildQueue) -> None:
        self._context, self._queue = context, queue

    def step(self) -> None:
        context = self._context
        context.units.start_stopped()
        with context.lock:
            started = context.lock.wait_for(
                lambda: context.stopping.is_set() or self._queue.start_next(), _IDLE_SECONDS
            )
            if not isinstance(started, tuple):
                return
            record, cancel = started
            model = context.models[record.model]
        # The units start only once the new engine is in place, so that they load it.
        with self.running(model, record, cancel), context.lock:
            while self.is_about_to_go_live(model, record.id):
                context.liveness.back_within(STEP_SECONDS)
                context.lock.wait(_IDLE_SECONDS)

    @contextmanager
    def running(
        self, model: ManagedModel, record: BuildRecord, cancel: threading.Event
    ) -> Iterator[None]:
        """Run a build and hand in its result. The units that it stopped start after the block."""
        context, queue = self._context, self._queue
        log.info("%s: build %s started", model.name, record.id)
        findings: tuple[Finding, ...] = ()
        try:
            with ExitStack() as stopped_units:
                builder = Builder(context, queue, model, record, cancel)
                try:
                    builder.run(stopped_units)
                except Exception as problem:
                    findings = findings_of(problem)
                    if not isinstance(problem, Failure | OSError):
                        log.exception("%s: build %s met an error", model.name, record.id)
                with context.lock:
                    if not context.stopping.is_set():
                        platform = model.observe().build_platform
                        queue.end(record.id, findings, builder.report, platform)
                        if builder.proved and not findings:
                            record_gate(context, model, builder.proved, record.sequence)
                yield
        finally:
            with context.lock:
                queue.release_units(record.id)
        if builder.wrote_files:
            context.store.collect(context.config.quota)

    def is_about_to_go_live(self, model: ManagedModel, identifier: str) -> bool:
        build = self._queue.progress(identifier)
        if build is None or self._context.stopping.is_set():
            return False
        is_managed = self._context.models.get(model.name) is model
        return is_managed and awaits_activation(model.store.state, model.observe(), build)
