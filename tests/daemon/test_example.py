"""examples/application.py beside a real daemon: with the double of TensorRT, and on a GPU."""

import re
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.daemon.daemon import until
from tests.support import models
from trt_agent.device.memory import anonymous_bytes

EXAMPLE = Path(__file__).parents[2] / "examples/application.py"
GUARDED = {"net": {"rollback_if": {"error_rate": 0.02, "min_calls": 20}}}


def model(seed, width, *, normalised=False):
    """A normalised one is right for every input of the gate, and gives NaN for a black frame."""
    weights = np.random.default_rng(seed).normal(size=(width, width)).astype(np.float32)
    last = "n = ReduceL2 <axes = [1]> (x)\ny = Div(h, n)" if normalised else "y = Identity(h)"
    text = f"net (float[1,{width}] x) => (float[1,{width}] y) {{ h = MatMul(x, w)\n{last} }}"
    return models.make(text, w=weights / np.float32(width**0.5)).SerializeToString()


class Example:
    def __init__(self, daemon):
        self._log = daemon.folder / "example.log"
        with self._log.open("w") as log:
            # It never sleeps, and would starve the daemon's workers, whose priority is low.
            command = ["nice", "-n", "19", sys.executable, EXAMPLE, "net", daemon.state]
            # A shell's background job ignores SIGINT, and its children inherit that.
            command = ["env", "--default-signal=INT", *command]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        self._daemon = daemon

    def runs_only(self, engine):
        """Wait until calls pass with this engine, and the one before it has been freed."""

        def is_so():
            assert self.process.poll() is None, self._log.read_text()
            traffic = self._daemon.model()["traffic"]
            loaded = [key for key, each in traffic.items() if each["loaded_in"]]
            return loaded == [engine] and traffic[engine]["recent"]["calls"]

        until(is_so)

    def counts(self):
        """Return the calls and the failed calls, as it next prints them."""
        pattern = re.compile(r"(\d+) calls, (\d+) failed")
        seen = len(pattern.findall(self._log.read_text()))
        return tuple(map(int, until(lambda: pattern.findall(self._log.read_text())[seen:])[-1]))

    def close(self):
        self.process.send_signal(signal.SIGINT)
        try:
            assert self.process.wait(30) == 0, self._log.read_text()
        finally:
            self.process.kill()


def deploy(daemon, data):
    build = daemon.deploy(data)
    assert (build["state"], build["promoted"]) == ("succeeded", True), build["findings"]
    assert build["report"]["status"] == "verified"
    return build["engine"]


def survive_a_bad_engine(daemon, example, good, width):
    bad = deploy(daemon, model(2, width, normalised=True))
    daemon.once(lambda model: model["active"]["id"] == good)
    example.runs_only(good)
    failed = example.counts()[1]
    assert example.counts()[1] == failed > 0
    reason = daemon.get("models/net/history")["events"][0]["reason"]
    print(reason)
    assert f"With engine {bad}" in reason
    assert "an output is NaN" in reason


def test_it_is_short():
    assert len(EXAMPLE.read_text().splitlines()) < 100


def test_it_runs_and_gets_the_old_engine_back_after_a_bad_one(daemon, classic):
    classic()
    first = deploy(daemon.configure(backend="tensorrt", models=GUARDED).start(), model(0, 16))
    with closing(Example(daemon)) as example:
        example.runs_only(first)
        assert example.counts()[1] == 0
        survive_a_bad_engine(daemon, example, first, 16)


@pytest.mark.gpu
@pytest.mark.timeout(900)
def test_it_runs_through_20_promotions_and_rollbacks_with_no_failure_or_growth(daemon):
    width = 4096  # 64 MiB of weights, so that one leaked engine would show.

    def mebibytes():
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        on_gpu = int(subprocess.check_output(query).split()[0])
        return np.array([anonymous_bytes(example.process.pid) >> 20, on_gpu])

    daemon.configure(backend="auto", models=GUARDED).start()
    old, new = (deploy(daemon, model(seed, width)) for seed in (0, 1))
    with closing(Example(daemon)) as example:
        example.runs_only(new)
        memory = []
        for _ in range(20):
            for verb, engine in (("rollback", old), ("promote", new)):
                assert daemon.post(f"models/net/{verb}", engine=engine)["changed"]
                example.runs_only(engine)
            memory.append(mebibytes())
            print("MiB on the host and the GPU:", memory[-1], flush=True)
        calls, failed = example.counts()
        print(f"{calls} calls, {failed} failed", daemon.model()["traffic"][new], sep="\n")
        buckets = [s for s in daemon.samples() if "application_latency_seconds_bucket" in s.name]
        print(
            "Calls within:", {s.labels["le"]: s.value for s in buckets if new in s.labels.values()}
        )
        survive_a_bad_engine(daemon, example, new, width)
    assert failed == 0
    on_host, on_gpu = np.min(memory[-5:], axis=0) - np.min(memory[1:6], axis=0)
    print(f"Over 28 loads, the host's memory grew by {on_host} MiB, and the GPU's by {on_gpu}")
    assert on_gpu <= 16
    assert on_host <= 16
