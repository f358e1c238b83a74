"""Keeps a model's newest engine loaded, and frees each old one when its last call has ended."""

from __future__ import annotations

import logging
import mmap
import threading
import time
from contextlib import suppress
from typing import Any, Callable, Generic, TypeVar

from trt_agent_client.plan import ActiveFiles, NoEngineError, PlanFile, TornPairError
from trt_agent_client.reporting import LoadReport, Reporter, summarize

EngineT = TypeVar("EngineT")
log = logging.getLogger(__package__)

_RETRY_SECONDS, _MAX_RETRY_SECONDS = 5.0, 600.0
_TORN_PAIR_RETRY_SECONDS = 0.1
_PAUSING_RETRY_SECONDS = 60.0
"""With `unload_first`, each try stops the application's calls."""
_DRAIN_SECONDS = 5.0


class LoadedEngine(Generic[EngineT]):
    """What `load` returned for one plan, and who is using it."""

    def __init__(
        self,
        engine: EngineT,
        manifest: dict[str, Any],
        plan: PlanFile,
        mapping: mmap.mmap,
        report: LoadReport,
    ) -> None:
        self.engine, self.manifest, self.plan, self.report = engine, manifest, plan, report
        self.mapping = mapping
        """Kept for as long as the engine, which may point into it."""
        self.callers: list[int] = []
        """The thread of each call in progress."""


class Loader(Generic[EngineT]):
    """One thread at a time calls `poll` and `close`. Any thread may `acquire` and `release`."""

    def __init__(
        self,
        name: str,
        files: ActiveFiles,
        reporter: Reporter,
        load: Callable[[mmap.mmap, dict[str, Any]], EngineT | None],
        unload: Callable[[EngineT], object] | None,
        unload_first: bool,
    ) -> None:
        self._name, self._files = name, files
        self._load, self._unload, self._unload_first = load, unload, unload_first
        self.current: LoadedEngine[EngineT] | None = None
        self.problem: BaseException = NoEngineError("Nothing has been loaded yet.")
        """Why the last try gave no engine."""
        self.start_afresh(reporter)

    def start_afresh(self, reporter: Reporter) -> None:
        """Set all that belongs to one process. After a fork, only the loaded engine is kept."""
        self.reporter = reporter
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._is_paused = False
        self._retired: list[LoadedEngine[EngineT]] = []
        self._failure: LoadReport | None = None
        self._seen: object = None
        self._retry_at: float | None = None
        self._retry_seconds = 0.0
        if old := self.current:
            report = reporter.begin(old.manifest.get("id"), "loaded")
            self.current = LoadedEngine(old.engine, old.manifest, old.plan, old.mapping, report)

    def acquire(self, caller: int) -> LoadedEngine[EngineT]:
        with self._lock:
            # A thread that is inside a call may start another. Otherwise it would wait for itself.
            while self._is_paused and not (self.current and caller in self.current.callers):
                self._changed.wait()
            if self.current is None:
                raise self.no_engine()
            self.current.callers.append(caller)
            return self.current

    def release(self, loaded: LoadedEngine[EngineT], caller: int) -> None:
        with self._lock:
            loaded.callers.remove(caller)
            if self._is_paused:
                self._changed.notify_all()

    def no_engine(self) -> NoEngineError:
        problem = self.problem
        is_ours = isinstance(problem, NoEngineError)
        reason = problem if is_ours else f"Loading it failed. {summarize(problem)}"
        refusal = NoEngineError(f"{self._name} has no engine. {reason}")
        refusal.__cause__ = None if is_ours else problem
        return refusal

    def poll(self) -> None:
        """Free what is no longer in use, and load the active engine if it is new."""
        self._free_retired()
        signature = self._files.signature()
        if signature != self._seen:
            self._seen, self._retry_seconds = signature, 0.0
        elif self._retry_at is None or time.monotonic() < self._retry_at:
            return
        self._retry_at = None
        if self._failure:
            self._failure.end()
        try:
            self._follow_files()
        except Exception as problem:  # noqa: BLE001 - whatever it is, the old engine stays
            self.problem = _without_frames(problem)
            doubled = max(2 * self._retry_seconds, self._first_retry_seconds(problem))
            self._retry_seconds = min(doubled, _MAX_RETRY_SECONDS)
            self._retry_at = time.monotonic() + self._retry_seconds
            # Files that don't match are usual for a moment, so only warn if that lasts.
            if self._retry_seconds >= _RETRY_SECONDS:
                log.warning("%s: no new engine was loaded. %s", self._name, summarize(problem))
        finally:
            self._pause(False)
        self._free_retired()

    def close(self) -> None:
        """Free every engine, once the calls in progress have ended."""
        self.problem = NoEngineError("It was closed.")
        self._replace(None)
        self._free_retired()
        while self._retired:
            time.sleep(0.01)
            self._free_retired()

    def is_in_call(self, caller: int) -> bool:
        with self._lock:
            return any(each and caller in each.callers for each in (self.current, *self._retired))

    def _first_retry_seconds(self, problem: Exception) -> float:
        if isinstance(problem, TornPairError):
            return _TORN_PAIR_RETRY_SECONDS
        return _PAUSING_RETRY_SECONDS if self._unload_first and self.current else _RETRY_SECONDS

    def _follow_files(self) -> None:
        manifest, old = self._files.read_manifest(), self.current
        if old and manifest.get("sha256") == old.plan.sha256:
            self._rename(old, manifest)
            return
        plan = self._files.open_plan(manifest)
        if old and plan.sha256 == old.plan.sha256:
            return
        if old and self._unload_first:
            fallback, old = (old.plan, old.manifest), None  # No reference may keep it in memory.
            self._swap_in_place(plan, manifest, fallback)
        else:
            self._pause(old is None)
            self._replace(self._load_plan(plan, manifest))

    def _rename(self, loaded: LoadedEngine[EngineT], manifest: dict[str, Any]) -> None:
        """Take a manifest for the bytes that are loaded already. A rebuild can give the same."""
        if manifest["id"] != loaded.manifest.get("id"):
            old, loaded.report = loaded.report, self.reporter.begin(manifest["id"], "loaded")
            old.end()
        loaded.manifest = manifest

    def _swap_in_place(
        self, plan: PlanFile, manifest: dict[str, Any], fallback: tuple[PlanFile, dict[str, Any]]
    ) -> None:
        """Pause new calls, free the old engine and load the new one, or else the old one again."""
        self._pause(True)
        with self._lock:
            if not self._changed.wait_for(self._is_idle, _DRAIN_SECONDS):
                raise TimeoutError(f"a call still used the old engine after {_DRAIN_SECONDS:g} s")
        self._replace(None)
        self._free_retired()
        try:
            self._replace(self._load_plan(plan, manifest))
            return
        except Exception as problem:  # noqa: BLE001 - it is raised again below
            failed, report = _without_frames(problem), self._failure
        if fallback[0].is_unchanged():
            with suppress(Exception):  # It is reported, and the next try is due soon.
                self._replace(self._load_plan(*fallback))
        if report and self._failure is not report:
            report.end()
        raise failed

    def _is_idle(self) -> bool:
        return not (self.current and self.current.callers)

    def _load_plan(self, plan: PlanFile, manifest: dict[str, Any]) -> LoadedEngine[EngineT]:
        report = self.reporter.begin(manifest.get("id"), "loading")
        try:
            mapping = plan.map()
            try:
                engine = self._load(mapping, manifest)
            except SystemExit as stop:  # On our thread it would end all swaps, and nothing else.
                raise RuntimeError(f"load called exit({stop.code!r})") from None
            if engine is None:
                raise ValueError("load returned None, as TensorRT does for a plan that it refuses")
        except Exception as problem:
            report.fail(problem)
            self.reporter.send(report)
            self._failure = report  # It is repeated, so a daemon that starts later hears of it.
            raise
        report.state = "loaded"
        with suppress(OSError, ValueError):  # `load` may have closed it.
            mapping.madvise(mmap.MADV_DONTNEED)
        log.info("%s: engine %s is loaded", self._name, manifest.get("id"))
        return LoadedEngine(engine, manifest, plan, mapping, report)

    def _replace(self, loaded: LoadedEngine[EngineT] | None) -> None:
        with self._lock:
            if self.current:
                self._retired.append(self.current)
            self.current = loaded

    def _pause(self, is_paused: bool) -> None:
        with self._lock:
            self._is_paused = is_paused
            self._changed.notify_all()

    def _free_retired(self) -> None:
        for loaded in [each for each in self._retired if not each.callers]:
            self._retired.remove(loaded)
            loaded.report.end()
            try:
                if self._unload:
                    self._unload(loaded.engine)
            except (Exception, SystemExit):
                log.exception("%s: unload failed", self._name)
            del loaded.engine, loaded.mapping


def _without_frames(problem: Exception) -> Exception:
    """Drop an exception's tracebacks. Their frames hold whatever a failed load had allocated."""
    log.debug("The load's traceback", exc_info=problem)
    chain: list[BaseException] = [problem]
    for each in chain:
        each.__traceback__ = None
        chain += [link for link in (each.__cause__, each.__context__) if link and link not in chain]
    return problem
