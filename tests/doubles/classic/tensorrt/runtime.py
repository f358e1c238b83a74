import ctypes
import itertools
import json
import os
import pickle
import signal
import time
from functools import partial
from types import SimpleNamespace

from cuda.bindings.runtime import SETTINGS, Device, Status

from .names import (
    DataType,
    DefaultAllocator,
    LayerInformationFormat,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
    fail_to_create,
    planted,
    say,
)

__all__ = ["ICudaEngine", "IExecutionContext", "Runtime"]


def view(address, shape, dtype):
    import numpy as np

    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), dtype).reshape(shape)


def _set_error_without_the_gil():
    """The real bindings mean to raise RuntimeError here, and crash instead."""
    os.kill(os.getpid(), signal.SIGSEGV)


class InvalidDims:
    """Dims{-1, {}}. Python raises ValueError for its length."""

    def __len__(self):
        return -1

    def __getitem__(self, index):
        raise IndexError("Out of bounds")


class Runtime:
    gpu_allocator = DefaultAllocator()
    num_DLA_cores = SETTINGS.get("dla_cores", 0)

    def __init__(self, logger):
        fail_to_create("Runtime")

    def deserialize_cuda_engine(self, plan):
        try:
            version, model, *rest = pickle.loads(plan[4:])
        except (pickle.UnpicklingError, EOFError):
            say(
                "E",
                "Error Code 1: Serialization (Serialization assertion plan->header.size == blobSize failed.)",
            )
            return None
        if version != SETTINGS.get("version"):
            say(
                "E",
                "The engine plan file is not compatible with this version of TensorRT, expecting library version 10.3.0.30 got 10.1.0.27, please rebuild.",
            )
            return None
        if not self.gpu_allocator.allocate(len(model), 512, 0):
            say("E", f"Error Code 2: OutOfMemory (Requested size was {len(model)} bytes.)")
            return None
        return ICudaEngine(model, *rest)


class ICudaEngine:
    device_memory_size_v2 = 0

    def __init__(self, model, profiles, rounded, scratch, is_detailed=False, on_dla=False):
        import onnx

        self.model = onnx.ModelProto.FromString(model)
        graph = self.model.graph
        self.profiles, self.device_memory_size_v2 = profiles or [{}], scratch
        self.operators = {node.op_type for node in graph.node}
        self.is_half = bool(rounded)
        self.tensors = {
            value.name: value.type.tensor_type for value in (*graph.input, *graph.output)
        }
        self.inputs = [value.name for value in graph.input]
        self.outputs = [value.name for value in graph.output]
        self.num_io_tensors, self.num_optimization_profiles = len(self.tensors), len(self.profiles)
        self.layers = [_describe(node, node.name in rounded, on_dla) for node in graph.node]
        self._is_detailed = is_detailed
        self.crashes = planted("crash", graph)
        _round_to_half(graph, set(rounded))
        self.planted_kind = _plant_error(graph, rounded)

    def create_engine_inspector(self):
        def information(form):
            layers = self.layers if self._is_detailed else [each["Name"] for each in self.layers]
            if form == LayerInformationFormat.JSON:
                return json.dumps({"Layers": layers, "Bindings": list(self.tensors)})
            return "".join(f"{line}\n" for line in ("Layers:", *map(str, layers)))

        return SimpleNamespace(get_engine_information=information)

    def get_tensor_name(self, index):
        return list(self.tensors)[index]

    def get_tensor_dtype(self, name):
        dtype = DataType(self.tensors[name].elem_type)
        return DataType.INT32 if dtype == DataType.INT64 and SETTINGS.get("no_int64") else dtype

    def get_tensor_format(self, name):
        return TensorFormat.LINEAR

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self.inputs else TensorIOMode.OUTPUT

    def get_tensor_shape(self, name):
        return [axis.dim_value or -1 for axis in self.tensors[name].shape.dim]

    def is_shape_inference_io(self, name):
        return name == "size"

    def get_tensor_location(self, name):
        return TensorLocation.HOST if name == "size" else TensorLocation.DEVICE

    def get_tensor_profile_shape(self, name, profile):
        return self.profiles[profile][name]

    def get_tensor_profile_values(self, profile, name):
        return self.profiles[profile][name]

    def create_execution_context(self, strategy=None):
        return IExecutionContext(self)


def _describe(node, is_half, on_dla):
    on_dla = on_dla and node.op_type in ("Conv", "Relu")
    tensors = [{"Format/Datatype": f"Row major linear FP{16 if is_half else 32}"}]
    return {
        "Name": f"{{ForeignNode[{node.name}]}}" if on_dla else node.name,
        "LayerType": "DLA" if on_dla else node.op_type,
        "Inputs": tensors,
        "Outputs": tensors,
        "Metadata": f"[ONNX Layer: {node.name}]",
    }


def _plant_error(graph, rounded):
    """Multiply the planted node's result by a new input, and return the kind of the fault."""
    from onnx import helper

    for kind in ("wrong", "unstable", "some-processes", "shape-change", "needs-fp32"):
        node = planted(kind, graph)
        if node and (kind != "needs-fp32" or set(SETTINGS["planted"]["nodes"]) & set(rounded)):
            name, node.output[0] = node.output[0], "planted/right"
            scale = helper.make_node("Mul", ["planted/right", "planted/factor"], [name])
            graph.node.insert(list(graph.node).index(node) + 1, scale)
            graph.input.append(helper.make_tensor_value_info("planted/factor", 1, []))
            return kind
    return None


def _round_to_half(graph, names):
    from onnx import GraphProto, helper

    floats = {
        v.name for v in (*graph.value_info, *graph.output) if v.type.tensor_type.elem_type == 1
    }
    nodes = []
    for node in graph.node:
        nodes.append(node)
        for index, name in enumerate(node.output):
            if node.name in names and name in floats and node.op_type != "Constant":
                node.output[index] = f"{name}'"
                nodes.append(helper.make_node("Cast", [f"{name}'"], [f"{name}''"], to=10))
                nodes.append(helper.make_node("Cast", [f"{name}''"], [name], to=1))
    copy = GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copy.node)


def _count_process():
    """Return how many contexts have been made, if a fault is to show in only some of them."""
    if path := SETTINGS.get("planted", {}).get("counter"):
        with open(path, "ab") as file:  # noqa: PTH123
            file.write(b".")
            return file.tell()
    return 0


class IExecutionContext:
    active_optimization_profile = 0
    profiler = None

    def __init__(self, engine):
        import onnx

        from trt_agent.worker.backends.ort_import import import_onnxruntime

        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        model = engine.model
        for node in model.graph.node:
            if node.op_type == "Twice_TRT":  # a plugin, which the reference doesn't have
                node.op_type, node.domain = "Add", ""
                node.input.append(node.input[0])
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        self.engine, self._addresses, self._allocators, self._previous = engine, {}, {}, {}
        self._count, self._refused_capture = itertools.count(), False
        self._notified, self._found = {}, None
        self._shapes_run, self._process = set(), _count_process()
        self._shapes = {name: engine.get_tensor_shape(name) for name in engine.inputs}
        self._dtypes = {
            name: onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
            for name, kind in engine.tensors.items()
        }

    def set_device_memory(self, address, size):
        self._scratch = address

    def set_optimization_profile_async(self, profile, stream):
        if not 0 <= profile < len(self.engine.profiles) or Device.status:
            _set_error_without_the_gil()
        self.active_optimization_profile = profile
        return True

    def set_input_shape(self, name, shape):
        fixed = [self.engine.get_tensor_shape(name)] * 3
        low, _, high = self.engine.profiles[self.active_optimization_profile].get(name, fixed)
        self._shapes[name], self._found = shape, None
        return all(a <= size <= b for a, size, b in zip(low, shape, high, strict=True))

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        if name in self._shapes:
            self._found = None
        return True

    def set_output_allocator(self, name, allocator):
        self._allocators[name] = allocator
        return True

    def infer_shapes(self):
        if not self._shapes_are_valid():
            _set_error_without_the_gil()
        return []

    def _shapes_are_valid(self):
        try:
            self._found = self._found or self._compute()
        except Exception as problem:  # noqa: BLE001
            say("E", f"Error Code 7: Internal Error ({problem})")
        return bool(self._found)

    def get_tensor_shape(self, name):
        if name in self._shapes:
            return self._shapes[name]
        if not self._shapes_are_valid():
            return InvalidDims()
        by_data = self.engine.operators & {"NonZero", "NonMaxSuppression"}
        if by_data:  # after a run, that run's shape
            return self._notified.get(name, self.engine.get_tensor_shape(name))
        return self._found[name].shape

    def execute_async_v3(self, stream):
        if Device.capture is None:
            self._execute()
        elif SETTINGS.get("uncapturable"):
            self._refused_capture = True
            return False
        else:
            Device.capture.append(partial(self._execute, replayed=True))
        return True

    def _view(self, name, shape):
        narrow = self.engine.get_tensor_dtype(name) == DataType.INT32
        return view(self._addresses[name], shape, "int32" if narrow else self._dtypes[name])

    def _compute(self):
        feed = {
            name: self._view(name, shape).astype(self._dtypes[name])
            for name, shape in self._shapes.items()
        }
        if self.engine.planted_kind:
            feed["planted/factor"] = self._planted_factor()
        return dict(zip(self.engine.outputs, self._session.run(None, feed), strict=True))

    def _planted_factor(self):
        import numpy as np

        factors = {
            "unstable": np.random.default_rng().uniform(0.2, 2),
            "some-processes": 1 if self._process % 3 == 0 else 0.5,
            "shape-change": 0.5 if len(self._shapes_run) > 1 else 1,
        }
        return np.array(factors.get(self.engine.planted_kind, 0.5), np.float32)

    def _execute(self, replayed=False):
        self._crash()
        self._shapes_run.add(str([tuple(shape) for shape in self._shapes.values()]))
        for layer in self.engine.layers if self.profiler else ():
            self.profiler.report_layer_time(layer["Name"], 1 if "heavy" in layer["Name"] else 0.01)
        for name, values in self._compute().items():
            if allocator := self._allocators.get(name):
                self._addresses[name] = allocator.reallocate_output(name, 0, values.nbytes, 512)
                allocator.notify_shape(name, values.shape)
                self._notified[name] = values.shape
            self._write(name, values, replayed)

    def _crash(self):
        """As TensorRT 10.14.1 does: in FP16, at every batch but its profile's opt."""
        name = self.engine.inputs[0]
        batch, profile = (
            self._shapes[name][0],
            self.engine.profiles[self.active_optimization_profile],
        )
        cursed = self.engine.operators.intersection(SETTINGS.get("aborts_with", ()))
        if cursed and self.engine.is_half and batch != profile[name][1][0]:
            say(
                "E",
                "Error Code 1: Myelin ([exec_instruction.cpp:1274: exec] CUDA error 720 launching __myl_Inor kernel.)",
            )
            os.abort()
        if batch == SETTINGS.get("faults_at") or self.engine.crashes:
            Device.status = Status.cudaErrorIllegalAddress

    def _write(self, name, values, replayed):
        import numpy as np

        target = self._view(name, values.shape)
        match SETTINGS.get("kernel"):
            case "unwritten":
                target[..., :-3] = values[..., :-3]
                return
            case "wrong-stream":
                Device.stray.append(lambda: np.copyto(target, values))
                return
            case "scratch":
                values = values + view(self._scratch, (), np.float32)
            case "overlap" if not replayed and next(self._count) in range(20, 23):
                values = values + view(self._scratch, (), np.float32)
            case "overlap-in-graph" if replayed and next(self._count) % 3 == 2:
                values = values + view(self._scratch, (), np.float32)
            case "scratch-by-chance" if view(self._scratch, (), np.float32):
                values = values + 100 * (next(self._count) + 1)
            case "overlap-late" if self._refused_capture:
                values = values + 1
            case "host-work" if replayed:
                values = values + 1
            case "state":
                previous, self._previous[name] = self._previous.get(name), values
                if previous is not None and previous.shape == values.shape:
                    values = np.maximum(values, previous)
            case "race":
                values = values * np.random.default_rng().choice([0, 1], values.shape, p=[0.1, 0.9])
            case "drift":
                values = values * np.random.default_rng().uniform(1, 1.00001, values.shape)
            case "overrun":
                ctypes.memset(target.ctypes.data + target.nbytes, 0, 16)
            case "dead-scores":
                values[..., 4:] = 0
            case "swaps-rows" if len(values) == 5:
                values = values[::-1]
            case "slow":
                time.sleep(0.02)
        target[...] = values
