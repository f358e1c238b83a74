"""Builds on disk: the record, the log, the report and the last memory sample of each."""

import json
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from trt_agent.report import MemorySample, Report
from trt_agent.spec.sizes import MiB
from trt_agent.store.atomic import make_folder, write_file
from trt_agent.store.downgrade import build_for_first_release
from trt_agent.store.layout import Layout, peek, size_of, write_record
from trt_agent.store.records import ID, BuildRecord, oldest_first, serial

MAX_BUILDS = 1000
MAX_BYTES = 256 * MiB


class BuildHistory:
    """One thread at a time may write. Any may read `builds`, which is replaced on change."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        found = {}
        for folder in list(layout.builds.iterdir()):
            build = (
                layout.read(BuildRecord, folder / "build.json")
                if re.match(ID, folder.name)
                else None
            )
            if build and build.id == folder.name:
                found[build.id] = build
            else:
                with suppress(OSError):  # The store must also open on a read-only disk.
                    layout.discard(folder)
        self.builds = {build: found[build] for build in oldest_first(found)}
        self._serial = max(map(serial, found), default=0)
        self._sizes: dict[str, int] = {}

    def reserve_ids(self, used: Iterable[str]) -> None:
        """Make new ids count on from these, which engines still have."""
        self._serial = max([self._serial, *map(serial, used)])

    def new_id(self) -> str:
        self._serial += 1
        return f"{self._serial}-{secrets.token_hex(3)}"

    def remember(self, build: BuildRecord) -> None:
        """Update a build in memory only: for progress, or when the disk refuses the write."""
        self.builds = self.builds | {build.id: build}

    def save(self, build: BuildRecord, report: Report | None = None) -> None:
        folder = self._layout.builds / build.id
        make_folder(folder)
        if report:
            write_record(folder / "report.json", report)
        known = build_for_first_release(json.loads(build.model_dump_json()))
        write_file(folder / "build.json", json.dumps(known).encode(), 0o600)
        self.remember(build)

    def report(self, build: str) -> Report | None:
        return peek(Report, self._layout.builds / build / "report.json")

    def log_path(self, build: str) -> Path:
        return self._layout.builds / build / "log"

    def save_memory(self, build: str, sample: MemorySample) -> None:
        write_record(self._layout.builds / build / "memory.json", sample)

    def last_memory(self, build: str) -> MemorySample | None:
        return self._layout.read(MemorySample, self._layout.builds / build / "memory.json")

    def of(self, model: str) -> list[BuildRecord]:
        """Return a model's builds, newest first."""
        return [build for build in reversed(self.builds.values()) if build.model == model]

    def forget(self, build: str) -> None:
        self.builds = {key: kept for key, kept in self.builds.items() if key != build}
        self._sizes.pop(build, None)
        self._layout.discard(self._layout.builds / build)

    def trim(self) -> None:
        """Forget the oldest finished builds, past the limits on their number and their bytes."""
        finished = [build.id for build in self.builds.values() if build.finished]
        for build in finished:
            if build not in self._sizes:
                self._sizes[build] = size_of(self._layout.builds / build)
        for old in finished[:-1]:
            if len(self.builds) <= MAX_BUILDS and sum(self._sizes.values()) <= MAX_BYTES:
                return
            self.forget(old)
