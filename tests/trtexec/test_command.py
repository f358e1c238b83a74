import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.support import models
from trt_agent.spec.trtexec import translate

WORKSPACE_LINE = "--fp16 --memPoolSize=workspace:512MiB"
SHAPES_LINE = (
    "--fp16 --minShapes=input:1x3x256x128 --optShapes=input:16x3x256x128"
    " --maxShapes=input:16x3x256x128"
)


def save_model(folder, batch):
    """Conv, InstanceNormalization and pooling, as in a re-identification model."""
    rng = np.random.default_rng(0)
    weights = {"w": (8, 3, 3, 3), "scale": (8,), "bias": (8,)}
    nodes = [
        helper.make_node("Conv", ["input", "w"], ["conv"], strides=[2, 2]),
        helper.make_node("InstanceNormalization", ["conv", "scale", "bias"], ["norm"]),
        helper.make_node("Relu", ["norm"], ["relu"]),
        helper.make_node("AveragePool", ["relu"], ["output"], kernel_shape=[8, 8], strides=[8, 8]),
    ]
    graph = helper.make_graph(
        nodes,
        "reid",
        [helper.make_tensor_value_info("input", 1, [batch, 3, 256, 128])],
        [helper.make_tensor_value_info("output", 1, [batch, 8, 15, 7])],
        [numpy_helper.from_array(rng.random(s, np.float32) - 0.3, n) for n, s in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "reid.onnx")
    return f"--onnx={folder / 'reid.onnx'}"


def run(*arguments):
    command = [sys.executable, "-m", "trt_agent", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def trtexec(line, status=0):
    done = run("trtexec", *line.split(), "--json")
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def messages(report):
    return " ".join(finding["message"] for finding in report["findings"])


def test_a_flag_is_refused_by_name():
    report = trtexec("--onnx=m.onnx --refit --sparsity=enable", status=2)
    assert [finding["message"].split()[0] for finding in report["findings"]] == [
        "--refit",
        "--sparsity",
    ]


def test_the_printed_config_is_the_same_model(tmp_path):
    line = f"{save_model(tmp_path, 'n')} {SHAPES_LINE} --workspace=512 --noTF32".split()
    config = tmp_path / "elsewhere/config.yaml"
    config.parent.mkdir()
    config.write_text(run("trtexec", *line, "--print-config").stdout)
    done = run("check-config", config, "--json")
    assert done.returncode == 0, done.stdout
    wanted = translate(line).spec.model_dump(mode="json", context={"plain_bytes": True})
    resolved = json.loads(done.stdout)["models"]["reid"]
    assert {key: resolved[key] for key in wanted} == wanted


@pytest.mark.rtx
@pytest.mark.parametrize(
    ("batch", "line"), [(1, WORKSPACE_LINE), ("n", SHAPES_LINE.replace("--fp16", "--best"))]
)
def test_builds_with_the_real_builder(tmp_path, batch, line):
    plan = tmp_path / "reid.plan"
    report = trtexec(
        f"{save_model(tmp_path, batch)} --saveEngine={plan} {line} --skipInference --warmUp=5"
    )
    assert report["status"] == "unverified"
    assert plan.read_bytes()[:4] in (b"ftrt", b"vtrt")
    assert "--warmUp" in messages(report)
    if line == WORKSPACE_LINE:
        assert report["workspace"]["effective_bytes"] == 512 << 20
        assert "512 bytes" in messages(report)
    else:
        assert report["precision"] == "fp16"
        assert "INT8 was not tried" in messages(report)


def test_a_dynamic_batch_is_built_at_1_and_the_engine_alone_can_be_timed(classic, tmp_path):
    classic()
    model, plan = models.save(models.relu(), tmp_path / "m.onnx"), tmp_path / "m.plan"
    built = trtexec(f"--onnx={model} --saveEngine={plan} --skipInference")
    assert "only batch 1: x=1x256" in messages(built)

    timed = trtexec(f"--loadEngine={plan}")
    assert (timed["status"], timed["latency"]["shapes"]) == ("unverified", {"x": [1, 256]})
    assert timed["latency"]["p50_seconds"] > 0
    assert timed["findings"][0]["fix"] == "To verify it, add --onnx=MODEL.onnx."

    plan.write_bytes(plan.read_bytes()[:40])
    assert trtexec(f"--loadEngine={plan}", status=1)["status"] == "failed"


@pytest.mark.gpu
@pytest.mark.parametrize(("batch", "line"), [(1, WORKSPACE_LINE), ("n", SHAPES_LINE)])
def test_gives_a_verified_engine(tmp_path, batch, line):
    model, plan = save_model(tmp_path, batch), tmp_path / "reid.plan"
    report = trtexec(f"{model} --saveEngine={plan} {line}")
    assert report["status"] == "verified"
    if line == WORKSPACE_LINE:
        assert report["workspace"]["effective_bytes"] == 512 << 20
    else:
        passed = {s["shapes"]["input"][0] for s in report["shapes"] if s["result"] == "passed"}
        assert {1, 16} < passed
    assert trtexec(f"{model} --loadEngine={plan} --fp16")["status"] == "verified"


def test_a_loaded_engine_is_timed_at_the_shapes_given(classic):
    plan = classic().outcome(models.relu(), shapes={"x": "1x256,2x256,4x256"}, verify=False).engine
    timed = trtexec(f"--loadEngine={plan} --shapes=x:3x256")
    assert timed["latency"]["shapes"] == {"x": [3, 256]}
    assert timed["interface"]["profiles"][0]["x"]["opt"] == [2, 256]
    assert "It takes x=" in messages(trtexec(f"--loadEngine={plan} --shapes=x:9x256", status=2))
