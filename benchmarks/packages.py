"""Measures a package's import against a build, and what a large package costs the daemon."""

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from benchmarks.daemon import running_daemon
from benchmarks.measure import DESPITE_RACES, row, spread
from tests.release.site import Key, RegistryServer, without_onnxruntime
from tests.support import models
from trt_agent.device.memory import anonymous_bytes

_SAMPLE_SECONDS = 0.05


def _deploy(daemon, *arguments):
    """Return the seconds, the peak MiB of the daemon with its workers, and the build."""
    with ThreadPoolExecutor() as pool:
        start, peak = time.perf_counter(), 0
        running = pool.submit(daemon.cli, "deploy", *arguments, "--json")
        while not running.done():
            pids = daemon.process.pid, *daemon.workers()
            peak = max(peak, sum(anonymous_bytes(pid) or 0 for pid in pids))
            time.sleep(_SAMPLE_SECONDS)
        seconds, done = time.perf_counter() - start, running.result()
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr
    return seconds, peak / 2**20, json.loads(done.stdout)


def _steps(times, builds):
    in_daemon = [build["finished_at"] - build["created_at"] for build in builds]
    jobs = [build["report"]["seconds"] for build in builds]
    steps = {
        "sending": map(float.__sub__, times, in_daemon),
        "any build and the gate": jobs,
        "storing and the health check": map(float.__sub__, in_daemon, jobs),
    }
    return ", ".join(f"{step} {spread(list(seconds), 's')}" for step, seconds in steps.items())


def _export(lab, key, file):
    lab.cli("export", "net", "-o", file, "--key", key.private).check_returncode()


def importing(bench):
    """Each round has two new daemons. The one that imports can't import ONNX Runtime."""
    folder = Path(tempfile.mkdtemp(dir=bench.folder))
    key, file, model = Key(folder, "lab"), folder / "net.trtpkg", bench.model("ViT-L")
    config = {"backend": "tensorrt-rtx", "trusted_keys": str(key.public)}

    def cold():
        """The service keeps CUDA's cache of kernels. A new board's is empty."""
        return {"CUDA_CACHE_PATH": tempfile.mkdtemp(dir=folder)}

    def build():
        with running_daemon(bench, cold(), **config) as lab:
            result = _deploy(lab, model, "--name", "net", *DESPITE_RACES)
            if not file.exists():
                _export(lab, key, file)
            return result

    def take():
        environment = cold() | without_onnxruntime(folder)
        with running_daemon(bench, environment, allow_build=False, **config) as board:
            return _deploy(board, file)

    built, taken = (list(zip(*each, strict=True)) for each in bench.in_turn(build, take))
    assert {each["action"] for each in taken[2]} == {"imported"}
    yield row("Importing ViT-L, against its first deploy", "s", taken[0], built[0], 0.5)
    yield f"| Of which | {_steps(taken[0], taken[2])} | {_steps(built[0], built[2])} | | |"
    yield row("Its peak memory", "MiB", taken[1], built[1])


def large_package(bench):
    """Compare the daemon's highest resident memory with what it had before."""
    folder = Path(tempfile.mkdtemp(dir=bench.folder))
    key, file = Key(folder, "lab"), folder / "net.trtpkg"
    with running_daemon(bench) as lab:
        _deploy(lab, models.save(models.heavy(128), folder / "net.onnx"))
        _export(lab, key, file)

    def added(action, **config):
        with running_daemon(bench, trusted_keys=str(key.public), **config) as board:
            before = board.kibibytes("VmRSS")
            board.cli(*action).check_returncode()
            assert board.healthy()["active"]["package"]
            return board.kibibytes("VmHWM") / 1024, before / 1024

    size = f"{file.stat().st_size / 1e9:.2f} GB"
    with closing(RegistryServer(folder / "registry").start()) as registry:
        registry.publish("net:stable", key, file)
        pulling = {"net": {"pull": registry.pull("net:stable")}}
        deployed, pulled = bench.in_turn(
            lambda: added(["deploy", file]), lambda: added(["pull", "net"], models=pulling)
        )
    for verb, results in (("deploy", deployed), ("pull", pulled)):
        measure = f"The daemon's peak memory, `{verb}` of {size}, against idle"
        yield row(measure, "MiB", *zip(*results, strict=True), 30, difference=True)
