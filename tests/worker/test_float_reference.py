"""A quantised model without its quantisation gives what its float model gave."""

import numpy as np
import pytest
from onnxruntime import quantization

from tests.support import models
from trt_agent.protocol.model import ModelFile
from trt_agent.worker.backends.ort import Runner
from trt_agent.worker.graph.load import load_model
from trt_agent.worker.graph.model_info import describe_model
from trt_agent.worker.graph.quantize.float_reference import remove_quantisation

FEED = {"x": np.random.RandomState(0).randn(4, 3, 8, 8).astype(np.float32) * 3}


def network():
    return models.make(
        """g (float[n, 3, 8, 8] x) => (float[n, 10] y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
            b = Relu(a)
            c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
            d = Conv(c, w2)
            e = Clip(d, zero, six)
            f = Add(e, c)
            g = Sigmoid(f)
            h = Concat<axis = 1>(f, g)
            i = GlobalAveragePool(h)
            j = Flatten(i)
            k = Gemm<transB = 1>(j, w3, b3)
            y = MatMul(k, w4)
        }""",
        w1=(8, 3, 3, 3), b1=(8,), w2=(8, 8, 1, 1), w3=(12, 16), b3=(12,), w4=(12, 10),
        zero=models.f32(0), six=models.f32(6),
    )  # fmt: skip


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"per_channel": True, "activation_type": quantization.QuantType.QUInt8},
        {"extra_options": {"ActivationSymmetric": True}},
        {
            "quant_format": quantization.QuantFormat.QOperator,
            "activation_type": quantization.QuantType.QUInt8,
            "per_channel": True,
        },
        None,
    ],
    ids=["defaults", "per channel", "symmetric", "QOperator", "dynamic"],
)
def test_every_form_of_quantisation_is_taken_out(tmp_path, options):
    plain, quantised = models.save(network(), tmp_path / "f.onnx"), tmp_path / "q.onnx"
    if options is None:
        quantization.quantize_dynamic(plain, quantised, weight_type=quantization.QuantType.QUInt8)
    else:
        models.quantize(plain, quantised, [FEED], **options)
    model = load_model(ModelFile(path=quantised))
    assert describe_model(model).quantises_activations

    remove_quantisation(model)
    operators = {node.op_type for node in model.graph.node}
    assert not {each for each in operators if each.startswith("Q") or "Integer" in each}
    # Beyond the calibrated range too, which the quantised model cuts off.
    for feed in (FEED, {"x": FEED["x"] * 3}):
        expected = Runner(load_model(ModelFile(path=plain))).run(feed)["y"]
        actual = Runner(model).run(feed)["y"]
        assert np.linalg.norm(actual - expected) < 0.03 * np.linalg.norm(expected)


def with_outliers():
    """One large weight in each layer makes the step of all the others coarse."""
    draws = np.random.RandomState(0)
    first, second = draws.randn(64, 3, 3, 3), draws.randn(64, 48)
    first[0, 0, 0, 0] = second[0, 0] = 40
    return models.make(
        """g (float[n, 3, 3, 3] x) => (float[n, 48] y) {
            a = Conv(x, w1)
            b = Flatten(a)
            y = MatMul(b, w2)
        }""",
        w1=first.astype(np.float32),
        w2=second.astype(np.float32),
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"per_channel": True},
        {"extra_options": {"AddQDQPairToWeight": True}},
        {"quant_format": quantization.QuantFormat.QOperator, "per_channel": True},
        None,
    ],
    ids=["defaults", "per channel", "float weights", "QOperator", "dynamic"],
)
def test_the_loss_from_rounding_the_weights_is_about_the_true_one(tmp_path, options):
    plain, quantised = models.save(with_outliers(), tmp_path / "f.onnx"), tmp_path / "q.onnx"
    feed = {"x": np.random.RandomState(1).randn(200, 3, 3, 3).astype(np.float32)}
    if options is None:
        quantization.quantize_dynamic(plain, quantised, weight_type=quantization.QuantType.QUInt8)
    else:
        models.quantize(plain, quantised, [feed], **options)
    estimate = load_model(ModelFile(path=quantised))
    remove_quantisation(estimate)
    actual = Runner(load_model(ModelFile(path=quantised))).run(feed)["y"]

    def loss(model):
        return np.linalg.norm(Runner(model).run(feed)["y"] - actual)

    assert loss(estimate) == pytest.approx(loss(load_model(ModelFile(path=plain))), rel=0.25)


@pytest.mark.parametrize("kind", ["float", "float16"])
def test_pruned_weights_stay_zero_and_the_estimate_repeats(tmp_path, kind):
    weights = np.tile(np.array([9, 0], np.int8), (64, 32))
    text = f"""g ({kind}[1, 64] x) => ({kind}[1, 64] y) {{
        w = DequantizeLinear(q, s)
        y = MatMul(x, w)
    }}"""
    one = np.ones((), np.float32 if kind == "float" else np.float16)
    path = models.save(models.make(text, opset=19, q=weights, s=one), tmp_path / "q.onnx")

    def estimate():
        model = load_model(ModelFile(path=path))
        remove_quantisation(model)
        return Runner(model).run({"x": np.full((1, 64), one)})["y"][0]

    assert not estimate()[1::2].any()
    assert 0 < np.abs(estimate()[::2] - 9 * 64).max() < 32
    assert (estimate() == estimate()).all()


def test_weights_that_use_few_steps_are_known_to_be_coarse(tmp_path):
    def rounding(spread):
        weights = (np.random.RandomState(0).randn(64, 64) * spread).round().astype(np.int8)
        text = (
            "g (float[1, 64] x) => (float[1, 64] y) { w = DequantizeLinear(q, s) y = MatMul(x, w) }"
        )
        path = models.save(models.make(text, q=weights, s=models.f32(1)), tmp_path / "q.onnx")
        return describe_model(load_model(ModelFile(path=path))).weight_rounding

    assert rounding(30) == pytest.approx(0.01, rel=0.1)
    assert rounding(5) == pytest.approx(0.058, rel=0.1)
