"""Compares an engine's real traffic with `rollback_if`, and with the engine before it."""

from dataclasses import dataclass

from trt_agent.spec.config import RollbackLimits
from trt_agent.store.traffic import EngineTraffic

CRASH_LOOP_LOADS = 3
_CLEARLY_WORSE = 1.25
"""When both engines break a limit, a smaller ratio between them may be chance."""


@dataclass(frozen=True)
class _Reading:
    """One measure of one engine. Higher is worse."""

    value: float
    limit: float | None
    text: str
    is_proof: bool = True
    """False if it rests on fewer than `min_calls`."""

    @property
    def is_over(self) -> bool:
        return self.limit is not None and self.value > self.limit

    def is_worse_than(self, other: "_Reading") -> bool:
        return self.is_over and (not other.is_over or self.value > _CLEARLY_WORSE * other.value)


def breaches(traffic: EngineTraffic, limits: RollbackLimits) -> list[str]:
    """Describe each limit that an engine breaks, the most serious first."""
    return [each.text for each in _readings(traffic, limits) if each.is_over and each.is_proof]


def regression(new: EngineTraffic, old: EngineTraffic, limits: RollbackLimits) -> str | None:
    """Describe the limit that `new` breaks, unless `old` was no better.

    The most serious measure in which they differ decides. So an engine that is slow is never
    replaced by one that fails its calls.
    """
    load_error = None if old.passes_since_load_error else old.load_error
    old = old.model_copy(update={"recent": old.latest, "load_error": load_error})
    for ours, theirs in zip(_readings(new, limits), _readings(old, limits), strict=True):
        if ours.is_proof and ours.is_worse_than(theirs):
            return ours.text
        if theirs.is_worse_than(ours):
            return None
    return None


def _readings(traffic: EngineTraffic, limits: RollbackLimits) -> tuple[_Reading, ...]:
    """Return the measures, the most serious first."""
    recent = traffic.recent
    calls, p99 = recent.calls, recent.p99_seconds or 0.0
    cannot_load = traffic.load_error is not None
    loading = (
        f"the application failed to load it{_because(traffic.load_error)}"
        if cannot_load
        else f"the application is in a crash loop: it began to load it {traffic.fruitless_loads} "
        f"times in a row, and no call passed{_because(traffic.last_error)}"
    )
    errors = (
        f"{recent.errors} of {calls} calls failed, an error_rate of {recent.error_rate:.3g}, and "
        f"the limit is {limits.error_rate or 0:g}{_because(traffic.last_error)}"
    )
    latency = (
        f"the p99 latency of {calls} calls is {1000 * p99:.4g} ms, "
        f"and the limit is {1000 * (limits.p99 or 0):g} ms"
    )
    return (
        _Reading(cannot_load or traffic.fruitless_loads >= CRASH_LOOP_LOADS, 0, loading),
        _Reading(recent.error_rate, limits.error_rate, errors, calls >= limits.min_calls),
        _Reading(p99, limits.p99, latency, calls >= limits.min_calls),
    )


def _because(error: str | None) -> str:
    return f" ({error})" if error else ""
