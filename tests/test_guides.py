"""Runs the commands of the guides, as they are written, on tiny models.

The double of TensorRT builds the engines, and a daemon on loopback is the installed service.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
import yaml

from tests.daemon.daemon import Daemon, free_port, until
from tests.int8.networks import pictures
from tests.release.site import RegistryServer, needs_registry
from tests.support import models
from tests.support.running import COMMAND

ROOT = Path(__file__).parents[1]
PROGRAMS = {"trt-agent": COMMAND, "python3": [sys.executable], "openssl": ["openssl"]}

# These change the machine or ask for a password, so they are not run here.
SET_UP = (
    "apt install python3-libnvinfer python3-venv",
    "scripts/demo --once",
    ". .venv/bin/activate",
    "usermod -aG trt-agent-app $USER",
    "pip install ./client",
    "docker login ",
    "skopeo login ",
    "install -D -m 644 configs/prometheus/agent.yml ",
    "install -m 644 configs/prometheus/prometheus-agent.service ",
    "systemctl enable --now prometheus-agent",
)
# These make the service read its config. scripts/test-systemd runs the real ones.
RELOAD = ("scripts/install", "systemctl reload trt-agent")

FAILING = """failing (float[batch, 3, 16, 16] images) => (float[batch, 3, 16, 16] y) {
    a = Relu(images)
    [faulty] y = Sigmoid(a)
}"""


def detector(last_node):
    return models.make(
        f"""detector (float[batch, 3, 16, 16] images) => (float[batch, 10] y) {{
            a = Conv<pads = [1, 1, 1, 1]>(images, w1)
            b = Relu(a)
            c = Conv<pads = [1, 1, 1, 1]>(b, w2)
            d = GlobalAveragePool(c)
            e = Flatten(d)
            [{last_node}] y = MatMul(e, w3)
        }}""",
        w1=(16, 3, 3, 3),
        w2=(16, 16, 3, 3),
        w3=(16, 10),
    )


def steps(guide):
    """Yield ("sh", command) and ("yaml", config), in the order of the page."""
    page = (ROOT / "docs" / guide).read_text()
    for kind, block in re.findall(r"^ *```(sh|yaml)\n(.*?)^ *```", page, re.M | re.S):
        text = textwrap.dedent(block).replace("\\\n", "")
        for step in text.splitlines() if kind == "sh" else [text]:
            yield kind, step


class Reader:
    """Follows a guide in a folder that has the files which the guides name."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        (folder / "board").mkdir()
        self.lab, self.board = (
            stack.enter_context(closing(Daemon(each).configure(backend="tensorrt")))
            for each in (folder, folder / "board")
        )
        self.daemon = self.lab
        self.outputs = {}
        self.replacements = {
            "640x640": "16x16",
            "examples/": f"{ROOT}/examples/",
            "/var/lib/trt-agent": str(self.daemon.state),
            "/etc/trt-agent/config.yaml": str(self.daemon.config),
        }
        for name, last_node in (("detector", "v1"), ("detector-v2", "v2")):
            models.save(detector(last_node), folder / f"{name}.onnx")
        models.save(models.make(FAILING), folder / "failing.onnx")
        pictures(folder / "photos", 8)
        (folder / "build.log").write_text("[E] [TRT] Cuda Runtime (out of memory)\n")

    def follow(self, guide):
        for kind, step in steps(guide):
            for written, here in self.replacements.items():
                step = step.replace(written, here)
            if kind == "yaml":
                self.daemon.configure(**self.daemon.keys | yaml.safe_load(step))
            else:
                self.run(step)

    def run(self, line):
        """Run a command. It must exit with 0, unless its comment says "exits with N"."""
        words = shlex.split(line.removeprefix("sudo "), comments=True)
        if not words:
            self.daemon = {"# In the lab": self.lab, "# On a board": self.board}[line]
            return
        if " ".join(words).startswith(SET_UP):
            return
        if words[0] == "install" and words[-1] == "/etc/trt-agent/":
            shutil.copy(self.folder / words[-2], self.daemon.folder)
            return
        if " ".join(words) in RELOAD:
            self.daemon.reload(**self.daemon.keys) if self.daemon.process else self.daemon.start()
            return
        command = [*PROGRAMS[words[0]], *words[1:]]
        service = {
            "TRT_AGENT_URL": self.daemon.url,
            "TRT_AGENT_TOKEN_FILE": str(self.daemon.state / "token"),
        }
        options = {"cwd": self.folder, "env": os.environ | service, "text": True}
        if line.endswith("# runs until Ctrl-C"):
            self.start_application(command, options)
            return
        done = subprocess.run(command, capture_output=True, check=False, **options)
        expected = re.search(r"# exits with (\d)", line)
        assert done.returncode == (int(expected[1]) if expected else 0), (
            f"{line}\n{done.stdout}{done.stderr}"
        )
        self.outputs[words[1]] = done.stdout + done.stderr

    def start_application(self, command, options):
        # It never sleeps, and would starve the daemon's workers, whose priority is low.
        process = subprocess.Popen(["nice", "-n", "19", *command], **options)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        until(lambda: self.daemon.model("detector")["traffic"])

    def deploy(self):
        self.daemon.start()
        self.run("trt-agent deploy detector.onnx --shape images=1x3x16x16")


@pytest.fixture
def reader(tmp_path, classic):
    classic(planted={"kind": "assertion", "nodes": ["faulty"]})
    with ExitStack() as stack:
        yield Reader(tmp_path, stack)


def test_build_your_first_engine(reader):
    reader.follow("quick-start.md")
    assert "trt-agent build" in reader.outputs["inspect"]
    assert reader.outputs["build"].startswith("Verified")
    assert reader.outputs["trtexec"].startswith("Verified")


@pytest.mark.slow
def test_when_it_wont_build(reader):
    reader.follow("troubleshooting.md")
    assert "gpu-out-of-memory" in reader.outputs["explain"]
    assert "FAULT: the build failed" in reader.outputs["bug/reproduce.py"]


@pytest.mark.slow
def test_when_the_output_is_wrong(reader):
    reader.run("trt-agent build detector.onnx -o detector.plan --shape images=1x3x16x16")
    reader.follow("wrong-output.md")
    assert "agreement" in reader.outputs["verify"]
    assert (reader.folder / "detector.html").exists()


@pytest.mark.slow
def test_make_it_fast(reader):
    reader.follow("int8.md")
    assert re.search(r"fp16 .*\n.*int8 ", reader.outputs["build"])


@pytest.mark.slow
def test_keep_it_alive(reader):
    reader.follow("keep-alive.md")
    assert "rollback" in reader.outputs["history"]
    assert reader.daemon.model("detector")["hold"]["reason"] == "misses small objects"


@pytest.mark.slow
def test_use_it_from_your_application(reader):
    reader.deploy()
    reader.follow("application.md")
    model = reader.daemon.model("detector")
    assert model["rollback_if"]["error_rate"] == 0.02
    assert not any(each["last_error"] for each in model["traffic"].values())


@pytest.mark.slow
@needs_registry
def test_ship_it_to_a_fleet(reader, tmp_path, monkeypatch):
    with closing(RegistryServer(tmp_path / "registry").start()) as registry:
        reader.replacements["registry.example"] = registry.host
        shutil.copy(registry.credentials_file, tmp_path / "registry.json")
        monkeypatch.setenv("REGISTRY_AUTH_FILE", str(registry.credentials_file))
        monkeypatch.setenv("SSL_CERT_FILE", str(registry.ca_file))
        reader.lab.start()
        reader.follow("fleet.md")
        model = reader.board.healthy("detector")
    assert model["build"]["action"] == "imported"
    assert model["active"]["sha256"] == reader.lab.model("detector")["active"]["sha256"]
    assert "detector:stable is now release" in reader.outputs["publish"]


@pytest.mark.slow
@needs_registry
def test_try_it_all_on_one_pc(tmp_path):
    models.save(detector("v1"), tmp_path / "detector.onnx")
    pictures(tmp_path / "photos", 8)
    script = "\n".join(step for _, step in steps("one-pc.md"))
    for port in set(re.findall(r"127.0.0.1(:\d+)\b", script)):
        script = re.sub(rf"{port}\b", f":{free_port()}", script)
    script = script.replace("trt-agent ", f"{shlex.join(map(str, COMMAND))} ")
    script = script.replace("--sample photos/", "--sample photos/ --shape images=1x3x16x16")

    command = ["bash", "-ec", f"{script}\nwait $lab $board"]
    log = tmp_path / "terminal"
    with (
        log.open("w") as file,
        subprocess.Popen(
            command, cwd=tmp_path, stdout=file, stderr=file, start_new_session=True
        ) as shell,
    ):
        try:
            shell.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    output = log.read_text()
    assert shell.returncode == 0, output
    assert "engine-imported" in output
    assert output.count("9 files") == 1, "one progress bar is enough for a model and its photos"
    lab, board = (tmp_path / name / "active/detector.plan" for name in ("lab", "board"))
    assert board.read_bytes() == lab.read_bytes()
