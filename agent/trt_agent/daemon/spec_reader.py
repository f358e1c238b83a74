"""Brings each model's desired state up to date with its spec, at a start and at a reload."""

import logging
from collections.abc import Iterable

from trt_agent.daemon.builds.queue import BuildQueue
from trt_agent.daemon.context import DaemonContext
from trt_agent.daemon.liveness import STEP_SECONDS
from trt_agent.daemon.model import ManagedModel
from trt_agent.daemon.reconcile.desired import after_reload
from trt_agent.daemon.releases.packaged_spec import read_spec
from trt_agent.daemon.snapshot import watched_files
from trt_agent.findings import Failure, findings_of
from trt_agent.hashing import signature
from trt_agent.spec.config import ModelEntry
from trt_agent.store.compatibility import migrate
from trt_agent.store.events import Event
from trt_agent.store.state import Author, SpecSnapshot, State

log = logging.getLogger(__name__)

_POLL_SECONDS = 2.0
_RETRY_SECONDS = 300.0


class SpecReader:
    """A spec that can't be read changes nothing, and is read again when its files change."""

    def __init__(self, context: DaemonContext, queue: BuildQueue) -> None:
        self._context, self._queue = context, queue
        self._sequences: dict[str, int] = {}
        """Each model's last command before the start or the reload that is still to be applied."""
        self._attempts: dict[str, tuple[object, float]] = {}
        """The signatures of an unreadable spec's files, and when they were tried."""
        self.expect(context.models.values())

    def expect(self, models: Iterable[ManagedModel]) -> None:
        """Note the moment of a start or a reload, since reading the files can take minutes."""
        self._sequences = {model.name: model.store.state.desired.sequence for model in models}
        self._attempts = {}

    def step(self) -> None:
        self.read_expected()
        self._context.stopping.wait(_POLL_SECONDS)

    def read_expected(self) -> None:
        for model in self._context.models.values():
            self._context.liveness.back_within(STEP_SECONDS)
            with model.spec_lock:
                if model.name in self._sequences and self._is_worth_trying(model):
                    self._read(model)

    def migrated(self, model: ManagedModel, spec: SpecSnapshot) -> State:
        """Return the model's state, completing a migration if this is its first spec."""
        store = model.store
        if store.unmigrated is None:
            return store.state
        builds, now = self._context.store.history.of(model.name), self._context.now().wall
        return migrate(store.unmigrated, store.state, spec, store.engines, builds, now)

    def note_read(self, model: ManagedModel, entry: ModelEntry) -> None:
        """Call this once the model's desired state has the spec that was read from `entry`."""
        if entry == model.entry:  # Otherwise a reload has come since, and is still to be applied.
            self._sequences.pop(model.name, None)
        model.spec_findings, model.store.unmigrated = (), None
        self._queue.give_spec_to_old_builds(model)
        self._context.lock.notify_all()

    def _is_worth_trying(self, model: ManagedModel) -> bool:
        files = [signature(path) for path in watched_files(model.entry)]
        now, (earlier, at) = self._context.now().uptime, self._attempts.get(model.name, (None, 0.0))
        if self._context.stopping.is_set() or (files == earlier and now < at + _RETRY_SECONDS):
            return False
        self._attempts[model.name] = (files, now)
        return True

    def _read(self, model: ManagedModel) -> None:
        context, entry = self._context, model.entry
        if not entry.onnx and not model.store.upload:  # It waits for its first release.
            return
        try:
            spec = read_spec(context.store, model.store, entry)
            with context.lock:
                if context.models.get(model.name) is model and model.entry is entry:
                    self._apply(model, spec)
        except (Failure, OSError) as problem:
            findings = findings_of(problem)
            with context.lock:
                if findings != model.spec_findings and context.models.get(model.name) is model:
                    self._queue.add_failed(model.name, findings, automatic=True)
                model.spec_findings = findings
                context.lock.notify_all()

    def _apply(self, model: ManagedModel, spec: SpecSnapshot) -> None:
        state, now = self.migrated(model, spec), self._context.now().wall
        overtaken = state.desired.sequence != self._sequences.get(model.name)
        owner = "config file" if model.entry.onnx else "upload"
        author = Author(by=owner, reason="A start or a reload found a new spec.", at=now)
        desired = after_reload(state, spec, model.store.active, author, overtaken=overtaken)
        is_first = model.store.state.desired.spec is None and not model.store.engines
        is_new = is_first or desired.sequence != state.desired.sequence
        event = Event(action="deploy", **dict(author)) if is_new else None
        model.save(State(desired=desired, status=state.status), event)
        self.note_read(model, model.entry)
