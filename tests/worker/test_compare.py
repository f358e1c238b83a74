"""Comparison must fail both ways: no alarm for rounding, and no miss behind large neighbours."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trt_agent.protocol.model import Input, ModelInfo, Output, Ranking
from trt_agent.protocol.requests import Tolerances
from trt_agent.worker.compare import Comparator
from trt_agent.worker.data.reference import Reference

FP16 = Tolerances(atol=2e-3, rtol=0.05, iou=0.8, score_margin=0.05)
seeds = st.integers(0, 1000).map(np.random.RandomState)


def comparator(names, dims=(), **traits):
    """Each trait is the model's, or else each output's."""
    whole = {key: traits.pop(key) for key in traits.keys() & ModelInfo.model_fields}
    inputs = (Input(name="x", dtype="float32", dims=("batch", 1)),)
    outputs = tuple(Output(name=name, dtype="float32", dims=dims, **traits) for name in names)
    return Comparator(ModelInfo(inputs=inputs, outputs=outputs, **whole), FP16)


def differences(expected, actual, *, scores=None, batch=1, **traits):
    if not isinstance(expected, dict):
        expected, actual = {"y": expected}, {"y": actual}
    reference = Reference({}, expected, scores or {})
    return [str(each) for each in comparator(expected, **traits).compare(reference, actual, batch)]


def yolo(random, anchors=8400):
    """1 x 84 x anchors, with three objects."""
    head = np.concatenate(
        [random.uniform(0, 640, (1, 4, anchors)), random.uniform(0, 1e-4, (1, 80, anchors))], 1
    )
    head[0, [4, 9, 30], [10, 20, 30]] = 0.9, 0.6, 0.3
    return head.astype(np.float32)


def detections(random, count=20):
    corner, size = random.uniform(0, 500, (count, 2)), random.uniform(30, 140, (count, 2))
    scores = np.sort(random.uniform(0.1, 0.99, count))[::-1]
    return np.c_[corner, corner + size, scores, random.randint(0, 80, count)].astype(np.float32)


@given(
    seeds,
    st.sampled_from([(8, 10), (1, 1000), (2, 16, 48), (2, 64, 7, 7)]),
    st.sampled_from([0.01, 1, 300]),
    st.booleans(),
)
def test_rounding_noise_passes_at_any_scale(random, shape, scale, rectified):
    offsets = random.standard_normal((1, shape[1], *[1] * (len(shape) - 2))) * 2
    exact = (random.standard_normal(shape) + offsets) * scale
    rounded = exact + random.standard_normal(shape) * scale * 0.004
    pair = [np.maximum(each, 0) if rectified else each for each in (exact, rounded)]
    assert not differences(*pair, batch=shape[0])


@pytest.mark.parametrize("transposed", [False, True])
def test_one_dead_score_shows_among_thousands_of_coordinates(transposed):
    head = yolo(np.random.RandomState(0))
    dead = head.copy()
    dead[0, 30] = 0
    order = (0, 2, 1) if transposed else (0, 1, 2)

    assert np.linalg.norm(dead - head) / np.linalg.norm(head) < 1e-5
    assert "channel 30" in differences(head.transpose(order), dead.transpose(order))[0]
    assert not differences(head.transpose(order), head.astype(np.float16).transpose(order))


def test_a_map_of_probabilities_may_swing_at_its_edges_and_not_lose_a_region():
    truth = np.zeros((1, 1, 200, 200), np.float32)
    truth[..., 20:120, 20:180] = truth[..., 150:160, 20:40] = 1
    swung, lost = truth.copy(), truth.copy()
    swung[..., 20, 20:180], lost[..., 150:160, 20:40] = 0.4, 0

    assert not differences(truth, swung)
    assert differences(truth, lost)
    assert differences(truth, np.roll(truth, (1, 1), (2, 3)))
    peaked = truth.copy()
    peaked[..., 180, 180] = 0.9
    assert differences(peaked, truth)


def test_nan_and_inf_count_only_where_the_reference_has_a_number():
    expected = np.array([[1, np.nan, np.inf, -3.4e38, 2]], np.float32)
    assert not differences(expected, np.array([[1, np.nan, np.inf, -np.inf, 2]], np.float32))
    assert "0 NaN and 1 Inf" in differences(expected, np.where(expected == 2, np.inf, expected))[0]
    assert differences(expected, np.nan_to_num(expected, nan=0))


def test_a_mask_may_flip_a_few_pixels_and_not_vanish():
    mask = np.zeros((1, 100, 100), np.int64)
    mask[0, :10, :20] = 3
    frayed = mask.copy()
    frayed[0, 10, :8] = 3

    assert not differences(mask, frayed)
    assert differences(mask, np.zeros_like(mask))


LAYOUTS = {
    "packed": lambda rows: {"y": rows[None]},
    "class first": lambda rows: {"y": rows[None][..., [5, 4, 0, 1, 2, 3]]},
    "with the image's index": lambda rows: {
        "y": np.c_[np.zeros(len(rows)), rows[:, [0, 1, 2, 3, 5, 4]]]
    },
    "normalised": lambda rows: {"y": rows[None] / [640, 640, 640, 640, 1, 1]},
    "separate": lambda rows: {
        "labels": rows[:, 5].astype(int),
        "boxes": rows[:, :4],
        "scores": rows[:, 4],
    },
    "padded, with a count": lambda rows: {
        "count": np.array([[len(rows)]]),
        "boxes": (padded := np.r_[rows, np.full((30 - len(rows), 6), 0.5)][None])[..., :4],
        "scores": padded[..., 4],
        "labels": padded[..., 5].astype(int),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_detections_are_a_set(layout):
    random, pack = np.random.RandomState(1), LAYOUTS[layout]
    rows = detections(random)
    moved = random.permutation(rows + random.uniform(-1, 1, rows.shape) * [1, 1, 1, 1, 0.01, 0])
    assert not differences(pack(rows), pack(moved), selected=True)

    for name, damage in {
        "dead scores": lambda rows: rows * [1, 1, 1, 1, 0, 1],
        "weak scores": lambda rows: rows * [1, 1, 1, 1, 0.7, 1],
        "shifted boxes": lambda rows: rows + np.array([25, 25, 25, 25, 0, 0]),
        "the best one relabelled": lambda rows: np.r_[rows[:1] + np.eye(6)[5], rows[1:]],
        "the best one lost": lambda rows: rows[1:],
        "all lost": lambda rows: rows[:0],
    }.items():
        assert differences(pack(rows), pack(damage(rows)), selected=True), name


def test_rows_may_move_only_if_the_graph_sorts_them():
    rows = detections(np.random.RandomState(2))[None]
    assert differences(rows, rows[:, ::-1])


def test_a_detection_at_the_threshold_may_come_or_go():
    rows = detections(np.random.RandomState(3), 3)
    rows[:, 4] = 0.95, 0.8, 0.71
    assert not differences(rows, rows[:2], selected=True, thresholds=(0.7,))
    assert differences(rows, rows[:2], selected=True, thresholds=(0.3,))
    assert differences(rows[:1], rows[:0], selected=True)


def test_indices_may_swap_only_in_a_near_tie():
    scores = np.array([[0.30, 0.299, 0.2, 0.199, 0.001, 0.001]], np.float32)
    ranked = {"scores": {"y": scores}, "ranking": Ranking(scores="s", axis=1)}
    best = np.array([[0, 1, 2]])

    assert not differences(best, np.array([[1, 0, 3]]), **ranked)
    for wrong in ([0, 1, 4], [0, 0, 2], [0, 1, 99]):
        assert differences(best, np.array([wrong]), **ranked)


@pytest.mark.parametrize("offset", [0, 1000, -1e5])
@pytest.mark.parametrize("shape", [(1, 10), (1, 5, 32, 32)])
def test_an_offset_that_all_scores_share_hides_no_argmin(shape, offset):
    scores = (np.random.RandomState(0).rand(*shape) + offset).astype(np.float32)
    ranked = {"scores": {"y": scores}, "ranking": Ranking(scores="s", axis=1)}
    rounded = scores + np.random.RandomState(1).uniform(-0.01, 0.01, shape) * bool(offset)

    assert differences(scores.argmax(1), scores.argmin(1), **ranked)
    assert not differences(scores.argmax(1), rounded.argmax(1), **ranked)


def test_rows_chosen_by_a_threshold_may_differ_by_a_few():
    found = np.stack(np.nonzero(np.random.RandomState(4).rand(8, 64) > 0.7))
    assert not differences(found, np.delete(found, [3, 50], axis=1), selected=True)
    assert differences(found, found[:, ::2], selected=True)
    assert differences(found, found + np.array([[0], [1]]), selected=True)


def test_a_reference_that_proves_little_is_known():
    head = yolo(np.random.RandomState(5), 100)
    assert comparator(["y"]).weakness({"y": head}, 1) is None
    head[0, 4:] *= 0.01
    assert "no detections" in comparator(["y"]).weakness({"y": head}, 1)
    assert "no detections" in comparator(["y"], selected=True).weakness(
        {"y": np.zeros((1, 9, 6))}, 1
    )
    assert "flat" in comparator(["y"]).weakness({"y": np.full((1, 1000), 1e-3)}, 1)
    assert "all of b" in comparator(["a", "b"]).weakness({"a": head[0], "b": head[0] * 1e-6}, 1)


def test_dead_scores_show_in_a_single_row():
    row = np.array([[100, 200, 300, 400, 0.8, 0.3]], np.float32)
    assert differences(row, row * [1, 1, 1, 1, 0, 0])
    assert not differences(row, row * 1.003)


def test_a_mask_lends_no_scale_to_the_logits_beside_it():
    logits = np.random.RandomState(6).standard_normal((1, 100))
    logits[0, :2] -= 1e4
    assert differences(logits, np.where(logits < -9, logits, 0))
    assert not differences(logits, logits.astype(np.float16))


def test_a_sort_upstream_excuses_neither_other_batch_rows_nor_other_values():
    odds = np.random.RandomState(7).dirichlet(np.ones(10), 5)
    routed = {"selected": True, "dims": ("batch", 10), "batch": 5}
    assert differences(odds, odds[::-1], **routed)
    assert differences(odds, odds * (np.arange(10) < 4), **routed)


def test_rounded_quantities_may_be_off_by_one_and_labels_may_not():
    pixels = np.arange(0, 1920, 30)[None]
    assert not differences(pixels, pixels + 1, rounded=True)
    assert differences(pixels, pixels // 2, rounded=True)
    assert differences(pixels, pixels + 1)


@pytest.mark.parametrize("layout", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_a_few_decisions_may_flip_and_no_region_or_channel_may_be_lost(layout):
    palette = np.array([[0, 0, 0], [250, 30, 90], [20, 200, 140]], np.float32)
    labels = np.zeros((1, 50, 50), int)
    labels[0, :20, :20], labels[0, 30:40, 30:40] = 1, 2
    frayed = labels.copy()
    frayed[0, 20, :10] = 1

    def differ(expected, actual, **traits):
        return differences(expected.transpose(layout), actual.transpose(layout), **traits)

    assert differ(palette[labels], palette[frayed])
    for table in (palette, np.eye(3, dtype=np.float32)[:, 1:]):
        assert not differ(table[labels], table[frayed], decided=True)
        assert differ(table[labels], table[labels % 2], decided=True)
        assert differ(table[labels], table[frayed] * 0.8, decided=True)


def test_a_flip_is_neither_garbage_nor_a_whole_image():
    answers = np.random.RandomState(8).standard_normal((16, 20, 8))
    flipped, garbage, other = answers.copy(), answers.copy(), answers.copy()
    flipped[3, 5], garbage[3, 5], other[3] = answers[0, 0], 3e4, answers[0]

    assert not differences(answers, flipped, decided=True, batch=16)
    assert differences(answers, garbage, decided=True, batch=16)
    assert differences(answers, other, decided=True, batch=16)


@pytest.mark.parametrize(
    "beside",
    [
        pytest.param(lambda random, shape: random.normal(-3, 1, shape), id="a logit"),
        pytest.param(lambda random, shape: random.uniform(-1.5, 1.5, shape), id="an angle"),
        pytest.param(
            lambda random, shape: random.rand(*shape) * (random.rand(*shape) > 0.9),
            id="scores that are mostly 0",
        ),
    ],
)
def test_coordinates_lend_no_scale_to_what_is_packed_beside_them(beside):
    random = np.random.RandomState(9)
    boxes = random.uniform(0, 1920, (1, 100, 4))
    rows = np.concatenate([boxes, beside(random, (1, 100, 1))], 2).astype(np.float32)

    assert "channel 4" in differences(rows, rows * [1, 1, 1, 1, 0])[0]
    assert not differences(rows, rows.astype(np.float16))


def test_a_dead_score_shows_beside_a_box_and_its_key_points():
    face = np.r_[np.random.RandomState(10).uniform(50, 600, 14), 0.9][None]
    assert differences(face, face * (np.arange(15) < 14))
    assert not differences(face, face * 1.003)


@pytest.mark.parametrize("threshold", [0.03, 0.5])
def test_a_score_at_the_threshold_may_be_zeroed_and_not_all_of_them(threshold):
    random = np.random.RandomState(11)
    rows = np.c_[random.uniform(0, 640, (100, 4)), np.zeros(100)][None]
    rows[0, :6, 4] = threshold + random.uniform(0, 0.04, 6)
    flipped, dead = rows.copy(), rows * [1, 1, 1, 1, 0]
    flipped[0, [0, 50], 4] = 0, threshold + 0.001

    assert differences(rows, flipped)
    assert not differences(rows, flipped, thresholds=(threshold,))
    assert differences(rows, dead, thresholds=(threshold,))


def test_boxes_in_whole_pixels_may_be_one_off_and_must_keep_their_scores():
    rows = detections(np.random.RandomState(12))
    rows[0, :4] = 100, 100, 104, 104

    def pack(boxes):
        return {"boxes": boxes[None].astype(np.int32), "scores": rows[None, :, 4]}

    boxes = rows[:, :4]
    assert not differences(pack(boxes), pack(boxes + 1), selected=True)
    assert differences(pack(boxes), pack(boxes[::-1]), selected=True)


def test_a_box_may_be_suppressed_only_by_a_rival_that_overlaps_it_about_enough():
    def loses_the_second(shift, overlap):
        rows = np.array(
            [[0.5, 0.5, 100, 100, 0.9, 1], [0.5 + shift, 0.5, 100 + shift, 100, 0.8, 1]]
        )
        return differences(rows, rows[:1], selected=True, suppression_overlap=overlap)

    assert not loses_the_second(18, overlap=0.7)  # they overlap by 0.69
    assert not loses_the_second(45, overlap=0.4)  # and here by 0.38
    assert loses_the_second(45, overlap=0.7)


def test_no_more_than_a_fifth_may_be_lost_to_rivals():
    first = np.array([[x + 0.5, 0.5, x + 100, 100, 0.9, 1] for x in range(0, 1000, 200)])
    rows = np.r_[first, first + np.array([35, 0, 35, 0, -0.1, 0])]

    assert not differences(rows, rows[:8], selected=True)
    assert differences(rows, rows[:7], selected=True)


def test_rows_beside_sorted_scores_may_change_places_only_in_a_near_tie():
    scores = np.array([[0.9, 0.899, 0.5, 0.3, 0.1]], np.float32)
    outputs = (
        Output(name="scores", dtype="float32", dims=(1, 5), sorted=True),
        Output(name="names", dtype="int64", dims=(1, 5), selected=True),
    )
    reference = Reference({}, {"scores": scores, "names": np.array([[7, 3, 9, 1, 4]])}, {})

    def differs(*names):
        actual = {"scores": scores, "names": np.array([names])}
        return Comparator(ModelInfo(inputs=(), outputs=outputs), FP16).compare(reference, actual, 1)

    assert not differs(3, 7, 9, 1, 4)
    assert not differs(7, 3, 9, 1, 8)  # the last tied with one that was left out
    assert differs(7, 3, 1, 9, 4)
    assert differs(7, 3, 8, 1, 4)


@given(
    seeds,
    st.sampled_from([(10,), (1, 10), (8, 6), (3, 8, 8)]),
    st.sampled_from([1, 2, 8]),
    st.sampled_from(["rand", "randn"]),
)
def test_with_no_graph_an_output_is_held_to_its_order(random, shape, batch, draw):
    values = np.repeat(getattr(random, draw)(1, *shape), batch, 0)  # as a tiled sample gives
    unknown = {"has_graph": False, "dims": values.shape, "batch": batch}
    assert differences(values, values[..., ::-1], **unknown)
    assert not differences(values, values.astype(np.float16), **unknown)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_with_no_graph_sorted_detections_are_still_a_set(layout):
    rows, pack = detections(np.random.RandomState(14)), LAYOUTS[layout]
    rows[1, 4] = rows[0, 4] - 0.001
    swapped = np.r_[rows[1::-1], rows[2:]]

    assert not differences(pack(rows), pack(swapped), has_graph=False)
    assert differences(pack(rows), pack(rows * [1, 1, 1, 1, 0, 1]), has_graph=False)
