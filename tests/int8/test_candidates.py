"""The precisions that a build tries and the one that it keeps, against a simulated builder."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.pipeline.test_strategies import builder_fails, gate_finds
from tests.support.prepared import ORIN, model, prepared, spec
from trt_agent.pipeline.int8_support import CalibrationPlan, check_int8
from trt_agent.pipeline.strategies import candidate_results, choose, next_config
from trt_agent.pipeline.strategies.candidates import candidate_of, describe_candidates
from trt_agent.protocol.events import Mismatch
from trt_agent.report import Calibration, Int8Layer, Report
from trt_agent.store.downgrade import spec_for_first_release

PLAN = CalibrationPlan("key", {"hash": Path("photo.png")}, None)
LAYERS = {
    "conv": Int8Layer(kind="convolution", share=0.3, range=1),
    "matmul": Int8Layer(kind="matmul", share=0.7, range=1),
}
FP16, INT8, FP32 = ("fp16", None), ("int8", None), ("fp32", None)
MATMULS, CONVOLUTIONS = ("int8", "matmul"), ("int8", "convolution")


def run(results, plan=PLAN, **keys):
    """`results` has each latency, "wrong", "nan", "unbuildable", or a list of agreements."""
    build, attempts = replace(prepared(**{"precision": "auto"} | keys), int8=plan), []
    while config := next_config(build, attempts):
        calibration, recipe = None, config.recipe
        if config.precision == "int8" and plan:
            calibration = Calibration(
                key="key",
                inputs=(),
                layers=LAYERS,
                percentile=100,
                error=recipe.max_int8_error or 0.1,
            )
            config = replace(config, int8_layers=calibration.in_int8(recipe.int8_only))
        result = results[config.precision, recipe.int8_only]
        if result == "unbuildable":
            attempt = builder_fails(config, "build-failed")
        elif result == "wrong":
            attempt = gate_finds(config, "accuracy-loss")
        elif result == "nan":
            nan = Mismatch(output="y", kind="nan", detail="")
            attempt = gate_finds(config, "accuracy-loss", mismatches=[nan])
        elif isinstance(result, list):
            limit = build.context.limits.min_agreement
            attempt = gate_finds(config, agreement=result[len(attempts)], limit=limit)
        else:
            attempt = gate_finds(config, seconds=result)
        attempts.append(replace(attempt, calibration=calibration))
        assert len(attempts) < 50
    return build, attempts


def tried(attempts):
    return [candidate_of(each.config.recipe) for each in candidate_results(attempts)]


outcomes = st.sampled_from(["wrong", "unbuildable"]) | st.integers(1, 9)


@given(st.fixed_dictionaries(dict.fromkeys([FP16, INT8, MATMULS, CONVOLUTIONS, FP32], outcomes)))
def test_auto_keeps_the_fastest_that_passes_and_fp32_only_as_a_last_resort(results):
    _, attempts = run(results)
    times = [time for each, time in results.items() if each != FP32 and isinstance(time, int)]
    assert tried(attempts) == [FP16, INT8, MATMULS, CONVOLUTIONS, *([] if times else [FP32])]
    chosen = choose(attempts)
    assert chosen.passed == bool(times or isinstance(results[FP32], int))
    if times:
        assert chosen.gate.latency.p50_seconds == min(times)


@pytest.mark.parametrize(
    ("agreements", "kept"), [([0.92, 0.96], 1), ([0.9, 0.94, 0.93, 0.9, 0.9, 0.9], 1), ([0.95], 0)]
)
def test_an_agreement_under_the_limit_is_improved_though_it_passes(agreements, kept):
    _, attempts = run({INT8: agreements}, precision="int8", min_agreement=0.95)
    assert len(attempts) == len(agreements)
    assert choose(attempts) is attempts[kept]


@pytest.mark.parametrize(("agreement", "kept"), [(0.79, "fp16"), (0.95, "int8")])
def test_auto_passes_over_a_faster_engine_whose_agreement_is_under_the_limit(agreement, kept):
    results = dict.fromkeys([INT8, MATMULS, CONVOLUTIONS], [agreement] * 20)  # Each takes 1 s.
    build, attempts = run(results | {FP16: 2}, min_agreement=0.95)
    chosen = choose(attempts)
    assert chosen.config.precision == kept
    notes = describe_candidates(build, candidate_results(attempts), chosen)
    assert sum("agreement is 0.790" in note.message for note in notes) == 3 * (kept == "fp16")


@pytest.mark.parametrize(("agreement", "error"), [(0.1, 0.05), (0.9, 0.0707), (0.949, 0.09)])
def test_the_lower_the_agreement_the_more_the_error_is_cut(agreement, error):
    _, attempts = run({INT8: [agreement, 1]}, precision="int8", min_agreement=0.95)
    assert attempts[1].config.recipe.max_int8_error == pytest.approx(error, abs=1e-4)


def test_an_int8_engine_that_gives_nan_is_not_calibrated_again():
    assert len(run({INT8: "nan"}, precision="int8")[1]) == 1


def test_a_refused_int8_engine_gets_stricter_calibrations():
    _, attempts = run({INT8: "wrong"}, precision="int8")
    assert [each.calibration.error for each in attempts][:4] == [0.1, 0.05, 0.025, 0.0125]
    assert not choose(attempts).passed


@pytest.mark.parametrize(
    ("keys", "expected", "reason"),
    [
        ({}, [FP16], "real inputs"),
        ({"dla_core": 0}, [FP16], "DLA"),
        ({"dla_core": 0, "calibration_cache": "/scales"}, [FP16, INT8], None),
    ],
)
def test_auto_says_why_it_passes_over_int8(keys, expected, reason):
    build, attempts = run({FP16: 2, INT8: 1}, plan=None, **keys)
    assert tried(attempts) == expected
    notes = describe_candidates(build, candidate_results(attempts), choose(attempts))
    assert [reason in note.message for note in notes] == [True] * bool(reason)


@pytest.mark.parametrize(
    ("keys", "code", "words"),
    [
        ({"precision": "int8"}, "int8-calibration-missing", "real inputs"),
        ({"precision": "int8", "dla_core": 0}, "int8-calibration-missing", "DLA"),
        ({"precision": "fp16", "calibrate": "/photos"}, "bad-spec", "calibrate is set"),
        (
            {"precision": "int8", "calibrate": "/photos", "calibration_cache": "/scales"},
            "bad-spec",
            "both give",
        ),
    ],
)
def test_int8_without_one_source_of_scales_is_refused(keys, code, words):
    (found,) = check_int8(spec(**keys), model(), ORIN, None)
    assert (found.code, words in found.message) == (code, True)


def test_every_candidate_takes_the_test_of_the_lowest_precision():
    plain = prepared(precision="auto").context
    calibrated = replace(plain, is_calibrated=True)
    assert (plain.min_agreement, plain.tolerances.rtol) == (None, 0.05)
    assert (calibrated.min_agreement, calibrated.tolerances.rtol) == (0.95, 0.2)


@pytest.mark.parametrize(
    ("outcome", "candidates"),
    [("slower", 1), ("builder-bug", 1), ("timeout", 4), ("memory-low", 4)],
)
def test_a_choice_is_remembered_only_if_the_comparison_was_finished(outcome, candidates):
    attempts = [{"outcome": "kept"}, {"outcome": outcome}]
    earlier = Report(status="verified", recipe={"precision": "fp16"}, attempts=attempts)
    results = dict.fromkeys([FP16, INT8, MATMULS, CONVOLUTIONS], 1)
    assert len(tried(run(results, earlier=earlier)[1])) == candidates


def test_release_0_1_is_told_the_precision_that_auto_chose():
    asked = {"precision": "auto", "calibrate": ["/photos"]}
    assert spec_for_first_release(asked, "int8") == {"precision": "int8"}
    assert spec_for_first_release(asked) == {"precision": "fp16"}
