"""Parses durations such as `15m` and `1h30m`."""

import re
from typing import Annotated

from pydantic import PlainValidator, WithJsonSchema

_UNITS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)\s*(ms|sec|min|[smhd])\s*", re.A)
_MAX_SECONDS = 3650 * _UNITS["d"]


def parse_duration(value: object) -> float:
    """Return the duration in seconds. A number without a unit is seconds."""
    text = str(value).strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?(e-?\d+)?", text, re.A):
        seconds = float(text)
    elif text and not _PART.sub("", text):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
    else:
        raise ValueError(f"{value!r} is not a duration: write it as 30s, 15m or 1h30m")
    if not 0 < seconds <= _MAX_SECONDS:
        raise ValueError(f"{value} is out of range: a duration is above 0 and at most 3650d")
    return seconds


Duration = Annotated[
    float,
    PlainValidator(parse_duration),
    WithJsonSchema({"type": ["string", "number"], "examples": ["15m"]}),
]


def format_latency(seconds: float) -> str:
    """Write a latency in milliseconds, with three digits and no exponent."""
    return f"{float(f'{1000 * seconds:.3g}'):g} ms"
