"""Imports ONNX Runtime with its telemetry off, and so that it starts in every power mode.

On aarch64, ONNX Runtime sizes a table by the number of cores that are online, and then indexes it
by the numbers of the cores that are present. With cores offline it writes out of bounds, or aborts
on an assertion. This happens while its library loads, and no option or variable prevents it.

So when cores are offline, the worker loads a copy of the library, held in memory, in which one
string differs: the path of the kernel's list of present cores. The new path names a list that has
only core 0. The list of online cores would not do, because its numbers can have gaps. ONNX Runtime
uses the list only to learn the type of each core, and a Jetson's cores are all of one type. We set
the number of threads ourselves, so every online core is still used.

This needs no privilege, namespace, compiler or writable disk, and the installed file is only read.
"""

import importlib
import mmap
import os
import platform
import shutil
import sys
from importlib.machinery import ExtensionFileLoader, PathFinder
from importlib.util import find_spec, module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType

from trt_agent.device.cpus import CpuCores, read_cpu_cores
from trt_agent.device.memory_file import create_memory_file
from trt_agent.findings import Failure, Finding, error

_EXTENSION = "onnxruntime.capi.onnxruntime_pybind11_state"
_PRESENT_CORES = b"/sys/devices/system/cpu/present\0"


def import_onnxruntime() -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if platform.machine() == "aarch64" and _EXTENSION not in sys.modules:
        avoid_offline_cores(read_cpu_cores())
    return importlib.import_module("onnxruntime")


def avoid_offline_cores(cores: CpuCores) -> None:
    """If any core is offline, load ONNX Runtime's extension module so that it sees only core 0."""
    if not cores.offline:
        return
    library = _find_extension()
    if 0 in cores.offline:
        raise Failure(_cores_offline(cores, "core 0 is offline"))
    try:
        loader = ExtensionFileLoader(_EXTENSION, _patched_copy(library))
        spec = spec_from_loader(_EXTENSION, loader)
        assert spec
        sys.modules[_EXTENSION] = module = module_from_spec(spec)
        loader.exec_module(module)
    except (OSError, ImportError, LookupError) as problem:
        raise Failure(_cores_offline(cores, str(problem))) from None


def _find_extension() -> Path:
    """Find the library without importing its package, which would load it."""
    package = find_spec("onnxruntime")
    folders = package.submodule_search_locations if package else None
    spec = PathFinder.find_spec(_EXTENSION, [f"{folder}/capi" for folder in folders or ()])
    if not spec or not spec.origin:
        raise ModuleNotFoundError(f"No module named {_EXTENSION!r}")
    return Path(spec.origin)


def _patched_copy(library: Path) -> str:
    """Return the path of the copy. Both files in memory stay open until the worker exits."""
    core_list, copy = create_memory_file("present-cores"), create_memory_file(library.name)
    os.write(core_list, b"0\n")
    with library.open("rb") as source, open(copy, "wb", closefd=False) as target:
        shutil.copyfileobj(source, target)
    new_path = f"/proc/self/fd/{core_list}".encode().ljust(len(_PRESENT_CORES), b"\0")
    with mmap.mmap(copy, 0) as image:
        if image.find(_PRESENT_CORES) < 0:
            raise LookupError(f"{library} was not built like the wheels on PyPI")
        while (start := image.find(_PRESENT_CORES)) >= 0:
            image[start : start + len(new_path)] = new_path
    return f"/proc/self/fd/{copy}"


def _cores_offline(cores: CpuCores, reason: str) -> Finding:
    return error(
        "cpu-cores-offline",
        f"ONNX Runtime can't start while {len(cores.offline)} of the {len(cores.present)} CPU "
        "cores are offline, which is usually set by the power mode.",
        "Choose a power mode that has every core online, such as MAXN or MAXN_SUPER. "
        "`grep POWER_MODEL /etc/nvpmodel.conf` lists the modes. `sudo nvpmodel -m ID` sets one.",
        [
            f"offline cores: {', '.join(map(str, sorted(cores.offline)))}",
            f"trt-agent's workaround can't be used: {reason}",
        ],
    )
