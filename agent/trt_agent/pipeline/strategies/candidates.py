"""Chooses the precisions that a build tries, and the one whose engine it keeps.

A candidate is one precision, or one mix of INT8 and FP16. It gets attempts of its own, with all
their repairs, and its result is the best of them. `auto` measures every candidate. Any other
precision has one, and an INT8 that the builder refuses is tried with fewer kinds of layer.
"""

from collections.abc import Iterator, Sequence
from typing import get_args

from trt_agent.findings import CODES, Blame, Finding, errors, info, warning
from trt_agent.pipeline.attempts import AttemptResult
from trt_agent.pipeline.int8_support import why_no_int8
from trt_agent.pipeline.prepare import Prepared
from trt_agent.pipeline.strategies.first_attempt import first_recipe
from trt_agent.report import LayerKind, Recipe
from trt_agent.spec.model import Precision

Candidate = tuple[Precision | None, LayerKind | None]
"""A precision, where None is the spec's own, and the only kind of layer that is in INT8."""

_MAX_EVIDENCE = 3


def candidate_of(recipe: Recipe) -> Candidate:
    return recipe.precision, recipe.int8_only


def next_candidate(prepared: Prepared, results: Sequence[AttemptResult]) -> Recipe | None:
    """Return the first recipe of the next candidate. `results` has one attempt for each so far."""
    start = first_recipe(prepared)
    if not results and (prepared.spec.precision != "auto" or start.precision):
        return start
    if results and (_is_settled(prepared, start, results) or _fails_at_any_precision(results[0])):
        return None
    tried = [candidate_of(each.config.recipe) for each in results]
    untried = (each for each in _candidates(prepared, results) if each not in tried)
    if not (candidate := next(untried, None)):
        return None
    # The repairs that another candidate needed are most likely needed again.
    base = next((each.config.recipe for each in results if each.passed), start)
    return base.model_copy(update={"precision": candidate[0], "int8_only": candidate[1]})


def _is_settled(prepared: Prepared, start: Recipe, results: Sequence[AttemptResult]) -> bool:
    """Return True if an engine has passed, and there is nothing to compare it with."""
    is_remembered = start.precision and len(results) == 1
    compares = prepared.spec.precision == "auto" and prepared.verify and not is_remembered
    return results[-1].passed and not compares


def _fails_at_any_precision(result: AttemptResult) -> bool:
    """Return True if the fault lies in the model, its settings or the machine."""
    if result.passed or result.config.precision == "int8":
        return False
    cause = result.cause
    return cause.blame in (Blame.INPUT, Blame.MACHINE) and cause.name != "workspace-too-small"


def _candidates(prepared: Prepared, results: Sequence[AttemptResult]) -> Iterator[Candidate]:
    spec, mixed = prepared.spec, next((each for each in results if each.calibration), None)
    if spec.precision != "auto":
        if mixed and not mixed.built.engine and mixed.cause.blame is Blame.BUILDER:
            yield from ((None, kind) for kind in _kinds(mixed))
        return
    has_int8 = not why_no_int8(spec, prepared.context.model, prepared.machine, prepared.int8)
    if has_int8 and not prepared.verify and not prepared.int8:
        yield "int8", None  # nothing can be measured, and the user has given the scales
    yield "fp16", None
    if has_int8 and prepared.verify:
        yield "int8", None
        yield from (("int8", kind) for kind in (_kinds(mixed) if mixed else ()))
    may_leave_dla = spec.dla_core is None or "fp32" in spec.allow
    if may_leave_dla and not any(each.passed for each in results):
        yield "fp32", None


def _kinds(mixed: AttemptResult) -> list[LayerKind]:
    """Return the kinds of layer to try alone, the one with the most work first."""
    assert mixed.calibration
    shares = {kind: mixed.calibration.share(kind) for kind in get_args(LayerKind)}
    return sorted(shares, key=lambda kind: -shares[kind]) if all(shares.values()) else []


def choose_candidate(results: Sequence[AttemptResult]) -> AttemptResult:
    """Return the fastest result that passed, or else the one that best explains the failure."""

    def rank(result: AttemptResult) -> tuple[bool, bool, float]:
        # One that passes only through `accept`, or for lack of samples, never beats a right one.
        seconds = (result.gate and result.gate.latency.p50_seconds) or 0
        return bool(errors(result.findings)), result.is_under_limit, seconds

    if passed := [each for each in results if each.passed]:
        return min(passed, key=rank)
    return next((each for each in reversed(results) if each.ends_job or each.gate), results[0])


def describe_candidates(
    prepared: Prepared, results: Sequence[AttemptResult], chosen: AttemptResult
) -> Iterator[Finding]:
    """Say why a precision is missing from the comparison, or was passed over."""
    for result in results:
        if result is not chosen and not result.passed:
            fault = result.faults[0]
            verb = "was refused" if result.gate else "can't be built here"
            is_our_fault = CODES[fault.code].blame in (Blame.AGENT, Blame.RESOURCES)
            yield (warning if is_our_fault else info)(
                "precision-skipped",
                f"{_name(result)} {verb} ({fault.code}): {fault.message}",
                fault.fix if is_our_fault else "",
                fault.evidence[:_MAX_EVIDENCE],
            )
        elif result.is_under_limit and not chosen.is_under_limit:
            message = (
                f"{_name(result)} was passed over: its agreement is {result.agreement:.3f}, which "
                "is below the limit, though the samples are too few to refuse it."
            )
            yield info("precision-skipped", message, "For a surer figure, add to `samples`.")
    if prepared.spec.precision != "auto":
        return
    if reason := why_no_int8(
        prepared.spec, prepared.context.model, prepared.machine, prepared.int8
    ):
        yield warning("precision-skipped", f"INT8 was not tried. {reason.message}", reason.fix)
    elif not prepared.verify:
        message = (
            f"No engine was run, so `precision: auto` compared nothing: it is {_name(chosen)}."
        )
        yield warning("precision-skipped", message, "Let the build verify its engines.")
    elif len(results) == 1 and first_recipe(prepared).precision:
        message = f"{_name(chosen)} was the fastest in an earlier build, so no other was tried."
        yield info("precision-skipped", message)


def _name(result: AttemptResult) -> str:
    only = result.config.recipe.int8_only
    return result.config.precision.upper() + (f" for {only}s alone" if only else "")
