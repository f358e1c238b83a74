"""Sums up what the application has reported of one model's engines."""

import math
import threading
from collections import Counter
from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass, field

from trt_agent.daemon.traffic.calls import Calls, RecentCalls
from trt_agent.daemon.traffic.loads import Loads
from trt_agent.daemon.traffic.message import LoadState, TrafficMessage
from trt_agent.spec.config import RollbackLimits
from trt_agent.store.traffic import CallFigures, EngineTraffic, TrafficFile

_SAVE_SECONDS = 1800.0
_MAX_PAUSE_SECONDS = 60.0
"""A longer time between two calls doesn't count as time in service."""


@dataclass
class Totals:
    """All that was reported of an engine since the daemon started."""

    calls: Calls = field(default_factory=Calls)
    failed_loads: Counter[LoadState] = field(default_factory=Counter)


class _Evidence:
    """What was reported of an engine since its last promotion."""

    def __init__(self, saved: EngineTraffic) -> None:
        self.loads = Loads()
        self._recent, self._latest = RecentCalls(), RecentCalls()
        self._saved = saved.latest
        self._served_seconds = saved.served_seconds
        self._passed_at = -math.inf
        self._last_error = ""

    def expire(self, now: float, limits: RollbackLimits) -> None:
        self._recent.expire(now, limits.over)
        self.loads.expire(now)

    def add_calls(self, calls: Calls, error: str, now: float, limits: RollbackLimits) -> None:
        for window, keep in ((self._recent, 0), (self._latest, limits.min_calls)):
            window.add(calls, now, limits.over)
            window.expire(now, limits.over, keep)
        if calls.errors:
            self._last_error = error
        if calls.count > calls.errors:
            if self._passed_at > -math.inf:
                self._served_seconds += min(now - self._passed_at, _MAX_PAUSE_SECONDS)
            self._passed_at = now

    def summary(self, now: float) -> EngineTraffic:
        latest, loads = self._latest.total, self.loads
        failed, short = loads.latest("failed"), loads.latest("out-of-memory")
        return EngineTraffic(
            recent=self._recent.total.figures(),
            latest=latest.figures() if latest.count else self._saved,
            last_error=self._last_error,
            load_error=failed.error if failed else None,
            memory_error=short.error if short and short.heard_at > self._passed_at else None,
            passes_since_load_error=failed is not None and self._passed_at > failed.began_at,
            fruitless_loads=loads.ended_in_a_row(self._passed_at, now),
            loaded_in=loads.in_use(now),
            served_seconds=self._served_seconds,
        )


class TrafficTally:
    """It has a lock of its own, so that no number of messages can hold up the daemon's."""

    def __init__(self, file: TrafficFile) -> None:
        self._file, self._saved_at = file, 0.0
        self._lock = threading.Lock()
        self._totals: dict[str, Totals] = {}
        self._evidence: dict[str, _Evidence] = {}
        self.engines: Mapping[str, EngineTraffic] = {
            engine: saved.model_copy(update={"recent": CallFigures(), "loaded_in": 0})
            for engine, saved in file.saved.items()
        }
        """It is replaced on change, so reading takes no lock."""

    def add(self, message: TrafficMessage, now: float, limits: RollbackLimits) -> None:
        engine, calls = message.engine, Calls.of(message)
        with self._lock:
            totals = self._totals.setdefault(engine, Totals())
            evidence = self._evidence_of(engine)
            if evidence.loads.hear(message.load, message.state, message.error, now):
                totals.failed_loads[message.state] += 1
            if calls.count:
                totals.calls.add(calls)
                evidence.add_calls(calls, message.error, now, limits)
            self._summarize(engine, now)

    def start_afresh(self, engine: str) -> None:
        """Forget how an engine did before, because it has been promoted."""
        with self._lock:
            self._evidence.pop(engine, None)
            self.engines = {key: each for key, each in self.engines.items() if key != engine}

    def advance(
        self, now: float, limits: RollbackLimits, active: str | None, stored: Collection[str]
    ) -> None:
        """Let old reports expire. An engine that is out of use keeps its last figures."""
        with self._lock:
            self._totals = {key: each for key, each in self._totals.items() if key in stored}
            self._evidence = {key: each for key, each in self._evidence.items() if key in stored}
            self.engines = {key: each for key, each in self.engines.items() if key in stored}
            for engine, known in self.engines.items():
                if engine == active or known.loaded_in or known.recent.calls:
                    self._evidence_of(engine).expire(now, limits)
                    self._summarize(engine, now)
        if now - self._saved_at >= _SAVE_SECONDS:
            self._saved_at = now
            self.save()

    def save(self) -> None:
        self._file.save(self.engines)

    def totals(self) -> dict[str, Totals]:
        with self._lock:
            return {engine: deepcopy(totals) for engine, totals in self._totals.items()}

    def _evidence_of(self, engine: str) -> _Evidence:
        if engine not in self._evidence:
            self._evidence[engine] = _Evidence(self.engines.get(engine, EngineTraffic()))
        return self._evidence[engine]

    def _summarize(self, engine: str, now: float) -> None:
        self.engines = {**self.engines, engine: self._evidence[engine].summary(now)}
