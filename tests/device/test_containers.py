"""Cgroup limits and containers, from trees that are written in the kernel's formats."""

import pytest

from tests.support.prepared import NANO, ORIN, model, spec
from trt_agent.device.cgroup import CgroupMemory, read_cgroup_memory
from trt_agent.device.container import check_container, read_container
from trt_agent.findings import Failure
from trt_agent.pipeline import budgets
from trt_agent.report import Budgets, MemorySample
from trt_agent.runner.memory_watchdog import breach, next_poll_interval
from trt_agent.spec.sizes import GiB, MiB

V2 = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "40 36 0:36 {} /sys/fs/cgroup/memory ro,nosuid master:9 - cgroup cgroup rw,memory"
HYBRID = "46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n" + V1.format("/")


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def v2(folder, limit, used=600):
    stat = f"anon 1\nfile {300 * MiB}\nactive_file {50 * MiB}\ninactive_file {150 * MiB}"
    files = {"max": limit, "current": used * MiB, "stat": stat}
    return {f"sys/fs/cgroup/{folder}/memory.{name}": text for name, text in files.items()}


def v1(folder, limit):
    stat = f"inactive_file 1\ntotal_active_file {50 * MiB}\ntotal_inactive_file {150 * MiB}"
    files = {"limit_in_bytes": limit, "usage_in_bytes": 600 * MiB, "stat": stat}
    return {f"sys/fs/cgroup/memory/{folder}/memory.{name}": text for name, text in files.items()}


@pytest.mark.parametrize(
    ("membership", "mounts", "files", "is_limited"),
    [
        ("0::/", V2, v2(".", GiB), True),
        ("0::/a.slice/b", V2, v2("a.slice", GiB) | v2("a.slice/b", "max"), True),
        ("0::/a/b", V2, v2("a", GiB) | v2("a/b", 900 * MiB, used=200), True),
        ("4:memory:/docker/1f", V1.format("/docker/1f"), v1(".", GiB), True),
        ("4:cpu,memory:/a b", V1.format(r"/a\040b"), v1(".", GiB), True),
        ("4:memory:/a\n0::/", HYBRID, v1("a", GiB), True),
        ("0::/", V2, v2(".", "max"), False),
        ("4:memory:/", V1.format("/"), v1(".", 9223372036854771712), False),
        ("4:memory:/elsewhere", V1.format("/docker/1f"), v1(".", GiB), False),
        ("0::/", V2, v2(".", "junk"), False),
        ("junk", "junk", {}, False),
    ],
)
def test_the_tightest_limit_is_found_and_the_cache_counts_as_free(
    tmp_path, membership, mounts, files, is_limited
):
    root = tree(tmp_path, {"proc/self/cgroup": membership, "proc/self/mountinfo": mounts, **files})
    expected = CgroupMemory(limit_bytes=GiB, available_bytes=624 * MiB)
    assert read_cgroup_memory(root) == (expected if is_limited else None)


def limited(available):
    cgroup = CgroupMemory(limit_bytes=2 * GiB, available_bytes=available)
    return NANO.model_copy(update={"cgroup": cgroup})


def test_budgets_shrink_to_the_limit_and_say_so():
    free, capped = (
        budgets.derive_budgets(spec(), model(), ORIN, memory, None)
        for memory in (NANO, limited(1500 * MiB))
    )
    assert capped.gpu_bytes < 700 * MiB < free.gpu_bytes
    assert capped.floor_bytes == free.floor_bytes
    assert "cgroup's limit of 2 GiB" in capped.derivation[0]


def test_weights_over_the_limit_are_refused_before_the_build():
    heavy = model().model_copy(update={"weight_bytes": GiB})
    with pytest.raises(Failure, match="memory limit of 2 GiB") as refusal:
        budgets.refuse_what_cannot_fit(spec(), heavy, ORIN, limited(500 * MiB), None)
    assert "--memory" in refusal.value.findings[0].fix


def test_the_watchdog_acts_near_the_limit_while_the_machine_has_plenty():
    sample = MemorySample(seconds=1, phase="build", host_bytes=GiB, available_bytes=6 * GiB)
    near, inside = (limited(left * MiB).cgroup for left in (110, 100))
    assert breach(sample, Budgets(), near) is None
    assert next_poll_interval(sample, Budgets(), near) < next_poll_interval(sample, Budgets(), None)
    assert breach(sample, Budgets(), inside).code == "memory-low"


def release(major, revision):
    return {"etc/nv_tegra_release": f"# R{major} (release), REVISION: {revision}, GCID: 1"}


def apt(series):
    line = f"deb https://repo.download.nvidia.com/jetson/common r{series} main"
    return {"etc/apt/sources.list": f"# {line.replace(series, '32.7')}\n{line}"}


JETPACK_6 = {".dockerenv": "", "proc/sys/kernel/osrelease": "5.15.148-tegra"}
RUNTIME = {"dev/nvmap": ""}
MOUNTED = {"proc/self/mountinfo": "9 8 1:1 /etc/r /etc/nv_tegra_release ro - ext4 /dev/a rw"}
MISSING, MISMATCH = "container-runtime-missing", "container-release-mismatch"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (JETPACK_6 | RUNTIME | release(36, 4.3), []),
        (JETPACK_6 | RUNTIME | MOUNTED | release(36, 4.3) | apt("36.4"), []),
        (JETPACK_6 | RUNTIME | MOUNTED | release(36, 4.3), []),
        (JETPACK_6 | RUNTIME | MOUNTED | release(36, 3.0) | apt("36.4"), [(MISMATCH, "warning")]),
        (JETPACK_6 | RUNTIME | release(35, 4.1), [(MISMATCH, "warning")]),
        (JETPACK_6, [(MISSING, "error")]),
        ({"run/.containerenv": ""}, [(MISSING, "warning")]),
        ({"proc/1/cgroup": "4:memory:/kubepods/pod1", "proc/driver/nvidia/version": ""},
         [(MISSING, "error")]),
    ],
)  # fmt: skip
def test_a_container_is_compared_with_its_host(tmp_path, files, expected):
    found = check_container(read_container(tree(tmp_path, files)), needs_gpu=True)
    assert [(each.code, each.severity) for each in found] == expected


def test_a_host_is_no_container_and_the_cpu_backend_needs_no_runtime(tmp_path):
    assert read_container(tree(tmp_path, {"proc/1/cgroup": "0::/init.scope"})) is None
    assert check_container(read_container(tree(tmp_path, JETPACK_6)), needs_gpu=False) == ()
