"""The counters and histograms of what has happened to each model since the daemon started."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

from trt_agent.daemon import exposition
from trt_agent.daemon.reconcile.observed import HealthResult
from trt_agent.findings import Finding
from trt_agent.report import Memory, Report, WorkspaceSummary

PREFIX = "trt_agent"

LATENCY_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5)
_DURATION_BUCKETS = (10, 30, 60, 300, 600, 1200, 3600, 14400)


_Metric = TypeVar("_Metric", Counter, Histogram)


class ModelFamily(Generic[_Metric]):
    """A metric with series for each model, and their text.

    A series changes far less often than it is scraped, so its text is written when it changes.
    """

    def __init__(
        self, kind: type[_Metric], name: str, meaning: str, *labels: str, **options: Any
    ) -> None:
        self._labels = ("model", *labels)
        self._metric: _Metric = kind(name, meaning, self._labels, PREFIX, registry=None, **options)
        self._texts: dict[tuple[str, ...], str] = {}
        self._lock = threading.Lock()
        (family,) = self._metric.describe()
        self.name = f"{family.name}_total" if kind is Counter else family.name
        self._heading = exposition.heading(self.name, family.type, meaning)

    @contextmanager
    def changing(self, *values: str) -> Iterator[_Metric]:
        """Yield the series that has these labels, which is made if it is new."""
        labels = dict(zip(self._labels, values, strict=True))
        with self._lock:
            yield (series := self._metric.labels(*values))
            (family,) = series.collect()
            self._texts[values] = "".join(
                exposition.line(
                    each.name, exposition.label_set(**labels, **each.labels), each.value
                )
                for each in family.samples
            )

    def remove(self, model: str) -> None:
        with self._lock:
            for values in [values for values in self._texts if values[0] == model]:
                self._metric.remove(*values)
                del self._texts[values]

    def text(self) -> str:
        with self._lock:
            return self._heading + "".join(self._texts.values())


class EventMetrics:
    """The metric families, which all models share."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        """For the metrics that don't grow with the number of models."""
        self.dropped_messages = Counter(
            "application_dropped_messages",
            "Reports that were malformed, or named no stored engine.",
            namespace=PREFIX,
            registry=self.registry,
        )
        self.builds = ModelFamily(Counter, "builds", "Builds that have ended.", "result")
        self.checks = ModelFamily(Counter, "health_checks", "Health checks.", "result")
        self.findings = ModelFamily(
            Counter, "findings", "Builds and checks that had a finding.", "code"
        )
        self.rollbacks = ModelFamily(Counter, "rollbacks", "Rollbacks.", "reason")
        self.refusals = ModelFamily(
            Counter,
            "allocator_refusals",
            "Allocations that the budget or the device refused.",
            "reason",
        )
        self.latency = ModelFamily(
            Histogram,
            "health_latency_seconds",
            "Timed runs of health inference.",
            buckets=LATENCY_BUCKETS,
        )
        self.duration = ModelFamily(
            Histogram,
            "build_duration_seconds",
            "Builds that ran the builder, whatever their result.",
            buckets=_DURATION_BUCKETS,
        )
        counters = (self.builds, self.checks, self.findings, self.rollbacks, self.refusals)
        self.by_model: tuple[ModelFamily[Any], ...] = (*counters, self.latency, self.duration)

    def for_model(self, name: str) -> "ModelMetrics":
        return ModelMetrics(self, name)


class ModelMetrics:
    """One model's series. They go when the model does."""

    def __init__(self, families: EventMetrics, model: str) -> None:
        self.last_build: tuple[WorkspaceSummary, Memory] | None = None
        self._families, self._model = families, model
        for histogram in (families.latency, families.duration):
            self._observe(histogram, ())  # This makes its series, with nothing in them.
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
        for family in self._families.by_model:
            family.remove(self._model)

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
        self._observe(self._families.duration, (seconds,))
        if report.attempts:
            self.last_build = report.workspace, report.memory.model_copy(update={"timeline": ()})

    def count_run(self, report: Report, latencies: Iterable[float] = ()) -> None:
        self._observe(self._families.latency, latencies)
        for use in filter(None, (report.memory.build, report.memory.run)):
            self._count(self._families.refusals, "budget", use.budget_refusals)
            self._count(self._families.refusals, "device", use.device_failures)

    def _count(self, family: ModelFamily[Counter], label: str, amount: int = 1) -> None:
        with family.changing(self._model, label) as series:
            series.inc(amount)

    def _observe(self, family: ModelFamily[Histogram], values: Iterable[float]) -> None:
        with family.changing(self._model) as series:
            for value in values:
                series.observe(value)
