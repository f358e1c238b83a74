"""The package, installed as users install it, away from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.application.active import oldest_python

pytestmark = [pytest.mark.slow, pytest.mark.download]

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_works_once_installed(tmp_path, wheel, source):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    requirement = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(tmp_path / "venv/bin/pip", "install", "--no-compile", requirement)

    demo = [tmp_path / "venv/bin/trt-agent", "demo", "--once", "--json"]
    report = json.loads(run(*demo, cwd=tmp_path))
    assert (report["status"], report["state"]) == ("verified", "healthy")
    run(tmp_path / "venv/bin/python", "-c", "from trt_agent_client import Model", cwd=tmp_path)


def test_the_client_installs_alone(tmp_path):
    run(oldest_python(), "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", ROOT / "client")

    (installed,) = run(tmp_path / "venv/bin/pip", "freeze").splitlines()
    assert installed.replace("_", "-").startswith("trt-agent-client")
    run(tmp_path / "venv/bin/python", "-c", "from trt_agent_client import Model", cwd=tmp_path)


@pytest.mark.parametrize(("python", "extra", "glibc"), [("3.10", "cu12", 35), ("3.12", "cu13", 39)])
def test_the_dependencies_have_wheels_for_a_jetson(tmp_path, wheel, python, extra, glibc):
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, glibc + 1))]
    target = ["--python-version", python, *(f"--platform={tag}_aarch64" for tag in tags)]
    options = ["--only-binary=:all:", "--dest", tmp_path]
    run(sys.executable, "-m", "pip", "download", *target, *options, f"{wheel}[{extra}]")

    native = [path.name for path in tmp_path.iterdir() if not path.name.endswith("-any.whl")]
    assert all("aarch64" in name for name in native)
    assert {"onnx", "onnxruntime", "numpy", "cuda_bindings"} <= {n.split("-")[0] for n in native}
