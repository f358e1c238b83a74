"""Watches a worker's memory from outside, and says when to stop it."""

import time
from collections.abc import Callable

from trt_agent.device.cgroup import RAISE_THE_LIMIT, CgroupMemory
from trt_agent.device.memory import anonymous_bytes, read_memory
from trt_agent.findings import Finding, error
from trt_agent.report import Budgets, MemorySample
from trt_agent.spec.sizes import GiB, format_size

_FASTEST_GROWTH = 4 * GiB  # bytes a second: about what several threads can fault in
_SHORTEST_WAIT, _LONGEST_WAIT = 0.004, 0.05
_MAX_SAMPLES = 240


def breach(
    sample: MemorySample, budgets: Budgets, cgroup: CgroupMemory | None = None
) -> Finding | None:
    """Return the reason to stop the worker, if it has passed a limit."""
    if budgets.host_bytes is not None and sample.host_bytes > budgets.host_bytes:
        return error(
            "host-budget-exceeded",
            f"The {sample.phase} step was stopped at {format_size(sample.host_bytes)} of host "
            f"memory; the budget is {format_size(budgets.host_bytes)}.",
            "Raise `host_budget`.",
            [f"reached: {sample.host_bytes} bytes", f"budget: {budgets.host_bytes} bytes"],
        )
    if sample.available_bytes is not None and sample.available_bytes < budgets.floor_bytes:
        return error(
            "memory-low",
            f"The {sample.phase} step was stopped, holding {format_size(sample.host_bytes)}: the "
            f"machine had {format_size(sample.available_bytes)} left, and "
            f"{format_size(budgets.floor_bytes)} must stay free.",
            "Free memory: stop the application during the job, or run without a desktop.",
        )
    if cgroup and cgroup.spare_bytes < 0:
        return error(
            "memory-low",
            f"The {sample.phase} step was stopped, holding {format_size(sample.host_bytes)}: "
            f"{cgroup.describe()}.",
            RAISE_THE_LIMIT,
        )
    return None


def next_poll_interval(
    sample: MemorySample, budgets: Budgets, cgroup: CgroupMemory | None
) -> float:
    """Return the seconds to wait, so that no limit can be passed by much meanwhile."""
    room = [cgroup.spare_bytes] if cgroup else []
    if budgets.host_bytes is not None:
        room.append(budgets.host_bytes - sample.host_bytes)
    if sample.available_bytes is not None:
        room.append(sample.available_bytes - budgets.floor_bytes)
    return min(max(min(room, default=GiB) / _FASTEST_GROWTH, _SHORTEST_WAIT), _LONGEST_WAIT)


class Timeline:
    """Memory over a whole job, in a bounded number of samples that keep every peak."""

    def __init__(self, on_sample: Callable[[MemorySample], None]) -> None:
        self._on_sample = on_sample
        self._started = time.monotonic()
        self._last_published = -1.0
        self._step = 0.1
        self.cgroup: CgroupMemory | None = None
        """As it was at the last sample."""
        self._samples: list[MemorySample] = []

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def samples(self) -> tuple[MemorySample, ...]:
        return tuple(self._samples)

    def peak(self, phase: str, since: float) -> int | None:
        """Return the most host memory that a worker of this phase has held since then."""
        later = (each for each in self._samples if each.seconds >= since and each.phase == phase)
        return max((each.host_bytes for each in later), default=None)

    def sample(self, pid: int, phase: str, gpu_bytes: int | None) -> MemorySample | None:
        """Record a process's memory now. Returns None once the process has ended."""
        host, system = anonymous_bytes(pid), read_memory()
        if host is None:
            return None
        self.cgroup = system.cgroup if system else None
        sample = MemorySample(
            seconds=round(self.seconds, 3),
            phase=phase,
            host_bytes=host,
            available_bytes=system.available_bytes if system else None,
            gpu_bytes=gpu_bytes,
        )
        self.add(sample)
        return sample

    def add(self, sample: MemorySample) -> None:
        self._keep(sample)
        if len(self._samples) > _MAX_SAMPLES:
            self._step *= 2
            fine, self._samples = self._samples, []
            for each in fine:
                self._keep(each)
        if sample.seconds >= self._last_published + 1:
            self._last_published = sample.seconds
            self._on_sample(sample)

    def _keep(self, sample: MemorySample) -> None:
        last = self._samples[-1] if self._samples else None
        if last is None or last.seconds // self._step != sample.seconds // self._step:
            self._samples.append(sample)
            return
        available = [s.available_bytes for s in (last, sample) if s.available_bytes is not None]
        gpu = [s.gpu_bytes for s in (last, sample) if s.gpu_bytes is not None]
        higher = max(last, sample, key=lambda each: each.host_bytes)
        self._samples[-1] = higher.model_copy(
            update={
                "available_bytes": min(available, default=None),
                "gpu_bytes": max(gpu, default=None),
            }
        )
