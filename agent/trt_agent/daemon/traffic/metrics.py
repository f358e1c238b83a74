"""The metrics of real traffic, by model and engine. An engine's series go when the engine does."""

from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from trt_agent.daemon.model import ManagedModel
from trt_agent.daemon.model_metrics import LATENCY_BUCKETS, PREFIX
from trt_agent.daemon.traffic.calls import Calls

_NAME = f"{PREFIX}_application"
_LABELS = ("model", "engine")


def traffic_metrics(models: Iterable[ManagedModel]) -> list[Metric]:
    calls = CounterMetricFamily(f"{_NAME}_calls", "Calls of the application.", labels=_LABELS)
    errors = CounterMetricFamily(f"{_NAME}_errors", "Calls that failed.", labels=_LABELS)
    failed_loads = CounterMetricFamily(
        f"{_NAME}_failed_loads", "Loads that failed.", labels=(*_LABELS, "reason")
    )
    latency = HistogramMetricFamily(
        f"{_NAME}_latency_seconds", "Times of the application's calls.", labels=_LABELS
    )
    loaded = GaugeMetricFamily(
        f"{_NAME}_engine_loaded", "Processes that have the engine loaded.", labels=_LABELS
    )
    for model in models:
        recent = model.traffic.engines
        for engine, totals in model.traffic.totals().items():
            labels = (model.name, engine)
            calls.add_metric(labels, totals.calls.count)
            errors.add_metric(labels, totals.calls.errors)
            failed_loads.add_metric((*labels, "error"), totals.failed_loads["failed"])
            failed_loads.add_metric((*labels, "memory"), totals.failed_loads["out-of-memory"])
            latency.add_metric(labels, *_histogram(totals.calls))
            loaded.add_metric(labels, recent[engine].loaded_in if engine in recent else 0)
    return [calls, errors, failed_loads, latency, loaded]


def _histogram(calls: Calls) -> tuple[list[tuple[str, float]], float]:
    """Return the cumulative buckets, and the sum in seconds."""
    times = calls.microseconds.items()
    buckets = [
        (str(bound), float(sum(count for time, count in times if time / 1e6 <= bound)))
        for bound in LATENCY_BUCKETS
    ]
    seconds = sum(time * count for time, count in times) / 1e6
    return [*buckets, ("+Inf", calls.microseconds.total())], seconds
