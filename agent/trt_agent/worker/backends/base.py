"""The interfaces that every backend implements."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from trt_agent.protocol.diagnostics import LayerTimes
from trt_agent.protocol.events import LatencyResult
from trt_agent.protocol.model import Machine
from trt_agent.protocol.requests import BuildRequest, EngineHandle
from trt_agent.report import Interface
from trt_agent.worker.data import Arrays


class RunFailed(Exception):
    """The model or the engine gave no result for these inputs."""


class DeviceFault(RunFailed):
    """A CUDA error, after which nothing in this process can be trusted."""


@dataclass(frozen=True)
class Conditions:
    """Conditions of a run that must not change an engine's result."""

    output_fill: int = 0xFF  # NaN in every float type
    scratch_fill: int = 0x00
    device_sync: bool = True
    """Wait for the whole device, not only for the stream that the engine was given."""


@dataclass(frozen=True)
class Result:
    outputs: Arrays
    overruns: tuple[str, ...] = ()
    """Writes that were found outside the buffers."""


class Session(Protocol):
    """A loaded engine."""

    interface: Interface

    def run(self, inputs: Arrays, profile: int, conditions: Conditions = ...) -> Result: ...

    def time(self, inputs: Arrays, profile: int) -> LatencyResult: ...

    def time_layers(self, inputs: Arrays, profile: int) -> LayerTimes: ...


@runtime_checkable
class DeviceSession(Session, Protocol):
    """An engine loaded on a GPU. Conditions have an effect only here."""

    captured: bool
    """Whether the last CUDA graph capture succeeded. If not, the runs were enqueued."""

    def repeat(
        self, inputs: Arrays, profile: int, scratch_fills: Iterable[int], *, as_graph: bool
    ) -> Generator[Arrays, None, None]:
        """Run once for each scratch fill, back to back as an application does."""


class Backend(Protocol):
    def identify(self) -> Machine: ...

    def build(self, request: BuildRequest) -> None: ...

    def describe(self, engine: EngineHandle) -> Interface: ...

    def load(self, engine: EngineHandle) -> Session: ...
