"""Translates trtexec's flags to a spec. A flag that the spec can't express is an error."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, get_args

from trt_agent.findings import Finding, info
from trt_agent.spec.model import ModelSpec, Tiling
from trt_agent.spec.shapes import format_shape
from trt_agent.spec.sizes import MiB
from trt_agent.spec.trtexec.flags import Flags, read_flags, refusal
from trt_agent.spec.trtexec.precision import (
    as_best,
    calibration_cache,
    may_do_without_int8,
    precision_notes,
    read_fp32_layers,
    read_io_types,
    read_precision,
)
from trt_agent.spec.trtexec.shapes import (
    SHAPE_FLAGS,
    batch_of_one,
    batch_of_one_warning,
    read_profile,
)
from trt_agent.spec.trtexec.workspace import Workspace, read_workspace
from trt_agent.spec.validation import Location, validate

_FLAG_OF_KEY = {
    "onnx": "--onnx",
    "input_types": "--inputIOFormats",
    "output_types": "--outputIOFormats",
    "plugins": "--staticPlugins",
    "calibration_cache": "--calib",
}
# The precision flags count too, since they say how close a loaded engine's output must be.
_FOR_A_LOADED_ENGINE = (
    "--loadEngine", "--onnx", "--plugins", "--staticPlugins", "--useDLACore", "--verbose",
    "--fp16", "--int8", "--best", "--shapes", "--dumpProfile", "--dumpLayerInfo",
    "--exportProfile", "--exportLayerInfo", "--profilingVerbosity",
)  # fmt: skip
_PATH_KEYS = {"onnx", "reference", "samples", "calibrate", "plugins", "calibration_cache"}
_MAX_DLA_CORES = 64


@dataclass(frozen=True)
class ModelFacts:
    """What the translation needs to know about the ONNX model."""

    is_quantised: bool = False
    dims: Mapping[str, tuple[int | str, ...]] = field(default_factory=dict)
    """The axes of each input. A dynamic axis is its name, or "?" if it has none."""
    has_shape_inputs: bool = False


@dataclass(frozen=True)
class LayerFlags:
    """What to print and to write about the engine's layers."""

    dump_profile: bool
    dump_information: bool
    export_profile: Path | None
    export_information: Path | None

    def __bool__(self) -> bool:
        return any(vars(self).values())


@dataclass(frozen=True)
class Translation:
    spec: ModelSpec
    settings: dict[str, Any]
    """The spec as config keys, without the defaults."""
    save: Path | None
    load: Path | None
    timing_cache: Path | None
    verify: bool
    verbose: bool
    layers: LayerFlags
    _notes: tuple[Finding, ...]
    _workspace: Workspace | None

    def notes(self, tensorrt: str | None = None) -> tuple[Finding, ...]:
        """Return notes on how this run differs from trtexec of TensorRT version `tensorrt`."""
        note = self._workspace.note(tensorrt) if self._workspace else None
        return (note, *self._notes) if note else self._notes


def translate(
    words: Iterable[str],
    read_model: Callable[[Path], ModelFacts | None] = lambda _: None,
    extra: Mapping[str, Any] | None = None,
) -> Translation:
    """Translate a trtexec command line. `extra` holds the config keys that were given with --set.

    `read_model` is slow, so it is called at most once, and only if the result depends on it.
    """
    flags, extra, read_model = read_flags(words), dict(extra or {}), cache(read_model)
    verify = "--skipInference" not in flags and "--buildOnly" not in flags
    if "--loadEngine" in flags:
        flags = _for_loading(flags, verify)
        notes = flags.notes
    elif not (onnx := _path(flags.value("--onnx"))):
        raise refusal("--onnx", "no model is given.", "Add --onnx=MODEL or --loadEngine=ENGINE.")
    else:
        if may_do_without_int8(flags) and (model := read_model(onnx)) and not model.is_quantised:
            flags = as_best(flags)
        notes = (*flags.notes, *precision_notes(flags), *_build_notes(flags))
        has_shapes = "shapes" in extra or read_profile(flags)
        model = None if has_shapes else read_model(onnx)
        if model and not model.has_shape_inputs and (shapes := batch_of_one(model.dims)):
            extra["shapes"] = {name: format_shape(shape) for name, shape in shapes.items()}
            notes += (batch_of_one_warning(shapes),)
    workspace = read_workspace(flags)
    settings = _with_extra(_settings(flags, workspace), extra)
    spec = validate(ModelSpec, settings, where=_flag_at)
    # A printed config is saved in another folder, so its paths must be absolute.
    settings |= spec.model_dump(mode="json", include=extra.keys() & _PATH_KEYS)
    if "--loadEngine" in flags and not spec.onnx:
        # This is the usual way to time an engine, so having nothing to compare with is no error.
        spec = spec.model_copy(update={"accept": (*spec.accept, "no-reference")})
    return Translation(
        spec=spec,
        settings=settings,
        save=_path(flags.value("--saveEngine")),
        load=_path(flags.value("--loadEngine")),
        timing_cache=_path(flags.value("--timingCacheFile")),
        verify=verify,
        verbose="--verbose" in flags,
        layers=LayerFlags(
            dump_profile="--dumpProfile" in flags,
            dump_information="--dumpLayerInfo" in flags,
            export_profile=_path(flags.value("--exportProfile")),
            export_information=_path(flags.value("--exportLayerInfo")),
        ),
        _notes=notes,
        _workspace=workspace,
    )


def _with_extra(settings: dict[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    for key in extra:
        if key in settings and (key, settings[key]) != ("precision", "fp32"):
            raise refusal("--set", f"{key} is set by a trtexec flag too.", "Give it once.")
    return settings | dict(extra)


def _for_loading(flags: Flags, verify: bool) -> Flags:
    if "--saveEngine" in flags:
        raise refusal("--loadEngine", "can't be given with --saveEngine.", "Leave out one.")
    if not verify:
        message = "an engine is loaded only to be run, and inference is turned off."
        raise refusal("--loadEngine", message, "Leave out --skipInference and --buildOnly.")
    notes = flags.notes
    if unused := [flag for flag in flags.given if flag not in _FOR_A_LOADED_ENGINE]:
        message = f"No effect on a loaded engine, whose whole range is run: {' '.join(unused)}."
        notes += (info("trtexec-note", message),)
    return Flags({f: values for f, values in flags.given.items() if f not in unused}, notes)


def _build_notes(flags: Flags) -> Iterator[Finding]:
    if "--explicitBatch" in flags:
        yield info("trtexec-note", "--explicitBatch has no effect: every ONNX model has it.")
    if flags.value("--profilingVerbosity") not in ("", "detailed"):
        message = "--profilingVerbosity has no effect: every engine keeps its layers' details."
        yield info("trtexec-note", message)
    if "--workspace" in flags and "--memPoolSize" in flags:
        yield info("trtexec-note", "--workspace has no effect: as in trtexec, --memPoolSize wins.")
    if "--allowGPUFallback" in flags and "--useDLACore" not in flags:
        yield info("trtexec-note", "--allowGPUFallback has no effect without --useDLACore.")
    ranges = [flag for flag in SHAPE_FLAGS if flag in flags and flag != "--shapes"]
    if 0 < len(ranges) < 3:
        filled = " ".join(f"{name}={bounds}" for name, bounds in read_profile(flags).items())
        yield info("trtexec-note", f"The missing shapes are filled in as trtexec does: {filled}.")


def _settings(flags: Flags, workspace: Workspace | None) -> dict[str, Any]:
    dla_core = _level(flags, "--useDLACore", _MAX_DLA_CORES)
    tiling = _level(flags, "--tilingOptimizationLevel", len(get_args(Tiling)) - 1)
    plugins = (*flags.given.get("--plugins", ()), *flags.given.get("--staticPlugins", ()))
    settings = {
        "onnx": _path(flags.value("--onnx")),
        "precision": read_precision(flags),
        "workspace": workspace and _size(workspace.size),
        "shapes": {
            name: {bound: format_shape(shape) for bound, shape in bounds}
            for name, bounds in read_profile(flags).items()
        },
        "optimization_level": _level(flags, "--builderOptimizationLevel", 5),
        "tiling_level": None if tiling is None else get_args(Tiling)[tiling],
        "tf32": False if "--noTF32" in flags else None,
        "strongly_typed": "--stronglyTyped" in flags or None,
        "fp32_layers": read_fp32_layers(flags),
        "input_types": read_io_types(flags, "--inputIOFormats"),
        "output_types": read_io_types(flags, "--outputIOFormats"),
        "dla_core": dla_core,
        "gpu_fallback": None if dla_core is None else "--allowGPUFallback" in flags,
        "plugins": [str(_path(plugin)) for plugin in plugins],
        "calibration_cache": _path(calibration_cache(flags)),
    }
    return {
        key: str(value) if isinstance(value, Path) else value
        for key, value in settings.items()
        if value not in (None, [], {})
    }


def _level(flags: Flags, flag: str, highest: int) -> int | None:
    """Read a flag's number. Return None for -1, which means the default in trtexec."""
    written = flags.value(flag)
    if written in ("", "-1"):
        return None
    if not re.fullmatch(r"[0-9]{1,3}", written) or int(written) > highest:
        raise refusal(flag, f"{written!r} is not allowed.", f"Give a number from 0 to {highest}.")
    return int(written)


def _path(written: str) -> Path | None:
    """Return an absolute path. The shell doesn't expand the `~` in `--onnx=~/model.onnx`."""
    return Path(os.path.expanduser(written)).absolute() if written else None  # noqa: PTH111


def _size(size: int) -> str:
    return f"{size}B" if size % MiB else f"{size // MiB}MiB"


def _flag_at(location: Location) -> str:
    return _FLAG_OF_KEY.get(str(location[0]), str(location[0])) if location else ""
