"""A message on a pipe: its type's full name, a space, and its JSON, on one line.

A type is imported when it first arrives, so that no worker loads the messages of the other tasks.
"""

import importlib

from trt_agent.findings import Frozen


def encode(message: Frozen) -> bytes:
    kind = type(message)
    return f"{kind.__module__}:{kind.__name__} {message.model_dump_json()}\n".encode()


def decode(line: bytes) -> Frozen:
    full_name, _, body = line.partition(b" ")
    module, _, name = full_name.decode().partition(":")
    kind: type[Frozen] = getattr(importlib.import_module(module), name)
    return kind.model_validate_json(body)
