"""Parts of fixes that depend on the situation. Each is None where it could not help.

A fix names a setting by its config key in backticks, and never by a command-line flag.
"""

from trt_agent.protocol.model import Machine
from trt_agent.spec.model import ModelSpec, Precision, Repair


def one_of(*options: str | None) -> str:
    """Join the options that apply into one sentence."""
    *first, last = filter(None, options)
    sentence = ", ".join([*first, f"or {last}"]) if first else last
    return f"{sentence[0].upper()}{sentence[1:]}."


def allow(spec: ModelSpec, repair: Repair) -> str | None:
    return None if repair in spec.allow else f"set `allow: {repair}`"


def accept(spec: ModelSpec, code: str) -> str | None:
    return None if code in spec.accept else f"set `accept: {code}`"


def allow_fp32(spec: ModelSpec, precision: Precision) -> str | None:
    return None if precision == "fp32" or spec.precision == "auto" else allow(spec, "fp32")


def allow_streaming(spec: ModelSpec, machine: Machine) -> str | None:
    is_possible = machine.capabilities.weight_streaming and not spec.calibration_cache
    return allow(spec, "weight-streaming") if is_possible else None


def lower_precision(spec: ModelSpec) -> str | None:
    return "set `precision: fp16`" if spec.precision == "fp32" else None


def smaller_shapes(spec: ModelSpec) -> str | None:
    return "lower the max of `shapes`" if spec.shapes else None
