"""A message on a pipe: its type's name, a space, and its JSON, on one line."""

from trt_agent.findings import Frozen
from trt_agent.protocol import calibration, diagnostics, events, model, release, requests
from trt_agent.report import Interface

_TYPES: dict[str, type[Frozen]] = {
    kind.__name__: kind
    for module in (events, release, model, requests, calibration, diagnostics)
    for kind in (Interface, *vars(module).values())
    if isinstance(kind, type(Frozen)) and issubclass(kind, Frozen)
}


def encode(message: Frozen) -> bytes:
    return f"{type(message).__name__} {message.model_dump_json()}\n".encode()


def decode(line: bytes) -> Frozen:
    name, _, body = line.partition(b" ")
    return _TYPES[name.decode()].model_validate_json(body)
