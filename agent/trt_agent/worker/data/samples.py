"""Reads the user's samples: images, WAV files, `.npy`, `.npz` and the ONNX zoo's folders."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from trt_agent.findings import Failure, error
from trt_agent.protocol.model import Input, ModelInfo, SampleInfo
from trt_agent.report import Tensor
from trt_agent.spec.sample_files import SUPPORTED, is_audio, is_image, select_samples
from trt_agent.spec.shapes import format_shape
from trt_agent.worker.data import Array, Arrays
from trt_agent.worker.data.audio import audio_input, read_wav


@dataclass(frozen=True)
class Sample:
    """An image, or arrays for some inputs. Inputs that it leaves out are generated."""

    path: Path
    inputs: Arrays = field(default_factory=dict)
    expected: Arrays = field(default_factory=dict)

    @property
    def is_image(self) -> bool:
        return not self.inputs


def _bad_sample(message: str, fix: str) -> Failure:
    return Failure(error("bad-sample", message, fix))


def find_samples(paths: Sequence[Path]) -> list[Path]:
    """Return one path for each sample that is used. Those held to the tolerances come first."""
    selection = select_samples(paths)
    return list(dict.fromkeys([*selection.checked, *selection.used]))


def with_samples(model: ModelInfo, paths: Sequence[Path]) -> ModelInfo:
    """Add each sample's shapes. It reads them all, so a bad one is refused before the build.

    One that is only there for the agreement is left out instead, and so is a sound among the
    samples of a model that takes none.
    """
    checked, described, unused = select_samples(paths).checked, [], {}
    for path in find_samples(paths):
        try:
            described.append(_describe(path, model))
        except Failure as failure:
            is_stray = (
                is_audio(path) and not audio_input(model.inputs) and not all(map(is_audio, checked))
            )
            if path in checked and not is_stray:
                raise
            unused[str(path)] = failure.findings[0].message
    return model.model_copy(update={"samples": tuple(described), "unused_samples": unused})


def describe_samples(paths: Sequence[Path], model: ModelInfo) -> tuple[SampleInfo, ...]:
    return with_samples(model, paths).samples


def _describe(path: Path, model: ModelInfo) -> SampleInfo:
    sample, fix = read_sample(path, model), "Save the model's inputs as .npy or .npz instead."
    if is_audio(path):
        if not audio_input(model.inputs):
            raise _bad_sample(
                f"{path} is a sound, and no input of the model takes a waveform.", fix
            )
        read_wav(path)
    elif sample.is_image:
        from trt_agent.worker.data.images import open_image, takes_images

        open_image(path)
        if not any(map(takes_images, model.inputs)):
            raise _bad_sample(f"{path} is an image, and no input of the model takes one.", fix)
    shapes = {
        tensor.name: shape_of(tensor, sample.inputs[tensor.name])
        for tensor in model.inputs
        if tensor.name in sample.inputs
    }
    return SampleInfo(
        name=str(path), shapes=shapes, is_image=sample.is_image and not is_audio(path)
    )


def shape_of(tensor: Input, values: Array) -> tuple[int, ...]:
    return tuple(map(int, values.ravel())) if tensor.is_shape else values.shape


def read_sample(path: Path, model: ModelInfo) -> Sample:
    try:
        arrays = _read_zoo(path, model) if path.is_dir() else _read_file(path)
    except Exception as problem:  # noqa: BLE001 (numpy, zipfile and zlib each have their own)
        fix = f"Give {SUPPORTED} saved by numpy.save or numpy.savez."
        raise _bad_sample(f"{path} can't be read: {problem}", fix) from None
    if arrays is None:
        return Sample(path)
    inputs = {tensor.name: tensor for tensor in model.inputs}
    outputs = {tensor.name: tensor for tensor in model.outputs}
    if len(arrays) == len(inputs) == 1 and outputs.keys().isdisjoint(arrays):
        arrays = dict(zip(inputs, arrays.values(), strict=True))
    unknown = [name for name in arrays if name not in inputs and name not in outputs]
    if unknown or inputs.keys().isdisjoint(arrays):
        raise _bad_sample(
            f"{path} holds {', '.join(unknown or arrays) or 'nothing'}, which is not an input.",
            f"Save an .npz whose arrays are named as the inputs are: {', '.join(inputs)}.",
        )
    return Sample(
        path,
        {n: _as_input(path, inputs[n], arrays[n]) for n in arrays if n in inputs},
        {n: _as_expected_output(path, outputs[n], arrays[n]) for n in arrays if n not in inputs},
    )


def _read_file(path: Path) -> Arrays | None:
    """Return the file's arrays, or None for an image or a sound. The content decides."""
    with path.open("rb") as file:
        head = file.read(6)
    if head == b"\x93NUMPY":
        return {path.stem: np.asarray(np.load(path, mmap_mode="r"))}  # it may hold many rows
    if head.startswith(b"PK"):
        with np.load(path) as archive:
            members = dict(archive)
        if others := [name for name, member in members.items() if isinstance(member, bytes)]:
            raise ValueError(f"it is an archive of {others[0]}, which must be unpacked")
        return members
    if is_image(path) or is_audio(path):
        return None
    raise ValueError("it is not a supported image, sound or array")


def _read_zoo(folder: Path, model: ModelInfo) -> Arrays:
    import onnx
    from google.protobuf.message import DecodeError

    arrays = {}
    for prefix, tensors in (("input", model.inputs), ("output", model.outputs)):
        names = [tensor.name for tensor in tensors]
        for index, name in enumerate(names):
            if (file := folder / f"{prefix}_{index}.pb").exists():
                try:
                    proto = onnx.TensorProto.FromString(file.read_bytes())
                    if proto.data_location == onnx.TensorProto.EXTERNAL:
                        raise ValueError(f"{file.name} keeps its data in another file")
                    values = onnx.numpy_helper.to_array(proto)
                except (DecodeError, TypeError) as problem:
                    raise ValueError(f"{file.name} is not a tensor") from problem
                arrays[proto.name if proto.name in names else name] = values
    return arrays


def _with_batch_axis(tensor: Tensor, values: Array) -> Array:
    return values[None] if values.ndim == len(tensor.dims) - 1 else values


def _is_numeric(tensor: Tensor, values: Array) -> bool:
    return values.dtype.kind in "biuf" or values.dtype == tensor.dtype


def _cannot_hold(path: Path, tensor: Tensor, values: Array) -> Failure:
    message = f"{path} gives {tensor.name} {values.dtype} values that {tensor.dtype} can't hold."
    return _bad_sample(message, f"Save {tensor.name} as {tensor.dtype}.")


def _as_expected_output(path: Path, tensor: Tensor, values: Array) -> Array:
    if not _is_numeric(tensor, values):
        raise _cannot_hold(path, tensor, values)
    return _with_batch_axis(tensor, values)


def _as_input(path: Path, tensor: Tensor, values: Array) -> Array:
    values = _with_batch_axis(tensor, values)
    # The first axis may differ: rows are tiled to fill a batch.
    sizes = list(zip(tensor.dims, values.shape, strict=False))[1:]
    if values.ndim != len(tensor.dims) or any(isinstance(d, int) and d != s for d, s in sizes):
        raise _bad_sample(
            f"{path} gives {tensor.name} the shape {format_shape(values.shape)}, "
            f"and the model takes {format_shape(tensor.dims)}.",
            "Save the sample as the model's input, after preprocessing.",
        )
    if _is_numeric(tensor, values):
        with np.errstate(all="ignore"):
            converted = values.astype(tensor.dtype, copy=False)
        if "float" in tensor.dtype or converted is values or (converted == values).all():
            return converted
    raise _cannot_hold(path, tensor, values)
