"""The choice of each next attempt, against a simulated builder and gate."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.prepared import NANO, ORIN, model, prepared
from trt_agent.findings import CODES, Failure, error
from trt_agent.pipeline.attempts import AttemptResult
from trt_agent.pipeline.budgets import LOWEST_FLOOR
from trt_agent.pipeline.builder import BuilderResult
from trt_agent.pipeline.strategies import MAX_ATTEMPTS, choose, next_config
from trt_agent.protocol.events import GpuUse, Ranges, Rewritten
from trt_agent.protocol.requests import EngineHandle
from trt_agent.report import AllocatorUse, GateLimits, Latency, Memory, MemorySample, Recipe, Report
from trt_agent.spec.sizes import GiB, MiB

ENGINE = EngineHandle(path=Path("engine.plan"), backend="tensorrt")
EVERYTHING = ORIN.gpu_total_bytes // MiB
BATCHES = {"x": "1x8,2x8,4x8"}


def builder_fails(config, code, needed=None, device_failures=0):
    use = AllocatorUse(
        peak_bytes=0, allocations=0, budget_refusals=0, device_failures=device_failures
    )
    faults = (error(code, ""),)
    built = BuilderResult(needed_workspace=needed, gpu_use=GpuUse(use=use, current_bytes=0))
    return AttemptResult(config, built, None, faults, faults)


def gate_finds(config, *codes, ranges=None, seconds=1.0, agreement=1.0, limit=None, mismatches=()):
    faults = tuple(error(code, "") for code in codes)
    latency, accuracy = Latency(p50_seconds=seconds), SimpleNamespace(agreement=agreement)
    trial = SimpleNamespace(results={"case": SimpleNamespace(mismatches=mismatches)})
    limits = GateLimits(min_agreement=limit)
    gate = SimpleNamespace(
        ranges=ranges, latency=latency, accuracy=accuracy, trial=trial, limits=limits
    )
    return AttemptResult(config, BuilderResult(ENGINE), gate, faults, faults)


def run(build, attempt):
    attempts = []
    while config := next_config(build, attempts):
        attempts.append(attempt(config))
    assert len(attempts) <= MAX_ATTEMPTS
    return attempts


def settings_of(attempts):
    recipes = [each.config.recipe for each in attempts]
    return [(recipe.workspace_bytes // MiB, recipe.optimization_level) for recipe in recipes]


def repairs_of(attempts):
    return [(*each.config.recipe.repairs, *each.config.recipe.fp32_nodes) for each in attempts[1:]]


def with_free(size):
    return NANO.model_copy(update={"available_bytes": size, "cma_free_bytes": 256 * MiB})


def test_out_of_memory_reclaims_then_cuts_the_workspace_then_the_level():
    attempts = run(
        prepared(workspace="1GiB"), lambda c: builder_fails(c, "nvmap-allocation-failed")
    )
    steps = [(1024, None), (1024, None), (256, None), (64, None), (64, 2), (64, 0)]
    assert settings_of(attempts) == steps
    assert [each.config.reclaim_first for each in attempts[:2]] == [False, True]


def test_too_little_workspace_grows_to_what_the_log_names():
    def attempt(config):
        if config.recipe.workspace_bytes >= 70 * MiB:
            return gate_finds(config)
        return builder_fails(config, "workspace-too-small", needed=70 * MiB - 5)

    assert settings_of(run(prepared(gpu_budget="100MiB"), attempt)) == [(16, None), (70, None)]


@pytest.mark.parametrize(
    ("keys", "sizes"),
    [
        ({}, [1024, 4096, 4451, EVERYTHING]),
        ({"gpu_budget": "100MiB"}, [16, 64, 100, 100]),
        ({"workspace": "8MiB"}, [8, 8]),
    ],
)
def test_otherwise_it_grows_fourfold_and_then_the_derived_limits_are_lifted(keys, sizes):
    attempts = run(prepared(**keys), lambda c: builder_fails(c, "workspace-too-small"))
    assert [size for size, _ in settings_of(attempts)] == sizes
    assert [bool(each.config.budgets.tactic_dram_bytes) for each in attempts[-2:]] == [True, False]


@pytest.mark.parametrize("code", ["unsupported-op", "unsupported-sm", "internal-error"])
def test_a_failure_that_no_setting_can_cure_is_not_retried(code):
    assert len(run(prepared(), lambda config: builder_fails(config, code))) == 1


def test_the_builder_has_room_in_tactic_dram_with_3_gb_free():
    assert prepared(memory=with_free(3 * 10**9)).budgets.tactic_dram_bytes == 2 * GiB


sizes = st.integers(1, 3000).map(lambda n: n * MiB)


@settings(max_examples=400)
@given(
    weights=sizes,
    builder=st.integers(900, 1400).map(lambda n: n * MiB),
    scratch=sizes,
    to_spare=st.one_of(st.integers(0, 500), st.integers(0, 3000)).map(lambda n: n * MiB),
    over_tactic_dram=st.sampled_from(
        [
            "no-implementation",
            "build-failed",
            "builder-bug",
            "gpu-out-of-memory",
            "workspace-too-small",
        ]
    ),
    log_names_need=st.booleans(),
)
def test_whatever_a_plain_build_can_make_in_the_free_memory_is_built(
    weights, builder, scratch, to_spare, over_tactic_dram, log_names_need
):
    whole = builder + weights + scratch
    free = min(whole + LOWEST_FLOOR + to_spare, NANO.total_bytes)

    def attempt(config):
        budgets = config.budgets
        if config.recipe.workspace_bytes < scratch:
            return builder_fails(config, "workspace-too-small", scratch if log_names_need else None)
        if whole > (budgets.tactic_dram_bytes or whole):
            return builder_fails(config, over_tactic_dram)
        if weights + scratch > (budgets.gpu_bytes or whole):
            return builder_fails(config, "gpu-budget-exceeded")
        if free - whole < budgets.floor_bytes:
            return builder_fails(config, "memory-low")
        return gate_finds(config)

    attempts = run(prepared(model(weights), with_free(free)), attempt)
    assert choose(attempts).passed, [each.cause.name for each in attempts]


@given(st.randoms(), sizes, sizes, sizes)
def test_the_limits_that_the_user_set_are_never_lifted(random, workspace, budget, reserve):
    keys = {"workspace": f"{workspace}B", "gpu_budget": f"{budget}B", "host_budget": "1GiB"}
    codes = [name for name, code in CODES.items() if code.out_of_memory or code.symptom]

    def attempt(config):
        return builder_fails(config, random.choice(codes), device_failures=random.randint(0, 1))

    for each in run(prepared(reserve=reserve, **keys), attempt):
        budgets = each.config.budgets
        assert each.config.recipe.workspace_bytes <= workspace
        assert (budgets.gpu_bytes, budgets.host_bytes) == (budget, GiB)
        assert budgets.floor_bytes == reserve // 2


def test_the_applications_reserve_is_kept_unless_it_stopped_the_build():
    attempts = run(prepared(), lambda config: builder_fails(config, "no-implementation"))
    assert [each.config.recipe.limits_lifted for each in attempts] == [False, True]
    assert all(each.config.budgets.floor_bytes > 256 * MiB for each in attempts)


def test_an_engine_over_a_derived_budget_when_it_runs_is_tried_without_that_budget():
    def attempt(config):
        return gate_finds(config, *["gpu-budget-exceeded"] * bool(config.budgets.gpu_bytes))

    assert [each.passed for each in run(prepared(), attempt)] == [False, True]


def test_weights_over_the_users_budget_are_refused_or_streamed():
    keys = {"info": model(1200 * MiB), "precision": "fp16", "gpu_budget": "512MiB"}
    with pytest.raises(Failure, match=r"need 600 MiB of GPU memory, and the budget is 512 MiB"):
        prepared(**keys)
    first = next_config(prepared(**keys, allow="weight-streaming"), [])
    assert first.recipe.repairs == ("weight-streaming",)


def test_weights_over_the_free_memory_are_refused_with_the_numbers():
    with pytest.raises(Failure, match=r"7 GiB of the engine's weights\. 5\.853 GiB is available"):
        prepared(model(7 * GiB))


def test_weights_are_never_streamed_with_a_calibration_cache():
    keys = {"precision": "int8", "calibration_cache": "/scales", "allow": "weight-streaming"}
    with pytest.raises(Failure) as caught:
        prepared(model(GiB), gpu_budget="64MiB", **keys)
    assert "streaming" not in caught.value.findings[0].fix

    streamed = Report(status="verified", recipe=Recipe(repairs=("weight-streaming",)))
    build = prepared(gpu_budget="1GiB", earlier=streamed, **keys)
    attempts = run(build, lambda config: builder_fails(config, "gpu-budget-exceeded"))
    assert not any(each.config.recipe.repairs for each in attempts)


def test_a_remembered_cut_is_undone_once_there_is_clearly_more_memory():
    lean = Recipe(workspace_bytes=MiB, optimization_level=0, repairs=("fp32",), reserve_lifted=True)
    restored = Recipe(workspace_bytes=GiB, repairs=("fp32",))
    for then, expected in ((NANO.available_bytes, lean), (GiB, restored)):
        sample = MemorySample(seconds=0, phase="preflight", host_bytes=1, available_bytes=then)
        earlier = Report(status="verified", recipe=lean, memory=Memory(timeline=(sample,)))
        assert next_config(prepared(earlier=earlier), []).recipe == expected


def with_instance_norm(**keys):
    info = model(x=("b", 8)).model_copy(update={"operators": {"InstanceNormalization"}})
    return prepared(info, precision="fp16", shapes=BATCHES, **keys)


def test_repairs_that_change_the_contract_must_be_allowed():
    def crash(config):
        return gate_finds(config, "shape-crash")

    rewrites = [("instance-norm-rewrite",)] * 2
    assert repairs_of(run(with_instance_norm(), crash)) == rewrites
    attempts = run(with_instance_norm(allow=["fp32", "static-profiles"]), crash)
    assert repairs_of(attempts) == [*rewrites, ("static-profiles",), ("fp32",)]
    assert [each.config.precision for each in attempts[-2:]] == ["fp16", "fp32"]


def test_precision_is_raised_node_by_node_and_not_for_unstable_output():
    build = prepared(precision="fp16", allow="fp32")
    ranges = Ranges(overflowing=("a",), fragile=("b",), evidence=())
    steps = repairs_of(run(build, lambda c: gate_finds(c, "accuracy-loss", ranges=ranges)))
    assert steps == [("fp32-layers", "a"), ("fp32-layers", "a", "b"), ("fp32",)]
    unstable = ("nondeterministic-output", "accuracy-loss")
    assert len(run(build, lambda c: gate_finds(c, *unstable, ranges=ranges))) == 1


def test_a_bug_of_ours_triggers_no_repair():
    build = with_instance_norm(allow="fp32", tiling_level="full")
    assert len(run(build, lambda c: gate_finds(c, "internal-error", "shape-crash"))) == 1


def test_a_shortage_is_reported_rather_than_the_cut_workspace_that_followed_it():
    def attempt(config):
        is_cut = config.recipe.workspace_bytes < GiB
        return builder_fails(config, "workspace-too-small" if is_cut else "oom-killed")

    assert choose(run(prepared(workspace="1GiB"), attempt)).cause.name == "oom-killed"


def offering(attempt, *rewrites):
    """Make the worker say that these rewrites fit the graph, unless they were applied."""
    untried = tuple(each for each in rewrites if each not in attempt.config.recipe.repairs)
    return replace(attempt, built=replace(attempt.built, rewritten=Rewritten(untried=untried)))


@pytest.mark.parametrize(
    ("precision", "tried"),
    [
        ("fp32", [("dequantize",), ("dequantize", "constant-folding")]),
        ("int8", [("constant-folding",)]),
    ],
)
def test_a_refused_graph_gets_each_rewrite_once_and_keeps_int8_if_asked(precision, tried):
    def attempt(config):
        return offering(builder_fails(config, "unsupported-op"), "dequantize", "constant-folding")

    assert repairs_of(run(prepared(precision=precision), attempt)) == tried


def test_wrong_output_from_a_grid_sample_is_tried_with_gathers():
    def attempt(config):
        return offering(gate_finds(config, "accuracy-loss"), "grid-sample-gather")

    assert repairs_of(run(prepared(), attempt)) == [("grid-sample-gather",)]
