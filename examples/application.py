"""Runs a model without pause, while trt-agent swaps its engine. Usage: MODEL [STATE_DIR]"""

import ctypes
import logging
import sys
import time
from contextlib import ExitStack, suppress
from importlib import import_module, util

import numpy as np

from trt_agent_client import Model

trt = import_module("tensorrt" if util.find_spec("tensorrt") else "tensorrt_rtx")
cuda = import_module("cuda.bindings.runtime" if util.find_spec("cuda.bindings") else "cuda.cudart")
LOGGER = trt.Logger(trt.Logger.WARNING)


def check(result):
    status, *values = result
    if int(status):  # The client reads the name, to tell a lack of memory from a bad engine.
        raise RuntimeError(status.name)
    return values[0] if values else None


class Engine:
    """An engine with its context, and a buffer on the host and on the GPU for each tensor."""

    def __init__(self, plan, manifest):
        loader, interface = manifest["loader"], manifest["interface"]
        for plugin in loader["plugins"]:
            ctypes.CDLL(plugin, ctypes.RTLD_GLOBAL)
        if hasattr(trt, "init_libnvinfer_plugins"):
            trt.init_libnvinfer_plugins(LOGGER, "")
        self.runtime = trt.Runtime(LOGGER)
        if loader["dla_core"] is not None:
            self.runtime.DLA_core = loader["dla_core"]
        self.engine = self.runtime.deserialize_cuda_engine(plan)
        if self.engine is None:
            raise RuntimeError("TensorRT refused the plan")
        if loader["weight_streaming_budget_v2"] is not None:
            self.engine.weight_streaming_budget_v2 = loader["weight_streaming_budget_v2"]
        self.context = self.engine.create_execution_context()
        if self.context is None:
            raise MemoryError("TensorRT could not make a context")
        with ExitStack() as stack:  # It frees everything after a failed load, or at `close`.
            stack.callback(ctypes.CDLL(None).malloc_trim, 0)  # Or glibc keeps the freed pages.
            stack.callback(vars(self).clear)  # The caller's variable may outlive the engine.
            self.stream = check(cuda.cudaStreamCreate())
            stack.callback(cuda.cudaStreamDestroy, self.stream)
            for name, shapes in interface["profiles"][0].items():
                self.context.set_input_shape(name, shapes["opt"])
            self.inputs = [self.bind(tensor, stack) for tensor in interface["inputs"]]
            self.outputs = [self.bind(tensor, stack) for tensor in interface["outputs"]]
            self.close = stack.pop_all().close

    def bind(self, tensor, stack):
        host = np.zeros(tuple(self.context.get_tensor_shape(tensor["name"])), tensor["dtype"])
        device = check(cuda.cudaMalloc(host.nbytes))
        stack.callback(cuda.cudaFree, device)
        self.context.set_tensor_address(tensor["name"], device)
        return host, device

    def infer(self):
        kind = cuda.cudaMemcpyKind.cudaMemcpyDefault
        for host, device in self.inputs:  # Your frame goes into `host`.
            check(cuda.cudaMemcpyAsync(device, host.ctypes.data, host.nbytes, kind, self.stream))
        if not self.context.execute_async_v3(int(self.stream)):
            raise RuntimeError("TensorRT could not run the engine")
        for host, device in self.outputs:
            check(cuda.cudaMemcpyAsync(host.ctypes.data, device, host.nbytes, kind, self.stream))
        check(cuda.cudaStreamSynchronize(self.stream))  # Without this, latency means nothing.
        if any(np.isnan(host).any() for host, _ in self.outputs):
            raise ValueError("an output is NaN")


def main(name, state_dir="/var/lib/trt-agent"):
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    ctypes.CDLL(None).mallopt(-8, 1)  # M_ARENA_MAX, or each TensorRT thread keeps what it frees.
    calls, failed, shown_at = 0, 0, 0.0
    with Model(name, Engine, lambda old: old.close(), state_dir, pass_manifest=True) as model:
        model.wait(timeout=60)
        while True:
            calls += 1
            try:
                with model.use() as engine:
                    engine.infer()
            except (RuntimeError, ValueError):  # The client has reported it.
                failed += 1
            if time.monotonic() - shown_at >= 1:
                shown_at = time.monotonic()
                print(f"engine {model.engine_id}: {calls} calls, {failed} failed", flush=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(*sys.argv[1:3]) if sys.argv[1:] else sys.exit(__doc__)
