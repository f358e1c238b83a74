"""The loop that carries out what `decide` chooses. Only it switches or delivers an engine."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from trt_agent.daemon import health
from trt_agent.daemon.builds.queue import BuildQueue
from trt_agent.daemon.context import DaemonContext
from trt_agent.daemon.delivery.deliver import deliver
from trt_agent.daemon.model import ManagedModel
from trt_agent.daemon.reconcile import rollback
from trt_agent.daemon.reconcile.actions import (
    Activate,
    CheckHealth,
    Deliver,
    FinishBuild,
    HashFile,
    SaveStatus,
    StartBuild,
    Wait,
)
from trt_agent.daemon.reconcile.decide import decide
from trt_agent.daemon.reconcile.observed import DeliveryResult, Observed
from trt_agent.findings import Failure, findings_of
from trt_agent.hashing import signature
from trt_agent.store.state import State

log = logging.getLogger(__name__)

_TICK_SECONDS = 2.0
_AFTER_ERROR_SECONDS = 10.0
_MAX_ACTIONS_A_TICK = 16

Spawn = Callable[[str, Callable[[], None]], None]


@dataclass(frozen=True)
class _Task:
    """A slow action, which runs on a thread of its own."""

    model: ManagedModel | None
    cancel: threading.Event


class Reconciler:
    """Quick actions run under the daemon's lock, so no command comes between deciding and doing.

    Slow ones run as tasks, and change only what is observed. One task at a time hashes a file,
    one runs a worker, and one delivers each model.
    """

    def __init__(self, context: DaemonContext, queue: BuildQueue, spawn: Spawn) -> None:
        self._context, self._queue, self._spawn = context, queue, spawn
        self._tasks: dict[str, _Task] = {}

    def step(self) -> None:
        """Reconcile every model, and then sleep until something changes or is due."""
        with self._context.lock:
            seconds = self.tick()
            if not self._context.stopping.is_set():
                self._context.lock.wait(seconds)

    def tick(self) -> float:
        """Reconcile every model once. Return the seconds until the next tick."""
        context, seconds = self._context, _TICK_SECONDS
        checks: list[tuple[CheckHealth, ManagedModel]] = []
        if context.platform.is_outdated() and not context.worker_lock.building:
            self._start("worker", None, lambda _: context.identify_platform())
        for model in context.models.values():
            self._refresh(model)
            action = self._reconcile(model)
            if isinstance(action, Wait):
                seconds = min(seconds, action.seconds)
            elif isinstance(action, HashFile):
                self._start("hash", model, partial(self._hash_file, model, action.engine))
            elif isinstance(action, CheckHealth):
                checks.append((action, model))
        if checks:
            check, model = min(checks, key=lambda pair: pair[0].due_at)
            self._start("worker", model, partial(self._check, model, check.engine))
        self._queue.checks_are_waiting = any(
            model.observe().last_check(check.engine) is None for check, model in checks
        )
        context.lock.notify_all()
        return seconds

    def observe(self, model: ManagedModel) -> Observed:
        fallback = model.store.state.status.fallback
        return replace(
            model.observe(),
            builds=self._queue.unfinished(model.name),
            file_changed=model.file_changed(),
            fallback_changed=fallback is not None and model.needs_hashing(fallback),
            delivering=_delivery_slot(model) in self._tasks,
            units_stopped=self._context.units.are_stopped,
        )

    def cancel_tasks(self, model: ManagedModel | None = None) -> None:
        """Stop one model's tasks, or all of them."""
        for task in self._tasks.values():
            if model in (None, task.model):
                task.cancel.set()

    def is_idle(self, model: ManagedModel) -> bool:
        action = decide(model.store.state, self.observe(model), self._context.now())
        return isinstance(action, Wait) and _delivery_slot(model) not in self._tasks

    def is_working_on(self, model: ManagedModel) -> bool:
        return any(task.model is model for task in self._tasks.values())

    def _refresh(self, model: ManagedModel) -> None:
        """Keep up what goes out of date with no decision: the manifest, traffic and a warning."""
        store, uptime = model.store, self._context.now().uptime
        store.publish_manifest()
        active = store.state.status.active
        model.traffic.advance(uptime, model.entry.traffic_limits, active, store.engines)
        if model.misfit:
            model.misfit = self._context.fit().warnings(active)

    def _reconcile(self, model: ManagedModel) -> Wait | HashFile | CheckHealth:
        """Do all that is quick, and return what the model then has to wait for."""
        if model.error and self._context.now().uptime < model.error_at + _AFTER_ERROR_SECONDS:
            return Wait()
        try:
            for _ in range(_MAX_ACTIONS_A_TICK):
                action = decide(model.store.state, self.observe(model), self._context.now())
                if isinstance(action, Wait | HashFile | CheckHealth):
                    model.error = ()
                    return action
                self._apply(model, action)
        except Exception as problem:  # noqa: BLE001 - one model's trouble must not stop the others
            self._note_error(model, problem)
        return Wait()

    def _apply(
        self,
        model: ManagedModel,
        action: Activate | SaveStatus | Deliver | StartBuild | FinishBuild,
    ) -> None:
        desired = model.store.state.desired
        if isinstance(action, Activate):
            self._activate(model, action)
        elif isinstance(action, Deliver):
            self._start(_delivery_slot(model), model, partial(self._deliver, model, action))
        elif isinstance(action, StartBuild):
            self._queue.add_automatic(model.name, action, desired.sequence)
        else:
            model.save(State(desired=desired, status=action.status))
        if isinstance(action, FinishBuild):
            self._queue.finish(action.build, action.findings)
            model.discard(action.discard)

    def _activate(self, model: ManagedModel, action: Activate) -> None:
        store, event = model.store, action.event
        assert event.engine
        model.save(State(desired=store.state.desired, status=action.status), event)
        if task := self._tasks.get(_delivery_slot(model)):
            task.cancel.set()
        model.delivery = None
        if event.build:
            self._queue.update(event.build, promoted=True, phase="deliver")
        if action.rollback:
            model.metrics.count_rollback(action.rollback)
        else:
            model.traffic.start_afresh(event.engine)
        if action.rollback in ("delivery", "traffic"):  # So far only its file has been checked.
            model.check_requested_at = self._context.now().uptime
        level = logging.WARNING if action.rollback else logging.INFO
        log.log(
            level, "%s: %s to engine %s. %s", model.name, event.action, event.engine, event.reason
        )
        known = model.health[event.engine]
        untouched = signature(store.path(event.engine)) == known.signature
        store.publish(checked=untouched)
        if untouched:  # Linking changes the signature, and that is no reason to hash it again.
            model.set_health(event.engine, replace(known, signature=signature(store.active_path)))
        model.discard(action.discard)
        model.traffic.save()
        model.misfit = self._context.fit().warnings(event.engine)
        for finding in model.misfit:
            log.warning("%s: %s", model.name, finding.message)

    def _hash_file(self, model: ManagedModel, engine: str, _: threading.Event) -> None:
        model.store.publish()
        health.hash_file(self._context, model, engine)

    def _check(self, model: ManagedModel, engine: str, cancel: threading.Event) -> None:
        health.check(self._context, model, engine, cancel)
        status = model.store.state.status
        if engine == status.fallback:
            model.metrics.count_findings(rollback.device_fault(status, model.observe()))

    def _deliver(self, model: ManagedModel, action: Deliver, cancel: threading.Event) -> None:
        findings = deliver(self._context, model, action.engine, action.probe, cancel)
        with self._context.lock:
            if not cancel.is_set():
                sequence, now = model.store.state.desired.sequence, self._context.now().uptime
                model.delivery = DeliveryResult(action.mark, sequence, now, findings)
                model.metrics.count_findings(findings)

    def _start(
        self, slot: str, model: ManagedModel | None, work: Callable[[threading.Event], object]
    ) -> None:
        """Run `work` as a task, unless one is running in that slot."""
        if slot in self._tasks or self._context.stopping.is_set():
            return
        task = _Task(model, threading.Event())

        def run() -> None:
            try:
                work(task.cancel)
            except Exception as problem:  # noqa: BLE001 - the loop must learn that the task ended
                with self._context.lock:
                    self._note_error(model, problem)
            finally:
                with self._context.lock:
                    del self._tasks[slot]
                    self._context.lock.notify_all()

        self._spawn(slot, run)
        self._tasks[slot] = task  # `run` can't remove it first, because we hold the lock.

    def _note_error(self, model: ManagedModel | None, problem: Exception) -> None:
        """Leave the model as it is for a while, and tell whoever is waiting for it."""
        is_bug = not isinstance(problem, Failure | OSError)
        log.error(
            "%s: %s", model.name if model else "platform", problem, exc_info=is_bug and problem
        )
        if model:
            model.error, model.error_at = findings_of(problem), self._context.now().uptime
            self._queue.fail_ended(model.name, model.error)


def _delivery_slot(model: ManagedModel) -> str:
    return f"delivery of {model.name}"
