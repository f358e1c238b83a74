"""Opens a model's active plan, and checks it against its manifest."""

from __future__ import annotations

import hashlib
import json
import mmap
import os
import time
import weakref
from pathlib import Path
from typing import Any

_CHUNK = 1 << 20
_MAX_MANIFEST_BYTES = 16 << 20
_MANIFEST_DELAY_SECONDS = 1.0
"""How long a new plan waits for a manifest, before it is loaded without one."""


class NoEngineError(RuntimeError):
    """There is no engine to use. The message says why."""


class TornPairError(NoEngineError):
    """The plan is not the one that its manifest describes, as between the daemon's two renames."""


class PlanFile:
    """An open plan. It stays readable after the daemon has replaced or removed the file."""

    def __init__(self, path: Path) -> None:
        self._descriptor = _open(path)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self.sha256 = self._hash()

    def age_seconds(self) -> float:
        return abs(time.time() - os.fstat(self._descriptor).st_ctime)

    def is_unchanged(self) -> bool:
        return self._hash() == self.sha256

    def map(self) -> mmap.mmap:
        return mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)

    def _hash(self) -> str:
        digest, offset = hashlib.sha256(), 0
        while chunk := os.pread(self._descriptor, _CHUNK, offset):
            digest.update(chunk)
            offset += len(chunk)
        return digest.hexdigest()


class ActiveFiles:
    """The two files that the daemon keeps for a model."""

    def __init__(self, state_dir: Path, name: str) -> None:
        self._plan = state_dir / "active" / f"{name}.plan"
        self._manifest = state_dir / "active" / f"{name}.json"

    def signature(self) -> object:
        """Return a value that changes whenever either file does."""
        return _signature(self._plan), _signature(self._manifest)

    def read_manifest(self) -> dict[str, Any]:
        """Return the manifest. It is empty if there is none, as under release 0.1 of the daemon."""
        try:
            with os.fdopen(_open(self._manifest), "rb") as file:
                manifest = json.loads(file.read(_MAX_MANIFEST_BYTES))
        except FileNotFoundError:
            return {}
        except OSError as problem:
            raise _unreadable(self._manifest, problem) from None
        except (ValueError, RecursionError) as problem:
            raise self._not_a_manifest(f"it is not JSON ({problem})") from None
        for key in ("id", "sha256"):
            if not isinstance(manifest, dict) or not isinstance(manifest.get(key), str):
                raise self._not_a_manifest(f"it has no {key}")
        return dict(manifest)

    def open_plan(self, manifest: dict[str, Any]) -> PlanFile:
        """Open the plan, or raise NoEngineError if it isn't the one that `manifest` describes."""
        try:
            plan = PlanFile(self._plan)
        except FileNotFoundError:
            raise NoEngineError(
                f"{self._plan} doesn't exist. Deploy the model, or check its name and state_dir."
            ) from None
        except OSError as problem:
            raise _unreadable(self._plan, problem) from None
        if not manifest and plan.age_seconds() < _MANIFEST_DELAY_SECONDS:
            raise TornPairError(f"{self._manifest} has not been written yet.")
        if manifest and plan.sha256 != manifest["sha256"]:
            raise TornPairError(
                f"{self._plan} doesn't have the hash that {self._manifest.name} gives. A running "
                "daemon repairs that. If you went back to release 0.1, delete the manifest."
            )
        return plan

    def _not_a_manifest(self, why: str) -> NoEngineError:
        return TornPairError(
            f"{self._manifest} is not a manifest: {why}. A running daemon writes it again."
        )


def _open(path: Path) -> int:
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Opening a pipe would never return.


def _unreadable(path: Path, problem: OSError) -> NoEngineError:
    return NoEngineError(f"{path} can't be read: {problem.strerror}. Check its mount and mode.")


def _signature(path: Path) -> object:
    try:
        status = path.stat()
    except OSError as problem:
        return problem.errno
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
