"""What the application has reported of each engine, kept so that a restart doesn't lose it."""

import logging
from collections.abc import Mapping

from pydantic import Field

from trt_agent.findings import Frozen
from trt_agent.store.layout import Layout, peek, write_record

log = logging.getLogger(__name__)


class CallFigures(Frozen):
    calls: int = 0
    errors: int = 0
    p50_seconds: float | None = None
    p99_seconds: float | None = None

    @property
    def error_rate(self) -> float:
        return self.errors / self.calls if self.calls else 0.0


class EngineTraffic(Frozen):
    """How an engine does in the application. Its JSON is public: add fields, and change none."""

    recent: CallFigures = CallFigures()
    """The calls of the window that ends now. An active engine is judged by them."""
    latest: CallFigures = CallFigures()
    """Its last calls, however long ago they were. Its successor is compared with them."""
    last_error: str = ""
    load_error: str | None = None
    """Why a load failed, unless memory caused it."""
    memory_error: str | None = None
    """Why a load failed for a lack of memory."""
    passes_since_load_error: bool = False
    fruitless_loads: int = 0
    """How many loads, one after another, have ended since a call last passed."""
    loaded_in: int = 0
    """How many processes have the engine loaded."""
    served_seconds: float = 0
    """For how long calls have been passing since its promotion."""


class _TrafficRecord(Frozen):
    engines: dict[str, EngineTraffic] = Field(default_factory=dict)


class TrafficFile:
    """A model's `traffic.json`. Losing it loses only a comparison, so no error is raised."""

    def __init__(self, layout: Layout, model: str) -> None:
        self._path = layout.models / model / "traffic.json"
        self.saved = (peek(_TrafficRecord, self._path) or _TrafficRecord()).engines

    def save(self, engines: Mapping[str, EngineTraffic]) -> None:
        if engines == self.saved:
            return
        try:
            write_record(self._path, _TrafficRecord(engines=dict(engines)))
            self.saved = dict(engines)
        except OSError as problem:
            log.warning("%s can't be written: %s", self._path, problem)
