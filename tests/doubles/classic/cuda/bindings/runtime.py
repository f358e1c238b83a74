"""The CUDA runtime over host memory. Work on a stream is done at once."""

import ctypes
import enum
import json
import os
import threading
import time
from types import SimpleNamespace

SETTINGS = json.loads(os.environ.get("DOUBLE", "{}"))
CAPACITY = SETTINGS.get("device_mib", 4096) << 20

_libc = ctypes.CDLL(None)
_libc.aligned_alloc.restype = ctypes.c_void_p
_libc.aligned_alloc.argtypes = (ctypes.c_size_t, ctypes.c_size_t)
_libc.free.argtypes = (ctypes.c_void_p,)


class Status(enum.IntEnum):
    cudaSuccess = 0
    cudaErrorIllegalAddress = 700
    cudaErrorStreamCaptureInvalidated = 901


class Device:
    """What the allocator gets in place of libcudart."""

    lock = threading.Lock()
    blocks = {}  # noqa: RUF012
    stray = []  # noqa: RUF012 - work on other streams, which only a device-wide sync waits for
    capture = None
    status = Status.cudaSuccess

    def malloc(self, size):
        with self.lock:
            if sum(self.blocks.values()) + size > CAPACITY:
                return 0
            address = _libc.aligned_alloc(512, -(-size // 512) * 512)
            self.blocks[address] = size
            return address

    def free(self, address):
        cudaDeviceSynchronize()
        with self.lock:
            del self.blocks[address]
        _libc.free(address)


OK = Status.cudaSuccess
cudaStreamNonBlocking = 1
cudaMemcpyKind = SimpleNamespace(cudaMemcpyDefault=4)
cudaStreamCaptureMode = SimpleNamespace(cudaStreamCaptureModeThreadLocal=1)
cudaDeviceAttr = SimpleNamespace(
    cudaDevAttrComputeCapabilityMajor=SETTINGS.get("sm", (8, 7))[0],
    cudaDevAttrComputeCapabilityMinor=SETTINGS.get("sm", (8, 7))[1],
    cudaDevAttrMultiProcessorCount=SETTINGS.get("sm_count", 8),
    cudaDevAttrIntegrated=SETTINGS.get("integrated", 0),
)


def _returns(*values):
    return lambda *_: (Device.status, *values)


cudaFree = cudaFreeHost = cudaStreamDestroy = cudaGetLastError = _returns()
cudaStreamSynchronize = cudaEventSynchronize = _returns()
cudaStreamCreate = cudaStreamCreateWithFlags = _returns(7)
cudaDriverGetVersion = _returns(12060)
cudaGetDeviceProperties = _returns(SimpleNamespace(name=b"Double\0"))


def cudaDeviceGetAttribute(attribute, device):
    return OK, attribute


def cudaMemGetInfo():
    with Device.lock:
        return OK, CAPACITY - sum(Device.blocks.values()), CAPACITY


def cudaMallocHost(size):
    return OK, _libc.aligned_alloc(512, -(-size // 512) * 512)


cudaMalloc = cudaMallocHost


def cudaMemsetAsync(address, byte, size, stream):
    ctypes.memset(address, byte, size)
    return (Device.status,)


def cudaMemcpyAsync(target, source, size, kind, stream):
    ctypes.memmove(target, source, size)
    return (Device.status,)


def cudaDeviceSynchronize():
    while Device.stray:
        Device.stray.pop()()
    return (Device.status,)


def cudaEventCreate():
    return OK, SimpleNamespace(at=None)


def cudaEventRecord(event, stream):
    event.at = time.perf_counter()
    return (OK,)


def cudaEventElapsedTime(start, stop):
    return OK, (stop.at - start.at) * 1000


def cudaStreamBeginCapture(stream, mode):
    Device.capture = []
    return (OK,)


def cudaStreamEndCapture(stream):
    graph, Device.capture = Device.capture, None
    return (OK, graph) if graph else (Status.cudaErrorStreamCaptureInvalidated, None)


def cudaGraphInstantiate(graph, flags):
    return OK, graph


def cudaGraphLaunch(graph, stream):
    for work in graph:
        work()
    return (OK,)
