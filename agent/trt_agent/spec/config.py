"""The daemon's settings. config_file.py reads them from YAML."""

import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from trt_agent.findings import Finding, warning
from trt_agent.spec.durations import Duration, parse_duration
from trt_agent.spec.model import BackendChoice, ModelSpec
from trt_agent.spec.pull import Pull
from trt_agent.spec.sizes import Bytes, GiB, Size
from trt_agent.spec.validation import AnyCase, LocalPath, OneOrMany, Strict

DEFAULT_LISTEN = "127.0.0.1:9410"
DEFAULT_STATE_DIR = "/var/lib/trt-agent"
MODEL_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
_UNIT_TYPES = (".service", ".target", ".socket", ".timer", ".path")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _address(value: object) -> Address:
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]+)):(\d{1,5})", str(value).strip(), re.A)
    if not match or int(match[3]) > 65535:
        raise ValueError(f"{value!r} is not an address: write HOST:PORT, such as {DEFAULT_LISTEN}")
    return Address(match[1] or match[2], int(match[3]))


def model_name(name: str) -> str:
    """Validate a model's name, which is also used in file names and metric labels."""
    if not re.fullmatch(MODEL_NAME, name):
        raise ValueError(
            f"{name!r:.80} can't name a model: "
            "use up to 64 letters, digits, dots, dashes and underscores, starting with no symbol"
        )
    return name


def _unit(name: str) -> str:
    """Return the unit's full name, which is the form that the permission check compares."""
    if not re.fullmatch(r"\w[\w:.@\\-]{0,200}", name, re.A):
        raise ValueError(f"{name!r} is not a systemd unit: write a name such as camera.service")
    return name if name.endswith(_UNIT_TYPES) else f"{name}.service"


def _version(text: str) -> str:
    if not re.fullmatch(r"\d+(\.\d+){1,3}", text, re.A):
        raise ValueError(f"{text!r} is not a TensorRT version: write it as 10.3.0.30")
    return text


def _group(name: object) -> str:
    if not re.fullmatch(r"\d{1,9}|[A-Za-z_][\w.@-]{0,63}", str(name), re.A):
        raise ValueError(f"{name!r:.80} is not a group: write its name or its number")
    return str(name)


def _rate(value: object) -> float:
    """Parse a fraction, or a percentage such as `2%`."""
    text = str(value).strip()
    with suppress(ValueError):
        rate = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if 0 <= rate < 1:
            return rate
    raise ValueError(f"{value!r:.80} is not a rate from 0 to below 1: write 0.02, or 2%")


def _latency(value: object) -> float:
    seconds = parse_duration(value)
    if seconds >= 1 and str(value).strip()[-1].isdigit():
        raise ValueError(f"{value} has no unit: write {value}ms or {value}s")
    return seconds


def _words(command: object) -> object:
    try:
        return shlex.split(command) if isinstance(command, str) else command
    except ValueError:
        raise ValueError(f"{command!r} has an open quote: close it, or write a list") from None


Listen = Annotated[Address, PlainValidator(_address), PlainSerializer(str, when_used="json")]
ModelName = Annotated[str, AfterValidator(model_name)]
Unit = Annotated[str, AfterValidator(_unit)]
# YAML reads a heading with nothing under it as null.
OrEmpty = BeforeValidator(lambda section: {} if section is None else section)


class Health(Strict):
    interval: Duration = 900.0
    timeout: Duration = 600.0
    unknown_after: Duration | None = None

    @property
    def proof_lasts(self) -> float:
        return self.unknown_after or max(3 * self.interval, 60)


class Delivery(Strict):
    """What the daemon does after the active engine changes."""

    triton: LocalPath | None = None
    ultralytics: LocalPath | None = None
    restart_unit: Unit | None = None
    probe: Annotated[tuple[str, ...], BeforeValidator(_words)] = ()
    probe_for: Duration = 30.0

    @property
    def has_steps(self) -> bool:
        return any((self.triton, self.ultralytics, self.restart_unit, self.probe))

    @property
    def notes(self) -> tuple[Finding, ...]:
        """Say what else a delivery needs before it has any effect."""
        if not self.triton or self.restart_unit:
            return ()
        message = "In its default mode, Triton ignores a new version until it is restarted."
        fix = (
            "Start it as `tritonserver --model-control-mode=poll`, or name its unit as "
            "restart_unit under this model's delivery."
        )
        return (warning("delivery-note", message, fix),)


class RollbackLimits(Strict):
    """What a new engine must keep to in the application. A failed load always breaks them."""

    error_rate: Annotated[float, PlainValidator(_rate)] | None = None
    p99: Annotated[float, PlainValidator(_latency)] | None = None
    over: Duration = 300.0
    min_calls: int = Field(100, ge=1, le=100_000)
    new_for: Duration = 24 * 3600.0
    """For how long an engine must serve, until its failures are no longer blamed on it."""


class ModelEntry(ModelSpec):
    """A model in the config file. Without `onnx`, it holds the local keys of an uploaded model."""

    health: Annotated[Health, OrEmpty] = Health()
    tensorrt_version: Annotated[str, AfterValidator(_version)] | None = None
    stop_units: Annotated[tuple[Unit, ...], OneOrMany] = ()
    delivery: Annotated[Delivery, OrEmpty] = Delivery()
    rollback_if: RollbackLimits | None = None
    pull: Pull | None = None
    allow_build: bool | None = None
    """False leaves only packages, of which the engine is for this device."""

    @model_validator(mode="after")
    def _has_one_source(self) -> "ModelEntry":
        if self.onnx and self.pull:
            raise ValueError("it has both onnx and pull: keep one of the two")
        return self

    @property
    def traffic_limits(self) -> RollbackLimits:
        """Return the limits that traffic is measured by, whether or not they lead to a rollback."""
        return self.rollback_if or RollbackLimits()

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec.model_construct(**{k: v for k, v in self if k in ModelSpec.model_fields})


class Tls(Strict):
    cert_file: LocalPath
    key_file: LocalPath


class Limits(Strict):
    upload: Size = Bytes(8 * GiB)
    package: Size = Bytes(16 * GiB)
    queue: int = Field(16, ge=1)
    shape_elements: int = Field(1 << 28, ge=1)


class Config(Strict):
    listen: Listen = _address(DEFAULT_LISTEN)
    tls: Tls | None = None
    state_dir: LocalPath = Path(DEFAULT_STATE_DIR)
    token_file: LocalPath
    backend: Annotated[BackendChoice, AnyCase] = "auto"
    reserve: Size | None = None
    reclaim_unit: Unit | None = None
    application_group: Annotated[str, PlainValidator(_group)] | None = None
    trusted_keys: Annotated[tuple[LocalPath, ...], OneOrMany] = ()
    allow_build: bool = True
    quota: Size = Bytes(8 * GiB)
    device_root: LocalPath = Path("/")
    limits: Annotated[Limits, OrEmpty] = Limits()
    health: Annotated[Health, OrEmpty] = Health()
    models: Annotated[dict[ModelName, Annotated[ModelEntry, OrEmpty]], OrEmpty] = Field(
        default_factory=dict
    )

    @model_validator(mode="before")
    @classmethod
    def _token_in_state_dir(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("token_file") is None:
            return data | {"token_file": f"{data.get('state_dir', DEFAULT_STATE_DIR)}/token"}
        return data

    @model_validator(mode="after")
    def _pull_needs_a_key(self) -> "Config":
        for name, entry in self.models.items():
            if entry.pull and not self.trusted_keys:
                raise ValueError(
                    f"{name} has pull, and no key is trusted: "
                    "name the signer's public key in trusted_keys"
                )
        return self

    def entry(self, name: str) -> ModelEntry:
        """Return a model's keys, with the file's `health` and `allow_build` as their defaults."""
        entry = self.models.get(name) or ModelEntry()
        own = {key: value for key, value in entry.health if key in entry.health.model_fields_set}
        allow_build = self.allow_build if entry.allow_build is None else entry.allow_build
        health = self.health.model_copy(update=own)
        return entry.model_copy(update={"health": health, "allow_build": allow_build})
