"""Chooses each attempt of a build, and the one to report. Everything here is a pure function.

A strategy looks at the prepared build and the attempts so far, of which the last has failed. It
returns the recipe to try next, or None if it has nothing to offer. To add one, write it in a new
file here and list it in `_STRATEGIES`.

A strategy sees only the attempts at one precision. `candidates.py` chooses the precisions.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby, takewhile

from trt_agent.findings import CODES, Retry, own_bugs
from trt_agent.pipeline.attempt_config import AttemptConfig, awaits_calibration, configure
from trt_agent.pipeline.attempts import AttemptResult
from trt_agent.pipeline.prepare import Prepared
from trt_agent.pipeline.strategies.candidates import candidate_of, choose_candidate, next_candidate
from trt_agent.pipeline.strategies.fp32_search import best_try, search_fp32_nodes
from trt_agent.pipeline.strategies.int8_mixes import return_layers_to_fp16
from trt_agent.pipeline.strategies.memory_retries import last_resort, retry_for_memory
from trt_agent.pipeline.strategies.repairs import is_tiled, repair_fault, replace_failed_repair
from trt_agent.pipeline.strategies.rewrites import (
    rewrite_for_accuracy,
    rewrite_for_builder,
    rewrite_for_parser,
)
from trt_agent.report import Recipe

Strategy = Callable[[Prepared, Sequence[AttemptResult]], Recipe | None]

MAX_ATTEMPTS = 8
_STRATEGIES: tuple[Strategy, ...] = (
    rewrite_for_parser,
    return_layers_to_fp16,
    repair_fault,
    rewrite_for_accuracy,
    retry_for_memory,
    replace_failed_repair,
    rewrite_for_builder,
)


def next_config(prepared: Prepared, attempts: Sequence[AttemptResult]) -> AttemptConfig | None:
    """Return the configuration of the next attempt, or None if the build is over."""
    if attempts and _ends_build(attempts[-1]):
        return None
    if attempts and (config := _retry(prepared, _by_candidate(attempts)[-1])):
        return config
    recipe = next_candidate(prepared, candidate_results(attempts))
    return _configure(prepared, recipe, ()) if recipe else None


def choose(attempts: Sequence[AttemptResult]) -> AttemptResult:
    """Return the attempt whose engine is kept, or else the one that best explains the failure."""
    if any(found.code == "cancelled" for found in attempts[-1].faults):
        return attempts[-1]
    return choose_candidate(candidate_results(attempts))


def candidate_results(attempts: Sequence[AttemptResult]) -> list[AttemptResult]:
    """Return the best attempt at each candidate."""
    return [_best(each) for each in _by_candidate(attempts)]


def _by_candidate(attempts: Sequence[AttemptResult]) -> list[list[AttemptResult]]:
    groups = groupby(attempts, lambda each: candidate_of(each.config.recipe))
    return [list(group) for _, group in groups]


def _retry(prepared: Prepared, attempts: Sequence[AttemptResult]) -> AttemptConfig | None:
    """Return the next attempt at the same candidate, or None if it has had its last."""
    attempts, tries = _split(attempts)
    recipe = _next_recipe(prepared, attempts)
    # A few nodes in FP32 are better than all of them, or than no engine.
    if recipe is None or "fp32" in recipe.repairs:
        if searched := search_fp32_nodes(attempts[-1], tries):
            return replace(configure(prepared, searched), is_search=True)
        if best_try(attempts[-1], tries):
            return None
    return _configure(prepared, recipe, attempts) if recipe else None


def _configure(
    prepared: Prepared, recipe: Recipe, attempts: Sequence[AttemptResult]
) -> AttemptConfig:
    faults = attempts[-1].faults if attempts else ()
    return replace(
        configure(prepared, recipe),
        reclaim_first=any(CODES[found.code].retry is Retry.AFTER_RECLAIM for found in faults),
        # Errors under a tiling level are reason enough to build again without it.
        needs_clean_log=is_tiled(prepared.spec, recipe) and not _is_final(attempts),
    )


def _best(attempts: Sequence[AttemptResult]) -> AttemptResult:
    last, (attempts, tries) = attempts[-1], _split(attempts)
    if best := best_try(attempts[-1], tries):
        return best
    if passed := [each for each in attempts if each.passed]:
        return max(passed, key=lambda each: each.agreement or 0)
    if _ends_build(last):
        return last
    last = attempts[-1]
    if tested := [each for each in attempts if each.gate]:
        return tested[-1]
    if last.cause.retry is Retry.MORE_WORKSPACE:
        # If our own retry cut the workspace, the lack of memory is the real cause.
        return next((each for each in reversed(attempts) if each.cause.out_of_memory), last)
    return last


def _split(attempts: Sequence[AttemptResult]) -> tuple[list[AttemptResult], list[AttemptResult]]:
    """Return the ordinary attempts, and the tries of a search that followed the last of them."""
    tries = list(takewhile(lambda each: each.config.is_search, reversed(attempts)))
    return [each for each in attempts if not each.config.is_search], tries[::-1]


def _is_final(attempts: Sequence[AttemptResult]) -> bool:
    """Return True if the attempt after these is the last at their candidate."""
    return len(attempts) == MAX_ATTEMPTS - 1


def _next_recipe(prepared: Prepared, attempts: Sequence[AttemptResult]) -> Recipe | None:
    last = attempts[-1]
    if awaits_calibration(prepared, last.config) or len(attempts) >= MAX_ATTEMPTS:
        return None
    if any(each.passed for each in attempts):
        return return_layers_to_fp16(prepared, attempts)
    strategies = (last_resort, *_STRATEGIES) if _is_final(attempts) else _STRATEGIES
    return next(filter(None, (strategy(prepared, attempts) for strategy in strategies)), None)


def _ends_build(attempt: AttemptResult) -> bool:
    """Return True if no other attempt can help. A bug of ours says nothing of what to change."""
    return attempt.ends_job or bool(own_bugs(attempt.faults))
