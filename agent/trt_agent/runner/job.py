"""What the pipeline is given besides a spec, and what it gives back."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from trt_agent.report import Calibration, MemorySample, Platform, Report
from trt_agent.spec.model import BackendChoice


def _ignore(*_: object) -> None:
    pass


@dataclass(frozen=True)
class Job:
    """Where the pipeline works, and how its caller watches and stops it."""

    folder: Path
    """An empty folder that the caller deletes. It is on the engine's file system, for renames."""
    backend: BackendChoice = "auto"
    reserve: int | None = None
    """Bytes of memory to leave to the application. None derives it from the machine."""
    cancel: threading.Event = field(default_factory=threading.Event)
    on_progress: Callable[[str, float | None], None] = _ignore
    """Called with the phase and, if it is known, the fraction of it that is done."""
    on_log: Callable[[str], int | None] = _ignore
    """Takes each line of the log. Returns the line's number in the kept file, if it is kept."""
    on_memory: Callable[[MemorySample], None] = _ignore
    """Called about once a second while a worker runs."""
    reclaim: Callable[[], None] = _ignore
    """Asks the system to free memory, before a retry."""
    verbose: bool = False


@dataclass(frozen=True)
class Known:
    """What earlier jobs learned. The pipeline reads these paths and never writes to them."""

    active: Report | None = None
    """The report of the engine in use, whose interface and latency the new one is compared with."""
    earlier: Report | None = None
    """The report of the last good build. Its recipe is tried first if its key is the same."""
    references: Path | None = None
    timing_cache: Callable[[Platform], Path | None] = _ignore
    active_engine: Path | None = None
    """The file of the engine in use. The new engine's answers are compared with its answers."""
    restoring: bool = False
    """This build repeats the source of `earlier`, so it is held to the limits that that passed."""
    calibration: Calibration | None = None
    """INT8 scales to build with, whatever has become of the inputs that they came from."""


@dataclass(frozen=True)
class Outcome:
    """A report and what was learned. The paths are in the job's folder, for the caller to keep."""

    report: Report
    engine: Path | None = None
    """None if the report's status is failed."""
    references: Path | None = None
    """A flat folder of small files."""
    timing_cache: Path | None = None
    """It can be used for every model on the report's platform."""
    latencies: tuple[float, ...] = ()
    """The seconds that each timed run took."""
    graph_files: tuple[Path, ...] = ()
    """The graph that the builder was given, then its weights, if they were to be saved."""
