"""A model while the daemon runs: its store, its settings and what has been observed of it."""

import threading
from typing import Literal

from trt_agent.daemon.model_metrics import ModelMetrics
from trt_agent.daemon.platform_monitor import PlatformMonitor
from trt_agent.daemon.reconcile import promotion, rollback
from trt_agent.daemon.reconcile.observed import (
    DeliveryResult,
    EngineHealth,
    HealthResult,
    Observed,
)
from trt_agent.daemon.releases.channel import PullStatus
from trt_agent.daemon.traffic.tally import TrafficTally
from trt_agent.findings import Finding, warning
from trt_agent.hashing import signature
from trt_agent.spec.config import ModelEntry
from trt_agent.store.events import Event
from trt_agent.store.model_store import ModelStore
from trt_agent.store.records import Upload
from trt_agent.store.state import State

HealthState = Literal["healthy", "unhealthy", "unknown"]


class ManagedModel:
    """Change it under the daemon's lock. Values are replaced on change, so reading takes none."""

    def __init__(
        self,
        store: ModelStore,
        entry: ModelEntry,
        platform: PlatformMonitor,
        metrics: ModelMetrics,
        traffic: TrafficTally,
    ) -> None:
        self.name = store.name
        self.store = store
        self.entry = entry
        self.metrics = metrics
        self.traffic = traffic
        self.misfit: tuple[Finding, ...] = ()
        """Set while the engines don't fit in memory, if they didn't when this model's went live."""
        self.health: dict[str, EngineHealth] = {}
        self.last_success: float | None = None
        """The Unix time of the last health check that passed."""
        self.check_requested_at = -1.0
        self.pull = PullStatus()
        self.delivery: DeliveryResult | None = None
        self.spec_findings: tuple[Finding, ...] | None = None
        """Why the spec's files can't be read. None until the daemon has tried."""
        self.spec_lock = threading.Lock()
        """Held while the spec's files are read, which can take a minute."""
        self.error: tuple[Finding, ...] = ()
        """Why the reconciler's last action failed, such as a read-only disk."""
        self.error_at = 0.0
        self._platform = platform

    def observe(self) -> Observed:
        """Return what is known in memory. The reconciler adds its tasks and the builds."""
        platform, findings = self._platform.current
        return Observed(
            entry=self.entry,
            engines=self.store.engines,
            health=self.health,
            platform=platform,
            platform_findings=findings,
            spec_is_read=self.spec_findings == (),
            check_requested_at=self.check_requested_at,
            delivery=self.delivery,
            traffic=self.traffic.engines,
        )

    def file_changed(self) -> bool:
        active = self.store.state.status.active
        if active is None or self.needs_hashing(active):
            return True
        return self.health[active].intact and not self.store.is_published(active)

    def needs_hashing(self, engine: str) -> bool:
        known = self.health.get(engine)
        return known is None or signature(self.store.path(engine)) != known.signature

    def set_health(self, engine: str, health: EngineHealth) -> None:
        kept = {key: each for key, each in self.health.items() if key in self.store.engines}
        self.health = kept | {engine: health}

    def discard(self, engine: str | None) -> None:
        if engine:
            self.store.remove(engine, damaged=True)

    def save(self, state: State, event: Event | None = None, upload: Upload | None = None) -> None:
        """Store a new state, and add `event` and any change of the hold to the history."""
        before, hold = self.store.state, state.hold
        if state != before or upload or self.store.unmigrated:
            self.store.save(state, upload)
        events = [event] if event else []
        engine = state.pending_switch.engine if state.pending_switch else state.status.active
        if hold and hold != before.hold:
            held = Event(at=hold.at, action="hold", engine=engine, by=hold.by, reason=hold.summary)
            events.insert(0, held)
        elif before.hold and not hold and (author := event or state.pending_switch):
            events.insert(
                0, Event(at=author.at, action="release", by=author.by, reason=author.reason)
            )
        self.store.events.add(*events)

    @property
    def last_pass(self) -> HealthResult | None:
        """Return the active engine's last health check, if it passed."""
        known = self.health.get(self.store.state.status.active or "")
        verdict = known.last_verdict if known else None
        return verdict if verdict and verdict.outcome == "passed" else None

    def health_state(self, uptime: float) -> HealthState:
        if self.observe().faults(self.store.state.status.active):
            return "unhealthy"
        passed = self.last_pass
        is_fresh = passed and uptime - passed.ended_at <= self.entry.health.proof_lasts
        return "healthy" if is_fresh else "unknown"

    @property
    def ready(self) -> bool:
        """Return True if the application may load the active file."""
        state, observed = self.store.state, self.observe()
        active = state.status.active
        if active is None:
            return self._serves_unknown_file()
        is_checked = active in observed.health and observed.platform_is_known
        return is_checked and not observed.faults(active)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Return all that is wrong or notable now. Each goes when it stops being true."""
        state, observed = self.store.state, self.observe()
        status = state.status
        last = observed.last_check(status.active or "")
        found = [
            *rollback.device_fault(status, observed),
            *observed.faults(status.active),
            *self.error,
            *rollback.notices(state),
            *promotion.delivery_findings(state, observed),
            *rollback.traffic_warnings(status, observed),
            *self.misfit,
            *(self.spec_findings or ()),
            *(self.pull.findings or ()),
            *self.entry.delivery.notes,
            *(last.findings if last and last.outcome != "failed" else ()),
        ]
        if not status.active and self._serves_unknown_file():
            message = "The active file has no record, so it can't be checked. It is left in place."
            found.append(warning("check-skipped", message, "Deploy or rebuild the model."))
        return tuple(dict.fromkeys(found))

    def _serves_unknown_file(self) -> bool:
        return self.store.state.hold is not None and self.store.active_path.exists()
