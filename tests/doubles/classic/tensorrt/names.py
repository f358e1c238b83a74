import enum
import sys

from cuda.bindings.runtime import SETTINGS, Device

BuilderFlag = enum.Enum(
    "BuilderFlag", "FP16 INT8 TF32 GPU_FALLBACK OBEY_PRECISION_CONSTRAINTS WEIGHT_STREAMING"
)
NetworkDefinitionCreationFlag = enum.IntEnum("Flag", {"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1})
MemoryPoolType = enum.Enum("MemoryPoolType", "WORKSPACE TACTIC_DRAM")
DeviceType = enum.Enum("DeviceType", "GPU DLA")
TilingOptimizationLevel = enum.Enum("TilingOptimizationLevel", "NONE FAST MODERATE FULL")
ExecutionContextAllocationStrategy = enum.Enum("Strategy", "STATIC USER_MANAGED")
TensorIOMode = enum.Enum("TensorIOMode", "INPUT OUTPUT")
TensorFormat = enum.Enum("TensorFormat", "LINEAR")
TensorLocation = enum.Enum("TensorLocation", "DEVICE HOST")
ProfilingVerbosity = enum.Enum("ProfilingVerbosity", "LAYER_NAMES_ONLY DETAILED")
LayerInformationFormat = enum.Enum("LayerInformationFormat", "ONELINE JSON")
ErrorCode = enum.Enum("ErrorCode", "INVALID_NODE UNSUPPORTED_NODE")
# By ONNX's numbers.
DataType = enum.Enum(
    "DataType", {"FLOAT": 1, "UINT8": 2, "INT8": 3, "INT32": 6, "INT64": 7, "BOOL": 9, "HALF": 10}
)
float32, float16 = DataType.FLOAT, DataType.HALF


def nptype(dtype):
    return {"FLOAT": "float32", "HALF": "float16"}.get(dtype.name, dtype.name.lower())


def planted(kind, graph):
    """Return the last of the nodes that a planted fault of this kind needs, if all are there."""
    fault = SETTINGS.get("planted", {})
    nodes = {node.name: node for node in graph.node}
    if fault.get("kind") == kind and set(fault["nodes"]) <= set(nodes):
        return nodes[fault["nodes"][-1]]
    return None


class Logger:
    WARNING, INFO, VERBOSE = 2, 3, 4

    def __init__(self, level):
        self.level = level


def say(level, message):
    print(f"[01/01/2026-00:00:00] [TRT] [{level}] {message}", file=sys.stderr, flush=True)


def fail_to_create(name):
    """When TensorRT returns a null pointer, the bindings raise TypeError."""
    if SETTINGS.get("cannot_create") == name:
        say(
            "E",
            "Error Code 9: API Usage Error (Target GPU SM 87 is not supported by this TensorRT release.)",
        )
        raise TypeError("pybind11::init(): factory function returned nullptr")


def init_libnvinfer_plugins(logger, namespace):
    return True


class IPluginRegistry:
    all_creators = ()


get_plugin_registry = IPluginRegistry


class IGpuAllocator:
    pass


class DefaultAllocator:
    def allocate(self, size, alignment, flags):
        return Device().malloc(size)

    def deallocate(self, address):
        Device().free(address)
        return True


class IOutputAllocator:
    pass


class IProfiler:
    pass


class IProgressMonitor:
    pass


class IInt8EntropyCalibrator2:
    pass
