"""Built-in models and guessed shapes, for commands that are given neither."""

from pathlib import Path

from trt_agent.findings import Failure
from trt_agent.pipeline.preflight import QUESTION_TIME_LIMIT, inspect, open_workers
from trt_agent.protocol.requests import BuiltIn, WriteModelRequest
from trt_agent.runner.job import Job
from trt_agent.spec.model import ModelSpec
from trt_agent.spec.shapes import Profile, Range

_BATCHES = (1, 2, 4)
_PIXELS, _TOKENS = 224, 32


def builtin_model(job: Job, name: BuiltIn = "classifier", weight_bytes: int = 0) -> ModelSpec:
    """Write a built-in model in the job's folder. `weight_bytes` applies only to `ballast`."""
    request = WriteModelRequest(
        path=job.folder / f"{name}.onnx", name=name, weight_bytes=weight_bytes
    )
    workers = open_workers(ModelSpec(), job, QUESTION_TIME_LIMIT)
    if failure := workers.run("preflight", request).failure:
        raise Failure(*failure)
    if name == "ballast":
        return ModelSpec(onnx=request.path)
    if name == "convolutions":
        pictures = request.path.with_suffix("")
        return ModelSpec(onnx=request.path, samples=(pictures,), task="embed")
    images = Range.of(*((batch, 3, 64, 64) for batch in _BATCHES))
    return ModelSpec(onnx=request.path, precision="fp16", shapes=({"image": images},))


def guess_shapes(onnx: Path) -> tuple[Profile, ...]:
    """Guess a small range of batches, and a usual size for every other dynamic axis."""
    model = inspect(onnx)

    def shape(dims: tuple[int | str, ...], batch: int) -> list[int]:
        guesses = (
            [batch, 3, _PIXELS, _PIXELS] if len(dims) == 4 else [batch, *[_TOKENS] * len(dims)]
        )
        return [d if isinstance(d, int) else guess for d, guess in zip(dims, guesses, strict=False)]

    profile = {
        tensor.name: Range.of(*(shape(tensor.dims, batch) for batch in _BATCHES))
        for tensor in model.inputs
        if tensor.dynamic and not tensor.is_shape
    }
    return (profile,) if profile else ()
