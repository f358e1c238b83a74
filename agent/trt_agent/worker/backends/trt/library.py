"""The TensorRT module, and the one place that decides what it can do."""

import importlib
import math
import re
from typing import Any

from trt_agent.findings import Failure, error
from trt_agent.protocol.model import Capabilities
from trt_agent.spec.model import BackendName

_HOW_TO_INSTALL = {
    "tensorrt": "On a Jetson, run `sudo apt install python3-libnvinfer`, and make the environment "
    "with `python3 -m venv --system-site-packages`. Elsewhere, install tensorrt or trt-agent[rtx]. "
    "A sidecar takes it from the application's image: see docs/containers.md. "
    "To build for the CPU instead, set `backend: onnxruntime`.",
    "tensorrt-rtx": "Install trt-agent[rtx] (x86-64 only).",
}
_MISSING_LIBRARY = r"(lib[\w.+-]+): cannot open shared object file"
# The JetPack package of each library that the tensorrt module needs, by the start of its name.
_PACKAGES = {
    "libnvdla_compiler": "nvidia-l4t-dla-compiler",
    "libcuda.so": "nvidia-l4t-cuda",
    "libcudla": "nvidia-cuda",
    "libcudart": "nvidia-cuda",
    "libcublas": "nvidia-cuda",
    "libcudnn": "nvidia-cudnn",
    "libnvinfer": "nvidia-tensorrt",
    "libnvonnxparser": "nvidia-tensorrt",
}


def import_advice(name: BackendName, problem: str) -> str:
    """Say what to install: the Python module, or a library that it links to."""
    missing = re.search(_MISSING_LIBRARY, problem)
    if name != "tensorrt" or not missing:
        return _HOW_TO_INSTALL[name]
    packages = (package for start, package in _PACKAGES.items() if missing[1].startswith(start))
    return (
        f"The Python module is installed, but {missing[1]} is missing. On a Jetson, run "
        f"`sudo apt install {next(packages, 'nvidia-jetpack')}` and `sudo ldconfig`. For a "
        "container, do that on the host too, and start it with `docker run --runtime nvidia`."
    )


class Library:
    def __init__(self, name: BackendName, verbose: bool) -> None:
        module = name.replace("-", "_")
        try:
            self.trt: Any = importlib.import_module(module)
        except (ImportError, OSError) as problem:
            message = f"{module} can't be imported: {problem}"
            fix = import_advice(name, str(problem))
            raise Failure(error("library-missing", message, fix)) from None
        trt = self.trt
        if not hasattr(getattr(trt, "IBuilderConfig", None), "builder_optimization_level"):
            message = f"{module} {getattr(trt, '__version__', '')} is older than TensorRT 8.6."
            raise Failure(error("library-missing", message, "Upgrade to JetPack 6 or later."))
        self.name = name
        # The built-in logger, because one written in Python fails on a message with raw bytes.
        self.logger = trt.Logger(trt.Logger.VERBOSE if verbose else trt.Logger.INFO)
        # TensorRT-RTX still defines the names of features that it has dropped.
        classic = name == "tensorrt"
        self.can = Capabilities(
            builds_on_gpu=classic,
            workspace=True,
            precision_flags=classic and hasattr(trt.BuilderFlag, "FP16"),
            strong_typing=hasattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED"),
            weight_streaming=hasattr(trt.ICudaEngine, "weight_streaming_budget_v2"),
            tiling=hasattr(trt.IBuilderConfig, "tiling_optimization_level"),
            plugins=classic,
            calibration=classic and hasattr(trt, "IInt8EntropyCalibrator2"),
            progress=hasattr(trt, "IProgressMonitor"),
            streamed_plan=hasattr(trt.Builder, "build_serialized_network_to_stream"),
            mapped_weights=hasattr(trt.OnnxParser, "load_initializer"),
        )

    def create_builder(self) -> Any:
        try:
            return self.trt.Builder(self.logger)
        except TypeError as problem:  # how the bindings report a null pointer from TensorRT
            message = f"TensorRT can't create a builder: {problem}"
            raise Failure(error("build-failed", message, "Run `trt-agent doctor`.")) from None

    def create_runtime(self) -> Any:
        try:
            return self.trt.Runtime(self.logger)
        except TypeError as problem:
            message = f"TensorRT can't create a runtime: {problem}"
            raise Failure(error("cuda-init-failed", message, "Run `trt-agent doctor`.")) from None

    def network_flags(self, typed: bool) -> int:
        flags = self.trt.NetworkDefinitionCreationFlag
        if typed:
            return 1 << int(flags.STRONGLY_TYPED)
        return 0 if self.can.strong_typing else 1 << int(flags.EXPLICIT_BATCH)

    def scratch_bytes(self, engine: Any) -> int:
        has_v2 = hasattr(self.trt.ICudaEngine, "device_memory_size_v2")
        return int(engine.device_memory_size_v2 if has_v2 else engine.device_memory_size)

    def context_without_scratch(self, engine: Any) -> Any:
        if strategies := getattr(self.trt, "ExecutionContextAllocationStrategy", None):
            return engine.create_execution_context(strategies.USER_MANAGED)
        return engine.create_execution_context_without_device_memory()

    def give_scratch(self, context: Any, address: int, size: int) -> None:
        if hasattr(self.trt.IExecutionContext, "set_device_memory"):
            context.set_device_memory(address, size)
        else:
            context.device_memory = address

    def value_range(self, engine: Any, name: str, profile: int) -> Any:
        """Return the min, opt and max values of a shape-tensor input."""
        if hasattr(self.trt.ICudaEngine, "get_tensor_profile_values"):
            # In this order, although the bindings name the two arguments the other way round.
            return engine.get_tensor_profile_values(profile, name)
        # 8.6 gives as many values as the tensor has axes, so only a vector of one comes whole.
        values = engine.get_profile_shape_input(profile, name)
        if len(values[0]) != math.prod(engine.get_tensor_shape(name)):
            raise Failure(
                error(
                    "unsupported-option",
                    f"TensorRT {self.trt.__version__} can't tell Python which values the shape "
                    f"input {name} may take, so the engine can't be verified.",
                    f"Upgrade to JetPack 6.1 or later, or make {name} a constant.",
                )
            )
        return values
