"""One model on disk: its engines, its state, and the files that the application reads."""

import json
import os
import re
import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path

from trt_agent.findings import Failure, error
from trt_agent.report import Report
from trt_agent.spec.model import PortableSpec
from trt_agent.store.atomic import (
    make_folder,
    move_into_place,
    remove_file,
    write_file,
    write_reserved,
)
from trt_agent.store.compatibility import StateFile, from_file, to_file
from trt_agent.store.downgrade import JsonObject, engine_for_first_release, spec_for_first_release
from trt_agent.store.events import EventLog
from trt_agent.store.integrity import intact
from trt_agent.store.layout import Layout, peek
from trt_agent.store.manifest import Manifest, has_text, manifest_of, write_manifest
from trt_agent.store.records import ID, EngineRecord, Upload, oldest_first, serial
from trt_agent.store.state import DAEMON, Desired, Hold, State, Status, TrialPointers

_PLAN = "engine.plan"
_MANIFEST = "manifest.json"
"""Each engine has its own, so that a rollback only links it and needs no disk block."""
_WHOLE_UPLOAD = "upload.whole.json"
_RECORDS = ("engine.json", "engine.copy.json")
"""An engine can't be checked or rebuilt without its record, so the record is kept twice."""


class ModelStore:
    """`state`, `upload` and `engines` are replaced on change, so reading them takes no lock."""

    def __init__(self, layout: Layout, name: str, last_sequence: int = 0) -> None:
        """`last_sequence` is the highest that a build of the model has, in case state is lost."""
        self.name = name
        self.active_path = layout.active / f"{name}.plan"
        self.manifest_path = layout.active / f"{name}.json"
        self._described: tuple[EngineRecord, bytes] | None = None
        """The active engine and the text of its manifest."""
        self._lock = threading.RLock()
        self._layout = layout
        self._folder = layout.models / name
        self.events = EventLog(layout, self._folder / "history.json")
        self.unmigrated: StateFile | None = None
        """What release 0.1 wrote, until `compatibility.migrate` has been applied to it."""
        self._carried_upload: Upload | None = None
        self.engines = self._read_engines()
        self.upload = self._read_upload()
        self.state = self._read_state(last_sequence + 1)
        self.upload = self.upload or self._recover_upload()
        with suppress(OSError):  # The daemon must start on a full disk. It tries this again.
            self.publish()

    @property
    def active(self) -> EngineRecord | None:
        return self.engines.get(self.state.status.active or "")

    @property
    def previous(self) -> EngineRecord | None:
        return self.engines.get(self.state.status.previous or "")

    def newest_first(self) -> list[EngineRecord]:
        engines = self.engines
        return [engines[engine] for engine in reversed(oldest_first(engines))]

    def path(self, engine: str) -> Path:
        return self._folder / engine / _PLAN

    def report(self, engine: EngineRecord) -> Report:
        """Read an engine's whole report. The one in memory lacks its long parts."""
        records = (peek(EngineRecord, self._folder / engine.id / name) for name in _RECORDS)
        return next(filter(None, records), engine).report

    def has_upload(self, upload: Upload) -> bool:
        """Return True if this very upload is stored, with the same settings left out."""
        stored = self.upload
        return stored is not None and (stored, stored.model_fields_set) == (
            upload,
            upload.model_fields_set,
        )

    def set_upload(self, upload: Upload) -> None:
        with self._lock:
            make_folder(self._folder)
            whole = upload.model_dump(mode="json", exclude_unset=True)
            _write_json(self._folder / _WHOLE_UPLOAD, whole)
            _write_json(self._folder / "upload.json", spec_for_first_release(whole))
            self.upload = upload
            if self._carried_upload:
                self._carried_upload = None
                self.save(self.state)

    def add(self, engine: EngineRecord, file: Path) -> None:
        """Store an engine, moving its file from scratch. Its folder appears in one step."""
        with self._layout.scratch_folder() as staged:
            file.chmod(0o644)
            move_into_place(file, staged / _PLAN)
            for name in _RECORDS:
                _write_engine(staged / name, engine)
            write_manifest(staged / _MANIFEST, manifest_of(engine))
            with self._lock:
                make_folder(self._folder)
                move_into_place(staged, self._folder / engine.id)
                self.engines = self.engines | {engine.id: _brief(engine)}

    def amend(self, engine: EngineRecord) -> None:
        """Replace an engine's record, unless the engine has been removed."""
        with self._lock:
            if engine.id in self.engines:
                for name in _RECORDS:
                    _write_engine(self._folder / engine.id / name, engine)
                write_manifest(self._folder / engine.id / _MANIFEST, manifest_of(engine))
                self.engines = self.engines | {engine.id: _brief(engine)}

    def remove(self, engine: str, *, damaged: bool = False) -> bool:
        """Remove an engine, unless the state names it. Return True if it is gone."""
        with self._lock:
            if engine in self.state.engines:
                return False
            self.engines = {key: kept for key, kept in self.engines.items() if key != engine}
            if damaged and (self._folder / engine).exists():
                self._layout.move_aside(self._folder / engine)
            else:
                self._layout.discard(self._folder / engine)
            return True

    def save(self, state: State, upload: Upload | None = None) -> None:
        """Write the state, and with it any new upload. Call `publish` after it, as a start does."""
        with self._lock:
            if (active := state.status.active) and active not in self.engines:
                raise Failure(error("not-found", f"Engine {active} was removed.", "Rebuild it."))
            make_folder(self._folder)
            # Two files can't be replaced at once, so the state carries the upload until it is safe.
            carried = upload if upload and not self.has_upload(upload) else self._carried_upload
            sent = carried.model_dump(mode="json", exclude_unset=True) if carried else None
            file = to_file(state, self.unmigrated).model_copy(update={"upload": sent})
            write_reserved(self._folder / "state.json", file.model_dump_json().encode())
            self.state, self._carried_upload = state, carried
            if carried:
                self.upload = carried
                with suppress(OSError):
                    self.set_upload(carried)

    def publish(self, *, checked: bool = False) -> None:
        """Give the application the active engine's plan, and then its manifest.

        `checked` says that the stored plan is known to have the engine's hash.
        """
        self._publish_plan(checked)
        self.publish_manifest()

    def publish_manifest(self) -> None:
        """Make the manifest describe the plan that is in place. This is quick if it already does.

        A manifest that can't be written is left out until the next call. The old one is then
        removed, because it would make readers refuse the plan.
        """
        with self._lock, suppress(OSError):
            engine = self.active
            if engine is None or not self.is_published(engine.id):
                return
            text, stored = self._manifest_text(engine), self._folder / engine.id / _MANIFEST
            if has_text(self.manifest_path, text):
                return
            try:
                write_manifest(stored, text)
                self._link(stored, self.manifest_path)
            except OSError:
                described = peek(Manifest, self.manifest_path)
                if described is None or described.sha256 != engine.sha256:
                    self.manifest_path.unlink(missing_ok=True)

    def _manifest_text(self, engine: EngineRecord) -> bytes:
        if self._described is None or self._described[0] is not engine:
            whole = engine.model_copy(update={"report": self.report(engine)})
            self._described = engine, manifest_of(whole)
        return self._described[1]

    def _publish_plan(self, checked: bool) -> None:
        """Make the application's plan and the active engine's stored plan one file.

        If they are two, the one that has the engine's hash replaces the other.
        """
        engine = self.active
        if engine is None or self.is_published(engine.id):
            return
        stored = self.path(engine.id)
        if checked or intact(stored, engine.sha256):
            source, target = stored, self.active_path
        elif intact(self.active_path, engine.sha256):
            source, target = self.active_path, stored
        else:
            return
        with self._lock:
            if self.state.status.active == engine.id:
                self._link(source, target)

    def delete(self) -> None:
        with self._lock:
            # In this order, a power cut leaves all of the model or none of it.
            remove_file(self.manifest_path)
            remove_file(self.active_path)
            self._layout.discard(self._folder)
            self.state, self.engines, self.unmigrated = State(), {}, None
            self.upload = self._carried_upload = None

    def _link(self, source: Path, target: Path) -> None:
        """Link a file into place. This takes no disk block, so it works on a full disk."""
        make_folder(target.parent)
        aside = self._layout.scratch / secrets.token_hex(8)
        try:
            os.link(source, aside)
            move_into_place(aside, target)
        finally:
            aside.unlink(missing_ok=True)

    def is_published(self, engine: str) -> bool:
        try:
            return self.path(engine).samefile(self.active_path)
        except FileNotFoundError:
            return False

    def _read_upload(self) -> Upload | None:
        """Return the whole upload, unless release 0.1 has since taken another."""
        upload = self._layout.read(Upload, self._folder / "upload.json")
        whole = self._layout.read(Upload, self._folder / _WHOLE_UPLOAD)
        if upload is None or whole is None:
            return upload
        known = spec_for_first_release(whole.model_dump(mode="json", exclude_unset=True))
        return whole if Upload.model_validate(known) == upload else upload

    def _read_engines(self) -> dict[str, EngineRecord]:
        engines = {}
        for folder in [path for path in self._folder.glob("*/") if re.match(ID, path.name)]:
            records = (self._layout.read(EngineRecord, folder / name) for name in _RECORDS)
            engine = next(filter(None, records), None)
            if not engine or engine.id != folder.name:
                self._layout.move_aside(folder)
                continue
            engines[engine.id] = _brief(engine)
            for name in _RECORDS:
                with suppress(OSError):
                    if not (folder / name).exists():
                        _write_engine(folder / name, engine)
            with suppress(OSError):
                write_manifest(folder / _MANIFEST, manifest_of(engine))
        return engines

    def _read_state(self, next_sequence: int) -> State:
        file = self._layout.read(StateFile, self._folder / "state.json")
        if file is None:
            return self._recover_state(next_sequence)
        try:
            state = State.model_validate(file.state)
            if file.upload:
                self.upload = self._carried_upload = Upload.model_validate(file.upload)
        except ValueError:
            state = from_file(file, next_sequence, time.time())
        if state.desired.spec is None:
            if not state.status.active and not state.hold:
                return self._recover_state(next_sequence)
            self.unmigrated = file
        return self._without_lost_engines(state)

    def _recover_state(self, sequence: int) -> State:
        """Work out which engine is live, and stay on it: the lost state may have held the spec."""
        ids, events = oldest_first(self.engines), self.events.read()
        has_file = self.active_path.exists()
        linked = (engine for engine in ids if self.is_published(engine))
        copied = (e.id for e in self.newest_first() if intact(self.active_path, e.sha256))
        logged = next((e.engine for e in events if e.action in ("promote", "rollback")), None)
        active = next(linked, None) or next(copied, None)
        described = peek(Manifest, self.manifest_path)
        named = described.id if described else logged
        # Both may be a step behind, so they never make a whole stored plan replace the file.
        if not active and named in ids and not (has_file and self._has_whole_plan(named)):
            active = named
        last_of_holds = next((e.action for e in events if e.action in ("hold", "release")), None)
        if not (has_file or active or last_of_holds == "hold"):
            # A new model, or one that release 0.1 had not promoted yet and so wrote no state for.
            self.unmigrated = StateFile()
            return State(desired=Desired(sequence=sequence))
        older = [engine for engine in ids if active and serial(engine) < serial(active)]
        return State(
            desired=Desired(
                sequence=sequence, pin=_lost("The model's state.json", last_of_holds != "hold")
            ),
            status=Status(active=active, previous=older[-1] if older else None),
        )

    def _has_whole_plan(self, engine: str) -> bool:
        return intact(self.path(engine), self.engines[engine].sha256)

    def _without_lost_engines(self, state: State) -> State:
        desired, status = state.desired, state.status
        lost = state.engines - self.engines.keys()
        if status.active in lost and self.active_path.exists():
            pin = _lost(f"The record of engine {status.active}")
            desired = desired.model_copy(update={"pin": pin, "sequence": desired.sequence + 1})
        pointers = ("active", "previous", "fallback")
        changes = {name: None for name in pointers if getattr(status, name) in lost}
        if status.trial:
            kept = {name: engine for name, engine in status.trial if engine not in lost}
            status = status.model_copy(update={"trial": TrialPointers(**kept)})
        return State(desired=desired, status=status.model_copy(update=changes))

    def _recover_upload(self) -> Upload | None:
        """Work out a lost upload from its other copy, or from what was last asked for or built."""
        desired = self.state.desired
        holder = desired.spec or next(iter(self.newest_first()), None)
        upload = peek(Upload, self._folder / _WHOLE_UPLOAD)
        if upload is None and holder and not holder.origin.spec.onnx:
            fields = holder.origin.model_dump(mode="json", exclude_defaults=True)
            settings = fields.pop("spec").items()
            fields |= {key: value for key, value in settings if key in PortableSpec.model_fields}
            upload = Upload.model_validate(
                {k: fields[k] for k in fields.keys() & Upload.model_fields}
            )
        if upload and desired.spec and not desired.spec.origin.spec.onnx:
            # It may differ from the lost one, and that is no change by its owner.
            spec = desired.spec.model_copy(update={"owner_part": None})
            desired = desired.model_copy(update={"spec": spec})
            self.state = self.state.model_copy(update={"desired": desired})
        self._carried_upload = upload  # The next save writes it.
        return upload


def _write_engine(path: Path, engine: EngineRecord) -> None:
    _write_json(path, engine_for_first_release(json.loads(engine.model_dump_json())))


def _write_json(path: Path, data: JsonObject) -> None:
    write_file(path, json.dumps(data, separators=(",", ":")).encode(), 0o600)


def _lost(what: str, is_a_guess: bool = False) -> Hold:
    reason = f"{what} was missing or damaged."
    return Hold(
        cause="lost-record", by=DAEMON, reason=reason, at=time.time(), is_a_guess=is_a_guess
    )


def _brief(engine: EngineRecord) -> EngineRecord:
    memory = engine.report.memory.model_copy(update={"timeline": (), "budgets": None})
    long: dict[str, object] = dict.fromkeys(("attempts", "shapes", "checks"), ())
    long |= {"memory": memory, "interface": None, "calibration": None}
    if accuracy := engine.report.accuracy:
        long["accuracy"] = accuracy.model_copy(update={"outputs": (), "pictures": ()})
    return engine.model_copy(update={"report": engine.report.model_copy(update=long)})
