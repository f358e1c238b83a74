"""Rewrites the settings that a finding's fix names into the form that a command accepts.

Code below the CLI doesn't know which command is running. So a fix names a setting by its config
key, in backticks: `samples`, `precision: fp16`, `tolerance.rtol: 0.1`, `allow: [fp32, no-tiling]`
or `shapes: x=MIN,OPT,MAX`. Two more are not config keys: `verify: false` and `verbose`. Anything
else in backticks is left as it is.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from shlex import quote
from typing import Any, get_args

from trt_agent.spec.model import BuildSpec, ModelSpec, PortableSpec, Tiling
from trt_agent.spec.sizes import BadSize, MiB, parse_size

_SPAN = re.compile(r"`(?P<key>[a-z0-9_.]+)(?:: (?P<value>[^`]+))?`|`[^`]*`")
_INPUT_AND_SHAPES = re.compile(r"(.+?)=([\w,]+)(?:,? +|$)", re.S)

_MODEL_KEYS = frozenset(ModelSpec.model_fields)
_RUN_KEYS = frozenset({"backend", "verify", "verbose"})
_DAEMON_KEYS = frozenset({"stop_units", "delivery", "tensorrt_version", "reserve", "reclaim_unit"})
_UPLOADED_KEYS = ("onnx", "reference", "samples", "calibrate")
_PER_INPUT_KEYS = ("shapes", "multiple_of", "value")
# An engine that is already built can't be changed by these.
_BUILDER_KEYS = frozenset(BuildSpec.model_fields) - {"precision", "gpu_budget", "dla_core"} | {
    "calibration_cache",
    "calibrate",
}
_FLAGS = {
    "onnx": "--onnx",
    "backend": "--backend",
    "precision": "--precision",
    "workspace": "--workspace",
    "gpu_budget": "--gpu-budget",
    "host_budget": "--host-budget",
    "shapes": "--shape",
    "multiple_of": "--multiple-of",
    "samples": "--sample",
    "calibrate": "--calibrate",
    "task": "--task",
    "min_agreement": "--min-agreement",
    "reference": "--reference",
    "value": "--value",
    "allow": "--allow",
    "accept": "--accept",
}
_SWITCHES = {"verify": "--no-verify", "verbose": "--verbose"}
_PUBLISH_FLAGS = {
    "pull.plain_http": "--plain-http",
    "pull.ca_file": "--ca-file",
    "pull.credentials_file": "--credentials-file",
}
_PLACEHOLDERS = {
    "tolerance": ".KEY=VALUE",
    "preprocess": ".KEY=VALUE",
    "multiple_of": ".INPUT=SHAPE",
    "value": ".INPUT=NUMBER",
    "reference": "=FLOAT.onnx",
    "samples": "=PATH",
    "calibrate": "=PATH",
    "plugins": "=LIBRARY.so",
    "calibration_cache": "=FILE",
    "accept": "=CODE",
}
_TRTEXEC_FLAGS = {
    "onnx": "--onnx",
    "workspace": "--memPoolSize=workspace:MIB",
    "shapes": "--minShapes/--optShapes/--maxShapes",
    "precision": "--fp16/--int8",
    "optimization_level": "--builderOptimizationLevel",
    "tiling_level": "--tilingOptimizationLevel",
    "tf32": "--noTF32",
    "strongly_typed": "--stronglyTyped",
    "fp32_layers": "--layerPrecisions",
    "input_types": "--inputIOFormats",
    "output_types": "--outputIOFormats",
    "dla_core": "--useDLACore",
    "gpu_fallback": "--allowGPUFallback",
    "plugins": "--staticPlugins",
    "calibration_cache": "--calib",
    "verify": "--skipInference",
    "verbose": "--verbose",
}


@dataclass(frozen=True)
class Setting:
    """A setting that a fix names. `path` is its key, such as `tolerance.rtol`."""

    path: str
    value: str | None

    @property
    def key(self) -> str:
        return self.path.partition(".")[0]

    @property
    def items(self) -> list[str]:
        """Return the members of a list, or the one value, or nothing."""
        if self.value is None:
            return []
        parsed = _yaml(self.value) if self.value.startswith(("[", '"', "'")) else self.value
        return [str(item) for item in parsed] if isinstance(parsed, list) else [str(parsed)]

    @property
    def per_input(self) -> dict[str, str]:
        """Return the shapes by input name, from `x=1x3 y=1x4` or `{x: 1x3, y: 1x4}`."""
        if self.key not in _PER_INPUT_KEYS or self.value is None:
            return {}
        parsed = _yaml(self.value) if self.value.startswith("{") else None
        if isinstance(parsed, dict):
            return {name: str(shapes) for name, shapes in parsed.items()}
        return dict(pair for item in self.items for pair in _INPUT_AND_SHAPES.findall(item))


def rewrite_fix(fix: str, command: str | None) -> str:
    """Return `fix` with its settings written as `command` takes them.

    For `explain` these are the flags of NVIDIA's trtexec. With no command, or one that only talks
    to a daemon, they are the keys of the config file.
    """
    write = _WRITERS.get(command or "", _as_config)

    def replace(span: re.Match[str]) -> str:
        setting = Setting(span["key"] or "", span["value"])
        if command == "publish":
            return _PUBLISH_FLAGS.get(setting.path, span[0])
        if setting.key not in _MODEL_KEYS | _RUN_KEYS | _DAEMON_KEYS:
            return span[0]
        if fix.startswith(" key", span.end()):  # "Remove its `onnx` key" is about a file.
            return span[0]
        if setting.key in _DAEMON_KEYS:
            says_where = write is _as_config or fix.startswith(" in ", span.end())
            return span[0] if says_where else _in_device_config(setting)
        return write(setting)

    return (
        _SPAN.sub(replace, fix)
        .replace("Set --set ", "Use --set ")
        .replace(" set --set ", " use --set ")
    )


def rewrite_fixes(data: Any, command: str | None) -> Any:
    """Return JSON data with `rewrite_fix` applied to every finding in it, at any depth."""
    if isinstance(data, list | tuple):
        return [rewrite_fixes(item, command) for item in data]
    if not isinstance(data, dict):
        return data
    if "severity" in data and isinstance(data.get("fix"), str):
        return data | {"fix": rewrite_fix(data["fix"], command)}
    return {key: rewrite_fixes(value, command) for key, value in data.items()}


def _as_config(setting: Setting) -> str:
    if setting.key in _SWITCHES:
        return _as_build_command(setting)
    value = (
        json.dumps(setting.per_input, ensure_ascii=False) if setting.per_input else setting.value
    )
    return f"`{setting.path}`" if value is None else f"`{setting.path}: {value}`"


def _in_device_config(setting: Setting) -> str:
    return f"{_as_config(setting)} in the device's config"


def _as_flag(setting: Setting) -> str:
    if setting.key in _SWITCHES:
        return _SWITCHES[setting.key]
    if setting.path not in _FLAGS:
        return _as_set_flag(setting)
    flag = _FLAGS[setting.path]
    values = [f"{name}={shapes}" for name, shapes in setting.per_input.items()] or setting.items
    return " ".join(f"{flag} {quote(value)}" for value in values) or flag


def _as_set_flag(setting: Setting) -> str:
    if setting.value is None:
        return f"--set {setting.path}{_PLACEHOLDERS.get(setting.path, '=VALUE')}"
    if not (per_input := setting.per_input):
        return f"--set {quote(f'{setting.path}={setting.value}')}"
    if all(re.fullmatch(r"[^.=]+", name) for name in per_input):
        return " ".join(f"--set {quote(f'{setting.path}.{n}={s}')}" for n, s in per_input.items())
    return f"--set {quote(f'{setting.path}={json.dumps(per_input, ensure_ascii=False)}')}"


def _for_build(setting: Setting) -> str:
    return "the MODEL.onnx argument" if setting.key == "onnx" else _as_flag(setting)


def _as_build_command(setting: Setting) -> str:
    if setting.key == "onnx":
        return "`trt-agent build MODEL.onnx`"
    return f"`trt-agent build {_as_flag(setting)}`"


def _for_verify(setting: Setting) -> str:
    is_for_builder = setting.key in _BUILDER_KEYS or setting.key == "verify"
    return _as_build_command(setting) if is_for_builder else _as_flag(setting)


def _for_deploy(setting: Setting) -> str:
    if setting.key in _SWITCHES:
        return _as_build_command(setting)
    can_be_sent = setting.key in PortableSpec.model_fields or setting.key in _UPLOADED_KEYS
    return _for_build(setting) if can_be_sent else _in_device_config(setting)


def _with_only(keys: tuple[str, ...], setting: Setting) -> str:
    return _for_build(setting) if setting.path in keys else _as_build_command(setting)


def _for_our_trtexec(setting: Setting) -> str:
    if setting.key == "backend":
        return _as_flag(setting)
    return _as_trtexec_flag(setting) or _as_set_flag(setting)


def _for_nvidia_trtexec(setting: Setting) -> str:
    return _as_trtexec_flag(setting) or _as_build_command(setting)


def _as_trtexec_flag(setting: Setting) -> str | None:
    """Return None if trtexec has no flag for the setting."""
    flag, items = _TRTEXEC_FLAGS.get(setting.path), setting.items
    if flag is None or not items:
        return flag
    match setting.key, items[0]:
        case "precision", "fp32":
            return "FP32 (no --fp16, --int8 or --best)"
        case "precision", precision:
            return f"--{precision}" if precision in ("fp16", "int8") else flag
        case ("tf32", "true") | ("strongly_typed" | "gpu_fallback", "false"):
            return f"the default (no {flag})"
        case "tf32" | "strongly_typed" | "gpu_fallback" | "verify" | "verbose", _:
            return flag
        case "shapes", _:
            return _trtexec_shapes(setting.per_input) or flag
        case "workspace", size:
            # Every version of trtexec reads a bare number as MiB. They disagree about units.
            with suppress(BadSize):
                return f"--memPoolSize=workspace:{parse_size(size) / MiB:.10g}"
            return flag
        case "tiling_level", level if level in get_args(Tiling):
            return f"{flag}={get_args(Tiling).index(level)}"
        case "fp32_layers", _:
            layers = ",".join(f"{name}:fp32" for name in items)
            return f"--precisionConstraints=obey {flag}={quote(layers)}"
        case "input_types" | "output_types", _:
            return f"{flag}={quote(','.join(f'{kind}:chw' for kind in items))}"
    return " ".join(f"{flag}={quote(item)}" for item in items)


def _trtexec_shapes(per_input: dict[str, str]) -> str:
    ranges = {name: shapes.split(",") for name, shapes in per_input.items()}
    is_fixed = all(len(shapes) == 1 for shapes in ranges.values())
    flags = ["--shapes"] if is_fixed else ["--minShapes", "--optShapes", "--maxShapes"]
    words = []
    for index, flag in enumerate(flags if ranges else ()):
        pairs = (f"{name}:{shapes[index % len(shapes)]}" for name, shapes in ranges.items())
        words.append(f"{flag}={quote(','.join(pairs))}")
    return " ".join(words)


def _yaml(text: str) -> object:
    """Parse YAML with every value kept as text. Text that is not YAML is returned as it is."""
    import yaml  # Slow to import, and most fixes don't need it.

    try:
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError:
        return text


_WRITERS: dict[str, Callable[[Setting], str]] = {
    "build": _for_build,
    "inspect": _as_build_command,
    "bisect": _for_build,
    "profile": partial(
        _with_only, ("backend", "precision", "shapes", "gpu_budget", "host_budget", "verbose")
    ),
    "verify": _for_verify,
    "deploy": _for_deploy,
    "trtexec": _for_our_trtexec,
    "explain": _for_nvidia_trtexec,
    "demo": partial(_with_only, ("onnx", "backend", "precision", "shapes")),
    "doctor": partial(_with_only, ("backend", "verbose")),
    "selftest": partial(_with_only, ("backend", "verbose")),
}
