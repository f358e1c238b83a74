"""The Containerfile and the Compose file's settings, under real podman, on ONNX Runtime."""

import json
import os
import shutil
from contextlib import closing

import numpy as np
import onnx
import pytest
import yaml
from onnx import numpy_helper

from tests.containers.images import (
    LIMITS,
    ROOT,
    Podman,
    make_agent_image,
    make_application_image,
)
from tests.daemon.daemon import codes, save_model, until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.download,
    pytest.mark.timeout(1200),
    pytest.mark.skipif(
        not (shutil.which("podman") and shutil.which("runc") and os.geteuid() == 0),
        reason="needs root, podman and runc",
    ),
]

SERVICES = yaml.safe_load((ROOT / "containers/compose.yaml").read_text())["services"]


@pytest.fixture(scope="module")
def podman(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    with closing(Podman(folder)) as podman:
        make_application_image(podman, folder)
        make_agent_image(podman, folder)
        yield podman


class Board:
    """Runs the Compose file's services as it describes them, but with no GPU and no network."""

    def __init__(self, podman, folder):
        self.podman, self.folder = podman, folder
        config = (ROOT / "containers/config.yaml").read_text()
        (folder / "config.yaml").write_text(f"{config}backend: onnxruntime\n")
        (folder / "release").write_text("# R36 (release), REVISION: 4.3\n")
        for name in ("state", "models"):
            (folder / name).mkdir()

    def start(self, name, *more):
        service = SERVICES[name]
        flags = [f"--volume={self._here(volume)}" for volume in service["volumes"]]
        for key in ("group_add", "cap_drop", "security_opt"):
            flags += [f"--{key.replace('_', '-')}={value}" for value in service.get(key, ())]
        run = ("run", "--detach", "--name", name, "--network", "none", *LIMITS)
        self.podman(*run, *flags, *more, f"localhost/{name}")

    def start_agent(self, memory):
        self.start("agent", f"--memory={memory}", f"--volume={self.folder}/models:/models:ro")
        until(lambda: "is at http" in self.log("agent"))

    def agent(self, *arguments):
        done = self.podman("exec", "agent", "trt-agent", *arguments, "--json", check=False)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def deploy(self, file):
        return self.agent("deploy", f"/models/{file.name}", "--name", "detector")

    def log(self, name):
        done = self.podman("logs", name)
        return done.stdout + done.stderr

    def engines_used(self):
        lines = self.log("application").splitlines()
        return [line.split()[1] for line in lines if line.startswith("engine ")]

    def _here(self, volume):
        volume = volume.replace("${STATE_DIR:-/var/lib/trt-agent}", f"{self.folder}/state")
        volume = volume.replace("/etc/nv_tegra_release", f"{self.folder}/release", 1)
        return volume.replace("./", f"{self.folder}/")


@pytest.fixture
def board(podman, tmp_path):
    board = Board(podman, tmp_path)
    yield board
    print(board.log("agent"))
    podman("rm", "--all", "--force", "--time", "0")


def test_a_sidecar_serves_an_application_that_can_only_read(board):
    board.start_agent("2g")
    first = board.deploy(save_model(board.folder / "models/0.onnx", 0))["engine"]
    board.start("application")
    until(lambda: board.engines_used() == [first])

    for attempt, refusal in (
        ("open('/var/lib/trt-agent/active/detector.plan', 'a')", "Read-only file system"),
        ("import os; os.unlink('/var/lib/trt-agent/traffic/socket')", "Read-only file system"),
        ("open('/var/lib/trt-agent/token')", "No such file"),
    ):
        as_root = ("exec", "--user", "0", "application", "python3", "-c", attempt)
        assert refusal in board.podman(*as_root, check=False).stderr

    # The application's mounts outlast the daemon, and so does its engine.
    board.podman("stop", "agent")
    assert board.podman("inspect", "--format={{.State.ExitCode}}", "agent").stdout == "0\n"
    board.podman("start", "agent")
    until(lambda: board.log("agent").count("is at http") == 2)
    second = board.deploy(save_model(board.folder / "models/1.onnx", 1))["engine"]
    until(lambda: board.engines_used() == [first, second])
    traffic = until(lambda: board.agent("status", "detector")["traffic"].get(second))
    assert (traffic["loaded_in"], traffic["recent"]["errors"]) == (1, 0)
    assert "failed" not in board.log("application")

    # A renamed input passes the gate if it is accepted, and breaks every call.
    model = onnx.load(board.folder / "models/1.onnx")
    model.graph.input[0].name = model.graph.node[0].input[0] = "renamed"
    onnx.save(model, board.folder / "models/2.onnx")
    deploy = ("deploy", "/models/2.onnx", "--name", "detector", "--accept", "interface-changed")
    third = board.agent(*deploy)["engine"]
    until(lambda: board.engines_used() == [first, second, third, second])
    assert "calls failed" in board.agent("history", "detector")["events"][0]["reason"]


def test_the_watchdog_stops_a_build_before_the_kernel_does(board):
    small = save_model(board.folder / "models/small.onnx")
    # Its file is small, so no estimate refuses it. Folding its constants takes gigabytes.
    model = onnx.load(small)
    model.graph.initializer.append(numpy_helper.from_array(np.array([16, 1 << 24]), "size"))
    model.graph.node[0].output[0] = "narrow"
    model.graph.node.extend(
        [
            onnx.helper.make_node("ConstantOfShape", ["size"], ["large"]),
            onnx.helper.make_node("Exp", ["large"], ["larger"]),
            onnx.helper.make_node("ReduceMean", ["larger"], ["mean"], keepdims=0),
            onnx.helper.make_node("Add", ["narrow", "mean"], ["y"]),
        ]
    )
    onnx.save(model, large := board.folder / "models/large.onnx")
    board.start_agent("600m")
    working = board.deploy(small)["engine"]

    build = board.deploy(large)

    print(*build["findings"], sep="\n")
    assert (build["state"], codes(build)[0], build["active"]) == ("failed", "memory-low", working)
    assert "was stopped" in build["findings"][0]["message"]
    assert "limit of 600 MiB" in build["findings"][0]["message"]
    events = "/sys/fs/cgroup/memory/memory.oom_control /sys/fs/cgroup/memory.events"  # v1 and v2
    shown = board.podman("exec", "agent", "cat", *events.split(), check=False).stdout
    assert "oom_kill 0" in shown


def test_doctor_knows_the_container_its_limit_and_its_missing_runtime(board):
    board.start_agent("1g")
    report = board.agent("doctor")
    assert (report["container"]["engine"], report["container"]["host_l4t"]) == ("podman", "36.4.3")
    assert report["readings"]["memory"]["cgroup"]["limit_bytes"] == 1 << 30
    assert "container-runtime-missing" in codes(report)
    assert "container-runtime-missing" not in codes(board.agent("doctor", "--backend=onnxruntime"))
