"""What the daemon has seen of a model and of the machine. Only traffic survives a restart."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from trt_agent.findings import Blame, Finding, blame_of, error, errors
from trt_agent.hashing import Signature
from trt_agent.report import Latency, Platform
from trt_agent.spec.config import ModelEntry
from trt_agent.store.records import BuildRecord, EngineRecord
from trt_agent.store.traffic import EngineTraffic

CheckOutcome = Literal["passed", "failed", "skipped"]

RECHECK_SECONDS = 60.0
"""How soon to repeat a check that said nothing about the engine."""
_FAILS_A_CHECK = (Blame.MACHINE, Blame.PLATFORM, Blame.FILE, Blame.ENGINE)


@dataclass(frozen=True)
class Clock:
    wall: float
    """Unix time, for records. It jumps when a board with no battery finds the network."""
    uptime: float
    """Seconds since the daemon started, for everything else."""


@dataclass(frozen=True)
class HealthResult:
    """The result of one health check."""

    at: float
    """The uptime when it began."""
    sequence: int
    """The last command before it began."""
    findings: tuple[Finding, ...] = ()
    latency: Latency | None = None
    peak_bytes: int | None = None
    ended_at: float = 0
    platform: Platform | None = None

    @cached_property
    def outcome(self) -> CheckOutcome:
        """An error that doesn't show a fault, such as a lack of memory, skips the check."""
        blame = blame_of(self.findings)
        if blame is Blame.NOBODY:
            return "passed"
        return "failed" if blame in _FAILS_A_CHECK else "skipped"


@dataclass(frozen=True)
class EngineHealth:
    """What is known of one engine."""

    intact: bool
    signature: Signature = None
    """Of its file, when it was last hashed."""
    hashed_at: float = 0
    last_check: HealthResult | None = None
    last_verdict: HealthResult | None = None
    """The last check that wasn't skipped."""


@dataclass(frozen=True)
class BuildProgress:
    """A build that has not finished."""

    record: BuildRecord
    ended_at: float | None = None
    """The uptime when the builder gave its result: `record.engine`, or else `findings`."""
    findings: tuple[Finding, ...] = ()
    platform: str | None = None
    """Its `Observed.build_platform`."""
    cancelled: bool = False
    holds_units: bool = False
    """The builder has yet to start the units that it stopped."""


@dataclass(frozen=True)
class DeliveryResult:
    mark: str
    sequence: int
    """The last command before it ended. A later one lets a failed delivery be tried again."""
    ended_at: float
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Observed:
    entry: ModelEntry
    engines: Mapping[str, EngineRecord]
    health: Mapping[str, EngineHealth]
    platform: Platform | None
    platform_findings: tuple[Finding, ...]
    """Why there is no platform. Empty until the daemon has looked."""
    spec_is_read: bool
    """False until the spec's files have been read, and while they can't be."""
    builds: tuple[BuildProgress, ...] = ()
    file_changed: bool = False
    """The active engine's file was touched, or has not been hashed yet."""
    fallback_changed: bool = False
    """The same for the fallback's file."""
    check_requested_at: float = -1
    delivering: bool = False
    delivery: DeliveryResult | None = None
    units_stopped: bool = False
    traffic: Mapping[str, EngineTraffic] = field(default_factory=dict)

    @property
    def platform_is_known(self) -> bool:
        return bool(self.platform or self.platform_findings)

    @property
    def build_platform(self) -> str:
        """Name where a build would run, so that a failure elsewhere doesn't count against it."""
        if self.platform is None:
            return "no TensorRT or no GPU"
        if version_mismatch(self.entry.tensorrt_version, self.platform):
            return f"{self.platform.identity}, which is not the application's"
        if self.entry.allow_build is False:
            return f"{self.platform.identity}, where building is forbidden"
        return self.platform.identity

    def last_check(self, engine: str) -> HealthResult | None:
        return self.health[engine].last_check if engine in self.health else None

    def faults(self, engine: str | None) -> tuple[Finding, ...]:
        """Return every known reason why an engine can't serve here."""
        if engine is None or engine not in self.engines:
            return ()
        verdict = self.health[engine].last_verdict if engine in self.health else None
        failed = errors(verdict.findings) if verdict and verdict.outcome == "failed" else ()
        return self.static_faults(self.engines[engine]) or failed

    def blame(self, engine: str | None) -> Blame:
        return blame_of(self.faults(engine))

    def needs_rebuild(self, engine: str | None) -> bool:
        """Return True if an engine is unusable, and building its source again would cure that."""
        return self.blame(engine) in (Blame.FILE, Blame.PLATFORM)

    def static_faults(self, engine: EngineRecord) -> tuple[Finding, ...]:
        """Return the faults that show without inference."""
        if engine.id in self.health and not self.health[engine.id].intact:
            message = f"The file of engine {engine.id} is missing, or changed after it was proved."
            return (error("engine-corrupt", message, "Check the disk, and what writes to it."),)
        version, here = self.entry.tensorrt_version, self.platform
        if wrong_version := version_mismatch(version, engine.platform):
            return wrong_version
        if here is None:
            return (
                self.platform_findings if blame_of(self.platform_findings) is Blame.MACHINE else ()
            )
        # If this machine has another version than the application, the engine is still right.
        if engine.platform.identity == here.identity or version_mismatch(version, here):
            return ()
        same = (engine.platform.backend, engine.platform.version) == (here.backend, here.version)
        code = "engine-device-mismatch" if same else "engine-version-mismatch"
        message = f"Engine {engine.id} is for {engine.platform.identity}, not {here.identity}."
        return (error(code, message, "Build it again. The daemon does so for an active engine."),)

    def delivery_mark(self, engine: str) -> str:
        """Return what `Status.delivered` holds once this engine has been delivered."""
        places = (self.entry.delivery.triton, self.entry.delivery.ultralytics)
        return " ".join([engine, *map(str, filter(None, places))])


def version_mismatch(wanted: str | None, platform: Platform) -> tuple[Finding, ...]:
    """Compare a platform with a model's `tensorrt_version`, part by part."""
    if wanted is None or f"{platform.version}.".startswith(f"{wanted}."):
        return ()
    message = f"The application reads engines of TensorRT {wanted}, and this is {platform.version}."
    fix = (
        f"Run the daemon with TensorRT {wanted}. If the application is in a container, run the "
        "daemon as a sidecar from the same image: see docs/containers.md."
    )
    return (error("engine-version-mismatch", message, fix),)
