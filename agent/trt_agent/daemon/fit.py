"""Adds up the memory that the active engines need to run, and compares it with the board's."""

from collections.abc import Mapping

from trt_agent.device.memory import SystemMemory
from trt_agent.findings import Finding, Frozen, warning
from trt_agent.spec.sizes import format_size
from trt_agent.store.records import EngineRecord

_USABLE_SHARE = 0.9
"""The kernel, CUDA and the application itself need at least the rest."""


class Fit(Frozen):
    """Its JSON is public: add fields, and change none."""

    models: dict[str, int]
    """The bytes that each model's active engine needs."""
    needed_bytes: int
    total_bytes: int | None
    """The board's memory. None if it can't be read."""
    usable_bytes: int | None
    fits: bool

    def warnings(self, newcomer: str | None = None) -> tuple[Finding, ...]:
        """`newcomer` is the engine that has just gone live, if the warning is about that."""
        if self.fits:
            return ()
        start = f"With engine {newcomer}, the" if newcomer else "The"
        message = (
            f"{start} active engines need {format_size(self.needed_bytes)} to run together. "
            f"The board has {format_size(self.total_bytes or 0)}, of which engines can use "
            f"at most {format_size(self.usable_bytes or 0)}."
        )
        fix = "Lower a model's `precision` or largest `shapes`, or don't load all models at once."
        needs = [f"{name}: {format_size(size)}" for name, size in self.models.items()]
        return (warning("engines-do-not-fit", message, fix, needs),)


def memory_to_run(engine: EngineRecord) -> int:
    """Return the most that one copy held on the GPU in the gate, and at least its file's size."""
    memory = engine.report.memory
    held = memory.run.peak_bytes + (memory.resident_weights_bytes or 0) if memory.run else 0
    return max(held, engine.bytes)


def fit_of(active: Mapping[str, EngineRecord | None], memory: SystemMemory | None) -> Fit:
    needs = {name: memory_to_run(engine) for name, engine in active.items() if engine}
    needed, total = sum(needs.values()), memory.total_bytes if memory else None
    usable = total and int(total * _USABLE_SHARE)
    return Fit(
        models=needs,
        needed_bytes=needed,
        total_bytes=total,
        usable_bytes=usable,
        fits=usable is None or needed <= usable,
    )
