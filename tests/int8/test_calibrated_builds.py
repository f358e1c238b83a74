"""Builds that calibrate, with real workers."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.int8.networks import embedder, hybrid, pictures, residual_block
from tests.support import models
from tests.support.running import assert_verified, cli, cli_json, codes, finding
from trt_agent.identity import sample_hash
from trt_agent.pipeline import Known

FEW = "too-few-samples"


@pytest.fixture
def photos(tmp_path):
    return pictures(tmp_path / "photos", 16)


def test_a_planted_layer_alone_stays_in_fp16_and_the_result_is_used_again(cpu, photos):
    keys = {"precision": "int8", "samples": photos, "task": "embed"}
    report = cpu.build(embedder(6, planted=3), **keys)
    assert_verified(report, FEW)
    assert (report.precision, report.calibration.fp16_layers) == ("int8", ("conv3",))
    assert finding(report, "calibrated").evidence == ("conv3",)
    # The engine is as near to the model as the calibration had worked out.
    assert report.accuracy.outputs[0].share_of_limit * report.limits.rtol < 0.01
    assert (len(report.calibration.inputs), report.accuracy.samples) == (8, 8)
    assert "takes half of the samples" in finding(report, FEW).fix
    (worst,) = photos.glob(f"*{report.accuracy.worst.sample[-10:]}")
    assert sample_hash(worst) not in report.calibration.inputs

    cpu.log.clear()
    again = cpu.build(embedder(6, planted=3), known=Known(earlier=report), **keys)
    assert (again.key, again.calibration) == (report.key, report.calibration)
    assert any("is used again" in line for line in cpu.log)


@pytest.mark.parametrize("opset", [11, 17])
def test_the_pairs_stand_where_tensorrt_fuses_them(tmp_path, photos, opset):
    model, built = models.save(residual_block(opset), tmp_path / "m.onnx"), tmp_path / "built.onnx"
    flags = ["--int8", "--calibrate", photos, "--task", "embed", "--save-onnx", built]
    status, report = cli_json(
        "build", model, "-o", tmp_path / "m.plan", "--backend=onnxruntime", *flags
    )
    assert (status, report["precision"]) == (0, "int8"), report["findings"]
    graph = onnx.load(built).graph
    made_by = {}
    for node in graph.node:
        is_cast = node.op_type == "Cast"
        made_by[node.output[0]] = made_by.get(node.input[0]) if is_cast else node.op_type
    quantised = {
        node.name: [made_by.get(name) == "DequantizeLinear" for name in node.input]
        for node in graph.node
        if node.op_type in ("Conv", "Add")
    }
    assert quantised == {
        **{name: [True, True] for name in ("stem", "first", "projection", "third")},
        "second": [True, True, False],
        "join": [True, False],
        "skip": [False, True],
        "head": [False, False],
    }
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    pairs = [node for node in graph.node if node.op_type == "QuantizeLinear"]
    assert len({node.input[0] for node in pairs}) == len(pairs)
    for node in pairs:
        scale, zero = values[node.input[1]], values[node.input[2]]
        assert (zero.dtype, zero.any(), (scale > 0).all()) == (np.int8, False, True)
        assert scale.shape in ((), (32,))
        assert scale.dtype == np.float32


def test_auto_prints_every_candidate_and_a_rebuild_makes_one_engine(tmp_path, photos):
    model, page = models.save(hybrid(), tmp_path / "m.onnx"), tmp_path / "report.html"
    line = ["build", model, "-o", tmp_path / "m.plan", "--backend=onnxruntime"]
    line += ["--precision=auto", "--task=embed", "--sample", photos]
    first = cli(*line, "--report", page)
    assert first.returncode == 0, first.stdout
    rows = [
        row.split()
        for row in first.stdout.splitlines()
        if row.split()[-1:] in (["kept"], ["slower"])
    ]
    assert [row[0] for row in rows] == ["fp16", "int8", "int8", "int8"]
    (kept,) = [row for row in rows if row[-1] == "kept"]
    assert float(kept[kept.index("ms") - 1]) == min(float(r[r.index("ms") - 1]) for r in rows)

    _, again = cli_json(*line)
    assert [(each["precision"], each["outcome"]) for each in again["attempts"]] == [
        (kept[0], "kept")
    ]


def test_a_weakly_typed_tensorrt_gets_the_int8_flag_for_the_new_pairs(classic, photos):
    report = classic().build(embedder(), precision="int8", samples=photos, task="embed")
    assert_verified(report, FEW)
    assert report.attempts[0].int8_share == pytest.approx(1)


@pytest.mark.gpu
def test_a_builder_without_int8_convolutions_builds_the_matrix_products(rtx, photos):
    report = rtx.build(hybrid(), precision="int8", samples=photos, task="embed")
    assert_verified(report, FEW)
    assert report.recipe.int8_only == "matmul"
    assert "can't be built here" in finding(report, "precision-skipped").message


@pytest.mark.gpu
def test_integer_sums_may_be_larger_than_fp16_holds(rtx, photos):
    model = models.make(
        "sums (float[1, 3, 16, 16] x) => (float[1, 64] y) { row = Flatten(x) y = MatMul(row, w) }",
        w=np.float32(np.random.default_rng(0).uniform(0, 0.01, (768, 64)) * np.linspace(-1, 1, 64)),
    )
    report = rtx.build(model, precision="int8", samples=photos, task="embed")
    assert_verified(report, FEW)
    assert report.attempts[-1].int8_share == pytest.approx(1)


def test_nothing_is_calibrated_on_noise(cpu, photos):
    assert codes(cpu.build(embedder(), precision="int8"), "error") == ["int8-calibration-missing"]
    two_inputs = models.make(
        """pair (float[1, 3, 16, 16] image, float[1, 64] state) => (float[1, 64] y, float[1] z) {
            y = MatMul(state, w)
            z = ReduceMean<axes = [1, 2, 3], keepdims = 0>(image)
        }""",
        w=(64, 64),
    )
    report = cpu.build(two_inputs, precision="int8", samples=photos)
    assert "no values for state" in finding(report, "int8-calibration-missing").message


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_sample_with_nan_or_infinity_is_named(cpu, tmp_path, value):
    np.save(tmp_path / "broken.npy", np.full((1, 3, 16, 16), value, np.float32))
    report = cpu.build(embedder(), precision="int8", calibrate=tmp_path / "broken.npy")
    assert "broken.npy" in str(finding(report, "bad-sample"))
