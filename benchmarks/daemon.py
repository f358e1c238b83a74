"""Measures the daemon's deploy time, idle cost, scrape time and memory growth."""

import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.measure import DESPITE_RACES, row
from tests.daemon.daemon import Daemon, save_model, until
from tests.support.machine import has_gpu
from tests.support.running import COMMAND

_BARE = """
import sys, fastapi, uvicorn
uvicorn.run(fastapi.FastAPI(), fd=int(sys.argv[1]), log_level="error")
"""
_IDLE_SECONDS = 15


@contextmanager
def running_daemon(bench, environment=None, **config):
    with closing(Daemon(Path(tempfile.mkdtemp(dir=bench.folder)))) as daemon:
        yield daemon.configure(**config).start(**environment or {})


def _resident(pid):
    return (
        int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
    )


def _cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _milliseconds(action):
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1e3


def _scrapes(daemon, going):
    times = []
    while going(len(times)):
        times.append(_milliseconds(lambda: daemon.http.get("/metrics").raise_for_status()))
        time.sleep(0.005)
    return times


def _p99(times):
    return statistics.quantiles(times, n=100, method="inclusive")[-1]


def deploying(bench):
    model, backend = bench.model("ResNet-50"), "tensorrt-rtx" if has_gpu() else "onnxruntime"

    def deploy_twice():
        with running_daemon(bench, bench.cold_caches(), backend=backend) as daemon:

            def deploy():
                daemon.cli("deploy", model, "--name", "net", *DESPITE_RACES).check_returncode()

            first, again = _milliseconds(deploy) / 1e3, _milliseconds(deploy) / 1e3
            quiet = _scrapes(daemon, lambda count: count < 300)
            path = f"builds/{daemon.post('models/net/builds', force=True)['id']}"
            busy = _scrapes(daemon, lambda n: n % 20 or not daemon.get(path)["finished_at"])
            return again, first, _p99(busy), _p99(quiet)

    def build():
        command = [*COMMAND, "build", model, "-o", bench.folder / "ours.plan", *DESPITE_RACES]
        return bench.run([*command, "--backend", backend], watched=False).seconds

    deploys, builds = bench.in_turn(deploy_twice, build)
    again, first, busy, quiet = zip(*deploys, strict=True)
    yield row("A first `deploy` of ResNet-50, against `build`", "s", first, builds, 1.2)
    yield row("`deploy` of an unchanged ResNet-50", "s", again, first, 0.05)
    yield row("`/metrics` p99 during a build", "ms", busy, quiet, 2)


def idle(bench):
    model = {"net": {"onnx": str(save_model(bench.folder / "tiny.onnx"))}}
    with (
        running_daemon(bench, models=model) as daemon,
        socket.create_server(("127.0.0.1", 0)) as port,
    ):
        command = [sys.executable, "-c", _BARE, str(port.fileno())]
        with subprocess.Popen(command, pass_fds=[port.fileno()]) as bare:
            try:
                daemon.healthy()
                daemon.http.get("/metrics")
                until(lambda: not daemon.workers())
                pids = daemon.process.pid, bare.pid
                memory, load = [], []
                for _ in range(bench.rounds):
                    before = [_cpu_seconds(pid) for pid in pids]
                    time.sleep(_IDLE_SECONDS)
                    used = (
                        _cpu_seconds(pid) - then for pid, then in zip(pids, before, strict=True)
                    )
                    load.append([100 * seconds / _IDLE_SECONDS for seconds in used])
                    memory.append([_resident(pid) for pid in pids])
            finally:
                bare.kill()
    yield row("Idle daemon, resident memory", "MiB", *zip(*memory, strict=True), 1.5)
    yield row("Idle daemon, share of a core", "%", *zip(*load, strict=True), difference=True)


def growth(bench):
    """A tiny model is asked for, unchanged, a thousand times; elsewhere it is copied a hundred."""

    def readings(daemon):
        scrapes = _scrapes(daemon, lambda count: count < 20)
        listings = [_milliseconds(lambda: daemon.get("models")) for _ in range(20)]
        return [_resident(daemon.process.pid)], scrapes, listings

    model = save_model(bench.folder / "tiny.onnx").read_bytes()
    with running_daemon(bench) as daemon:
        daemon.deploy(model)
        one = readings(daemon)
        for _ in range(1000):
            path = f"builds/{daemon.post('models/net/builds')['id']}"
            while not daemon.get(path)["finished_at"]:
                time.sleep(0.005)
        history = readings(daemon)
    with running_daemon(bench) as daemon:
        daemon.deploy(model)
        daemon.stop()
        for number in range(99):
            shutil.copytree(daemon.state / "models/net", daemon.state / f"models/net{number}")
        daemon.start()
        until(lambda: all(m["state"] == "healthy" for m in daemon.get("models")["models"]), 900)
        hundred = readings(daemon)
    measures = (("memory", "MiB"), ("`/metrics`", "ms"), ("`/v1/models`", "ms"))
    for case, grown in (("After 1,000 builds", history), ("With 100 models", hundred)):
        for (measure, unit), large, small in zip(measures, grown, one, strict=True):
            yield row(f"{case}: {measure}", unit, large, small)
