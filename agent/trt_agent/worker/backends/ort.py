"""ONNX Runtime on the CPU: the reference, and a backend whose engine is an optimised ONNX file."""

import json
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx

from trt_agent.findings import Failure, Finding, error
from trt_agent.protocol.diagnostics import LayerTimes
from trt_agent.protocol.events import LatencyResult
from trt_agent.protocol.model import Capabilities, Machine, ModelFile
from trt_agent.protocol.requests import BuildRequest, EngineHandle
from trt_agent.report import Interface, Platform, Tensor
from trt_agent.spec.shapes import format_shape
from trt_agent.worker.backends.base import Conditions, Result, RunFailed
from trt_agent.worker.backends.ort_import import import_onnxruntime
from trt_agent.worker.backends.ort_layers import read_trace
from trt_agent.worker.backends.timing import measure, repeat_for_profile
from trt_agent.worker.channel import Channel
from trt_agent.worker.data import Arrays
from trt_agent.worker.graph import diagnosis
from trt_agent.worker.graph.io_types import widen_bfloat16
from trt_agent.worker.graph.load import load_model
from trt_agent.worker.graph.model import OnnxModel, all_tensors
from trt_agent.worker.graph.model_info import describe_model
from trt_agent.worker.graph.prepare import prepare
from trt_agent.worker.graph.rewrites import rewrite
from trt_agent.worker.graph.rewrites.editor import Editor
from trt_agent.worker.graph.rewrites.targets import target_for
from trt_agent.worker.graph.save import LARGEST_FILE

onnxruntime = import_onnxruntime()

_INTERFACE = "trt_agent.interface"
_TARGET = target_for("onnxruntime", onnxruntime.__version__)
_NEWEST_IR = 10
"""Every supported ONNX Runtime loads this version. Later ones only add element types."""
_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_QUIET = 4


class Runner:
    """Runs a model with its weights mapped, and keeps no memory between runs."""

    def __init__(
        self,
        model: OnnxModel,
        *,
        also: Sequence[str] = (),
        save: Path | None = None,
        trace: Path | None = None,
    ) -> None:
        """Load the model.

        `also` names inner tensors to return as extra outputs. `save` is where to write the
        optimised graph. `trace` is the folder for the profiler's file, and turns the profiler on.
        """
        widen_bfloat16(model)
        model.proto.ir_version = min(model.proto.ir_version, _NEWEST_IR)
        outputs = {output.name for output in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in set(also) - outputs)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _QUIET  # each error is raised as well
        # Without this, ONNX Runtime pins threads to cores that the power mode has turned off.
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        # The higher levels and pre-packing make a second copy of the weights.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        if also:  # in the graph's own order, so that a watched tensor is read and freed at once
            options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.optimized_model_filepath = str(save or "")
        if trace:
            options.enable_profiling, options.profile_file_prefix = True, str(trace / "trace")
        for key, value in (
            ("session.disable_prepacking", "1"),
            ("session.intra_op.allow_spinning", "0"),
            ("session.model_external_initializers_file_folder_path", str(model.folder)),
        ):
            options.add_session_config_entry(key, value)
        self._session = _call_ort(
            onnxruntime.InferenceSession,
            model.proto.SerializeToString(),
            options,
            providers=["CPUExecutionProvider"],
            enable_fallback=False,
        )
        self._names = [output.name for output in self._session.get_outputs()]
        self._types = {
            tensor.name: _NUMPY_NAMES.get(name := tensor.type[len("tensor(") : -1], name)
            for tensor in self._session.get_inputs()
        }

    def run(self, inputs: Arrays) -> Arrays:
        feed = {name: np.asarray(inputs[name], dtype) for name, dtype in self._types.items()}
        return dict(zip(self._names, _call_ort(self._session.run, None, feed), strict=True))

    def end_trace(self) -> Any:
        """Stop the profiler, and return its events."""
        return json.loads(Path(self._session.end_profiling()).read_text("utf-8"), strict=False)


def load_reference_runner(
    file: ModelFile,
    also: Sequence[str] = (),
    *,
    may_rewrite: bool = True,
    load: Callable[[ModelFile], OnnxModel] = load_model,
) -> Runner:
    """Load the user's model as a reference. If that fails, no engine is to blame.

    The model is rewritten only if ONNX Runtime refuses it as it is.
    """
    try:
        return Runner(load(file), also=also)
    except RunFailed as problem:
        message = "ONNX Runtime can't load the model."
        refusal = Failure(error("no-reference", message, evidence=[str(problem)]))
    with TemporaryDirectory() as folder, suppress(RunFailed):
        editor = Editor(load(file), _TARGET, Path(folder))
        if may_rewrite and rewrite(editor).changes:
            return Runner(editor.model, also=also)
    raise refusal


def _call_ort(call: Any, *arguments: Any, **keywords: Any) -> Any:
    """Turn ONNX Runtime's own errors into RunFailed or MemoryError. Any other is a bug of ours."""
    try:
        return call(*arguments, **keywords)
    except Exception as problem:
        # Its exception classes share no base, and any other C++ exception is a RuntimeError.
        kind = type(problem)
        if kind is not RuntimeError and "onnxruntime" not in kind.__module__:
            raise
        if "bad_alloc" in str(problem) or "Failed to allocate" in str(problem):
            raise MemoryError(str(problem)) from problem
        raise RunFailed(" ".join(str(problem).split())) from problem


class OrtSession:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            model = load_model(ModelFile(path=path))
            stamps = {entry.key: entry.value for entry in model.proto.metadata_props}
            self.interface = Interface.model_validate_json(stamps[_INTERFACE])
            self._runner = Runner(model)
        except (Failure, KeyError, ValueError, RunFailed) as problem:
            raise Failure(
                error(
                    "engine-not-a-plan",
                    f"{path} is not a whole engine of the onnxruntime backend.",
                    "Build it again, or set `backend` to the one that built it.",
                    [] if isinstance(problem, KeyError) else [str(problem)],
                )
            ) from None

    def run(self, inputs: Arrays, profile: int, conditions: Conditions | None = None) -> Result:
        for tensor in self.interface.inputs:
            values, allowed = inputs[tensor.name], self.interface.profiles[profile][tensor.name]
            shape = tuple(map(int, values.ravel())) if tensor.is_shape else values.shape
            if not allowed.holds(shape):
                raise RunFailed(f"{tensor.name}={format_shape(shape)} is outside {allowed}")
        return Result(self._runner.run(inputs))

    def time(self, inputs: Arrays, profile: int) -> LatencyResult:
        def once() -> float:
            start = time.perf_counter()
            self._runner.run(inputs)
            return time.perf_counter() - start

        return measure(once, "cpu")

    def time_layers(self, inputs: Arrays, profile: int) -> LayerTimes:
        with TemporaryDirectory() as folder:
            runner = Runner(load_model(ModelFile(path=self._path)), trace=Path(folder))
            runs = repeat_for_profile(lambda: len(runner.run(inputs)))
            return read_trace(runner.end_trace(), len(runs))


def _explain_refusal(model: OnnxModel, problem: str) -> Finding:
    if broken := next(diagnosis.broken_export(model), None):
        return broken.model_copy(update={"evidence": (problem,)})
    is_unknown = any(sign in problem for sign in ("not a registered", "NOT_IMPLEMENTED", "No Op"))
    return error(
        "unsupported-op" if is_unknown else "onnx-invalid",
        "ONNX Runtime can't load the model.",
        "Export it again with standard operators, or set `backend: tensorrt`.",
        [problem],
    )


class OrtBackend:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def identify(self) -> Machine:
        platform = Platform(
            backend="onnxruntime",
            version=onnxruntime.__version__,
            libraries=(str(onnxruntime.__file__),),
        )
        return Machine(platform=platform, capabilities=Capabilities())

    def build(self, request: BuildRequest) -> None:
        model, _ = prepare(request, _TARGET, self._channel.send, typed=True)
        info = describe_model(model)
        if info.weight_bytes > LARGEST_FILE:
            message = "The onnxruntime backend writes one ONNX file, which can't hold over 2 GiB."
            raise Failure(error("unsupported-option", message, "Set `backend: tensorrt`."))
        try:
            Runner(model, save=request.engine)
        except RunFailed as problem:
            raise Failure(_explain_refusal(model, str(problem))) from None
        # The saved graph still points at the weights that optimising left alone.
        engine = OnnxModel(
            onnx.load(request.engine, "protobuf", load_external_data=False), model.folder
        )
        for tensor in all_tensors(engine.graph):
            engine.embed(tensor)
        interface = Interface(
            inputs=tuple(Tensor.model_validate(dict(tensor)) for tensor in info.inputs),
            outputs=tuple(Tensor.model_validate(dict(tensor)) for tensor in info.outputs),
            profiles=request.profiles,
        )
        engine.proto.metadata_props.add(key=_INTERFACE, value=interface.model_dump_json())
        request.engine.write_bytes(engine.proto.SerializeToString())

    def describe(self, engine: EngineHandle) -> Interface:
        return self.load(engine).interface

    def load(self, engine: EngineHandle) -> OrtSession:
        return OrtSession(engine.path)
