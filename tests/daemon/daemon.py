"""A real daemon on loopback, in a folder of its own, with a systemctl that records its calls."""

import hashlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from prometheus_client.parser import text_string_to_metric_families

from tests.support.machine import children

CLI = [sys.executable, "-m", "trt_agent"]
DOCS = Path(__file__).parents[2] / "docs"

# A file `hold-VERB` makes that verb wait until it is gone, and `fail-VERB` makes it fail.
# A unit is running unless there is a file `inactive-UNIT`.
_SYSTEMCTL = """#!/bin/sh
cd "$(dirname "$0")/.."
if [ "$2" = is-active ]; then
  [ -e "inactive-$3" ] && echo inactive && exit 3
  echo active && exit 0
fi
echo "$2 $3" >> systemctl.log
while [ -e "hold-$2" ] && kill -0 $PPID; do sleep 0.02; done
[ "$1" = --no-ask-password ] && [ ! -e "fail-$2" ]
"""


def save_model(path, seed=0, external=False):
    weights = np.random.default_rng(seed).normal(size=(32, 16)).astype(np.float32)
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "net",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 32])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 16])],
        [numpy_helper.from_array(weights, "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"stride": "32", "seed": str(seed)})
    path.with_name("weights.bin").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=external, location="weights.bin")
    return path


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.1)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def codes(answer):
    return [finding["code"] for finding in answer["findings"]]


class Daemon:
    def __init__(self, folder):
        self.folder = folder
        self.state = folder / "state"
        self.plan = self.state / "active/net.plan"
        self.config = folder / "config.yaml"
        self.process = None
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        (folder / "bin").mkdir(exist_ok=True)
        (folder / "bin/systemctl").write_text(_SYSTEMCTL)
        (folder / "bin/systemctl").chmod(0o755)
        self.configure()

    def configure(self, **keys):
        usual = {"listen": f"127.0.0.1:{self.port}", "state_dir": "state", "backend": "onnxruntime"}
        self.config.write_text(json.dumps(usual | keys))
        self.keys = keys
        return self

    def launch(self, **environment):
        path = {"PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}"}
        with (self.folder / "daemon.log").open("ab") as log:
            command = [*CLI, "serve", "--config", str(self.config)]
            self.process = subprocess.Popen(
                command, stderr=log, env=os.environ | path | environment
            )

    def start(self, **environment):
        self.launch(**environment)
        until(self._answers)
        self.http.headers["Authorization"] = f"Bearer {self.token}"
        return self

    def _answers(self):
        assert self.process.poll() is None, self.log
        try:
            return self.http.get("/healthz").is_success
        except httpx.TransportError:
            return False

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def close(self):
        self.kill()
        self.http.close()

    def reload(self, **keys):
        done = self.log.count("was reloaded")
        self.configure(**keys)
        self.process.send_signal(signal.SIGHUP)
        until(lambda: self.log.count("was reloaded") > done)

    @property
    def token(self):
        return (self.state / "token").read_text().strip()

    @property
    def log(self):
        return (self.folder / "daemon.log").read_text()

    @property
    def systemctl(self):
        calls = self.folder / "systemctl.log"
        return calls.read_text().splitlines() if calls.exists() else []

    def workers(self):
        return sorted(children(self.process.pid))

    def kibibytes(self, name):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{name}:\s*(\d+)", status)[1])

    def get(self, path):
        return self.http.get(f"/v1/{path}").raise_for_status().json()

    def post(self, path, **body):
        return self.http.post(f"/v1/{path}", json=body).raise_for_status().json()

    def model(self, name="net"):
        return self.get(f"models/{name}")

    def once(self, condition, name="net", seconds=120):
        """The model, once the condition holds of it."""
        return until(lambda: (model := self.model(name)) and condition(model) and model, seconds)

    def healthy(self, name="net", seconds=120):
        """And with no build to come."""

        def settled(model):
            return model["state"] == "healthy" and model["build"]["finished_at"]

        return self.once(settled, name, seconds)

    def finished(self, build, seconds=120):
        path = f"builds/{build['id']}"
        return until(lambda: (now := self.get(path))["finished_at"] and now, seconds)

    def upload(self, data, name="net", **spec):
        self.http.put(f"/v1/blobs/{sha256(data)}", content=data).raise_for_status()
        return self.http.put(f"/v1/models/{name}", json={"onnx": sha256(data), **spec})

    def deploy(self, data, name="net", seconds=120, **spec):
        self.upload(data, name, **spec).raise_for_status()
        return self.finished(self.post(f"models/{name}/builds"), seconds)

    def samples(self):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        found = (s for s in self.samples() if s.name == f"trt_agent_{name}")
        return next((s.value for s in found if labels.items() <= s.labels.items()), None)

    def cli(self, *arguments):
        where = ["--url", self.url, "--token-file", str(self.state / "token")]
        command = [*CLI, arguments[0], *where, *map(str, arguments[1:])]
        return subprocess.run(command, capture_output=True, text=True)

    def cli_json(self, *arguments):
        done = self.cli(*arguments, "--json")
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)
