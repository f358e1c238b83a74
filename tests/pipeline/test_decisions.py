"""The pipeline's decisions, with no process and no GPU."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.prepared import NANO, ORIN, model, spec
from trt_agent.findings import Failure
from trt_agent.logs import LogReader
from trt_agent.pipeline import budgets, preflight
from trt_agent.pipeline.gate.checks.interface import compare_interfaces
from trt_agent.pipeline.gate.checks.latency import compare_latency
from trt_agent.pipeline.gate.checks.workspace import audit_workspace, check_workspace
from trt_agent.pipeline.gate.context import GateContext
from trt_agent.pipeline.gate.test_cases import choose_cases, sizes_to_try
from trt_agent.pipeline.int8_support import check_int8
from trt_agent.pipeline.profiles import Axis, resolve_profiles, static_profiles
from trt_agent.protocol.model import SampleInfo
from trt_agent.report import (
    Budgets,
    Interface,
    Latency,
    MemorySample,
    Report,
    Tensor,
)
from trt_agent.runner.memory_watchdog import Timeline, breach
from trt_agent.spec.sizes import GiB, MiB


def cases_for(info, **keys):
    asked = spec(**keys)
    profiles = resolve_profiles(info.inputs, asked.shapes)
    return choose_cases(GateContext(asked, None, info, profiles, "tensorrt"), profiles)


def test_every_batch_up_to_64_then_the_powers_of_two_and_their_neighbours():
    sizes = sizes_to_try(Axis((("x", 0),), 1, 100, 300, 1, is_batch=True))
    assert sizes == [*range(1, 66), 99, 100, 101, 127, 128, 129, 255, 256, 257, 299, 300]


@given(
    st.lists(st.integers(1, 60), min_size=3, max_size=3), st.sampled_from([1, 32]), st.booleans()
)
def test_sizes_stay_in_range_and_keep_to_their_multiple(marks, multiple, is_batch):
    low, usual, high = (mark * multiple for mark in sorted(marks))
    sizes = sizes_to_try(Axis((("x", 1),), low, usual, high, multiple, is_batch))
    assert {low, usual, high, min(low + multiple, high), max(high - multiple, low)} <= set(sizes)
    assert all(low <= size <= high and size % multiple == 0 for size in sizes)


def test_axes_that_share_a_symbol_move_together_and_need_one_range():
    made = cases_for(model(ids=("b", "n"), mask=("b", "n")), shapes={"ids": "1x4,2x8,3x99"})
    assert all(case.shapes["ids"] == case.shapes["mask"] for case in (*made.anchors, *made.sweep))
    assert {(1, 8), (3, 8), (2, 5), (2, 7), (2, 9), (2, 98)} <= {
        c.shapes["ids"] for c in made.sweep
    }


def test_a_batch_that_comes_second_is_swept_and_split_on_that_axis():
    info, shapes = model(x=("time", "batch", 8)), {"x": "1x1x8,4x8x8,99x32x8"}
    assert {case.shapes["x"][1] for case in cases_for(info, shapes=shapes).sweep} == {*range(1, 33)}
    split = static_profiles(info.inputs, spec(shapes=shapes).shapes, {})
    assert [str(each["x"]) for each in split] == [f"1x{n}x8,4x{n}x8,99x{n}x8" for n in range(1, 33)]


def test_every_sample_is_run_even_where_the_anchors_are_tiled():
    images = model(x=("b", 3, 8, 8)).model_copy(
        update={"samples": (SampleInfo(name="", shapes={}),) * 6}
    )
    made = cases_for(images, shapes={"x": "1x3x8x8,4x3x8x8,8x3x8x8"}).tiled_if(True)
    assert [(case.sample, case.batch, case.tiled) for case in made.samples] == [
        (0, 4, False),
        (4, 4, False),
    ]

    rows = model(x=(2, 5)).model_copy(
        update={"samples": (SampleInfo(name="", shapes={"x": (7, 5)}),)}
    )
    assert [case.row for case in (*cases_for(rows).anchors, *cases_for(rows).samples)] == [
        0,
        2,
        4,
        6,
    ]


@pytest.mark.parametrize(
    ("keys", "code", "words"),
    [
        ({}, "profile-missing", "Set `shapes: x=1x3x128` with"),
        ({"shapes": {"input": "1x3x8"}}, "bad-spec", "It has x (b x 3 x h), y (b)"),
        ({"shapes": {"x": "1x3"}}, "bad-spec", "Give 3"),
        ({"shapes": {"x": "1x4x8"}}, "bad-spec", "fixes at 3"),
        ({"shapes": {"x": "1x3x8", "y": "2"}}, "bad-spec", "The axis 'b' has the range"),
        ({"shapes": {"x": "1x3x888"}, "multiple_of": {"x": "1x1x32"}}, "bad-spec", "864 or 896"),
    ],
)
def test_shapes_that_do_not_fit_the_model(keys, code, words):
    with pytest.raises(Failure) as caught:
        cases_for(model(x=("b", 3, "h"), y=("b",)), **keys)
    (found,) = caught.value.findings
    assert found.code == code
    assert words in found.message + found.fix


def test_budgets_on_an_orin_nano():
    derived = budgets.derive_budgets(spec(precision="fp16"), model(200 * MiB), ORIN, NANO, GiB)

    assert derived.gpu_bytes == ((6137448 - 13640) << 10) - GiB - 768 * MiB - 100 * MiB
    assert (derived.workspace_bytes, derived.tactic_dram_bytes) == (512 * MiB, 4 * GiB)
    assert derived.floor_bytes == 512 * MiB
    assert "free CMA" in derived.derivation[0]
    given = budgets.derive_budgets(
        spec(gpu_budget="700MiB", workspace="600MiB"), model(), ORIN, NANO, None
    )
    assert (given.gpu_bytes, given.workspace_bytes, given.tactic_dram_bytes) == (
        700 * MiB,
        600 * MiB,
        4 * GiB,
    )


def test_the_watchdog_stops_a_worker_before_memory_runs_out():
    sample = MemorySample(seconds=1, phase="build", host_bytes=GiB, available_bytes=300 * MiB)
    assert breach(sample, Budgets(floor_bytes=400 * MiB)).code == "memory-low"
    assert breach(sample, Budgets(host_bytes=GiB, floor_bytes=300 * MiB)) is None


def test_a_long_timeline_stays_small_and_keeps_its_peak():
    timeline = Timeline(lambda _: None)
    for tick in range(20_000):
        timeline.add(
            MemorySample(seconds=tick / 20, phase="build", host_bytes=999 if tick == 7777 else 1)
        )
    assert 100 < len(timeline.samples) <= 240
    assert max(sample.host_bytes for sample in timeline.samples) == 999


@pytest.mark.parametrize(
    ("effective", "line", "result"),
    [
        (512 * MiB, "[TRT] [I] Max Scratch Memory: 1000 bytes", "passed"),
        (512 * MiB, "[TRT] [I] Max Scratch Memory: 600000000 bytes", "failed"),
        (512, "[TRT] [I] Max Scratch Memory: 0 bytes", "failed"),
        (512 * MiB, "[I] [TRT] Maximum workspace size: 512 bytes (0 MB)", "failed"),
        (512 * MiB, "[trt-agent] Max Scratch Memory: 1000 bytes", "skipped"),
    ],
)
def test_the_workspace_audit(effective, line, result):
    reader = LogReader()
    reader.feed(line)
    verdict = check_workspace(
        audit_workspace(512 * MiB, effective, reader.reading()), reader.reading()
    )
    assert verdict.check.result == result
    assert [found.code for found in verdict.findings] == ["workspace-mismatch"] * (
        result == "failed"
    )


@pytest.mark.parametrize(
    ("keys", "code", "words"),
    [
        ({"tiling_level": "full"}, "unsupported-option", "tiling_level"),
        ({"allow": "weight-streaming"}, "unsupported-option", "weight-streaming"),
        ({"plugins": "a.so"}, "unsupported-option", "plugins"),
        ({"dla_core": 0}, "dla-unavailable", "0 DLA cores"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(keys, code, words):
    (found,) = preflight.check_options(spec(**keys), model(), ORIN)
    assert (found.code, found.severity) == (code, "error")
    assert words in found.message


@pytest.mark.parametrize(
    ("keys", "severity"),
    [({"strongly_typed": True}, "error"), ({"allow": "weight-streaming"}, "warning")],
)
def test_a_calibration_cache_is_never_dropped_for_strong_typing(keys, severity):
    can = ORIN.capabilities.model_copy(update={"strong_typing": True, "weight_streaming": True})
    asked = spec(precision="int8", calibration_cache="/scales", **keys)
    machine = ORIN.model_copy(update={"capabilities": can})
    (found,) = (
        *preflight.check_options(asked, model(), machine),
        *check_int8(asked, model(), machine, None),
    )
    assert (found.severity, "would not be INT8" in found.message) == (severity, True)


def test_too_little_disk_and_an_absurd_workspace(tmp_path):
    assert [f.code for f in preflight.check_disk(spec(), model(1 << 60), tmp_path)] == ["disk-full"]
    (found,) = preflight.check_workspace(spec(workspace="512TiB"), ORIN)
    assert (found.code, found.severity) == ("workspace-above-memory", "warning")


def interface(name="y", dtype="float32", width=10, shapes="1x3,2x3,4x3"):
    return Interface(
        inputs=(Tensor(name="x", dtype="float32", dims=("?", 3)),),
        outputs=(Tensor(name=name, dtype=dtype, dims=("?", width)),),
        profiles=spec(shapes={"x": shapes}).shapes,
    )


@pytest.mark.parametrize(
    ("change", "result"),
    [
        ({}, "passed"),
        ({"shapes": "1x3,8x3,8x3"}, "passed"),
        ({"shapes": "2x3,2x3,4x3"}, "failed"),
        ({"name": "logits"}, "failed"),
        ({"dtype": "float16"}, "failed"),
        ({"width": 11}, "failed"),
    ],
)
def test_changes_that_would_break_the_application_fail(change, result):
    new, active = interface(**change), Report(status="verified", interface=interface())
    assert compare_interfaces(new, new.profiles, active).check.result == result


@pytest.mark.parametrize(
    ("seconds", "limit", "severities"),
    [(0.011, None, []), (0.02, None, ["warning"]), (0.02, 1.5, ["error"]), (0.02, 3, ["warning"])],
)
def test_a_slower_engine_is_an_error_only_past_a_set_limit(seconds, limit, severities):
    active = Report(status="verified", latency=Latency(p50_seconds=0.01))
    verdict = compare_latency(Latency(p50_seconds=seconds), active, limit)
    assert [found.severity for found in verdict.findings] == severities
