"""The gauges of /metrics. They are read from memory, so a scrape waits for nothing."""

import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from trt_agent import __version__
from trt_agent.daemon.daemon import Daemon
from trt_agent.daemon.fit import memory_to_run
from trt_agent.daemon.model import HealthState, ManagedModel
from trt_agent.daemon.model_metrics import PREFIX
from trt_agent.daemon.reconcile.rebuild import spec_failure
from trt_agent.daemon.traffic.metrics import traffic_metrics
from trt_agent.findings import errors
from trt_agent.report import Memory, WorkspaceSummary

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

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


class _Scrape:
    def __init__(self) -> None:
        self.families: dict[str, Metric] = {}

    def add(self, name: str, value: float | None, /, **labels: str) -> None:
        """Add a gauge's sample. A reading that the machine lacks is left out."""
        if value is None:
            return
        if name not in self.families:
            self.families[name] = GaugeMetricFamily(f"{PREFIX}_{name}", GAUGES[name])
        self.families[name].add_sample(f"{PREFIX}_{name}", labels, float(value))

    def add_each(self, name: str, label: str, values: Mapping[str, float], **labels: str) -> None:
        for key, value in values.items():
            self.add(name, value, **labels, **{label: key})


class _StateCollector(Collector):
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    def collect(self) -> Iterator[Metric]:
        scrape, daemon = _Scrape(), self._daemon
        _add_daemon(scrape, daemon)
        _add_device(scrape, daemon)
        builds = daemon.context.store.history.builds.values()
        last = {
            b.model: b.state == "succeeded" for b in builds if b.state in ("succeeded", "failed")
        }
        running = {build.model for build in daemon.queue.records("running")}
        uptime = daemon.context.now().uptime
        for name, model in daemon.context.models.items():
            scrape.add("build_running", name in running, model=name)
            scrape.add("build_last_success", last.get(name), model=name)
            _add_model(scrape, model, uptime)
            _add_release(scrape, model)
        yield from scrape.families.values()
        yield from traffic_metrics(daemon.context.models.values())


def make_registry(daemon: Daemon) -> CollectorRegistry:
    registry = daemon.context.metrics.registry
    registry.register(_StateCollector(daemon))
    ProcessCollector(registry=registry)
    return registry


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
    if (events := readings.overcurrent_events) is not None:
        name, meaning = "overcurrent_events", "Times that the board slowed for over-current."
        scrape.families[name] = CounterMetricFamily(f"{PREFIX}_{name}", meaning, events)
    scrape.add_each("temperature_celsius", "zone", readings.temperatures_celsius)
    scrape.add_each("power_watts", "rail", readings.power_watts)
    scrape.add_each("clock_hertz", "clock", readings.clocks_hertz)
    scrape.add_each("collector_success", "collector", readings.sources)


def _add_release(scrape: _Scrape, model: ManagedModel) -> None:
    name, status, engine = model.name, model.pull, model.store.active
    package = engine.origin.package if engine else None
    release = package.release if package else None
    if package:
        labels = {"channel": release.tag, "release": str(release.sequence)} if release else {}
        scrape.add("release_info", 1, model=name, package=package.id, label=package.label, **labels)
    if status.newest:
        scrape.add("release_up_to_date", release == status.newest, model=name)
    if status.findings is not None:
        failed = errors(status.findings)
        scrape.add("pull_success", not failed, model=name)
        for finding in failed[:1]:
            scrape.add("pull_failure_info", 1, model=name, code=finding.code)
    scrape.add("pull_last_success_timestamp_seconds", status.last_success, model=name)


def _add_model(scrape: _Scrape, model: ManagedModel, uptime: float) -> None:
    name, state, passed = model.name, model.health_state(uptime), model.last_pass
    states = {each: each == state for each in get_args(HealthState)}
    scrape.add_each("model_state", "state", states, model=name)
    scrape.add("model_ready", model.ready, model=name)
    stored = model.store.state
    scrape.add("model_held", stored.hold is not None, model=name)
    if hold := stored.hold:
        scrape.add("model_hold_info", 1, model=name, cause=hold.cause)
    causes = Counter[str](mark.cause for mark in stored.status.bad.values())
    scrape.add_each("model_bad_engines", "cause", causes, model=name)
    if failure := spec_failure(stored, model.observe()):
        final = "true" if failure.retry_after is None else "false"
        scrape.add("model_build_failed", 1, model=name, code=failure.findings[0].code, final=final)
    scrape.add("health_last_success_timestamp_seconds", model.last_success, model=name)
    if passed and passed.latency:
        scrape.add("health_last_latency_seconds", passed.latency.p50_seconds, model=name)

    # After a restart, the active engine's is the last build that is known.
    workspace, memory, run_peak = (
        WorkspaceSummary(),
        Memory(),
        passed.peak_bytes if passed else None,
    )
    if engine := model.store.active:
        report = engine.report
        labels = {"status": report.status, "precision": report.precision or ""}
        scrape.add("engine_info", 1, model=name, backend_version=engine.platform.version, **labels)
        scrape.add("engine_size_bytes", engine.bytes, model=name)
        scrape.add("engine_memory_bytes", memory_to_run(engine), model=name)
        scrape.add("engine_latency_seconds", report.latency.p50_seconds, model=name)
        if accuracy := report.accuracy:
            scrape.add("engine_agreement_ratio", accuracy.agreement, model=name, task=accuracy.task)
        workspace, memory = report.workspace, report.memory
        if run_peak is None and memory.run:
            run_peak = memory.run.peak_bytes
    workspace, memory = model.metrics.last_build or (workspace, memory)
    scrape.add("workspace_requested_bytes", workspace.requested_bytes, model=name)
    scrape.add("workspace_effective_bytes", workspace.effective_bytes, model=name)
    scrape.add("build_host_peak_bytes", memory.host_peak_bytes, model=name)
    scrape.add("allocator_peak_bytes", run_peak, model=name, phase="run")
    if memory.build:
        scrape.add("allocator_peak_bytes", memory.build.peak_bytes, model=name, phase="build")
