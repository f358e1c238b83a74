"""The verdicts that rest on agreement, and the blind spots, from the build to the finding."""

import numpy as np
import pytest

from tests.support import models
from tests.support.models import f32, i64
from tests.support.running import assert_verified, batches, codes, finding
from trt_agent.pipeline import Known, health, verify
from trt_agent.report import GateLimits

TABLE = np.random.RandomState(0).randn(16, 10).astype(np.float32)
ROWS = batches("x", "16")


def quantised(step):
    """A classifier whose logits are rounded to this step."""
    return models.make(
        """g (float[n, 16] x) => (float[n, 10] y) {
            logits = MatMul(x, w)
            steps = QuantizeLinear(logits, step, zero)
            y = DequantizeLinear(steps, step, zero)
        }""",
        w=TABLE,
        step=f32(step),
        zero=np.int8(0),
    )


def plain(table=TABLE):
    return models.make("g (float[n, 16] x) => (float[n, 10] y) { y = MatMul(x, w) }", w=table)


@pytest.fixture
def keys(tmp_path):
    np.save(tmp_path / "x.npy", np.random.RandomState(1).randn(300, 16).astype(np.float32))
    return {"shapes": ROWS, "samples": [tmp_path / "x.npy"]}


def verify_against(cpu, original, wrong, shapes=(), **keys):
    engine = cpu.outcome(wrong, verify=False, shapes=shapes).engine
    return verify(engine, cpu.spec(original, **keys), cpu.job(), Known()).report


def test_a_quantised_model_is_judged_against_its_float_self(cpu, keys):
    good = cpu.outcome(quantised(0.125), **keys)
    assert_verified(good.report)
    accuracy = good.report.accuracy
    assert (accuracy.task, accuracy.agreement) == ("classify", 1)
    assert 128 <= accuracy.samples <= 256
    assert good.report.attempts[0].agreement == 1
    assert good.report.limits.min_agreement == 0.95
    assert len(list(good.references.iterdir())) < 40

    blind = cpu.build(quantised(100), **keys)
    assert codes(blind, "error") == ["accuracy-loss"]
    assert blind.accuracy.agreement < 0.2
    assert "trained for quantisation" in finding(blind, "accuracy-loss").fix


def test_with_no_samples_only_a_high_agreement_replaces_the_tolerances(cpu):
    def judge(table, **keys):
        return verify_against(cpu, quantised(0.125), plain(table), ROWS, **keys)

    assert_verified(judge(1.5 * TABLE), "weak-reference", "accuracy-drift")
    assert codes(judge(1.5 * TABLE, tolerance={"rtol": 0.2}), "error") == ["accuracy-loss"]
    assert codes(judge(-TABLE), "error") == ["accuracy-loss"]


def test_a_given_reference_is_used_and_few_samples_only_warn(cpu, tmp_path):
    np.save(tmp_path / "x.npy", 5 * np.eye(16, dtype=np.float32)[:4])
    other = TABLE.copy()
    other[0] *= -1
    reference = models.save(plain(other), tmp_path / "float.onnx")
    report = cpu.build(
        quantised(0.125), shapes=ROWS, samples=[tmp_path / "x.npy"], reference=reference
    )

    assert_verified(report, "too-few-samples")
    assert report.accuracy.worst.sample.endswith("x.npy[0]")
    assert "more" in finding(report, "too-few-samples").message


def test_an_engine_of_the_first_release_is_held_to_its_own_limits(cpu, keys):
    earlier = cpu.build(quantised(100), verify=False, **keys)
    assert earlier.limits == GateLimits(version=1)
    restored = cpu.outcome(quantised(100), known=Known(earlier=earlier, restoring=True), **keys)

    assert_verified(restored.report, "accuracy-loss", "weak-reference")
    assert "is required" in finding(restored.report, "accuracy-loss").message
    assert (restored.report.limits.version, restored.report.limits.min_agreement) == (1, None)
    known = Known(earlier=restored.report, references=restored.references)
    assert health(restored.engine, cpu.spec(quantised(100), **keys), cpu.job(), known).engine


def test_a_new_model_may_differ_from_the_active_one_and_may_not_be_blind(cpu, keys):
    active = cpu.outcome(plain(), **keys)
    known = Known(active=active.report, active_engine=active.engine)

    different = cpu.build(plain(-TABLE), known=known, **keys)
    assert_verified(different, "latency-regression")
    assert (different.accuracy.agreement, different.accuracy.against_active) == (1, 0)
    assert codes(cpu.build(plain(0 * TABLE), known=known, **keys), "error") == ["blind-engine"]


def switched(gain=1):
    return models.make(
        """g (float[1, 8] x, int64 sr) => (float[1, 8] y) {
            wide = Equal(sr, rate)
            y = If(wide) <
                then_branch = a () => (float[1, 8] t) {
                    peak = ReduceMax<keepdims = 0>(x)
                    loud = Greater(peak, limit)
                    t = If(loud) <
                        then_branch = c () => (float[1, 8] u) { u = Tanh(x) },
                        else_branch = d () => (float[1, 8] v) { v = Mul(x, gain) }
                    >
                },
                else_branch = b () => (float[1, 8] e) { e = Sin(x) }
            >
        }""",
        rate=np.int64(16000),
        limit=f32(9),
        gain=f32(gain),
    )


def test_the_constants_that_an_input_is_compared_with_are_tried(cpu):
    zeroed = verify_against(cpu, switched(), switched(0))
    assert codes(zeroed, "error") == ["accuracy-loss"]
    assert "where sr is 16000" in finding(zeroed, "accuracy-loss").evidence[0]
    assert "depends on x" in finding(cpu.build(switched()), "branch-not-taken").message
    assert_verified(verify_against(cpu, switched(), switched(0), value={"sr": 8000}))


def test_a_value_for_an_unknown_input_is_refused(cpu):
    assert "did you mean sr" in finding(cpu.build(switched(), value={"srr": 1}), "bad-spec").fix


def test_a_width_between_min_opt_and_max_is_compared(cpu):
    def model(gain):
        return models.make(
            """g (float[1, n] x) => (float[1, n] y) {
                n = Shape<start = 1>(x)
                rest = Mod(n, eight)
                usual = Equal(rest, zero)
                factor = Where(usual, one, gain)
                y = Mul(x, factor)
            }""",
            eight=i64(8), zero=i64(0), one=f32(1), gain=f32(gain),
        )  # fmt: skip

    report = verify_against(cpu, model(1), model(0), {"x": "1x8,1x16,1x32"})
    assert codes(report, "error") == ["accuracy-loss"]


@pytest.mark.parametrize(
    ("original", "wrong"),
    [
        ("(float[1, 10] y) { y = Identity(z) }", "(int32[1, 10] y) { y = Cast<to = 6>(z) }"),
        (
            "(int64[1, 1] y) { y = ArgMax<axis = 1>(z) }",
            "(int64[1, 1] y) { y = ArgMin<axis = 1>(z) }",
        ),
    ],
    ids=["integers for floats", "ArgMin for ArgMax"],
)
def test_a_large_offset_hides_no_fault(cpu, original, wrong):
    def model(ending):
        text = "g (float[1, 16] x) => " + ending.replace("{", "{ a = MatMul(x, w) z = Add(a, b)")
        return models.make(text, w=TABLE, b=f32(1000))

    report = verify_against(cpu, model(original), model(wrong), precision="fp16")
    assert codes(report, "error") == ["accuracy-loss"]


def test_classes_that_no_input_excites_are_said_to_be_unproved(cpu):
    model = models.make(
        "g (float[1, 16] x) => (float[1, 10] y) { a = MatMul(x, w) z = Add(a, b) y = Softmax(z) }",
        w=TABLE,
        b=f32(50, *[0] * 9),
    )
    assert "only 1 of the 10 classes" in finding(cpu.build(model), "weak-reference").message


def test_an_error_of_4_percent_passes_in_fp16_with_a_warning(cpu):
    report = verify_against(cpu, plain(), plain(TABLE * 1.04), ROWS, precision="fp16")
    assert (report.status, finding(report, "accuracy-drift").severity) == ("verified", "warning")
    assert 0.5 < report.accuracy.outputs[0].share_of_limit < 1
