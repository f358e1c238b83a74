"""The backend for TensorRT 8.6 to 11 and for TensorRT-RTX."""

from trt_agent.protocol.model import Machine
from trt_agent.protocol.requests import BuildRequest, EngineHandle
from trt_agent.report import Interface
from trt_agent.spec.model import BackendName
from trt_agent.worker.backends.base import Session
from trt_agent.worker.backends.trt.library import Library
from trt_agent.worker.channel import Channel


class TrtBackend:
    def __init__(self, name: BackendName, channel: Channel, verbose: bool) -> None:
        self._library = Library(name, verbose)
        self._channel = channel

    def identify(self) -> Machine:
        from trt_agent.worker.backends.trt.machine import identify

        return identify(self._library)

    def build(self, request: BuildRequest) -> None:
        from trt_agent.worker.backends.trt.builder import build

        build(self._library, request, self._channel)

    def describe(self, engine: EngineHandle) -> Interface:
        from trt_agent.worker.backends.trt.engine import DeserializedEngine

        return DeserializedEngine(self._library, engine, self._channel).interface

    def load(self, engine: EngineHandle) -> Session:
        from trt_agent.worker.backends.trt.session import TrtSession

        return TrtSession(self._library, engine, self._channel)
