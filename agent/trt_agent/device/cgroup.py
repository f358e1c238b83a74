"""The memory limit of this process's cgroup, as `docker run --memory` or `MemoryMax=` sets it.

/proc/meminfo describes the host, even in a container, so it doesn't show that limit.
"""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from trt_agent.device.mounts import read_mounts
from trt_agent.device.sysfs import read_text
from trt_agent.findings import Frozen
from trt_agent.spec.sizes import MiB, format_size

RAISE_THE_LIMIT = (
    "Raise the memory limit: `--memory` or `mem_limit` for a container, `MemoryMax=` for a unit."
)
_NO_LIMIT = 1 << 62
"""Version 1 writes a number above this for none. Version 2 writes `max`."""
_MIN_MARGIN, _MAX_MARGIN = 64 * MiB, 256 * MiB


class _Files(NamedTuple):
    limit: str
    usage: str
    reclaimable: tuple[str, ...]
    """The lines of `memory.stat` for the cache that the kernel drops before it kills."""


_V1 = _Files(
    "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
)
_V2 = _Files("memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable"))


class CgroupMemory(Frozen):
    limit_bytes: int
    available_bytes: int

    @property
    def margin_bytes(self) -> int:
        """What must stay free, so that we stop a worker before the kernel does."""
        return min(max(self.limit_bytes // 20, _MIN_MARGIN), _MAX_MARGIN)

    @property
    def spare_bytes(self) -> int:
        """What a job may still take. It is negative inside the margin."""
        return self.available_bytes - self.margin_bytes

    def describe(self) -> str:
        return (
            f"the container or cgroup has a memory limit of {format_size(self.limit_bytes)}, "
            f"with {format_size(self.available_bytes)} left, "
            f"and {format_size(self.margin_bytes)} must stay free"
        )


def read_cgroup_memory(root: Path) -> CgroupMemory | None:
    """Return the nearest to its limit of this cgroup and its parents. None if none has a limit."""
    groups = _groups(root, read_text(root / "proc/self/cgroup") or "")
    limited = filter(None, (_read(folder, files) for folder, files in groups))
    return min(limited, key=lambda memory: memory.spare_bytes, default=None)


def _read(folder: Path, files: _Files) -> CgroupMemory | None:
    limit = _number(read_text(folder / files.limit))
    if limit is None or limit >= _NO_LIMIT:
        return None
    usage = _number(read_text(folder / files.usage)) or 0
    lines = (line.partition(" ") for line in (read_text(folder / "memory.stat") or "").splitlines())
    cache = sum(_number(value) or 0 for name, _, value in lines if name in files.reclaimable)
    return CgroupMemory(limit_bytes=limit, available_bytes=max(limit - max(usage - cache, 0), 0))


@lru_cache(maxsize=4)  # The watchdog asks every few milliseconds, and mountinfo is long.
def _groups(root: Path, membership: str) -> tuple[tuple[Path, _Files], ...]:
    """Return the folders of this process's cgroup, and of each parent that it can see."""
    rows = [line.split(":", 2) for line in membership.splitlines() if line.count(":") >= 2]
    paths = {name: PurePosixPath(path) for _, names, path in rows for name in names.split(",")}
    found: list[tuple[Path, _Files]] = []
    for mount in read_mounts(root):
        if mount.kind == "cgroup" and "memory" in mount.options:
            path, files = paths.get("memory"), _V1
        elif mount.kind == "cgroup2":
            path, files = paths.get(""), _V2
        else:
            continue
        if path and path.is_relative_to(mount.source):
            top = root / mount.point.relative_to("/")
            found += [(folder, files) for folder in _upwards(top, path.relative_to(mount.source))]
    return tuple(found)


def _upwards(top: Path, inner: PurePosixPath) -> Iterator[Path]:
    return (top / each for each in (inner, *inner.parents))


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdecimal() else None
