"""The commands, as a user runs them."""

import hashlib
import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.daemon.daemon import until
from tests.support import models
from tests.support.machine import has_gpu
from tests.support.running import COMMAND, cli, cli_json
from trt_agent.store.exports import to_ultralytics

CPU = ("--backend", "onnxruntime")
SHAPE = ("--shape", "x=1x256,2x256,3x256")


@pytest.fixture
def model(tmp_path):
    return models.save(models.relu(), tmp_path / "my model [1].onnx")


def first_code(report):
    return report["findings"][0]["code"]


def test_build_gives_a_summary_and_verify_accepts_its_engine(model, tmp_path):
    engine = tmp_path / "out.plan"
    done = cli("build", model, "-o", engine, *CPU, *SHAPE, "--set", "tolerance.rtol=0.1")

    assert (done.returncode, done.stdout.split()[0]) == (0, "Verified")
    assert "not TensorRT" in done.stdout
    assert done.stderr.split() == ["preflight...", "build...", "reference...", "verify..."]
    assert sorted(tmp_path.iterdir()) == [model, engine]
    assert list(Path(os.environ["XDG_CACHE_HOME"]).rglob("*.log")) == []
    status, report = cli_json("verify", engine, "--onnx", model, *CPU)
    assert (status, report["status"], report["engine"]["path"]) == (0, "verified", str(engine))
    assert list(report)[:10] == [
        "schema_version",
        "status",
        "backend",
        "inputs",
        "engine",
        "workspace",
        "memory",
        "attempts",
        "checks",
        "latency",
    ]


def test_build_writes_an_ultralytics_engine_and_verify_reads_it(classic, tmp_path):
    classic()
    model, engine = models.relu(), tmp_path / "yolo.engine"
    model.metadata_props.add(key="task", value="detect")
    onnx = models.save(model, tmp_path / "m.onnx")
    flags = "--shape", "x=2x256", "--format", "ultralytics", "--no-verify"
    status, report = cli_json("build", onnx, "-o", engine, *flags)

    data = engine.read_bytes()
    assert json.loads(data[4 : 4 + int.from_bytes(data[:4], "little")]) == {"task": "detect"}
    assert (status, report["engine"]["sha256"]) == (0, hashlib.sha256(data).hexdigest())
    status, report = cli_json("verify", engine, "--accept", "no-reference")
    assert (status, report["status"], first_code(report)) == (0, "unverified", "no-reference")


def test_the_ultralytics_header_names_the_dla_core(tmp_path):
    (plan := tmp_path / "plan").write_bytes(b"ftrt")
    to_ultralytics(plan, {}, tmp_path / "out", dla_core=0)
    assert (tmp_path / "out").read_bytes() == b'\x0a\0\0\0{"dla": 0}ftrt'


def test_a_failed_build_keeps_its_log_and_leaves_the_output_as_it_was(tmp_path):
    model, engine = models.save(models.baked_batch(), tmp_path / "m.onnx"), tmp_path / "out.plan"
    engine.write_text("the engine that works")
    status, report = cli_json("build", model, "-o", engine, *CPU, "--shape", "x=3x4x4")

    assert (status, report["status"], report["engine"]) == (1, "failed", None)
    assert engine.read_text() == "the engine that works"
    assert (
        Path(report["log"])
        .read_text()
        .splitlines()[-1]
        .startswith(f"== failed; {first_code(report)}: ")
    )
    assert sorted(tmp_path.iterdir()) == [model, engine]


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--workspace", "512"], "bad-size"),
        (["--shape", "1x256"], "bad-spec"),
        (["--no-such-flag"], "bad-spec"),
        (["-o", "MODEL"], "path-not-writable"),
        (["-o", "no/such/folder/out.plan"], "path-not-writable"),
        ([], "profile-missing"),
    ],
)
def test_bad_input_exits_2_with_one_json_object(model, tmp_path, flags, code):
    flags = [model if flag == "MODEL" else flag for flag in flags]
    status, report = cli_json("build", model, "-o", "out.plan", *CPU, *flags, cwd=tmp_path)
    assert (status, first_code(report)) == (2, code)
    assert report["findings"][0]["fix"]


@pytest.mark.rtx
@pytest.mark.skipif(has_gpu(), reason="is about a machine with no GPU")
def test_with_no_gpu_doctor_says_so_and_exits_3():
    status, report = cli_json("doctor")
    assert (status, first_code(report)) == (3, "cuda-init-failed")
    assert any("libtensorrt_rtx" in path for path in report["platform"]["libraries"])


@pytest.mark.rtx
@pytest.mark.skipif(has_gpu(), reason="is about a machine with no GPU")
def test_with_no_gpu_build_names_two_flags_that_work(model, tmp_path):
    build = "build", model, "-o", "out.plan", "--shape", "x=1x256"
    status, report = cli_json(*build, cwd=tmp_path)
    assert (status, first_code(report)) == (3, "cuda-init-failed")
    for flags in ("--backend onnxruntime", "--no-verify"):
        assert flags in report["findings"][0]["fix"]
        assert cli_json(*build, *flags.split(), cwd=tmp_path)[0] == 0


def test_a_killed_command_stops_its_worker_and_the_next_run_deletes_its_folder(
    classic, model, tmp_path
):
    classic(builder="hangs", record=str(seen := tmp_path / "seen"))
    command = [*COMMAND, "build", model, "-o", tmp_path / "out.plan", *SHAPE]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        worker = until(lambda: seen.exists() and seen.read_text() and json.loads(seen.read_text()))[
            "pid"
        ]
        process.kill()
    until(lambda: not Path(f"/proc/{worker}/cwd").exists())

    assert list(tmp_path.glob(".trt-agent-work-*"))
    cli("build", tmp_path / "missing.onnx", "-o", tmp_path / "out.plan")
    assert not list(tmp_path.glob(".trt-agent-work-*"))


def test_the_fix_for_a_bad_selftest_size_keeps_the_case_of_its_units(tmp_path):
    status, report = cli_json("selftest", "--max-size", "512", cwd=tmp_path)
    assert (status, report["findings"][0]["fix"]) == (2, "Write 512MiB or 512B.")


def assert_selftest_passes(folder):
    done = cli("selftest", "--max-size", "64MiB", cwd=folder)
    print(done.stdout)
    assert done.returncode == 0
    report = json.loads((folder / "trt-agent-selftest.json").read_text())
    assert [trial["passed"] for trial in report["trials"]] == [True] * 6
    assert report["trials"][3]["report"]["recipe"]["repairs"] == ["fp32-layers"]
    assert [each["precision"] for each in report["trials"][4]["report"]["attempts"]][:2] == [
        "fp16",
        "int8",
    ]
    return {
        each["allocator"]: (each["build_bytes"], each["load_bytes"]) for each in report["capacity"]
    }


@pytest.mark.slow
def test_selftest(classic, tmp_path):
    classic()
    assert assert_selftest_passes(tmp_path) == dict.fromkeys(["default", "ours"], (64 << 20,) * 2)


@pytest.mark.gpu
def test_selftest_on_a_gpu(tmp_path):
    assert assert_selftest_passes(tmp_path) == dict.fromkeys(["default", "ours"], (64 << 20,) * 2)


@pytest.mark.skipif(has_gpu(), reason="is about a machine with no GPU")
def test_the_demo_serves_a_healthy_model_and_says_that_it_is_not_tensorrt(model, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    (scratch := tmp_path / "tmp").mkdir()
    command = [*COMMAND, "demo", model, "--port", str(port)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"TMPDIR": str(scratch)}
    ) as demo:
        try:
            shown = ""
            while "Ctrl-C" not in shown and (line := demo.stdout.readline()):
                shown += line
            assert "not TensorRT" in shown
            assert "The model is healthy." in shown
            metrics = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
            assert 'trt_agent_model_state{model="demo",state="healthy"} 1.0' in metrics
        finally:
            demo.send_signal(signal.SIGINT)
    assert (demo.returncode, list(scratch.iterdir())) == (0, [])
