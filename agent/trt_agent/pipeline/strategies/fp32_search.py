"""Searches for the few nodes that need FP32, after the repairs chosen from value ranges failed.

The nodes that the CPU ranks worst are tried first. If they are not enough, one build with every
node in FP32 shows whether precision is the cause at all. Then builds bisect what passed.
"""

from collections.abc import Iterator, Sequence

from trt_agent.findings import Finding, Symptom, info, symptoms_of
from trt_agent.pipeline.attempts import AttemptResult
from trt_agent.pipeline.minimise import Subset, next_subset, smallest
from trt_agent.pipeline.strategies.repairs import with_repair
from trt_agent.protocol.events import Ranges
from trt_agent.report import Recipe
from trt_agent.spec.durations import format_latency

MAX_SEARCH_BUILDS = 16
_FEW = 4
"""A set of this size is not worth another build."""
_SHORTLISTS = (8, 32)


def search_fp32_nodes(refused: AttemptResult, tries: Sequence[AttemptResult]) -> Recipe | None:
    """Return the next recipe to try. `tries` are the search's attempts since `refused`."""
    ranges = _ranges(refused)
    if not ranges or len(tries) >= MAX_SEARCH_BUILDS:
        return None
    results = {_added(refused, each): each.passed for each in tries}
    if not (nodes := _next_nodes(ranges, results)):
        return None
    recipe = refused.config.recipe
    return with_repair(recipe, "fp32-layers", fp32_nodes=(*recipe.fp32_nodes, *nodes))


def best_try(refused: AttemptResult, tries: Sequence[AttemptResult]) -> AttemptResult | None:
    """Return the try that passed with the fewest nodes in FP32, if its engine is mostly FP16."""
    total = len(ranges.candidates) if (ranges := _ranges(refused)) else 0
    limit = min(total - 1, max(_FEW, total // 2))
    usable = (each for each in tries if each.passed and len(_added(refused, each)) <= limit)
    return min(usable, key=lambda each: len(each.config.recipe.fp32_nodes), default=None)


def _ranges(refused: AttemptResult) -> Ranges | None:
    """Return what the CPU measured, if a higher precision may repair the attempt."""
    codes = {found.code for found in refused.faults}
    if Symptom.INACCURACY not in symptoms_of(refused.faults) or "nondeterministic-output" in codes:
        return None
    ranges = refused.gate.ranges if refused.gate and refused.config.precision == "fp16" else None
    return ranges if ranges and len(ranges.candidates) > 1 else None


def _added(refused: AttemptResult, attempt: AttemptResult) -> Subset:
    return attempt.config.recipe.fp32_nodes[len(refused.config.recipe.fp32_nodes) :]


def _next_nodes(ranges: Ranges, results: dict[Subset, bool]) -> Subset | None:
    every = ranges.candidates
    shortlists = (tuple(n for n in every if n in ranges.ranked[:size]) for size in _SHORTLISTS)
    for nodes in filter(None, (*shortlists, every)):
        if nodes not in results:
            return nodes
        if results[nodes]:
            is_done = len(smallest(nodes, results)) <= min(_FEW, len(every) - 1)
            return None if is_done else next_subset(nodes, results)
    return None


def describe_search(attempts: Sequence[AttemptResult], chosen: AttemptResult) -> Iterator[Finding]:
    """Name the nodes that the search found, and say what all the FP32 nodes cost in latency."""
    if not chosen.passed or not chosen.config.is_search:
        return
    tries = [each for each in attempts if each.config.is_search]
    refused = attempts[attempts.index(tries[0]) - 1]
    nodes = _added(refused, chosen)
    message = (
        f"fp32-layers: A search of {len(tries)} build{'s' * (len(tries) > 1)} found "
        f"{len(nodes)} node{'s' * (len(nodes) > 1)} to keep in FP32."
    )
    first = next(each for each in attempts if each.gate)
    before, after = (each.gate and each.gate.latency.p50_seconds for each in (first, chosen))
    if before and after:
        message += (
            f" The latency is {format_latency(after)}, against {format_latency(before)} for the "
            f"first engine, whose output was wrong ({after / before - 1:+.0%})."
        )
    yield info("repaired", message, evidence=nodes)
