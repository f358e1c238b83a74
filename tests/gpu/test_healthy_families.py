"""No false alarm: each healthy model passes at the first attempt, with no repair.

On an H200, which it doesn't list, TensorRT-RTX 1.4 makes engines whose kernels race out of some
healthy models. That alarm is true only if a plain script sees the same plan go wrong.
"""

import numpy as np
import pytest

from tests.gpu import plain
from tests.support import architectures, exports, pretrained
from tests.support.running import assert_verified, codes, finding, results

pytestmark = pytest.mark.gpu

UNSTABLE = "nondeterministic-output"
MISBUILT = "efficientnet_b0"
DRIFT_LIMIT = 0.015


def usual_inputs(outcome):
    for file in outcome.references.glob("*.npz"):
        stored = np.load(file).items()
        inputs = {k.removeprefix("inputs:"): v for k, v in stored if k.startswith("inputs:")}
        if {name: values.shape for name, values in inputs.items()} == outcome.report.latency.shapes:
            return inputs
    raise AssertionError("the reference at the opt shapes was not kept")


def assert_no_false_alarm(bench, path, **keys):
    for precision in ("fp32", "fp16"):
        outcome = bench.outcome(path, precision=precision, accept=UNSTABLE, **keys)
        report = outcome.report
        print(precision, report.status, [(f.code, f.message, f.evidence) for f in report.findings])
        assert outcome.engine, report.findings
        assert len(report.attempts) == 1, str(report.attempts[0].findings)
        enqueued, replayed = plain.wrong_shares(outcome.engine, usual_inputs(outcome))
        print(f"a plain script: wrong in {enqueued:.2%} enqueued, {replayed:.2%} replayed")
        if UNSTABLE in codes(report, "warning"):
            assert enqueued or replayed, finding(report, UNSTABLE)
            assert set(codes(report, "warning")) <= {UNSTABLE, "weak-reference"}
            assert results(report)["accuracy"] == results(report)["shapes"] == "passed"
        else:
            assert_verified(report, "weak-reference")
            assert replayed < 0.5, "the gate missed a race"


@pytest.mark.parametrize("name", [name for name in exports.FAMILIES if name != MISBUILT])
def test_with_random_weights(rtx, name):
    path, shapes = exports.family(name, rtx.folder / "model.onnx")
    assert_no_false_alarm(rtx, path, shapes=shapes)


def test_the_resnet_of_the_benchmarks(rtx):
    assert_no_false_alarm(rtx, architectures.resnet50())


@pytest.mark.parametrize("on_text", [False, True])
def test_a_pretrained_text_detector(rtx, on_text):
    assert_no_false_alarm(
        rtx,
        pretrained.ocr_detector(),
        shapes={"x": "1x3x608x640,1x3x640x640,1x3x672x640"},
        multiple_of={"x": "1x1x32x32"},
        samples=[pretrained.page_of_text(rtx.folder / "page.png")] if on_text else [],
        preprocess={"mean": 0.5, "std": 0.5},
    )


def test_the_verdict_on_efficientnet_is_that_of_a_plain_script(rtx):
    """The gate fails its FP32 engine on an H100 and an H200. A build and a run that share no
    code with ours say whether that is a false alarm."""
    path, shapes = exports.family(MISBUILT, rtx.folder / "model.onnx")
    outcome = rtx.outcome(path, shapes=shapes)
    stored = (dict(np.load(file)) for file in outcome.references.glob("*.npz"))
    two_rows = next(each for each in stored if len(each["inputs:x"]) == 2)
    inputs, expected = two_rows.pop("inputs:x"), two_rows.popitem()[1]

    error = plain.classifier_error(plain.build_classifier(path), inputs, expected)
    refusals = codes(outcome.report, "error")
    assert set(refusals) <= {"accuracy-loss", "wrong-after-shape-change"}
    assert bool(refusals) == (error > 0.05)

    half = rtx.outcome(path, shapes=shapes, precision="fp16")
    error = plain.classifier_error(half.engine.read_bytes(), inputs, expected)
    assert_verified(half.report, *(["accuracy-drift"] if error > DRIFT_LIMIT else []))
