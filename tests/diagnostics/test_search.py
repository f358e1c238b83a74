"""The decisions of `bisect` and of the search for FP32 nodes, with no worker."""

import random
from types import SimpleNamespace

import pytest

from tests.support.prepared import model, prepared
from trt_agent.diagnostics.faults import is_same_error, is_unrelated, named_nodes
from trt_agent.findings import error
from trt_agent.pipeline import strategies
from trt_agent.pipeline.attempts import AttemptResult
from trt_agent.pipeline.builder import BuilderResult
from trt_agent.pipeline.minimise import next_subset, smallest
from trt_agent.protocol.events import Ranges
from trt_agent.report import GateLimits, Latency

NODES = tuple(f"n{index}" for index in range(300))


def search(fails, suspects=()):
    """Return the size of the best result after each build. The first builds the whole model."""
    results, sizes = {}, [len(NODES)]
    while subset := next_subset(NODES, results, suspects):
        results[subset] = fails(set(subset))
        sizes.append(len(smallest(NODES, results)))
    return smallest(NODES, results), sizes


@pytest.mark.parametrize("width", [1, 2, 3, 5])
def test_a_fault_at_any_place_is_cut_to_5_nodes_within_20_builds(width):
    for start in range(len(NODES) - width + 1):
        needed = NODES[start : start + width]
        found, sizes = search(set(needed).issubset)
        assert found == needed
        assert min(sizes[:20]) <= 5
        assert width > 2 or len(sizes) <= 20


def test_nodes_that_lie_far_apart_are_found():
    for seed in range(50):
        needed = set(random.Random(seed).sample(NODES, 2 + seed % 2))
        found, sizes = search(needed.issubset)
        assert set(found) == needed
        assert len(sizes) <= 60


def test_a_named_node_takes_one_build_and_a_wrong_name_costs_two():
    def fails(nodes):
        return "n77" in nodes

    assert search(fails, {"n77"}) == (("n77",), [300, 1])
    assert len(search(fails, {"n200"})[1]) == len(search(fails)[1]) + 2


def test_the_search_ends_whatever_the_builds_answer():
    for seed in range(30):
        chance = random.Random(seed)
        found, sizes = search(lambda _, chance=chance: chance.random() < 0.5)
        assert found
        assert len(sizes) < 100


OPERATORS = {"/a/Conv": "Conv", "head": "NonZero", "tail": "Unique"}
REFUSAL = "line {}: In node {} with name: {} and operator: {} (import): Assertion failed: !is_bad"
ASSERTION = "line 9: MyelinCheckException: {}: CHECK(dtype == myelinTypeFloat) failed."


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        (REFUSAL.format(7, 90, "head", "NonZero"), REFUSAL.format(3, 0, "head", "NonZero"), True),
        (REFUSAL.format(7, 90, "head", "NonZero"), REFUSAL.format(3, 0, "tail", "Unique"), False),
        (ASSERTION.format("impl.cpp:1040"), ASSERTION.format("impl.cpp:1040"), True),
        (ASSERTION.format("impl.cpp:1040"), ASSERTION.format("impl.cpp:77"), False),
        (
            "No kernel for {ForeignNode[/a/Conv...tail]}.",
            "No kernel for {ForeignNode[head]}.",
            True,
        ),
        ("Assertion scales.size() == 1 failed.", "Assertion is_static(dims) failed.", False),
    ],
)
def test_an_error_is_the_same_apart_from_names_and_numbers(first, second, is_same):
    pair = (error("builder-bug", "It failed.", evidence=[line]) for line in (first, second))
    assert is_same_error(*pair, OPERATORS) == is_same


def test_a_crash_is_the_same_if_its_signal_is():
    def crash(name, tail):
        return error("worker-crashed", f"The build worker ended by {name}.", evidence=[tail])

    assert is_same_error(crash("SIGSEGV", "a"), crash("SIGSEGV", "b"), OPERATORS)
    assert not is_same_error(crash("SIGSEGV", "a"), crash("SIGABRT", "a"), OPERATORS)


def test_an_error_of_the_machine_is_never_taken_for_a_trial_that_passed():
    codes = ("library-missing", "disk-full", "internal-error", "plugin-missing", "cuda-init-failed")
    assert [is_unrelated(error(code, "It failed.")) for code in codes] == [1, 1, 1, 0, 0]


def test_an_error_names_nodes_or_their_operator():
    assert named_nodes(error("build-failed", "Node 'head' fails."), OPERATORS) == {"head"}
    assert named_nodes(error("build-failed", "There is no Unique."), OPERATORS) == {"tail"}


def build_fp16(is_right, ranked=(), ends=None, **keys):
    """Run the strategies on a model that is right only with some nodes in FP32."""
    build, attempts = prepared(model(x=(1, 8)), precision="fp16", **keys), []
    ranges = Ranges(overflowing=(), fragile=(), evidence=(), candidates=NODES, ranked=ranked)
    while config := strategies.next_config(build, attempts):
        passes = config.precision == "fp32" or is_right(set(config.recipe.fp32_nodes))
        faults = () if passes else (error("accuracy-loss", "It differs."),)
        is_last = bool(ends) and len(attempts) == ends[0]
        faults = (error(ends[1], "It ended."),) if is_last else faults
        built = BuilderResult(engine="a plan")
        gate = SimpleNamespace(ranges=ranges, latency=Latency(), accuracy=None, limits=GateLimits())
        attempts.append(AttemptResult(config, built, gate, faults, faults, is_last))
    return strategies.choose(attempts), len(attempts)


def test_nodes_that_the_cpu_ranks_high_are_found_in_a_few_builds():
    chosen, builds = build_fp16({"n41", "n42"}.issubset, ranked=NODES[38:90])

    assert chosen.passed
    assert {"n41", "n42"} <= set(chosen.config.recipe.fp32_nodes) <= set(NODES[38:46])
    assert builds <= 6


def test_nodes_that_the_cpu_cant_see_are_found_by_bisection():
    for start in range(0, 298, 7):
        chosen, builds = build_fp16(set(NODES[start : start + 2]).issubset, allow="fp32")
        assert (chosen.passed, chosen.config.precision) == (True, "fp16")
        assert len(chosen.config.recipe.fp32_nodes) <= 5
        assert builds <= 17


def test_a_fault_that_no_precision_repairs_costs_one_more_build():
    chosen, builds = build_fp16(lambda _: False)

    assert (chosen.passed, chosen.config.recipe.fp32_nodes, builds) == (False, (), 2)


def test_an_engine_that_is_mostly_fp32_needs_permission():
    def is_right(nodes):
        return len(nodes) > 200

    assert not build_fp16(is_right)[0].passed
    assert build_fp16(is_right, allow="fp32")[0].config.precision == "fp32"


@pytest.mark.parametrize(("code", "is_kept"), [("timeout", True), ("cancelled", False)])
def test_the_best_engine_so_far_outlives_the_timeout(code, is_kept):
    chosen, builds = build_fp16({"n3"}.issubset, ends=(4, code))

    assert (chosen.passed, builds) == (is_kept, 5)
