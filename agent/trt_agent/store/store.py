"""The state folder as a whole."""

import hashlib
import os
import re
import shutil
import threading
from pathlib import Path

from trt_agent.findings import Failure, Frozen, error
from trt_agent.report import Platform
from trt_agent.spec.config import MODEL_NAME
from trt_agent.spec.sizes import MiB, format_size
from trt_agent.store.atomic import move_into_place, remove_file
from trt_agent.store.blobs import Blobs
from trt_agent.store.build_history import BuildHistory
from trt_agent.store.events import EventLog
from trt_agent.store.gc import Collector
from trt_agent.store.layout import Layout, write_record
from trt_agent.store.model_store import ModelStore

_SPARE_DISK = 64 * MiB
"""An upload must leave this much free for logs and records."""


class _StoppedUnits(Frozen):
    units: tuple[str, ...]


class Store:
    """Opening it takes the lock, and finishes or undoes whatever a power cut left half done."""

    def __init__(self, root: Path) -> None:
        self.layout = Layout(root)
        self.blobs = Blobs(self.layout)
        self.history = BuildHistory(self.layout)
        self.events = EventLog(self.layout, root / "history.json")
        """Events that concern every model."""
        self.models = {
            folder.name: self._open_model(folder.name)
            for folder in sorted(self.layout.models.iterdir())
            if folder.is_dir() and re.fullmatch(MODEL_NAME, folder.name)
        }
        self.history.reserve_ids(id for model in self.models.values() for id in model.engines)
        self._marker = root / "stopped-units.json"
        self._lock = threading.Lock()
        self._collecting = threading.Lock()

    def close(self) -> None:
        self.layout.close()

    def model(self, name: str) -> ModelStore:
        """Return a model's store. For a new name, nothing is written until it is used."""
        with self._lock:
            if name not in self.models:
                self.models = self.models | {name: self._open_model(name)}
            return self.models[name]

    def collect(self, quota: int) -> None:
        with self._collecting:
            self._collector().collect(quota)

    def keep_file(self, path: Path, sha256: str) -> str:
        """Copy a file in as a blob, unless it is here already. Returns its hash."""
        if not self.blobs.claim(sha256):
            self.make_room(path.stat().st_size)
            self.blobs.copy_in(path, sha256)
        return sha256

    def make_room(self, size: int) -> None:
        """Free the disk for a new blob of `size` bytes, or refuse it and remove nothing."""
        with self._collecting:
            if not self._collector().make_room(size + _SPARE_DISK):
                free = format_size(self.free_bytes())
                message = f"{format_size(size)} won't fit: the disk has {free} free."
                raise Failure(error("disk-full", message, "Free some space, or delete a model."))

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.layout.root).free

    def has_room(self) -> bool:
        """Return False if the disk is read-only, or too full even for a health check's files."""
        return os.access(self.layout.scratch, os.W_OK) and self.free_bytes() >= _SPARE_DISK // 8

    def timing_cache(self, platform: Platform) -> Path | None:
        path = self._cache_path(platform)
        return path if path.exists() else None

    def keep_timing_cache(self, platform: Platform, file: Path) -> None:
        move_into_place(file, self._cache_path(platform))

    def stopped_units(self) -> tuple[str, ...]:
        """Return the application's units that the daemon stopped and has not started again."""
        stopped = self.layout.read(_StoppedUnits, self._marker)
        return stopped.units if stopped else ()

    def set_stopped_units(self, units: tuple[str, ...]) -> None:
        if units:
            write_record(self._marker, _StoppedUnits(units=units))
        else:
            remove_file(self._marker)

    def _open_model(self, name: str) -> ModelStore:
        last = max((build.sequence for build in self.history.of(name)), default=0)
        return ModelStore(self.layout, name, last)

    def _collector(self) -> Collector:
        return Collector(self.layout, self.models.values(), self.history.builds.values())

    def _cache_path(self, platform: Platform) -> Path:
        return self.layout.caches / hashlib.sha256(platform.identity.encode()).hexdigest()
