"""Runs and times a loaded engine."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager

from trt_agent.findings import Failure
from trt_agent.protocol.diagnostics import LayerTimes
from trt_agent.protocol.events import LatencyResult
from trt_agent.protocol.requests import EngineHandle
from trt_agent.worker.backends.base import Conditions, DeviceFault, Result, RunFailed
from trt_agent.worker.backends.timing import measure
from trt_agent.worker.backends.trt.binding import Binding
from trt_agent.worker.backends.trt.buffers import Buffer, Stream, pinned
from trt_agent.worker.backends.trt.engine import DeserializedEngine, fit_streamed_weights
from trt_agent.worker.backends.trt.layers import profile_layers
from trt_agent.worker.backends.trt.library import Library
from trt_agent.worker.channel import Channel
from trt_agent.worker.data import Arrays

_DEFAULT_CONDITIONS = Conditions()


class TrtSession:
    def __init__(self, library: Library, file: EngineHandle, channel: Channel) -> None:
        self._loaded = loaded = DeserializedEngine(library, file, channel)
        self._library, self._channel = library, channel
        self._engine, self._cuda, self.interface = loaded.engine, loaded.cuda, loaded.interface
        self._memory = memory = loaded.memory
        self._sized_by_data: set[str] = set()
        self.captured = False
        try:
            fit_streamed_weights(library, self._engine, self.interface, memory)
            self._context = loaded.require(library.context_without_scratch(self._engine))
            self._context.temporary_allocator = memory.allocator
            self._stream = Stream(self._cuda)
            # We allocate the scratch memory ourselves, so that we can fill it and guard it.
            size = library.scratch_bytes(self._engine)
            self._scratch = Buffer("the scratch memory", size, memory, self._stream)
            library.give_scratch(self._context, self._scratch.address, size)
        finally:
            memory.report()

    def run(
        self, inputs: Arrays, profile: int, conditions: Conditions = _DEFAULT_CONDITIONS
    ) -> Result:
        with self._bound(inputs, profile, conditions) as binding:
            if conditions.device_sync:
                self._cuda.call("cudaDeviceSynchronize")
            self._enqueue()
            if conditions.device_sync:
                self._cuda.call("cudaDeviceSynchronize")
            outputs = binding.outputs()
            self._cuda.call("cudaDeviceSynchronize")
            buffers = (*binding.buffers.values(), self._scratch)
            return Result(outputs, tuple(found for each in buffers for found in each.overruns()))

    def repeat(
        self, inputs: Arrays, profile: int, scratch_fills: Iterable[int], *, as_graph: bool
    ) -> Generator[Arrays, None, None]:
        with self._bound(inputs, profile, Conditions(output_fill=0x00)) as binding:
            launch = (self._capture() if as_graph else None) or self._enqueue
            for fill in scratch_fills:
                self._scratch.fill(fill)
                binding.upload()
                launch()
                yield binding.outputs()

    def time(self, inputs: Arrays, profile: int) -> LatencyResult:
        """Measure the GPU time of one inference. Inputs are uploaded before the clock starts."""
        call, stream = self._cuda.call, self._stream.handle
        with self._bound(inputs, profile, _DEFAULT_CONDITIONS) as binding, ExitStack() as stack:
            staged = [
                (binding.buffers[name], stack.enter_context(pinned(self._cuda, values)))
                for name, values in binding.inputs.items()
            ]
            start, stop = call("cudaEventCreate"), call("cudaEventCreate")
            replay = self._capture()

            def once() -> float:
                for buffer, values in staged:
                    buffer.write(values)
                call("cudaEventRecord", start, stream)
                (replay or self._enqueue)()
                call("cudaEventRecord", stop, stream)
                call("cudaEventSynchronize", stop)
                return float(call("cudaEventElapsedTime", start, stop)) / 1000

            return measure(once, "cuda-graph" if replay else "enqueue")

    def time_layers(self, inputs: Arrays, profile: int) -> LayerTimes:
        with self._bound(inputs, profile, _DEFAULT_CONDITIONS) as binding:

            def run() -> None:
                binding.upload()
                self._enqueue()
                self._stream.wait()

            return profile_layers(self._library.trt, self._context, run)

    def _capture(self) -> Callable[[], object] | None:
        """Capture one inference as a CUDA graph. Returns a function that replays it, or None."""
        self.captured = False
        self._enqueue()  # the first run at a shape does work that can't be captured
        self._stream.wait()
        if self._sized_by_data or self._memory.resident_weights is not None:
            return None  # such an engine waits for the host during a run
        api, call, stream = self._cuda.api, self._cuda.call, self._stream.handle
        mode = api.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        call("cudaStreamBeginCapture", stream, mode)
        enqueued = self._context.execute_async_v3(int(self._stream))
        status, graph = api.cudaStreamEndCapture(stream)
        if not enqueued or int(status):
            api.cudaGetLastError()
            self._channel.log("This engine can't be captured in a CUDA graph: using its enqueue")
            return None
        executable = call("cudaGraphInstantiate", graph, 0)
        self.captured = True
        return lambda: call("cudaGraphLaunch", executable, stream)

    @contextmanager
    def _bound(self, inputs: Arrays, profile: int, conditions: Conditions) -> Iterator[Binding]:
        context, stream = self._context, self._stream
        self._select_profile(profile)
        binding = Binding(
            self._library.trt, context, self.interface, self._memory, stream, self._sized_by_data
        )
        with closing(binding):
            try:
                self._scratch.fill(conditions.scratch_fill)
                binding.bind(inputs, conditions.output_fill)
                binding.upload()
                yield binding
            except RunFailed:
                binding.raise_callback_error()
                raise
            finally:
                self._memory.report()

    def _select_profile(self, profile: int) -> None:
        """Switch profiles, after ruling out the reasons for which TensorRT refuses to.

        A refusal would be a segmentation fault: `set_optimization_profile_async` sets its Python
        error without holding the GIL. It refuses a profile that the engine lacks, one that another
        context is using (ours is the only context), and a device that has an error pending.
        """
        if profile == self._context.active_optimization_profile:
            return
        count = self._engine.num_optimization_profiles
        if not 0 <= profile < count:
            raise RunFailed(f"the engine has no profile {profile}: it has {count}")
        self._cuda.call("cudaDeviceSynchronize")
        self._context.set_optimization_profile_async(profile, int(self._stream))

    def _enqueue(self) -> None:
        if not self._context.execute_async_v3(int(self._stream)):
            if shortage := self._memory.shortage("Running the engine"):
                raise Failure(*shortage)
            raise DeviceFault("TensorRT could not enqueue the inference")
