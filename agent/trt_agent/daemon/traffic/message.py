"""The datagram that an application sends. It is public: see docs/client.md."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, model_validator

from trt_agent.findings import Frozen
from trt_agent.printable import printable
from trt_agent.store.records import Id

MAX_MESSAGE_BYTES = 64 << 10
_MAX_ERROR_LENGTH = 200

LoadState = Literal["loading", "loaded", "failed", "out-of-memory", "closed"]
_Count = Annotated[int, Field(ge=0, lt=1 << 40)]


def _one_short_line(text: str) -> str:
    return printable(" ".join(text.split())[:_MAX_ERROR_LENGTH])


class TrafficMessage(Frozen):
    """The state of one load of one engine, and its calls since the sender's last message."""

    model: str
    engine: Id
    load: Annotated[str, Field(max_length=64)] = ""
    """Tells this load from every other. A sender that reports only calls may leave it out."""
    state: LoadState = "loaded"
    calls: _Count = 0
    errors: _Count = 0
    latency_us: tuple[tuple[_Count, _Count], ...] = ()
    """Pairs of a time in microseconds, and how many calls took that long."""
    error: Annotated[str, AfterValidator(_one_short_line)] = ""

    @model_validator(mode="after")
    def _counts_agree(self) -> "TrafficMessage":
        if max(self.errors, sum(count for _, count in self.latency_us)) > self.calls:
            raise ValueError("it has more errors or more latencies than calls")
        return self
