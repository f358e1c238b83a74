"""Declares the flags that describe a model, and converts them to a ModelSpec."""

import functools
import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from trt_agent.cli.shared_flags import Command, declare_flags
from trt_agent.findings import Failure, error
from trt_agent.spec.model import BackendChoice, ModelSpec
from trt_agent.spec.validation import AnyCase, Location, Strict, dotted, validate


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def _repeatable_option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{text} Repeatable.", show_default=False)


Backend = Annotated[
    str, _option("NAME", "auto (the default), tensorrt, tensorrt-rtx or onnxruntime.")
]
Precision = Annotated[
    str | None, _option("NAME", "fp32 (the default), fp16, int8, or auto for the fastest.")
]
Fp16 = Annotated[bool, typer.Option("--fp16", help="The same as --precision fp16.")]
Int8 = Annotated[bool, typer.Option("--int8", help="The same as --precision int8.")]
Workspace = Annotated[str | None, _option("SIZE", "The builder's workspace, such as 512MiB.")]
GpuBudget = Annotated[str | None, _option("SIZE", "The limit on GPU memory.")]
HostBudget = Annotated[str | None, _option("SIZE", "The limit on a worker's host memory.")]
Shapes = Annotated[
    list[str] | None,
    _repeatable_option(
        "--shape",
        "INPUT=MIN,OPT,MAX",
        "An input's range, or one shape. Name it again for another profile.",
    ),
]
Multiples = Annotated[
    list[str] | None,
    _repeatable_option(
        "--multiple-of", "INPUT=1x1x32x32", "Each axis is a multiple of this number."
    ),
]
Samples = Annotated[
    list[str] | None,
    _repeatable_option("--sample", "PATH", "An image, .wav, .npy, .npz or a folder of them."),
]
Calibrate = Annotated[
    list[str] | None,
    _repeatable_option("--calibrate", "PATH", "Inputs for INT8 calibration. Default: the samples."),
]
Task = Annotated[
    str | None, _option("NAME", "classify, detect, segment, embed or tensor. Default: inferred.")
]
MinAgreement = Annotated[
    str | None, _option("0.95", "How much of the original model's answer the engine must keep.")
]
Reference = Annotated[
    str | None, _option("FLOAT.onnx", "The float model to compare a quantised one with.")
]
Values = Annotated[
    list[str] | None,
    _repeatable_option("--value", "INPUT=NUMBER", "Fill an input with this number in every test."),
]
Allow = Annotated[
    list[str] | None,
    _repeatable_option("--allow", "REPAIR", "static-profiles, fp32 or weight-streaming."),
]
Accept = Annotated[
    list[str] | None, _repeatable_option("--accept", "CODE", "Make this error a warning.")
]
Settings = Annotated[
    list[str] | None,
    _repeatable_option(
        "--set", "KEY=VALUE", "Any other key of a model's config, such as tolerance.rtol=0.1."
    ),
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show the workers' whole log.")]

Format = Annotated[
    str,
    typer.Option(
        "--format",
        metavar="NAME",
        help="plan (the default), or ultralytics for a file that YOLO() loads.",
        show_default=False,
    ),
]
EngineFormat = Literal["plan", "ultralytics"]

_FLAGS = {"shapes": "--shape", "samples": "--sample"}
_LIST_KEYS = ("accept", "allow", "samples", "calibrate", "plugins", "fp32_layers")


@dataclass(frozen=True)
class ModelFlags:
    """The flags that describe a model. A command gets them all through `with_model_flags`."""

    precision: Precision = None
    fp16: Fp16 = False
    int8: Int8 = False
    workspace: Workspace = None
    gpu_budget: GpuBudget = None
    host_budget: HostBudget = None
    shapes: Shapes = None
    multiple_of: Multiples = None
    samples: Samples = None
    calibrate: Calibrate = None
    task: Task = None
    min_agreement: MinAgreement = None
    reference: Reference = None
    values: Values = None
    allow: Allow = None
    accept: Accept = None
    settings: Settings = None

    def spec(self, onnx: Path | None) -> ModelSpec:
        given = dict(vars(self))
        named, fp16, int8 = (given.pop(name) for name in ("precision", "fp16", "int8"))
        return make_spec(onnx, precision=choose_precision(named, fp16=fp16, int8=int8), **given)


def with_model_flags(*, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Show Typer one option for each field, in place of the command's `model_flags` parameter."""
    options = {
        name: option
        for name, option in inspect.signature(ModelFlags).parameters.items()
        if name not in without
    }

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            model_flags = ModelFlags(**{name: given.pop(name) for name in options})
            command(model_flags=model_flags, **given)

        return declare_flags(run, options.values(), in_place_of="model_flags")

    return decorate


class _BackendFlag(Strict):
    backend: Annotated[BackendChoice, AnyCase]


class _FormatFlag(Strict):
    format: Annotated[EngineFormat, AnyCase]


def parse_backend(name: str) -> BackendChoice:
    return validate(_BackendFlag, {"backend": name}, where=lambda _: "--backend").backend


def parse_format(name: str) -> EngineFormat:
    return validate(_FormatFlag, {"format": name}, where=lambda _: "--format").format


def choose_precision(named: str | None, *, fp16: bool, int8: bool) -> str | None:
    """Combine --precision with its short forms. Both of those mean INT8, as in trtexec."""
    short = "int8" if int8 else "fp16" if fp16 else None
    if short and named is not None and named.strip().lower() != short:
        message = f"--{short} and --precision {named} ask for different precisions."
        raise Failure(error("bad-spec", message, "Give only one of them."))
    return short or named


def make_spec(
    onnx: Path | None,
    *,
    shapes: list[str] | None = None,
    multiple_of: list[str] | None = None,
    values: list[str] | None = None,
    settings: list[str] | None = None,
    **plain: object,
) -> ModelSpec:
    """Validate the flags and return the spec. The values in `plain` need no conversion."""
    profiles: list[dict[str, str]] = []
    for name, value in _name_value_pairs("--shape", shapes):
        profile = next((each for each in profiles if name not in each), None)
        if profile is None:
            profiles.append(profile := {})
        profile[name] = value
    flags = plain | {
        "shapes": profiles,
        "multiple_of": dict(_name_value_pairs("--multiple-of", multiple_of)),
        "value": dict(_name_value_pairs("--value", values)),
    }
    given = {key: value for key, value in flags.items() if value not in (None, [], {})}

    def where(location: Location) -> str:
        key = str(location[0]) if location else ""
        if key not in given:
            return dotted(location)
        names = [part for part in location[1:] if isinstance(part, str)]
        return " ".join([_FLAGS.get(key, f"--{key.replace('_', '-')}"), *names])

    return validate(
        ModelSpec, {"onnx": onnx} | parse_settings(settings, given) | given, where=where
    )


def _name_value_pairs(flag: str, values: list[str] | None) -> list[tuple[str, str]]:
    pairs = [value.rpartition("=")[::2] for value in values or ()]
    for (name, _), value in zip(pairs, values or (), strict=True):
        if not name:
            message = f"{flag} {value} doesn't name an input."
            raise Failure(error("bad-spec", message, f"Write {flag} INPUT={value.lstrip('=')}."))
    return pairs


def parse_settings(settings: list[str] | None, flags: Collection[str] = ()) -> dict[str, Any]:
    """Turn the values of --set into config keys. `flags` are keys that other flags have set."""
    if not settings:
        return {}
    import yaml

    data: dict[str, Any] = {}
    for setting in settings:
        path, equals, text = setting.partition("=")
        *parents, last = path.split(".")
        try:
            # Every value stays text, as in the config file, so that 0x10 is still a shape.
            # A leading * is a wildcard in a layer's name, and never YAML's alias.
            value = text if text.startswith("*") else yaml.load(text, yaml.BaseLoader)
            place = data
            if path in _LIST_KEYS and value:
                value = [*data.pop(path, ()), *(value if isinstance(value, list) else [value])]
            for parent in parents:
                place = place.setdefault(parent, {})
            if not equals or last in place or path.split(".")[0] in flags:
                raise TypeError
            place[last] = value
        except (yaml.YAMLError, TypeError, AttributeError):
            fix = "Write each key once, as KEY=VALUE, with the value as the config file has it."
            raise Failure(error("bad-spec", f"--set {setting} can't be used.", fix)) from None
    return data
