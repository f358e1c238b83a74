"""Identifies the TensorRT version and the GPU."""

import ctypes
import re
from pathlib import Path
from typing import Any

from trt_agent.findings import Failure
from trt_agent.protocol.model import Machine
from trt_agent.report import Platform
from trt_agent.worker.backends.base import DeviceFault
from trt_agent.worker.backends.trt.cuda import Cuda, cuda_init_failed
from trt_agent.worker.backends.trt.library import Library

_LIBRARY = re.compile(r"/.*/lib(?:nvinfer|nvonnxparser|tensorrt|cudart|cuda)[\w-]*\.so[.\d]*$")
_VERSION_PARTS = ("Major", "Minor", "Patch", "Build")


def identify(library: Library) -> Machine:
    try:
        return _with_gpu(library)
    except DeviceFault as fault:
        problem = cuda_init_failed(fault)
    except Failure as failure:
        problem = failure.findings[0]
    return Machine(platform=_platform(library), capabilities=library.can, gpu_problem=problem)


def _with_gpu(library: Library) -> Machine:
    cuda = Cuda()
    free, total = cuda.free_and_total()
    driver = cuda.call("cudaDriverGetVersion")
    platform = _platform(
        library,
        gpu=cuda.call("cudaGetDeviceProperties", 0).name.split(b"\0")[0].decode(errors="replace"),
        sm=".".join(str(cuda.attribute(f"ComputeCapability{part}")) for part in ("Major", "Minor")),
        sm_count=cuda.attribute("MultiProcessorCount"),
        cuda=f"{driver // 1000}.{driver % 1000 // 10}",
    )
    return Machine(
        platform=platform,
        capabilities=library.can,
        dla_cores=library.create_runtime().num_DLA_cores if cuda.integrated else 0,
        integrated=cuda.integrated,
        gpu_total_bytes=total,
        gpu_free_bytes=free,
    )


def _platform(library: Library, **gpu: Any) -> Platform:
    maps = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    loaded = sorted({found.group() for line in maps if (found := _LIBRARY.search(line))})
    version = _library_version(loaded) or library.trt.__version__
    return Platform(backend=library.name, version=version, libraries=tuple(loaded), **gpu)


def _library_version(loaded: list[str]) -> str | None:
    """Read the four-part version from the loaded library.

    JetPack's Python module gives only three parts, and may have loaded a library other than the one
    that it came with.
    """
    for path in loaded:
        if Path(path).name.startswith(("libnvinfer.so", "libtensorrt_rtx.so")):
            try:
                library = ctypes.CDLL(path)
                parts = [getattr(library, f"getInferLib{part}Version")() for part in _VERSION_PARTS]
            except (OSError, AttributeError):
                return None
            return ".".join(map(str, parts))
    return None
