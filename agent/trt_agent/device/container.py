"""Recognises a container, and what keeps it from using the host's GPU."""

import re
from pathlib import Path, PurePosixPath

from trt_agent.device.board import read_board
from trt_agent.device.memory import ROOT
from trt_agent.device.mounts import read_mounts
from trt_agent.device.sysfs import read_text
from trt_agent.findings import Finding, Frozen, Severity, warning

# A file that each engine puts in its containers.
_MARKERS = {
    "run/.containerenv": "podman",
    ".dockerenv": "docker",
    "run/secrets/kubernetes.io": "kubernetes",
    "run/systemd/container": "other",
}
_CGROUP_NAMES = {"kubepods": "kubernetes", "/docker/": "docker", "/libpod": "podman"}
_GPU_NODES = ("nvmap", "nvgpu", "nvhost-ctrl-gpu", "nvidiactl", "dxg")
_RELEASE_FILE = PurePosixPath("/etc/nv_tegra_release")
_APT_SOURCE = re.compile(r"^[^#\n]*nvidia\.com/jetson/\S+\s+r(\d+\.\d+)", re.M)
# Each series of L4T keeps to one kernel. JetPack 7's has two series, so it isn't here.
_SERIES_OF_KERNEL = {"4.9": "32", "5.10": "35", "5.15": "36"}


class Container(Frozen):
    engine: str
    has_gpu_nodes: bool
    host_has_gpu: bool
    """The host's kernel is a Jetson's, or has NVIDIA's driver."""
    image_l4t: str | None = None
    host_l4t: str | None = None
    """Only the series, as in `36`, if the host's release file is not mounted."""


def read_container(root: Path = ROOT) -> Container | None:
    """Return None outside a container."""
    cgroup = read_text(root / "proc/1/cgroup") or ""
    engines = [name for file, name in _MARKERS.items() if (root / file).exists()]
    engines += [name for word, name in _CGROUP_NAMES.items() if word in cgroup]
    if not engines:
        return None
    board = read_board(root)
    tegra = re.match(r"(\d+\.\d+)\..*tegra", board.kernel or "")
    series = _SERIES_OF_KERNEL.get(tegra[1]) if tegra else None
    is_the_hosts = any(mount.point == _RELEASE_FILE for mount in read_mounts(root))
    return Container(
        engine=engines[0],
        has_gpu_nodes=any((root / "dev" / node).exists() for node in _GPU_NODES),
        host_has_gpu=bool(tegra or board.soc) or (root / "proc/driver/nvidia").exists(),
        image_l4t=(None if is_the_hosts else board.l4t) or _l4t_of_packages(root),
        host_l4t=board.l4t if is_the_hosts else series,
    )


def check_container(container: Container, *, needs_gpu: bool) -> tuple[Finding, ...]:
    """`needs_gpu` says that a GPU backend was wanted, and that it found no GPU."""
    findings = []
    if needs_gpu and not container.has_gpu_nodes:
        severity: Severity = "error" if container.host_has_gpu else "warning"
        findings.append(
            Finding(
                code="container-runtime-missing",
                severity=severity,
                message="This container has no GPU device: it was started without NVIDIA's "
                "runtime" + ("." if container.host_has_gpu else ", or the host has no GPU."),
                fix="Install nvidia-container-toolkit on the host. Then use `runtime: nvidia` in "
                "Compose, `docker run --runtime nvidia`, or "
                "`podman run --device nvidia.com/gpu=all`.",
            )
        )
    image, host = container.image_l4t, container.host_l4t
    if image and host and not _is_same_release(image, host):
        message = (
            f"The image is for L4T {image}, and the host has L4T {host}. The host's driver is "
            "mounted into the container, and may not work with the image's CUDA and TensorRT."
        )
        fix = f"Build the application's image from a base for L4T {host}, or upgrade the host."
        findings.append(warning("container-release-mismatch", message, fix))
    return tuple(findings)


def _l4t_of_packages(root: Path) -> str | None:
    """Return the release of NVIDIA's apt repository, from which the image took its packages."""
    apt = root / "etc/apt"
    sources = (apt / "sources.list", *sorted(apt.glob("sources.list.d/*.list")))
    found = _APT_SOURCE.search("\n".join(read_text(path) or "" for path in sources))
    return found[1] if found else None


def _is_same_release(one: str, other: str) -> bool:
    """Compare the first two numbers, as far as both are known. Patch releases work together."""
    return all(a == b for a, b in zip(one.split(".")[:2], other.split(".")[:2], strict=False))
