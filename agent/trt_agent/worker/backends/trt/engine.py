"""Loads a plan within the budget, and reads its interface."""

import math
import mmap
from pathlib import Path
from typing import Any

import numpy as np

from trt_agent.findings import Failure, error
from trt_agent.protocol.requests import EngineHandle
from trt_agent.report import Interface, Tensor
from trt_agent.spec.shapes import Range
from trt_agent.spec.sizes import MiB
from trt_agent.worker.backends.trt.cuda import Cuda
from trt_agent.worker.backends.trt.library import Library
from trt_agent.worker.backends.trt.memory import GpuMemory
from trt_agent.worker.backends.trt.plugins import load_plugins
from trt_agent.worker.channel import Channel

_MAGICS = (b"ftrt", b"vtrt")  # the second is TensorRT-RTX's
_DTYPES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "BF16": "bfloat16",
    "FP8": "float8_e4m3fn",
    "INT8": "int8",
    "UINT8": "uint8",
    "INT32": "int32",
    "INT64": "int64",
    "BOOL": "bool",
}
# Beside its resident weights, a streaming engine takes memory that no allocator sees: kernels,
# and the rounding up of its blocks.
_STREAMING_OVERHEAD = 160 * MiB


class DeserializedEngine:
    """An engine with no context yet, which can take seconds to make."""

    def __init__(self, library: Library, file: EngineHandle, channel: Channel) -> None:
        plan = _read_plan(file.path)
        self.cuda = Cuda()
        self.memory = GpuMemory(library, self.cuda, file.gpu_budget, [file.path], channel)
        load_plugins(library, file.plugins)
        self._runtime = library.create_runtime()
        if file.our_allocator:
            self._runtime.gpu_allocator = self.memory.allocator
        if file.dla_core is not None:
            self._runtime.DLA_core = file.dla_core
        try:
            self.engine = self.require(self._runtime.deserialize_cuda_engine(plan))
        finally:
            self.memory.report()
        self.interface = _read_interface(library, self.engine)

    def require(self, loaded: Any) -> Any:
        """Return an engine or a context. Raises Failure for the None that stands for an error."""
        if loaded is None:
            shortage = self.memory.shortage("Loading the engine")
            fix = "Build it again, on this machine and with this TensorRT."
            unknown = error("engine-load-failed", "TensorRT can't load the engine.", fix)
            raise Failure(*shortage or [unknown])
        return loaded


def _read_plan(path: Path) -> bytes | mmap.mmap:
    """Open a plan. It is memory-mapped if possible, so that the kernel can drop its pages."""
    with path.open("rb") as file:
        head = file.read(5)
        if head.startswith(_MAGICS):
            return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        if any(magic.startswith(head) for magic in _MAGICS):
            raise Failure(error("engine-truncated", f"{path} is empty.", "Build it again."))
        if head.endswith(b"{"):  # ultralytics puts a length and that much JSON first
            start = file.seek(4 + int.from_bytes(head[:4], "little"))
            if file.read(4) in _MAGICS:
                file.seek(start)
                return file.read()
    fix = "Give the engine, not the ONNX file. For a CPU engine, set `backend: onnxruntime`."
    raise Failure(error("engine-not-a-plan", f"{path} is not a TensorRT plan.", fix))


def _read_interface(library: Library, engine: Any) -> Interface:
    trt = library.trt
    inputs: list[Tensor] = []
    outputs: list[Tensor] = []
    for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
        dtype, layout = engine.get_tensor_dtype(name).name, engine.get_tensor_format(name)
        if dtype not in _DTYPES or layout != trt.TensorFormat.LINEAR:
            message = f"{name} is {dtype} in the format {layout.name}, which can't be verified."
            raise Failure(error("unsupported-option", message, "Build with linear (chw) formats."))
        is_input = engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
        tensor = Tensor(
            name=name,
            dtype=_DTYPES[dtype],
            dims=tuple("?" if size < 0 else size for size in engine.get_tensor_shape(name)),
            is_shape=is_input and engine.is_shape_inference_io(name),
        )
        (inputs if is_input else outputs).append(tensor)

    def allowed(tensor: Tensor, profile: int) -> Range:
        if tensor.is_shape:
            shapes = library.value_range(engine, tensor.name, profile)
        elif tensor.dynamic:
            shapes = engine.get_tensor_profile_shape(tensor.name, profile)
        else:
            shapes = [tensor.dims] * 3
        return Range.of(*shapes)

    profiles = tuple(
        {tensor.name: allowed(tensor, profile) for tensor in inputs}
        for profile in range(engine.num_optimization_profiles)
    )
    return Interface(inputs=tuple(inputs), outputs=tuple(outputs), profiles=profiles)


def fit_streamed_weights(
    library: Library, engine: Any, interface: Interface, memory: GpuMemory
) -> None:
    """Keep as many weights on the device as the budget has room for."""
    if not library.can.weight_streaming or not engine.streamable_weights_size:
        return
    resident = engine.streamable_weights_size
    if memory.budget is not None:
        engine.weight_streaming_budget_v2 = 0  # where the scratch is at its largest
        held = memory.allocator.stats().current_bytes + library.scratch_bytes(engine)
        room = memory.budget - held - _buffer_bytes(interface) - _STREAMING_OVERHEAD
        resident = max(0, min(resident, room))
    engine.weight_streaming_budget_v2 = memory.resident_weights = resident


def _buffer_bytes(interface: Interface) -> int:
    """Estimate the size of the input and output buffers.

    A dynamic axis of an output is taken to be as large as the same axis of any input.
    """
    total = 0
    largest: dict[int, int] = {}
    for tensor in interface.inputs:
        shape = max((profile[tensor.name].max for profile in interface.profiles), key=math.prod)
        if not tensor.is_shape:
            total += math.prod(shape) * np.dtype(tensor.dtype).itemsize
            largest |= {axis: max(size, largest.get(axis, 1)) for axis, size in enumerate(shape)}
    for tensor in interface.outputs:
        sizes = (d if isinstance(d, int) else largest.get(i, 1) for i, d in enumerate(tensor.dims))
        total += math.prod(sizes) * np.dtype(tensor.dtype).itemsize
    return total
