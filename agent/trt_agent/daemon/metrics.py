"""The gauges of /metrics. They are read from memory, so a scrape waits for nothing."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import get_args

from prometheus_client import Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from trt_agent import __version__
from trt_agent.daemon import exposition
from trt_agent.daemon.daemon import Daemon
from trt_agent.daemon.fit import memory_to_run
from trt_agent.daemon.model import HealthState, ManagedModel
from trt_agent.daemon.model_metrics import PREFIX
from trt_agent.daemon.reconcile.rebuild import spec_failure
from trt_agent.daemon.traffic.metrics import traffic_metrics
from trt_agent.findings import errors
from trt_agent.report import Memory, WorkspaceSummary

# docs/metrics.md is kept in step with these by a test.
GAUGES = {
    "info": "The versions of the agent, the backend and the board.",
    "config_last_reload_successful": "Whether the config file is the one in force.",
    "builds_queued": "Builds that wait.",
    "model_state": "1 for the state that the model is in.",
    "model_ready": "Whether the model has an active engine that isn't unhealthy.",
    "model_held": "Whether the model's spec is kept from going live.",
    "model_hold_info": "What caused the hold.",
    "model_bad_engines": "Engines that were rolled back, by cause.",
    "model_build_failed": "Set while a failed build is not tried again, or not yet.",
    "release_info": "The package and the release that the active engine came in.",
    "release_up_to_date": "Whether the active engine is of the newest release in the channel.",
    "pull_success": "Whether the last poll of the channel, and any download, succeeded.",
    "pull_failure_info": "Why it did not.",
    "pull_last_success_timestamp_seconds": "When a poll last succeeded.",
    "engine_info": "How the active engine was built.",
    "engine_size_bytes": "Size of the active engine.",
    "engine_memory_bytes": "Memory that the active engine needs to run.",
    "engine_latency_seconds": "Median latency of the active engine when it was verified.",
    "engine_agreement_ratio": "How much of the original model's answer the active engine keeps.",
    "health_last_success_timestamp_seconds": "When health inference last passed.",
    "health_last_latency_seconds": "Median latency of the last health inference that passed.",
    "build_running": "Whether the model is being built.",
    "build_last_success": "Whether the last build that wasn't cancelled succeeded.",
    "workspace_requested_bytes": "Workspace that the last build asked for.",
    "workspace_effective_bytes": "Workspace limit that the last build really had.",
    "allocator_peak_bytes": "Most GPU memory held through the allocator.",
    "build_host_peak_bytes": "Most anonymous memory that a worker of the last build held.",
    "memory_total_bytes": "The machine's memory.",
    "memory_available_bytes": "Memory that can be had without swapping.",
    "swap_free_bytes": "Free swap.",
    "cma_free_bytes": "Free memory of the contiguous area.",
    "nvmap_used_bytes": "Memory that NvMap has given out.",
    "disk_free_bytes": "Free space on the state folder's disk.",
    "disk_total_bytes": "Size of the state folder's disk.",
    "temperature_celsius": "Temperature of a thermal zone.",
    "power_watts": "Power on a rail. Rails overlap.",
    "power_mode_info": "The board's power mode.",
    "clock_hertz": "A clock's present frequency.",
    "gpu_utilization_ratio": "GPU load, from 0 to 1.",
    "collector_success": "Whether a source of readings answered.",
}
_NAMES = {name: f"{PREFIX}_{name}" for name in GAUGES}
_HEALTH_STATES = get_args(HealthState)
_label_set = lru_cache(maxsize=2048)(exposition.label_set)  # A model's gauges have about seven.


class _Scrape:
    """Gathers the lines of each gauge. All that it adds have the labels that it was made with."""

    def __init__(self, lines: dict[str, list[str]] | None = None, **labels: str) -> None:
        self._lines = defaultdict(list) if lines is None else lines
        self._labels, self._plain = labels, _label_set(**labels)

    def of_model(self, name: str) -> "_Scrape":
        return _Scrape(self._lines, model=name)

    def text(self) -> str:
        return "".join(
            exposition.heading(_NAMES[name], "gauge", GAUGES[name]) + "".join(lines)
            for name, lines in self._lines.items()
        )

    def add(self, name: str, value: float | None, /, **labels: str) -> None:
        """Add a gauge's sample. A reading that the machine lacks is left out."""
        if value is not None:
            label_set = _label_set(**self._labels, **labels) if labels else self._plain
            self._lines[name].append(exposition.line(_NAMES[name], label_set, value))

    def add_each(self, name: str, label: str, values: Mapping[str, float]) -> None:
        for key, value in values.items():
            self.add(name, value, **{label: key})


class Metrics:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon, self._events = daemon, daemon.context.metrics
        self._events.registry.register(_Totals(daemon))
        ProcessCollector(registry=self._events.registry)

    def text(self) -> bytes:
        """Return the answer to a scrape."""
        scrape = _Scrape()
        _add_daemon(scrape, self._daemon)
        _add_device(scrape, self._daemon)
        _add_models(scrape, self._daemon)
        text = "".join([*(family.text() for family in self._events.by_model), scrape.text()])
        return text.encode() + generate_latest(self._events.registry)


class _Totals(Collector):
    """The totals that the board and the application count."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    def collect(self) -> Iterator[Metric]:
        if (events := self._daemon.telemetry.snapshot().overcurrent_events) is not None:
            meaning = "Times that the board slowed for over-current."
            yield CounterMetricFamily(f"{PREFIX}_overcurrent_events", meaning, events)
        yield from traffic_metrics(self._daemon.context.models.values())


def _add_daemon(scrape: _Scrape, daemon: Daemon) -> None:
    (platform, _), board = daemon.context.platform.current, daemon.board
    labels = {"version": __version__, "board": board.model, "l4t": board.l4t}
    if platform:
        labels |= {"backend": platform.backend, "backend_version": platform.version}
        labels |= {"gpu": platform.gpu, "cuda": platform.cuda}
    scrape.add("info", 1, **{label: text for label, text in labels.items() if text})
    scrape.add("config_last_reload_successful", daemon.config_in_force)
    scrape.add("builds_queued", len(daemon.queue.records("queued")))
    disk = shutil.disk_usage(daemon.context.store.layout.root)
    scrape.add("disk_free_bytes", disk.free)
    scrape.add("disk_total_bytes", disk.total)


def _add_device(scrape: _Scrape, daemon: Daemon) -> None:
    readings = daemon.telemetry.snapshot()
    if memory := readings.memory:
        scrape.add("memory_total_bytes", memory.total_bytes)
        scrape.add("memory_available_bytes", memory.available_bytes)
        scrape.add("swap_free_bytes", memory.swap_free_bytes)
        scrape.add("cma_free_bytes", memory.cma_free_bytes)
    if readings.power_mode:
        scrape.add("power_mode_info", 1, mode=readings.power_mode)
    scrape.add("nvmap_used_bytes", readings.nvmap_used_bytes)
    scrape.add("gpu_utilization_ratio", readings.gpu_utilization_ratio)
    scrape.add_each("temperature_celsius", "zone", readings.temperatures_celsius)
    scrape.add_each("power_watts", "rail", readings.power_watts)
    scrape.add_each("clock_hertz", "clock", readings.clocks_hertz)
    scrape.add_each("collector_success", "collector", readings.sources)


def _add_models(scrape: _Scrape, daemon: Daemon) -> None:
    builds = daemon.context.store.history.builds.values()
    last = {b.model: b.state == "succeeded" for b in builds if b.state in ("succeeded", "failed")}
    running = {build.model for build in daemon.queue.records("running")}
    uptime = daemon.context.now().uptime
    for name, model in daemon.context.models.items():
        own = scrape.of_model(name)
        own.add("build_running", name in running)
        own.add("build_last_success", last.get(name))
        _add_model(own, model, uptime)
        _add_release(own, model)


def _add_release(scrape: _Scrape, model: ManagedModel) -> None:
    status, engine = model.pull, model.store.active
    package = engine.origin.package if engine else None
    release = package.release if package else None
    if package:
        labels = {"channel": release.tag, "release": str(release.sequence)} if release else {}
        scrape.add("release_info", 1, package=package.id, label=package.label, **labels)
    if status.newest:
        scrape.add("release_up_to_date", release == status.newest)
    if status.findings is not None:
        failed = errors(status.findings)
        scrape.add("pull_success", not failed)
        for finding in failed[:1]:
            scrape.add("pull_failure_info", 1, code=finding.code)
    scrape.add("pull_last_success_timestamp_seconds", status.last_success)


def _add_model(scrape: _Scrape, model: ManagedModel, uptime: float) -> None:
    state, passed = model.health_state(uptime), model.last_pass
    for each in _HEALTH_STATES:
        scrape.add("model_state", each == state, state=each)
    scrape.add("model_ready", model.ready)
    stored = model.store.state
    scrape.add("model_held", (hold := stored.hold) is not None)
    if hold:
        scrape.add("model_hold_info", 1, cause=hold.cause)
    causes = [mark.cause for mark in stored.status.bad.values()]
    for cause in dict.fromkeys(causes):
        scrape.add("model_bad_engines", causes.count(cause), cause=cause)
    if stored.status.failures and (failure := spec_failure(stored, model.observe())):
        final = "true" if failure.retry_after is None else "false"
        scrape.add("model_build_failed", 1, code=failure.findings[0].code, final=final)
    scrape.add("health_last_success_timestamp_seconds", model.last_success)
    if passed and passed.latency:
        scrape.add("health_last_latency_seconds", passed.latency.p50_seconds)

    last_build, run_peak = model.metrics.last_build, passed.peak_bytes if passed else None
    if engine := model.store.active:
        report = engine.report
        labels = {"status": report.status, "precision": report.precision or ""}
        scrape.add("engine_info", 1, backend_version=engine.platform.version, **labels)
        scrape.add("engine_size_bytes", engine.bytes)
        scrape.add("engine_memory_bytes", memory_to_run(engine))
        scrape.add("engine_latency_seconds", report.latency.p50_seconds)
        if accuracy := report.accuracy:
            scrape.add("engine_agreement_ratio", accuracy.agreement, task=accuracy.task)
        # After a restart, the active engine's is the last build that is known.
        last_build = last_build or (report.workspace, report.memory)
        if run_peak is None and report.memory.run:
            run_peak = report.memory.run.peak_bytes
    scrape.add("allocator_peak_bytes", run_peak, phase="run")
    if last_build:
        _add_last_build(scrape, *last_build)


def _add_last_build(scrape: _Scrape, workspace: WorkspaceSummary, memory: Memory) -> None:
    scrape.add("workspace_requested_bytes", workspace.requested_bytes)
    scrape.add("workspace_effective_bytes", workspace.effective_bytes)
    scrape.add("build_host_peak_bytes", memory.host_peak_bytes)
    if memory.build:
        scrape.add("allocator_peak_bytes", memory.build.peak_bytes, phase="build")
