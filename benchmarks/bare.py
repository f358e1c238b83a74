"""Makes the TensorRT calls of a build and nothing else, to show what lies inside TensorRT.

Usage: MODEL.onnx PLAN [--load]. The model's weights must be in one external file.
"""

import mmap
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import tensorrt_rtx as trt

LOGGER = trt.Logger(trt.Logger.ERROR)


def parse(network, path):
    parser = trt.OnnxParser(network, LOGGER)
    if not hasattr(parser, "load_initializer"):
        assert parser.parse_from_file(str(path))
        return parser, None
    assert parser.load_model_proto(path.read_bytes(), str(path))
    weights = None
    for tensor in onnx.load(path, load_external_data=False).graph.initializer:
        if where := {entry.key: entry.value for entry in tensor.external_data}:
            if weights is None:
                weights = np.memmap(path.parent / where["location"], mode="r")
            address = weights.ctypes.data + int(where["offset"])
            assert parser.load_initializer(tensor.name, address, int(where["length"]))
    assert parser.parse_model_proto()
    return parser, weights


def build(model, plan):
    builder = trt.Builder(LOGGER)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    _owners_of_the_weights = parse(network, model)
    config = builder.create_builder_config()
    with plan.open("wb") as file:

        class Writer(trt.IStreamWriter):
            def write(self, data):
                return file.write(data)

        if hasattr(builder, "build_serialized_network_to_stream"):
            assert builder.build_serialized_network_to_stream(network, config, Writer())
        else:
            file.write(builder.build_serialized_network(network, config))


def load(plan):
    with plan.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    runtime = trt.Runtime(LOGGER)
    assert runtime.deserialize_cuda_engine(mapping).create_execution_context()


if __name__ == "__main__":
    build(Path(sys.argv[1]), Path(sys.argv[2]))
    if "--load" in sys.argv:
        load(Path(sys.argv[2]))
    os._exit(0)  # As a worker does, with no time spent in destructors.
