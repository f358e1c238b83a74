"""Counts an engine's calls: all of them for the metrics, and the recent ones for `rollback_if`."""

import math
from collections import Counter, deque
from dataclasses import dataclass, field

from trt_agent.daemon.traffic.message import TrafficMessage
from trt_agent.store.traffic import CallFigures

_LATENCY_BITS = 6
"""Times are rounded down to this many binary digits, which changes them by 3% at most."""
_SLICES = 30


@dataclass
class Calls:
    count: int = 0
    errors: int = 0
    microseconds: Counter[int] = field(default_factory=Counter)
    """How many calls took each time."""

    @classmethod
    def of(cls, message: TrafficMessage) -> "Calls":
        calls = cls(message.calls, message.errors)
        for time, count in message.latency_us:
            shift = max(time.bit_length() - _LATENCY_BITS, 0)
            calls.microseconds[time >> shift << shift] += count
        return calls

    def add(self, other: "Calls") -> None:
        self.count += other.count
        self.errors += other.errors
        self.microseconds += other.microseconds

    def subtract(self, other: "Calls") -> None:
        self.count -= other.count
        self.errors -= other.errors
        self.microseconds -= other.microseconds

    def figures(self) -> CallFigures:
        p50, p99 = map(self._percentile_seconds, (50, 99))
        return CallFigures(calls=self.count, errors=self.errors, p50_seconds=p50, p99_seconds=p99)

    def _percentile_seconds(self, percent: int) -> float | None:
        """Return the least time that this share of the calls kept within."""
        rank = math.ceil(self.microseconds.total() * percent / 100)
        for time, count in sorted(self.microseconds.items()):
            rank -= count
            if rank <= 0:
                return time / 1e6
        return None


class RecentCalls:
    """The calls of a sliding window. They leave it in slices, so its memory is bounded."""

    def __init__(self) -> None:
        self.total = Calls()
        self._slices: deque[tuple[float, Calls]] = deque()

    def add(self, calls: Calls, now: float, window: float) -> None:
        if not self._slices or now - self._slices[-1][0] >= window / _SLICES:
            self._slices.append((now, Calls()))
        self._slices[-1][1].add(calls)
        self.total.add(calls)

    def expire(self, now: float, window: float, keep: int = 0) -> None:
        """Drop the calls that are older than the window, but leave at least `keep` calls."""
        while self._slices and now - self._slices[0][0] > window:
            if self.total.count - self._slices[0][1].count < keep:
                return
            self.total.subtract(self._slices.popleft()[1])
