import json
import os
import pickle
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

from cuda.bindings.runtime import SETTINGS

from .names import (
    BuilderFlag,
    DataType,
    DefaultAllocator,
    ErrorCode,
    MemoryPoolType,
    ProfilingVerbosity,
    fail_to_create,
    planted,
    say,
)

__all__ = ["Builder", "IBuilderConfig", "OnnxParser"]

MiB = 1 << 20
BUILDER_HOST_BYTES = 927 * MiB  # its kernel library, which counts against TACTIC_DRAM
CACHE = b"timings"


class Layer:
    precision = None

    def __init__(self, node, types):
        self.name = node.name
        inputs, outputs = (
            [
                SimpleNamespace(name=n, dtype=types.get(n), is_shape_tensor=False) if n else None
                for n in names
            ]
            for names in (node.input, filter(None, node.output))
        )
        self.num_inputs, self.get_input = len(inputs), inputs.__getitem__
        self.num_outputs, self.get_output = len(outputs), outputs.__getitem__

    def set_output_type(self, index, dtype):
        pass


class ParserError(str):
    def node(self):
        return int(self.split()[2])

    def desc(self):
        return str(self)

    def code(self):
        return ErrorCode.UNSUPPORTED_NODE


def _load_weights(model, folder):
    """onnx's own loader refuses the hard links of the daemon's store. TensorRT's reads them."""
    from onnx import external_data_helper as external

    for tensor in filter(external.uses_external_data, external._get_all_tensors(model)):
        where = external.ExternalDataInfo(tensor)
        with (folder / where.location).open("rb") as file:
            file.seek(where.offset or 0)
            tensor.raw_data = file.read(where.length or -1)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse(self, graph, path):
        import onnx

        model = onnx.ModelProto.FromString(graph)
        if node := planted("parser", model.graph):
            index = list(model.graph.node).index(node)
            problem = f"In node {index} with name: {node.name} and operator: {node.op_type} (import{node.op_type}): UNSUPPORTED_NODE: Assertion failed: inputs.at(0).is_tensor()"
            self.num_errors, self.get_error = 1, lambda _: ParserError(problem)
            say("E", f"ModelImporter.cpp:951: ERROR: {problem}")
            return False
        _load_weights(model, Path(path).parent)
        model = onnx.shape_inference.infer_shapes(model)
        typed = (*model.graph.value_info, *model.graph.output)
        types = {value.name: DataType(value.type.tensor_type.elem_type) for value in typed}
        layers = [Layer(node, types) for node in model.graph.node]
        inputs = [
            SimpleNamespace(
                name=value.name,
                shape=[axis.dim_value or -1 for axis in value.type.tensor_type.shape.dim],
                is_shape_tensor=value.name == "size",
            )
            for value in model.graph.input
        ]
        vars(self._network).update(
            model=model,
            layers=layers,
            num_layers=len(layers),
            get_layer=layers.__getitem__,
            num_inputs=len(inputs),
            get_input=inputs.__getitem__,
        )
        return True


class Profile(dict):
    def set_shape(self, name, *shapes):
        self[name] = shapes

    set_shape_input = set_shape


class IBuilderConfig:
    builder_optimization_level = 3
    int8_calibrator = DLA_core = progress_monitor = None
    profiling_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY
    if SETTINGS.get("tiling"):
        tiling_optimization_level = None

    def __init__(self):
        self.flags, self.pools, self.profiles = {BuilderFlag.TF32}, {}, []
        self.set_flag, self.clear_flag = self.flags.add, self.flags.discard

    def set_memory_pool_limit(self, pool, size):
        if pool == MemoryPoolType.WORKSPACE:
            self.pools[pool] = SETTINGS.get("stuck_workspace", size)
        elif size.bit_count() == 1:
            self.pools[pool] = size
        else:  # it keeps the default and builds on
            say(
                "E",
                "IBuilderConfig::setMemoryPoolLimit: Error Code 3: API Usage Error (Parameter check failed, condition: isPowerOfTwo(poolSize).)",
            )

    def get_memory_pool_limit(self, pool):
        return self.pools[pool]

    def add_optimization_profile(self, profile):
        self.profiles.append(profile)
        return len(self.profiles) - 1

    def set_calibration_profile(self, profile):
        profile.update({name: (opt, opt, opt) for name, (_, opt, _) in profile.items()})
        return True

    def create_timing_cache(self, stored):
        self.cached = stored == CACHE
        return SimpleNamespace(serialize=lambda: CACHE) if stored in (b"", CACHE) else None

    def set_timing_cache(self, cache, ignore_mismatch):
        return True


class Builder:
    gpu_allocator = DefaultAllocator()

    def __init__(self, logger):
        fail_to_create("Builder")
        self.create_builder_config, self.create_optimization_profile = IBuilderConfig, Profile

    def create_network(self, flags):
        return SimpleNamespace(typed=bool(flags & 2))

    def build_serialized_network(self, network, config):
        _record(config)
        _misbehave()
        if planted("builder-crash", network.model.graph):
            os.kill(os.getpid(), signal.SIGSEGV)
        if planted("assertion", network.model.graph):
            say(
                "E",
                "IBuilder::buildSerializedNetwork: Error Code 2: Internal Error (Assertion outputScales.size() == 1 failed. )",
            )
            return None
        if problem := _precision_problem(network, config):
            say("E", problem)
            return None
        workspace = config.pools.get(MemoryPoolType.WORKSPACE, 1 << 32)
        if (need := SETTINGS.get("needs_workspace_mib", 0) * MiB) > workspace:
            say(
                "V",
                f"Skipping tactic 0x0 due to exception Exceeded mem budget of {workspace}. Need {need}",
            )
            say(
                "E", "Error Code 10: Internal Error (Could not find any implementation for node a.)"
            )
            return None
        if not self._time_tactics(config, workspace):
            say(
                "E", "Error Code 10: Internal Error (Could not find any implementation for node a.)"
            )
            return None
        tiled = getattr(config, "tiling_optimization_level", None)
        for _ in range(3 if tiled or SETTINGS.get("logs_errors") else 0):
            say(
                "E",
                "Error Code: 9: Skipping tactic 0x3e9 due to exception Assertion g.nodes.size() == 0 failed.",
            )
        if warning := SETTINGS.get("warns"):
            say("W", warning)
        scratch = SETTINGS.get("scratch", 4096)
        if not SETTINGS.get("silent"):
            say("I", f"Max Scratch Memory: {scratch} bytes")
        obeyed = BuilderFlag.OBEY_PRECISION_CONSTRAINTS in config.flags
        rounded = [
            layer.name
            for layer in network.layers
            if BuilderFlag.FP16 in config.flags and not (obeyed and layer.precision)
        ]
        plan = (network.model.SerializeToString(), [*map(dict, config.profiles)], rounded, scratch)
        is_detailed = config.profiling_verbosity == ProfilingVerbosity.DETAILED
        on_dla = config.DLA_core is not None
        return b"ftrt" + pickle.dumps((SETTINGS.get("version"), *plan, is_detailed, on_dla))

    def _time_tactics(self, config, workspace):
        """As a Jetson's builder does: from several threads, going on without what is refused."""
        allocator = self.gpu_allocator
        # What the build can't do without grows with the workspace and with the level.
        essential = SETTINGS.get("essential_mib", 1) * MiB
        if SETTINGS.get("greedy"):
            essential += workspace + config.builder_optimization_level * SETTINGS["greedy"] * MiB
        room = config.pools.get(MemoryPoolType.TACTIC_DRAM, 1 << 40) - BUILDER_HOST_BYTES
        if essential > room:
            say(
                "W",
                f"Tactic Device request: {essential // MiB}MB Available: {max(0, room) // MiB}MB. Device memory is insufficient to use tactic.",
            )
            say(
                "W",
                f"Skipping tactic 0 due to insufficient memory on requested size of {essential} detected for tactic 0x1.",
            )
            return False
        if not (held := allocator.allocate(essential, 512, 0)):
            say("W", f"Requested amount of GPU memory ({essential} bytes) could not be allocated.")
            return False

        if not config.progress_monitor:
            return allocator.deallocate(held)

        def tactic(step):
            size = (1 + step % 8) * MiB
            if address := allocator.allocate(size, 512, 0):
                time.sleep(0.001)
                assert allocator.deallocate(address)
            else:
                say("W", f"Requested amount of GPU memory ({size} bytes) could not be allocated.")
                say(
                    "W",
                    f"Skipping tactic {step} due to insufficient memory on requested size of {size} detected for tactic 0x1.",
                )
            assert config.progress_monitor.step_complete("tactics", step)

        config.progress_monitor.phase_start("tactics", None, 64)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(tactic, range(64)))
        config.progress_monitor.phase_finish("tactics")
        return allocator.deallocate(held)


def _precision_problem(network, config):
    operators = {node.op_type for node in network.model.graph.node}
    if network.typed and config.flags & {BuilderFlag.FP16, BuilderFlag.INT8}:
        return "Error Code 3: API Usage Error (Precision flags can't be set on a strongly typed network.)"
    quantised = operators & {"QuantizeLinear", "DequantizeLinear"}
    if quantised and not network.typed and BuilderFlag.INT8 not in config.flags:
        return "4: [network.cpp::validate::2830] Error Code 4: Internal Error (Int8 precision has been set for a layer or layer output, but int8 is not configured in the builder)"
    return None


def _record(config):
    if path := SETTINGS.get("record"):
        calibrator = config.int8_calibrator
        seen = {
            "flags": sorted(flag.name for flag in config.flags),
            "pools": {pool.name: size for pool, size in config.pools.items()},
            "level": config.builder_optimization_level,
            "dla_core": config.DLA_core,
            "calibration": calibrator and calibrator.read_calibration_cache().decode(),
            "cached": config.cached,
            "pid": os.getpid(),
            "nice": os.nice(0),
            "oom_score_adj": int(Path("/proc/self/oom_score_adj").read_text()),
        }
        with Path(path).open("a") as file:
            print(json.dumps(seen), file=file)


def _misbehave():
    match SETTINGS.get("builder"):
        case "hangs":
            time.sleep(600)
        case "unsupported":
            say(
                "E",
                "Error Code 9: API Usage Error (Target GPU SM 87 is not supported by this TensorRT release.)",
            )
            os._exit(1)
        case str(name):
            os.kill(os.getpid(), signal.Signals[name])
