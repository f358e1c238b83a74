"""Builds one engine with our allocator, and reports the workspace limit that took effect."""

import ctypes
from pathlib import Path
from typing import Any

from trt_agent.findings import Failure, error, warning
from trt_agent.protocol.events import FindingEmitted, WorkspaceSet
from trt_agent.protocol.requests import BuildRequest
from trt_agent.spec.shapes import Profile
from trt_agent.worker.backends.trt.callbacks import plan_writer, progress_monitor
from trt_agent.worker.backends.trt.cuda import Cuda
from trt_agent.worker.backends.trt.library import Library
from trt_agent.worker.backends.trt.memory import GpuMemory
from trt_agent.worker.backends.trt.parser import parse
from trt_agent.worker.backends.trt.plugins import load_plugins
from trt_agent.worker.backends.trt.precision import cached_calibrator, keep_in_fp32
from trt_agent.worker.channel import Channel
from trt_agent.worker.graph.model import OnnxModel
from trt_agent.worker.graph.model_info import shape_inputs
from trt_agent.worker.graph.prepare import is_quantised, prepare
from trt_agent.worker.graph.rewrites.targets import target_for

_M_MMAP_THRESHOLD = -3


def build(library: Library, request: BuildRequest, channel: Channel) -> None:
    _give_back_freed_blocks()
    trt, can = library.trt, library.can
    streaming = "weight-streaming" in request.recipe.repairs
    typed = request.strongly_typed or streaming or not can.precision_flags
    if typed and not can.strong_typing:
        message = f"TensorRT {trt.__version__} has no strong typing and no weight streaming."
        raise Failure(error("unsupported-option", message, "Upgrade to JetPack 6.1 or later."))
    target = target_for(library.name, trt.__version__)
    model, fp32_nodes = prepare(request, target, channel.send, typed=typed)

    files = [request.model.path, *request.folder.iterdir()]
    cuda = Cuda() if can.builds_on_gpu else None
    memory = GpuMemory(library, cuda, request.gpu_budget, files, channel)
    memory.report_in_background()
    load_plugins(library, request.plugins)
    builder = library.create_builder()
    if request.our_allocator:
        builder.gpu_allocator = memory.allocator
    network = builder.create_network(library.network_flags(typed))
    parser = parse(library, network, model, target)

    config = builder.create_builder_config()
    _configure(trt, config, request)
    effective = config.get_memory_pool_limit(trt.MemoryPoolType.WORKSPACE)
    channel.send(WorkspaceSet(effective_bytes=effective))
    _check_shape_inputs(network, model)
    profiles = _profiles(builder, network, request.profiles)
    if any(config.add_optimization_profile(profile) < 0 for profile in profiles):
        raise Failure(error("build-failed", "TensorRT refused an optimisation profile."))
    # Held in variables, because the config doesn't keep these Python objects alive.
    calibrator = monitor = None
    # Q/DQ nodes need the flag whatever the precision of the other layers is.
    if not typed and (request.precision == "int8" or is_quantised(model)):
        config.set_flag(trt.BuilderFlag.INT8)
    if not typed and request.precision != "fp32":
        config.set_flag(trt.BuilderFlag.FP16)  # INT8 falls back to it, too
        if request.calibration_cache:
            config.int8_calibrator = calibrator = cached_calibrator(trt, request.calibration_cache)
            # A profile of its own, since TensorRT overwrites its min and max with its opt.
            for profile in _profiles(builder, network, request.profiles[:1]):
                config.set_calibration_profile(profile)
        if fp32_nodes:
            keep_in_fp32(trt, network, config, model, fp32_nodes)
    if can.progress:
        config.progress_monitor = monitor = progress_monitor(trt, channel)
    # A builder that works on the CPU times nothing, and logs errors if it is given timings.
    cache = _attach_timing_cache(config, request.timing_cache if cuda else None, channel)

    built = _write_plan(library, builder, network, config, request.engine)
    memory.report()
    del parser, calibrator, monitor
    if not built:
        shortage = memory.shortage("The build")
        fix = "The evidence has TensorRT's errors. Set `verbose` to see its whole log."
        raise Failure(*shortage or [error("build-failed", "TensorRT gave no engine.", fix)])
    if request.timing_cache:
        request.timing_cache.write_bytes(cache.serialize())


def _give_back_freed_blocks() -> None:
    """Have glibc return each block of 128 KiB or more to the system when it is freed.

    That is its default, but it raises the limit up to 32 MiB once a larger block has been freed, as
    when weights are converted to FP16. The builder's heap then stays at its largest size.
    """
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 128 << 10)


def _configure(trt: Any, config: Any, request: BuildRequest) -> None:
    recipe = request.recipe
    if recipe.workspace_bytes is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, recipe.workspace_bytes)
    if verbosity := getattr(trt, "ProfilingVerbosity", None):
        # The plan then says each layer's precision and ONNX nodes, which `profile` shows.
        config.profiling_verbosity = verbosity.DETAILED
    if request.tactic_dram is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.TACTIC_DRAM, request.tactic_dram)
    if recipe.optimization_level is not None:
        config.builder_optimization_level = recipe.optimization_level
    if request.tiling_level:
        level = getattr(trt.TilingOptimizationLevel, request.tiling_level.upper())
        config.tiling_optimization_level = level
    if not request.tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    if "weight-streaming" in recipe.repairs:
        config.set_flag(trt.BuilderFlag.WEIGHT_STREAMING)
    if request.dla_core is not None:
        config.default_device_type = trt.DeviceType.DLA
        config.DLA_core = request.dla_core
        if request.gpu_fallback:
            config.set_flag(trt.BuilderFlag.GPU_FALLBACK)


def _check_shape_inputs(network: Any, model: OnnxModel) -> None:
    """Refuse a shape input that we didn't recognise, since its profile would be misread."""
    expected = shape_inputs(model)
    for index in range(network.num_inputs):
        tensor = network.get_input(index)
        if tensor.is_shape_tensor and tensor.name not in expected:
            raise Failure(
                error(
                    "unsupported-op",
                    f"The values of {tensor.name} decide a shape, in a way that can't be profiled.",
                    "Make it a constant, or a vector of integers that is used as the shape itself.",
                )
            )


def _profiles(builder: Any, network: Any, wanted: tuple[Profile, ...]) -> list[Any]:
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    dynamic = [tensor for tensor in inputs if tensor.is_shape_tensor or -1 in tuple(tensor.shape)]
    profiles = []
    for ranges in wanted if dynamic else ():
        profile = builder.create_optimization_profile()
        for tensor in dynamic:
            name, allowed = tensor.name, ranges[tensor.name]
            setter = profile.set_shape_input if tensor.is_shape_tensor else profile.set_shape
            try:
                setter(name, allowed.min, allowed.opt, allowed.max)
            except RuntimeError as problem:
                message = f"TensorRT refuses the range {allowed} for {name}: {problem}"
                raise Failure(error("build-failed", message, "Correct `shapes`.")) from None
        profiles.append(profile)
    return profiles


def _attach_timing_cache(config: Any, path: Path | None, channel: Channel) -> Any:
    stored = path.read_bytes() if path and path.exists() else b""
    cache = config.create_timing_cache(stored)
    if cache is not None and config.set_timing_cache(cache, ignore_mismatch=False):
        return cache
    message = "The timing cache is damaged, or from another GPU or TensorRT, and was discarded."
    channel.send(
        FindingEmitted(finding=warning("timing-cache-invalid", message, "Nothing: it is rebuilt."))
    )
    cache = config.create_timing_cache(b"")
    config.set_timing_cache(cache, ignore_mismatch=False)
    return cache


def _write_plan(library: Library, builder: Any, network: Any, config: Any, path: Path) -> bool:
    with path.open("wb") as file:
        if library.can.streamed_plan:
            writer = plan_writer(library.trt, file)
            built = builder.build_serialized_network_to_stream(network, config, writer)
            if writer.problem:
                raise writer.problem
            return bool(built)
        plan = builder.build_serialized_network(network, config)
        if plan is not None:
            file.write(plan)
        return plan is not None
