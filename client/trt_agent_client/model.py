"""The application's handle on one model, and the threads that work for it."""

from __future__ import annotations

import atexit
import mmap
import os
import re
import sys
import threading
import time
import weakref
from pathlib import Path
from threading import get_ident
from time import perf_counter_ns
from typing import Any, Callable, Generic

from trt_agent_client.loader import EngineT, Loader
from trt_agent_client.plan import ActiveFiles, TornPairError
from trt_agent_client.reporting import Reporter

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_POLL_SECONDS = 0.1
_REPORT_SECONDS = 0.2
_TORN_PAIR_SECONDS = 2.0


class Model(Generic[EngineT]):
    """A model whose newest engine is loaded in the background, and swapped in between calls.

    `load` gets the plan as a read-only mmap, and returns whatever `use` is to give. If it raises
    or returns None, the old engine stays. With `pass_manifest`, it also gets the manifest.
    `unload` gets each engine that is no longer in use. With `unload_first`, the old engine is
    freed before the new one is loaded, and calls wait meanwhile. `unload` must then really free
    it, because the variable of `with model.use() as engine` still refers to it after the block.

    The first load runs here, and later ones on a background thread. Having no engine yet is not
    an error until `use` is called.
    """

    def __init__(
        self,
        name: str,
        load: Callable[..., EngineT | None],
        unload: Callable[[EngineT], object] | None = None,
        state_dir: str | os.PathLike[str] = "/var/lib/trt-agent",
        *,
        unload_first: bool = False,
        pass_manifest: bool = False,
    ) -> None:
        if not _NAME.fullmatch(name):
            raise ValueError(f"{name!r:.80} is not a model's name. See `trt-agent status`.")
        if not callable(load) or not (unload is None or callable(unload)):
            raise TypeError("load and unload must be functions. Pass them without calling them.")

        def load_plan(plan: mmap.mmap, manifest: dict[str, Any]) -> EngineT | None:
            return load(plan, manifest) if pass_manifest else load(plan)

        self.name = name
        folder = self._state_dir = Path(state_dir).expanduser().absolute()
        files, reporter = ActiveFiles(folder, name), Reporter(folder, name)
        self._loader = Loader(name, files, reporter, load_plan, unload, unload_first)
        self._closing = _Flag()
        self._is_forked = False
        self._fork_lock = threading.RLock()
        # The threads don't refer to this object, so dropping it ends them.
        weakref.finalize(self, self._closing.set).atexit = False
        _models.add(self)
        self._start_reporting()
        self._load_first()
        self._start_watching()

    def use(self) -> _Call[EngineT]:
        """Return a context manager that gives the newest engine that has loaded.

        The engine stays loaded until the block ends. The block's time and any exception are
        reported. Entering it raises NoEngineError if no engine has loaded.
        """
        return _Call(self)

    @property
    def engine_id(self) -> str | None:
        """The id of the engine that `use` gives now. None if there is no engine or no manifest."""
        return self.manifest.get("id")

    @property
    def manifest(self) -> dict[str, Any]:
        """The manifest of the engine that `use` gives now."""
        self._resume_after_fork()
        current = self._loader.current
        return current.manifest if current else {}

    def wait(self, timeout: float | None = None) -> None:
        """Return once an engine has loaded. Raise NoEngineError after `timeout` seconds."""
        self._resume_after_fork()
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        while self._loader.current is None:
            if self._closing.is_set or time.monotonic() >= deadline:
                raise self._loader.no_engine()
            time.sleep(_POLL_SECONDS / 4)

    def close(self) -> None:
        """Wait for the calls in progress, unload the engine and stop.

        Inside a `use` block it returns at once, and the engine is unloaded after the block.
        """
        self._resume_after_fork()
        self._closing.set()
        if not self._loader.is_in_call(get_ident()):
            self._watcher.join()

    def __enter__(self) -> Model[EngineT]:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _load_first(self) -> None:
        loader, deadline = self._loader, time.monotonic() + _TORN_PAIR_SECONDS
        loader.poll()
        while not loader.current and isinstance(loader.problem, TornPairError):
            if time.monotonic() >= deadline:
                return
            time.sleep(_POLL_SECONDS / 4)
            loader.poll()

    def _start_reporting(self) -> None:
        reporter = self._loader.reporter
        _start(f"{self.name} reporter", _report, reporter, self._closing)
        # A child of multiprocessing ends with os._exit, and runs only that module's own handlers.
        if util := sys.modules.get("multiprocessing.util"):
            util.Finalize(self, reporter.end_all, exitpriority=0)

    def _start_watching(self) -> None:
        self._watcher = _start(f"{self.name} loader", _watch, self._loader, self._closing)

    def _resume_after_fork(self) -> None:
        """Start this process's own threads. A child that never uses the model never gets any."""
        with self._fork_lock:
            if self._is_forked:
                self._loader.start_afresh(Reporter(self._state_dir, self.name))
                self._start_reporting()
                self._start_watching()
                self._is_forked = False


class _Call(Generic[EngineT]):
    """One `with model.use()` block. This is all that runs on the application's thread."""

    __slots__ = ("_began", "_caller", "_loaded", "_model", "_pid")

    def __init__(self, model: Model[EngineT]) -> None:
        self._model = model

    def __enter__(self) -> EngineT:
        model = self._model
        if model._is_forked:
            model._resume_after_fork()
        self._caller, self._pid = get_ident(), _pid
        self._loaded = model._loader.acquire(self._caller)
        self._began = perf_counter_ns()
        return self._loaded.engine

    def __exit__(self, _kind: object, problem: BaseException | None, _traceback: object) -> None:
        microseconds = (perf_counter_ns() - self._began) // 1000
        if self._pid != _pid:  # The block forked. The parent reports it.
            return
        loader, report = self._model._loader, self._loaded.report
        try:
            # An interrupt or a cancelled task says nothing about the engine.
            if problem is None or isinstance(problem, Exception):
                report.add_call(microseconds, problem)
            if problem is None and not report.has_passed:
                report.has_passed = True
                loader.reporter.send(report)  # Or a short life would look like a crash loop.
        finally:
            loader.release(self._loaded, self._caller)


class _Flag:
    """Unlike an Event it takes no lock, so the garbage collector may set it at any moment."""

    is_set = False

    def set(self) -> None:
        self.is_set = True


def _start(name: str, work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, name=name, daemon=True)
    thread.start()
    return thread


def _watch(loader: Loader[Any], closing: _Flag) -> None:
    while not closing.is_set:
        loader.poll()
        time.sleep(_POLL_SECONDS)
    loader.close()
    loader.reporter.end_all()


def _report(reporter: Reporter, closing: _Flag) -> None:
    while not closing.is_set:
        reporter.flush()
        time.sleep(_REPORT_SECONDS)


def _note_fork() -> None:
    global _pid
    _pid = os.getpid()
    for model in _models:
        model._is_forked, model._fork_lock = True, threading.RLock()


def _report_at_exit() -> None:
    for model in list(_models):
        if not model._is_forked:
            model._loader.reporter.end_all()


_pid = os.getpid()
_models: weakref.WeakSet[Model[Any]] = weakref.WeakSet()
os.register_at_fork(after_in_child=_note_fork)
atexit.register(_report_at_exit)
