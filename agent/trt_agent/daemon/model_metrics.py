"""The counters and histograms of what has happened to each model since the daemon started."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

from trt_agent.daemon.reconcile.observed import HealthResult
from trt_agent.findings import Finding
from trt_agent.report import Memory, Report, WorkspaceSummary

PREFIX = "trt_agent"

LATENCY_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5)
_DURATION_BUCKETS = (10, 30, 60, 300, 600, 1200, 3600, 14400)


class EventMetrics:
    """The metric families, which all models share."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = self.registry = CollectorRegistry()

        def counter(name: str, meaning: str, label: str) -> Counter:
            return Counter(name, meaning, ("model", label), PREFIX, registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(name, meaning, ("model",), PREFIX, registry=registry, buckets=buckets)

        self.builds = counter("builds", "Builds that have ended.", "result")
        self.checks = counter("health_checks", "Health checks.", "result")
        self.findings = counter("findings", "Builds and checks that had a finding.", "code")
        self.rollbacks = counter("rollbacks", "Rollbacks.", "reason")
        self.refusals = counter(
            "allocator_refusals", "Allocations that the budget or the device refused.", "reason"
        )
        self.dropped_messages = Counter(
            "application_dropped_messages",
            "Reports that were malformed, or named no stored engine.",
            namespace=PREFIX,
            registry=registry,
        )
        self.latency = histogram(
            "health_latency_seconds", "Timed runs of health inference.", LATENCY_BUCKETS
        )
        self.duration = histogram(
            "build_duration_seconds",
            "Builds that ran the builder, whatever their result.",
            _DURATION_BUCKETS,
        )

    def for_model(self, name: str) -> "ModelMetrics":
        return ModelMetrics(self, name)


class ModelMetrics:
    """One model's series. They go when the model does."""

    def __init__(self, families: EventMetrics, model: str) -> None:
        self.last_build: tuple[WorkspaceSummary, Memory] | None = None
        self._families, self._model = families, model
        self._series: set[tuple[Counter, str]] = set()
        self._latency = families.latency.labels(model)
        self._duration = families.duration.labels(model)
        # A series that starts at 0 lets an alert see its first increase. Doing so for every finding
        # code would make thousands, so only those that alerts use are here.
        for family, labels in (
            (families.builds, "succeeded failed cancelled"),
            (families.checks, "passed failed skipped"),
            (families.rollbacks, "health delivery traffic request"),
            (families.refusals, "budget device"),
            (families.findings, "workspace-mismatch latency-regression"),
            (families.findings, "device-fault delivery-failed"),
        ):
            for label in labels.split():
                self._count(family, label, 0)

    def remove(self) -> None:
        for family, label in self._series:
            family.remove(self._model, label)
        self._families.latency.remove(self._model)
        self._families.duration.remove(self._model)

    def count_build(self, state: str) -> None:
        self._count(self._families.builds, state)

    def count_rollback(self, cause: str) -> None:
        self._count(self._families.rollbacks, cause)

    def count_check(self, result: HealthResult) -> None:
        self._count(self._families.checks, result.outcome)
        self.count_findings(result.findings)

    def count_findings(self, findings: Iterable[Finding]) -> None:
        for code in {finding.code for finding in findings}:
            self._count(self._families.findings, code)

    def count_builder_run(self, report: Report, seconds: float) -> None:
        self._duration.observe(seconds)
        if report.attempts:
            self.last_build = report.workspace, report.memory.model_copy(update={"timeline": ()})

    def count_run(self, report: Report, latencies: Iterable[float] = ()) -> None:
        for seconds in latencies:
            self._latency.observe(seconds)
        for use in filter(None, (report.memory.build, report.memory.run)):
            self._count(self._families.refusals, "budget", use.budget_refusals)
            self._count(self._families.refusals, "device", use.device_failures)

    def _count(self, family: Counter, label: str, amount: int = 1) -> None:
        self._series.add((family, label))
        family.labels(self._model, label).inc(amount)
