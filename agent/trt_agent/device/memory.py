"""The machine's memory, and a process's share of it."""

from pathlib import Path

from trt_agent.device.cgroup import CgroupMemory, read_cgroup_memory
from trt_agent.findings import Frozen

ROOT = Path("/")


class SystemMemory(Frozen):
    total_bytes: int
    available_bytes: int
    cma_total_bytes: int | None = None
    cma_free_bytes: int | None = None
    swap_total_bytes: int | None = None
    swap_free_bytes: int | None = None
    nvmap_used_bytes: int | None = None
    cgroup: CgroupMemory | None = None
    """Set if this process has a limit of its own. The other fields are the whole machine's."""

    @property
    def usable_bytes(self) -> int:
        """An estimate of the memory that NvMap can allocate. It can't use the CMA area."""
        return max(0, self.available_bytes - (self.cma_free_bytes or 0))

    def spare_bytes(self, kept: int) -> int:
        """Return what a job may take, if `kept` must stay free on the machine."""
        spare = self.usable_bytes - kept
        return min(spare, self.cgroup.spare_bytes) if self.cgroup else spare


def read_memory(root: Path = ROOT) -> SystemMemory | None:
    sizes = _sizes(root / "proc/meminfo")
    if "MemTotal" not in sizes or "MemAvailable" not in sizes:
        return None
    return SystemMemory(
        total_bytes=sizes["MemTotal"],
        available_bytes=sizes["MemAvailable"],
        cma_total_bytes=sizes.get("CmaTotal"),
        cma_free_bytes=sizes.get("CmaFree"),
        swap_total_bytes=sizes.get("SwapTotal"),
        swap_free_bytes=sizes.get("SwapFree"),
        nvmap_used_bytes=sizes.get("NvMapMemUsed"),
        cgroup=read_cgroup_memory(root),
    )


def anonymous_bytes(pid: int, root: Path = ROOT) -> int | None:
    """Return a process's anonymous memory, resident or swapped out."""
    sizes = _sizes(root / f"proc/{pid}/status")
    # Sandbox kernels such as gVisor give only the whole resident set.
    resident = sizes.get("RssAnon", sizes.get("VmRSS"))
    return None if resident is None else resident + sizes.get("VmSwap", 0)


def _sizes(path: Path) -> dict[str, int]:
    """Parse the `Name: 123 kB` lines of a /proc file into bytes."""
    try:
        rows = [line.split() for line in path.read_text(errors="replace").splitlines()]
    except OSError:
        return {}
    return {
        row[0].rstrip(":"): int(row[1]) << 10
        for row in rows
        if len(row) == 3 and row[2] == "kB" and row[1].isdecimal()
    }
