"""Follows each load of an engine, to find failed loads and crash loops.

A process that crashes sends nothing, so a load that has gone silent counts as ended.
"""

from dataclasses import dataclass

from trt_agent.daemon.traffic.message import LoadState

MEMORY_SECONDS = 600.0
"""How long a load is remembered after its last message."""
_MAX_LOADS = 256
# A load may hold Python's interpreter lock for seconds, and no message is sent meanwhile.
_SILENCE_SECONDS: dict[LoadState, float] = {"loading": 10.0, "loaded": 5.0, "closed": 0.0}


@dataclass
class Load:
    state: LoadState
    began_at: float
    heard_at: float
    error: str = ""

    def has_ended(self, now: float) -> bool:
        """Return True if its process closed it or died. A failed load is not one that ended."""
        return self.state in _SILENCE_SECONDS and (
            now - self.heard_at >= _SILENCE_SECONDS[self.state]
        )


class Loads:
    def __init__(self) -> None:
        self._loads: dict[str, Load] = {}
        """Oldest first."""

    def hear(self, token: str, state: LoadState, error: str, now: float) -> bool:
        """Note a message. Return True if it is the first to tell that this load has failed."""
        load = self._loads.setdefault(token, Load("loading", now, now))
        # The first verdict stays: a failure is repeated, and memory may be free again by then.
        is_open = load.state in _SILENCE_SECONDS
        if is_open:
            load.state, load.error = state, error
        load.heard_at = now
        if len(self._loads) > _MAX_LOADS:
            del self._loads[min(self._loads, key=lambda key: self._loads[key].heard_at)]
        return is_open and state not in _SILENCE_SECONDS

    def expire(self, now: float) -> None:
        loads = self._loads.items()
        self._loads = {key: load for key, load in loads if now - load.heard_at <= MEMORY_SECONDS}

    def latest(self, state: LoadState) -> Load | None:
        return next((load for load in reversed(self._loads.values()) if load.state == state), None)

    def in_use(self, now: float) -> int:
        loads = self._loads.values()
        return sum(load.state == "loaded" and not load.has_ended(now) for load in loads)

    def ended_in_a_row(self, since: float, now: float) -> int:
        """Count the ended loads that began after `since`. Those that overlap count as one.

        So several workers that start together and are stopped together are no crash loop.
        """
        count = 0
        for load in sorted(self._loads.values(), key=lambda load: load.heard_at):
            if load.began_at > since and load.has_ended(now):
                count, since = count + 1, load.heard_at
        return count
