"""Agreement in each task's own terms, and the confidence interval around it."""

from typing import get_args

import numpy as np
import pytest

from trt_agent.findings import Failure
from trt_agent.pipeline.gate.agreement import Agreement, pool
from trt_agent.protocol.events import SampleScore, Tally
from trt_agent.protocol.model import ModelInfo, Output
from trt_agent.protocol.requests import Tolerances
from trt_agent.protocol.wire import decode, encode
from trt_agent.spec.model import Preprocess, Task
from trt_agent.worker.compare import Comparator
from trt_agent.worker.compare.agreement import AgreementMeter
from trt_agent.worker.compare.coverage import BlindnessTest, ClassCoverage
from trt_agent.worker.compare.pictures import WorstPictures
from trt_agent.worker.compare.probabilities import softmax
from trt_agent.worker.data.reference import Reference

FP16 = Tolerances(atol=2e-3, rtol=0.05, iou=0.8, score_margin=0.05)
IMAGE = {"x": np.zeros((1, 3, 64, 64), np.float32)}
GRID = np.array([(x, y, s) for s in (8, 16, 32) for y in range(64 // s) for x in range(64 // s)])
OBJECTS = {9: (0, 0.9), 45: (1, 0.8), 66: (2, 0.6)}  # anchor: class, score


def random():
    return np.random.RandomState(0)


def named(outputs):
    return outputs if isinstance(outputs, dict) else {"y": outputs}


def model_of(outputs, **traits):
    described = [
        Output(name=n, dtype=v.dtype.name, dims=v.shape, **traits) for n, v in outputs.items()
    ]
    return ModelInfo(inputs=(), outputs=described)


def meter_for(expected, task=None, **traits):
    reference = Reference(IMAGE, named(expected))
    batch = len(next(iter(reference.outputs.values())))
    meter = AgreementMeter.for_model(
        model_of(reference.outputs, **traits), FP16, task, [(reference, batch)]
    )
    return meter, reference, batch


def agreement(expected, actual, task=None, **traits):
    meter, reference, batch = meter_for(expected, task, **traits)
    return pool(meter.score(reference, named(actual), batch, [f"s{n}" for n in range(batch)]))[0]


def head(kind, objects):
    boxes = np.c_[(GRID[:, :2] + 0.5) * GRID[:, 2:], GRID[:, 2:] * 1.5, GRID[:, 2:]]
    classes, objectness = np.full((len(GRID), 3), 1e-4), np.full((len(GRID), 1), 1e-4)
    separate = kind in ("v5", "yolox", "decoded yolox")
    classes += 0.3 * separate
    for anchor, (label, score) in objects.items():
        classes[anchor] = np.eye(3)[label] * (1 if separate else score)
        objectness[anchor] = score
    if kind == "detr":
        logits = np.log(np.c_[classes + 1e-6, 1 - classes.sum(1)]) + 9
        return {"logits": logits[None], "boxes": boxes[None] / 64}
    offsets = random().uniform(-0.4, 0.9, (len(GRID), 4))
    return {
        "v8": np.c_[boxes, classes].T,
        "v8 transposed": np.c_[boxes, classes],
        "v8 with masks": np.c_[boxes, classes, random().randn(len(GRID), 32)].T,
        "v5": np.c_[
            np.tile(boxes, (3, 1)), np.r_[objectness, np.zeros((168, 1))], np.tile(classes, (3, 1))
        ],
        "yolox": np.c_[offsets, objectness, classes],
        "decoded yolox": np.c_[boxes, objectness, classes],
    }[kind][None].astype(np.float32)


@pytest.mark.parametrize(
    "kind", ["v8", "v8 transposed", "v8 with masks", "v5", "yolox", "decoded yolox", "detr"]
)
def test_a_raw_detector_head_is_decoded(kind):
    expected = head(kind, OBJECTS)
    assert str(agreement(expected, expected)) == "3 of 3 detections kept, 0 new, mean IoU 1.00"
    assert agreement(expected, head(kind, {})).value == 0

    changed = agreement(expected, head(kind, {9: (0, 0.9), 45: (1, 0.8), 30: (1, 0.7)}))
    assert (changed.task, changed.value) == ("detect", pytest.approx(4 / 6))
    assert str(changed).startswith("2 of 3 detections kept, 1 new")


def test_a_detection_near_the_threshold_counts_neither_way():
    faint = head("v8", OBJECTS | {30: (1, 0.27)})
    for pair in [(faint, head("v8", OBJECTS)), (head("v8", OBJECTS), faint), (faint, faint)]:
        assert (
            str(agreement(*pair))
            == "3 of 3 detections kept, 0 new, mean IoU 1.00, 1 near the threshold"
        )


def test_a_list_of_detections_is_matched_in_any_order():
    rows = np.array([[[x + 0.5, 5.5, x + 40, 60, 0.9 - x / 999, x % 3] for x in range(0, 500, 50)]])
    assert agreement(rows, rows[:, ::-1], selected=True).value == 1
    assert agreement(rows, rows[:, :5], selected=True).value == pytest.approx(10 / 15)


@pytest.mark.parametrize("form", [lambda x: x, lambda x: x + 1000, lambda x: x - 1e5, softmax])
def test_top_1_leaves_out_near_ties_unless_a_third_class_wins(form):
    expected = np.array([[5, 0, 0, 0], [0, 5, 0, 0], [3, 3.01, 0, 0], [3, 3.01, 0, 0]])
    actual = np.array([[5, 0, 0, 0], [0, 0, 5, 0], [3.01, 3, 0, 0], [0, 0, 0, 5.0]])
    found = agreement(form(expected), form(actual))
    assert (str(found), found.worst.sample) == ("1 of 3 top-1 answers kept, 1 near tie", "s1")


@pytest.mark.parametrize(
    "form",
    [
        lambda mask: mask[:, None] * 0.98 + 0.01,
        lambda mask: mask[..., None] * 0.98 + 0.01,
        lambda mask: mask.astype(np.int64) * 3,
        lambda mask: {"mask": np.stack([4 - 8.0 * mask, 8.0 * mask - 4], 1)},
    ],
)
def test_masks_are_compared_by_iou(form):
    expected, actual = np.zeros((2, 1, 40, 50), bool)
    expected[0, :10, :20] = actual[0, :10, :15] = True
    found = agreement(form(expected), form(actual))
    assert (found.task, found.value) == ("segment", 0.75)


def test_embeddings_are_compared_by_cosine_and_the_task_can_be_overruled():
    vectors = random().randn(2, 384)
    assert str(agreement(vectors, 2 * vectors)) == "mean cosine 1.0000"
    assert agreement(vectors, vectors[::-1]).value < 0.1
    assert agreement(vectors, vectors, "classify").task == "classify"
    assert "of what is allowed" in str(agreement(vectors, vectors * 1.01, "tensor"))
    assert agreement(vectors, 0 * vectors, "tensor").value == 0
    with pytest.raises(Failure, match="no output can be read that way"):
        agreement(vectors, vectors, "detect")


def test_a_column_of_pixels_is_no_channel():
    expected = np.zeros((1, 1, 300, 400), np.float32)
    expected[..., 20:30, 20:380], expected[..., 100:200, 343] = 1, 0.3
    actual = np.where(expected == np.float32(0.3), np.float32(0.6), expected)
    comparator = Comparator(model_of({"y": expected}), FP16)
    assert not comparator.compare(Reference({}, {"y": expected}), {"y": actual}, 1)
    assert comparator.compare(Reference({}, {"y": expected}), {"y": 0.7 * expected}, 1)


def drift(expected, actual):
    comparator, reference = (
        Comparator(model_of({"y": expected}), FP16),
        Reference({}, {"y": expected}),
    )
    assert not comparator.compare(reference, {"y": actual}, 1)
    (errors,) = comparator.errors(reference, {"y": actual}, 1, ())
    return max(each.share_of_limit for each in errors.drifts.values())


def test_the_tighter_limit_sees_what_the_tolerance_lets_through():
    boxes, odds = head("v8", OBJECTS), softmax(np.array([[12.0, 3, 0, 1, 2]]))
    assert drift(boxes, boxes.astype(np.float16)) < 1 < drift(boxes, boxes * 1.04)
    assert drift(odds, odds.astype(np.float16)) < 1 < drift(odds, odds[:, [0, 2, 1, 3, 4]])


def test_the_rare_classes_of_a_sigmoid_are_compared_or_said_to_be_unproved():
    odds = np.array([[0.9, 4e-4, 1e-3, 1e-9, 1e-8]])
    assert drift(odds, odds.astype(np.float16)) < 1 < drift(odds, odds[:, [0, 2, 1, 3, 4]])

    coverage = ClassCoverage(meter_for(odds)[0].measures)
    coverage.add({"y": odds})
    assert [(each.quiet, each.winners) for each in coverage.quiet()] == [(2, 1)]


@pytest.mark.parametrize(
    ("active", "new", "words"),
    [
        (head("v8", OBJECTS), head("v8", {}), "holds nothing"),
        (random().randn(4, 10), np.zeros((4, 10)), "one number throughout"),
        (random().randn(2, 384), random().randn(1, 384)[[0, 0]], "the same for all 2"),
        (np.eye(10), random().rand(10, 10) + np.eye(10)[3], "one class"),
        (np.eye(10), np.eye(10)[::-1], None),
        (head("v8", {}), head("v8", {}), None),
    ],
)
def test_an_engine_is_blind_only_where_the_active_one_is_not(active, new, words):
    meter, reference, batch = meter_for(active)
    test = BlindnessTest(meter.measures)
    test.add(reference, {"y": new}, batch, batch)
    assert [words in reason for reason in test.reasons()] == ([True] if words else [])


def pooled(kept, totals):
    tallies = [Tally(kept=k, total=t) for k, t in zip(kept, totals, strict=True)]
    scores = [SampleScore(sample="s", output="y", task="detect", tally=each) for each in tallies]
    return Agreement("y", "detect", tuple(scores))


def test_59_perfect_samples_prove_95_percent_and_fewer_say_how_many_are_missing():
    assert pooled([1] * 59, [1] * 59).interval[0] > 0.95 > pooled([1] * 58, [1] * 58).interval[0]
    assert pooled([1] * 11, [1] * 11).samples_to_rule_out(0.95) == 48
    assert not pooled([900], [900]).rules_out(0.95)  # one photo, however much it holds
    assert pooled([0.8] * 11, [1] * 11).rules_out(0.95)


@pytest.mark.parametrize("samples", [5, 30, 256])
@pytest.mark.parametrize("truth", [0.7, 0.95, 0.99])
@pytest.mark.parametrize("lost_together", [False, True])
def test_each_end_of_the_interval_holds_95_times_in_100(samples, truth, lost_together):
    draws, misses = random(), []
    for _ in range(200):
        totals = draws.geometric(0.2, samples)
        kept = (
            totals * (draws.rand(samples) < truth)
            if lost_together
            else draws.binomial(totals, truth)
        )
        found = pooled(kept, totals)
        misses += [found.value > truth] if found.rules_out(truth) else []
    assert max(misses.count(True), misses.count(False)) <= 10


def test_one_token_may_be_sensitive_and_may_not_be_lost():
    tokens = random().randn(1, 500, 384)
    comparator, reference = Comparator(model_of({"y": tokens}), FP16), Reference({}, {"y": tokens})
    for gain, is_wrong in ((1.15, False), (0, True)):
        actual = tokens.copy()
        actual[0, 106] *= gain
        assert bool(comparator.compare(reference, {"y": actual}, 1)) == is_wrong


def refusals(expected, actual, task=None, **traits):
    limits = FP16.model_copy(update={"task": task})
    comparator = Comparator(model_of({"y": expected}, **traits), limits)
    return comparator.compare(Reference({}, {"y": expected}), {"y": actual}, 1)


@pytest.mark.parametrize(("width", "task"), [(384, None), (100, "embed")])
def test_the_channels_of_an_embedding_share_one_scale_and_none_may_be_lost(width, task):
    draws = random()
    tokens = draws.randn(1, 500, width) * np.r_[0.2, np.ones(width - 1)]
    rounded = tokens + 0.015 * draws.randn(*tokens.shape)

    assert not refusals(tokens, rounded, task)
    assert "channel 0" in str(refusals(tokens, rounded, "tensor"))
    assert "channel 0" in str(refusals(tokens, tokens * (np.arange(width) != 0), task))


@pytest.mark.parametrize("classes", [30, 6625, 50000])
def test_a_letter_may_be_unsure_and_may_not_change(classes):
    def text(*letter):
        odds = np.zeros((1, 40, classes), np.float32)
        odds[..., 0], odds[0, 20, :3] = 1, letter
        return odds

    expected = text(0.1, 0.68, 0.22)
    assert not refusals(expected, text(0.02, 0.94, 0.04))  # as PP-OCRv4 does in FP16
    assert "position 20" in str(refusals(expected, text(0.1, 0.22, 0.68)))
    assert refusals(expected, expected * 0.8)


def test_what_only_a_task_refuses_is_not_held_against_an_earlier_engine():
    unsure = softmax(random().randn(1, 40, 6625))
    certain = np.eye(30)[None]
    assert [each.since for each in refusals(unsure, unsure[..., ::-1])] == [2]
    assert [each.since for each in refusals(certain, certain[..., ::-1])] == [1]


def test_a_box_has_one_class_and_two_classes_may_tie():
    def with_scores(first, second):
        table = head("v8", {})
        table[0, 4:6, 9] = first, second
        return table

    assert agreement(with_scores(0.9, 0), with_scores(0.9, 0.5)).value == 1
    assert agreement(with_scores(0.51, 0.5), with_scores(0.5, 0.51)).value is None
    assert agreement(with_scores(0.9, 0.3), with_scores(0.3, 0.9)).value == 0


SHAPES = [
    (), (0,), (1,), (2,), (7,), (2, 0), (2, 1), (2, 10), (2, 128), (5, 6), (2, 1, 1), (2, 20, 4),
    (2, 20, 6), (2, 0, 6), (2, 7, 84), (2, 20, 128), (2, 16, 16), (2, 1, 16, 16), (2, 5, 16, 16),
    (2, 16, 16, 5), (2, 10, 1, 1), (2, 3, 4, 5), (2, 2, 3, 16, 16),
]  # fmt: skip
DRAWS = [
    lambda draws, shape: draws.standard_normal(shape).astype(np.float32),
    lambda draws, shape: (draws.random_sample(shape) ** 30).astype(np.float16),
    lambda draws, shape: draws.randint(0, 5, shape),
    lambda draws, shape: draws.random_sample(shape) > 0.5,
    lambda draws, shape: np.zeros(shape, np.float32),
    lambda draws, shape: draws.choice([np.nan, np.inf, -np.inf, 1], shape),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(4))
def test_any_output_can_be_scored(seed):
    draws = np.random.RandomState(seed)

    def pick(choices):
        return choices[draws.randint(len(choices))]

    for _ in range(150):
        kinds = {name: (pick(DRAWS), pick(SHAPES)) for name in pick([["y"], ["y", "logits"]])}
        expected = {name: np.asarray(draw(draws, shape)) for name, (draw, shape) in kinds.items()}
        actual = {
            name: np.asarray(pick([draw, *DRAWS])(draws, pick([shape] * 99 + SHAPES)))
            for name, (draw, shape) in kinds.items()
        }
        model, reference, batch = model_of(expected), Reference(IMAGE, expected), pick([1, 2])
        comparator, task = Comparator(model, FP16), pick([None, None, *get_args(Task)])
        errors = comparator.errors(
            reference, actual, batch, comparator.compare(reference, actual, batch)
        )
        comparator.weakness(expected, batch, (64, 64))
        try:
            meter = AgreementMeter.for_model(model, FP16, task, [(reference, batch)])
        except Failure:
            continue
        scores = list(meter.score(reference, actual, batch, ["a", "b"][:batch]))
        BlindnessTest(meter.measures).add(reference, actual, batch, batch)
        if meter.measures and batch == 1:
            WorstPictures(meter.measures[0], "x", Preprocess()).add(reference, actual, 1, ("a",))

        assert all(decode(encode(each)) == each for each in (*errors, *scores))
        assert all(str(each) and 0 <= (each.value or 0) <= 1 for each in pool(scores))


def test_the_blanks_of_a_text_recogniser_earn_nothing():
    text = softmax(9 * np.eye(30)[[[0] * 36 + [5, 6, 7, 8]]])
    blank = softmax(9 * np.eye(30)[[[0] * 40]])
    assert str(agreement(text, text)) == "4 of 4 top-1 answers kept"
    assert agreement(text, blank).value == agreement(text, 0 * text).value == 0
