"""Warns of what a comparison that passed has not proved."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

from trt_agent.findings import Finding, warning
from trt_agent.pipeline.gate.observations import Observations
from trt_agent.pipeline.gate.test_cases import list_cases
from trt_agent.report import OutputError

_MAX_EVIDENCE = 6
_FAR_BEYOND = 3  # times the tolerance


def find_blind_spots(seen: Observations) -> Iterator[Finding]:
    if not seen.is_health_check:
        for find in (
            _drift,
            _coarse_weights,
            _branches,
            _quiet_classes,
            _constant_shapes,
            _unused_samples,
        ):
            yield from find(seen)


def _drift(seen: Observations) -> Iterator[Finding]:
    """Warn of an error above a healthy engine's. The median counts, since a near tie is rare."""
    context = seen.context
    if context.has_own_tolerance:
        return
    if context.min_agreement is not None:
        far = [each for each in seen.trial.worst_errors() if each.share_of_limit > _FAR_BEYOND]
        message = "The agreement decides, but {0.output} is far from the reference: {0.detail}."
    else:
        drifts: defaultdict[tuple[str, str], list[OutputError]] = defaultdict(list)
        for result in seen.trial.results.values():
            for kind, drift in (item for each in result.errors for item in each.drifts.items()):
                drifts[drift.output, kind].append(drift)
        typical = (_median(each) for each in drifts.values())
        far = [each for each in typical if each.share_of_limit > 1]
        message = (
            "{0.output} is within its tolerance, but further from the reference than a healthy "
            "engine's output is. By that tighter limit, {0.detail}."
        )
    if far:
        fix = "Name sensitive nodes in `fp32_layers`, or set `tolerance` if it does no harm."
        evidence = [f"{each.output}: {each.detail}" for each in far[1:_MAX_EVIDENCE]]
        yield warning("accuracy-drift", message.format(far[0]), fix, evidence)


def _median(errors: list[OutputError]) -> OutputError:
    middle = statistics.median_high(each.share_of_limit for each in errors)
    return next(each for each in errors if each.share_of_limit == middle)


def _coarse_weights(seen: Observations) -> Iterator[Finding]:
    context = seen.context
    model = context.model
    if model.has_coarse_weights and model.quantises_activations and not context.spec.reference:
        yield warning(
            "weak-reference",
            f"The weights are rounded by about {model.weight_rounding:.0%}, and the float weights "
            "are gone, so the agreement only estimates that loss.",
            "Set `reference` to the float model. A scale for each channel loses much less.",
        )


def _branches(seen: Observations) -> Iterator[Finding]:
    if seen.references.kind != "onnxruntime":
        return
    branches, fixed = seen.context.model.branches, seen.context.spec.value.keys()
    taken = {
        index
        for case, result in seen.trial.results.items()
        if result.compared
        for index in seen.references.branches.get(case.basis.key, ())
    }
    missed = [
        branch
        for index, branch in enumerate(branches)
        if index not in taken and (branch.parent is None or branch.parent in taken)
        if branch.inputs and not set(branch.inputs) <= fixed
    ]
    if missed:
        first = missed[0]
        yield warning(
            "branch-not-taken",
            f"No input took {first.name}, which depends on {' and '.join(first.inputs)}. "
            "The engine is not proved there.",
            "Add an input that takes it to `samples`. If the application never does, give the "
            "number that it uses with `value`.",
            [branch.name for branch in missed[1:_MAX_EVIDENCE]],
        )


def _quiet_classes(seen: Observations) -> Iterator[Finding]:
    has_samples = seen.context.has_samples
    for found in seen.trial.coverage.quiet if seen.trial.coverage else ():
        if found.winners == 1 or not has_samples:
            yield warning(
                "weak-reference",
                f"The inputs excite only {found.winners} of the {found.classes} classes of "
                f"{found.output}. The probability of {found.quiet} stays near 0, "
                "so those are not proved.",
                "Give inputs of several classes with `samples`.",
            )


def _constant_shapes(seen: Observations) -> Iterator[Finding]:
    """Warn of an output that is constant at a shape with no reference, and not at the others."""
    results = [result for result in seen.trial.results.values() if not result.error]
    compared = [result for result in results if result.compared]
    expected = {name for result in compared for name in result.constant}
    odd = [result for result in results if compared and set(result.constant) - expected]
    if odd:
        names = ", ".join(sorted(set(odd[0].constant) - expected))
        message = (
            f"{names} is constant at {list_cases([result.case for result in odd])}. There is no "
            "reference for those shapes, so they are not proved."
        )
        yield warning("weak-reference", message, "Add an input of such a shape to `samples`.")


def _unused_samples(seen: Observations) -> Iterator[Finding]:
    if unused := seen.context.model.unused_samples:
        message = f"{len(unused)} of the samples can't be used with this model."
        reasons = list(unused.values())[:_MAX_EVIDENCE]
        yield warning("samples-left-out", message, "Correct or remove them.", reasons)
