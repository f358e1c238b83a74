"""What an operator can ask for. A command writes desired state, and waits for the reconciler."""

import logging
import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Literal

from trt_agent.daemon.builds.queue import BuildQueue
from trt_agent.daemon.context import DaemonContext
from trt_agent.daemon.model import ManagedModel
from trt_agent.daemon.reconcile import desired
from trt_agent.daemon.reconcile.observed import CheckOutcome
from trt_agent.daemon.reconcile.reconciler import Reconciler
from trt_agent.daemon.releases.packaged_spec import read_spec, upload_of
from trt_agent.daemon.snapshot import upload_part
from trt_agent.daemon.spec_reader import SpecReader
from trt_agent.findings import Failure, error, findings_of
from trt_agent.spec.shapes import format_shape
from trt_agent.store.events import Event, EventAction
from trt_agent.store.records import BuildRecord, EngineRecord, ImportedPackage, Upload
from trt_agent.store.state import Author, Desired, SpecSnapshot, State, Switch

log = logging.getLogger(__name__)

MAX_MODELS = 256


class Overtaken(Exception):
    """A command has come since a pull found its release."""


class Commands:
    def __init__(
        self, context: DaemonContext, queue: BuildQueue, reconciler: Reconciler, specs: SpecReader
    ) -> None:
        self._context, self._queue = context, queue
        self._reconciler, self._specs = reconciler, specs

    def put(self, name: str, upload: Upload) -> ManagedModel:
        """Store an uploaded spec. A build request, a reload or a start makes it the desired one."""
        context = self._context
        with context.lock:
            self._check_upload(name, upload)
            store = context.store.model(name)
            if not store.has_upload(upload):
                store.set_upload(upload)
            context.update_models()
            return context.models[name]

    def import_package(
        self,
        name: str,
        package: ImportedPackage,
        author: Author,
        *,
        force: bool = False,
        promote: bool = True,
        unless_after: int | None = None,
    ) -> BuildRecord:
        """Deploy a verified package. Raises Overtaken after a later command than `unless_after`."""
        return self._build(name, author, force, promote, upload_of(package), package, unless_after)

    def build(
        self, name: str, author: Author, *, force: bool, promote: bool, upload: Upload | None = None
    ) -> BuildRecord:
        """Queue a build of the model's spec as it is now, or of `upload`, which replaces it."""
        return self._build(name, author, force, promote, upload)

    def _build(
        self,
        name: str,
        author: Author,
        force: bool,
        promote: bool,
        upload: Upload | None,
        package: ImportedPackage | None = None,
        unless_after: int | None = None,
    ) -> BuildRecord:
        context = self._context
        known = context.models.get(name) if upload else context.model(name)
        with known.spec_lock if known else nullcontext():
            if upload:
                self._check_upload(name, upload)
            store, entry = context.store.model(name), context.config.entry(name)
            if not (entry.onnx or upload or store.upload):
                fix = f"`trt-agent pull {name}` looks for one now."
                raise Failure(error("conflict", f"{name} has had no release yet.", fix))
            try:
                spec = read_spec(context.store, store, entry, upload, package)
            except Failure as failure:
                if unless_after is not None:  # A pull shows it, and tries again by itself.
                    raise
                with context.lock:
                    findings = failure.findings
                    return self._queue.add_failed(name, findings, force=force, promote=promote)
            with context.lock:
                if upload:
                    self._check_upload(name, upload)
                elif known:
                    self._refuse_if_gone(known)
                if unless_after is not None and store.state.desired.sequence > unless_after:
                    raise Overtaken
                record = self._request_build(name, spec, author, force, promote, upload)
                self._specs.note_read(context.models[name], entry)
                return record

    def _request_build(
        self,
        name: str,
        spec: SpecSnapshot,
        author: Author,
        force: bool,
        promote: bool,
        upload: Upload | None,
    ) -> BuildRecord:
        context, queue = self._context, self._queue
        record = queue.find_equal(name, spec, force=force, promote=promote)
        if record is None:
            queue.refuse_if_full()
            # Its record comes first, so that nothing has changed if the disk refuses it. It can go
            # live only once `join` has given it this command's sequence number.
            source: dict[str, Any] = {"origin": spec.origin, "revision": spec.revision}
            record = queue.add(name, force=force, promote=promote, sequence=-1, **source)
        model = context.models.get(name) or context.add_model(name)
        state = self._specs.migrated(model, spec)
        wanted = desired.after_build_request(state, spec, model.store.active, promote, author)
        before = model.store.state.desired.spec
        is_same = before and before.revision == spec.revision
        action: EventAction = "rebuild" if is_same and not upload else "deploy"
        event = Event(action=action, build=record.id, **dict(author))
        try:
            model.save(State(desired=wanted, status=state.status), event, upload)
        except OSError as problem:
            if record.sequence < 0:
                queue.finish(record.id, findings_of(problem))
            raise
        return queue.join(record, wanted.sequence, force, author)

    def cancel(self, identifier: str, author: Author) -> BuildRecord:
        """Cancel a build. If it was to go live, hold the spec, and take back an engine on trial."""
        context, queue = self._context, self._queue
        with context.lock:
            record, build = queue.get(identifier), queue.progress(identifier)
            if build is None and record.state != "cancelled":
                raise Failure(error("conflict", f"Build {identifier} has already {record.state}."))
            if build is None or build.cancelled:
                return record
            model = context.model(record.model)
            state, wanted = _state_for_command(model), model.store.state.desired
            if not record.restore and record.sequence == wanted.sequence:
                fallback = model.store.engines.get(state.status.fallback or "")
                if fallback and state.status.trial and record.engine == state.status.active:
                    wanted = desired.after_switch(state, fallback, "rollback", author)
                else:
                    wanted = desired.after_cancel(state, model.store.active, author)
            self._save_desired(
                model, wanted, Event(action="cancel", build=identifier, **dict(author))
            )
            queue.cancel(identifier)
            if record.state == "queued":
                self._reconciler.tick()  # It finishes the build, once the platform is known.
                if build := queue.progress(identifier):
                    queue.finish(identifier, build.findings)
            return queue.get(identifier)

    def request_switch(
        self,
        model: ManagedModel,
        kind: Literal["promote", "rollback"],
        engine: str | None,
        author: Author,
    ) -> tuple[Switch, bool]:
        """Order a promotion or a rollback. Also return whether it is to another engine."""
        with self._context.lock:
            self._refuse_if_gone(model)
            state = _state_for_command(model)
            target = choose_engine(model, engine, self._default_engine(model, kind), "to change to")
            wanted = desired.after_switch(state, target, kind, author)
            self._save_desired(model, wanted)
            assert wanted.switch
            return wanted.switch, target.id != state.status.active

    def wait_for_switch(self, model: ManagedModel, switch: Switch) -> None:
        """Return once the engine is active and delivered. Raise if it won't be."""

        def is_answered() -> bool:
            state = model.store.state
            if state.status.answer.sequence == switch.sequence:
                return True
            if state.desired.switch and state.desired.switch.engine != switch.engine:
                message = f"A later command chose another engine than {switch.engine}."
                raise Failure(error("conflict", message))
            return state.status.answer.sequence > switch.sequence

        with self._context.lock:
            self._wait(model, is_answered)
            if findings := model.store.state.status.answer.findings:
                raise Failure(*findings)

    def check(self, model: ManagedModel) -> CheckOutcome:
        """Have the active engine checked now, and wait for whatever follows from the result."""
        with self._context.lock:
            while not (outcome := self._check_active(model)):
                pass
            if outcome == "failed":
                self._wait(model, lambda: self._reconciler.is_idle(model))
            return outcome

    def _check_active(self, model: ManagedModel) -> CheckOutcome | None:
        """Return None if a command or a build replaced the engine before it was checked."""
        engine = model.store.state.status.active
        if engine is None:
            message = f"{model.name} has no active engine."
            raise Failure(error("conflict", message, "Wait for its build, or rebuild it."))
        asked_at = model.check_requested_at = self._context.now().uptime
        model.error = ()
        self._context.lock.notify_all()

        def outcome() -> CheckOutcome | None:
            last, marks = model.observe().last_check(engine), model.store.state.status.bad.values()
            if any(mark.engine == engine and mark.cause == "health" for mark in marks):
                return "failed"
            return last.outcome if last and last.at >= asked_at else None

        self._wait(model, lambda: bool(outcome()) or model.store.state.status.active != engine)
        return outcome()

    def delete(self, name: str) -> None:
        """Remove an uploaded model, or the files of one that has left the config."""
        context = self._context
        with context.lock:
            self.refuse_if_in_config(name)
            if context.config.entry(name).pull:
                fix = "Remove its `pull` key from the config and reload, or it would come back."
                raise Failure(error("conflict", f"{name} follows a channel.", fix))
            store = context.store.models.get(name)
            if name in context.models or not store or not store.engines:
                self.stop_managing(context.model(name))
            for record in context.store.history.of(name):
                context.store.history.forget(record.id)
            context.store.model(name).delete()
            context.update_models()
        log.info("%s was deleted", name)
        context.store.collect(context.config.quota)

    def stop_managing(self, model: ManagedModel) -> None:
        """End a model's builds and tasks, and return once none runs. Hold the daemon's lock."""
        context, queue = self._context, self._queue
        context.models = {name: each for name, each in context.models.items() if each is not model}

        def has_stopped() -> bool:
            self._reconciler.cancel_tasks(model)
            for build in queue.unfinished(model.name):
                if not build.cancelled:
                    queue.cancel(build.record.id)
                if not build.holds_units:
                    queue.finish(build.record.id, (error("cancelled", "Its model was removed."),))
            return not queue.unfinished(model.name) and not self._reconciler.is_working_on(model)

        context.leaving.add(model.name)
        try:
            context.lock.wait_for(has_stopped)
        finally:
            context.leaving.discard(model.name)
            model.metrics.remove()
            context.lock.notify_all()

    def _save_desired(
        self, model: ManagedModel, wanted: Desired, event: Event | None = None
    ) -> None:
        """Store what a command asks for, and wake the reconciler."""
        model.save(State(desired=wanted, status=model.store.state.status), event)
        model.error = ()
        self._context.lock.notify_all()

    def _wait(self, model: ManagedModel, is_done: Callable[[], bool]) -> None:
        while not is_done():
            self._refuse_if_gone(model)
            if model.error:
                raise Failure(*model.error)
            if self._context.stopping.is_set():
                fix = "It goes on at the next start."
                raise Failure(error("interrupted", "The daemon was stopped.", fix))
            self._context.lock.wait()

    def _default_engine(self, model: ManagedModel, kind: str) -> EngineRecord | None:
        """For a promotion, the last build's engine: an old one if the spec went back to it."""
        store = model.store
        if kind == "rollback":
            return store.previous
        builds = self._context.store.history.of(model.name)
        built = [
            store.engines[b.engine] for b in builds if b.engine in store.engines and not b.restore
        ]
        return next(iter(built or store.newest_first()), None)

    def _check_upload(self, name: str, upload: Upload) -> None:
        context = self._context
        _check_shapes(upload, context.config.limits.shape_elements)
        self.refuse_if_in_config(name)
        if lacking := [b for b in sorted(upload.blobs) if not context.store.blobs.claim(b)]:
            fix = "Upload each with PUT /v1/blobs/{sha256} first."
            raise Failure(error("bad-spec", "The spec names blobs that aren't here.", fix, lacking))
        if name in context.leaving:
            raise Failure(error("conflict", f"{name} is being deleted.", "Send it again."))
        if name not in context.models and len(context.models) >= MAX_MODELS:
            raise Failure(error("too-large", f"There are {MAX_MODELS} models.", "Delete one."))

    def _refuse_if_gone(self, model: ManagedModel) -> None:
        if self._context.models.get(model.name) is not model:
            raise Failure(error("not-found", f"{model.name} has been removed."))

    def refuse_if_in_config(self, name: str) -> None:
        if self._context.config.entry(name).onnx:
            fix = "Change it there and reload, or remove its onnx key to deploy it over HTTP."
            raise Failure(error("conflict", f"{name} belongs to the config file.", fix))


def _state_for_command(model: ManagedModel) -> State:
    state, upload = model.store.state, None if model.entry.onnx else model.store.upload
    return desired.with_unread_upload(state, upload_part(upload)) if upload else state


def choose_engine(
    model: ManagedModel, identifier: str | None, default: EngineRecord | None, purpose: str
) -> EngineRecord:
    engines = model.store.engines
    if identifier is not None and identifier not in engines:
        fix = f"Those that are kept: {', '.join(engines) or 'none'}."
        raise Failure(error("not-found", f"{model.name} has no engine {identifier!r:.80}.", fix))
    engine = engines[identifier] if identifier else default
    if engine is None:
        message = f"{model.name} has no engine {purpose}."
        raise Failure(error("conflict", message, "Deploy or rebuild the model."))
    return engine


def _check_shapes(upload: Upload, limit: int) -> None:
    for name, shapes in (item for profile in upload.shapes for item in profile.items()):
        if math.prod(shapes.max) > limit:
            message = f"{name:.80}={format_shape(shapes.max)} has more than {limit} elements."
            raise Failure(error("too-large", message, "Lower it, or raise limits.shape_elements."))
