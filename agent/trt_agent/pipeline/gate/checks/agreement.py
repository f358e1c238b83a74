"""Reports how much of the original's answer the engine keeps, and judges that figure."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from trt_agent.findings import Finding, error, warning, with_severity
from trt_agent.pipeline import advice
from trt_agent.pipeline.gate.agreement import Agreement, lowest, pool
from trt_agent.pipeline.gate.observations import Observations
from trt_agent.report import Accuracy
from trt_agent.spec.sample_files import MAX_SAMPLES

_HEALTHY_AGREEMENT = 0.99
_MAX_EVIDENCE = 6
_SOURCES = {
    "onnxruntime": "ONNX Runtime",
    "samples": "the samples' expected outputs",
    "fp32-engine": "an FP32 engine",
}


def reference_name(seen: Observations) -> str:
    """Name what the engine's output at each shape was compared with."""
    return _SOURCES.get(seen.references.kind or "", "any sound result")


def agreement_reference_name(seen: Observations) -> str:
    if not seen.scoring or not seen.scoring.request.is_separate:
        return reference_name(seen)
    if seen.context.spec.reference:
        return "the reference model"
    is_estimate = seen.context.model.weight_rounding is not None
    return "an estimate of the float model" if is_estimate else "the model without its quantisation"


def describe_accuracy(seen: Observations) -> Accuracy | None:
    agreements, trial = seen.agreements, seen.trial
    if not (worst := lowest(agreements)):
        return None
    active = lowest(pool(score for each in trial.scored for score in each.against_active))
    return Accuracy(
        task=agreements[0].task,
        task_inferred=seen.context.spec.task is None,
        agreement=worst.value,
        samples=len(agreements[0].scores),
        worst=worst.worst,
        against_active=active.value if active else None,
        summary=summarise(agreements),
        interval=None if worst.value is None else worst.interval,
        compared_with=agreement_reference_name(seen),
        outputs=trial.worst_errors(),
        pictures=trial.coverage.pictures if trial.coverage else (),
    )


def summarise(agreements: Sequence[Agreement]) -> str:
    main, worst = agreements[0], lowest(agreements) or agreements[0]
    text = str(main) if worst is main else f"{main}; in {worst.output}, {worst}"
    if worst.worst and worst.worst.agreement < 0.99995 and len(worst.scores) > 1:
        text += f"; worst: {PurePath(worst.worst.sample).name}"
    return text


def judge_agreement(seen: Observations) -> Iterator[Finding]:
    context, agreements = seen.context, seen.agreements
    limit, worst = context.min_agreement, lowest(agreements)
    if not worst:
        return
    if seen.scoring and (problems := seen.scoring.float_problems):
        message = (
            "The quantised model is its own reference, so the loss from quantising is not measured."
        )
        yield warning("weak-reference", message, "Set `reference` to the float model.", problems)
    if limit is None:
        yield from _changed_answers(seen, worst)
    elif not context.has_samples and context.spec.min_agreement is None:
        message = (
            "With no samples, it is not proved that the quantised model still does its job. "
            f"On generated inputs: {summarise(agreements)}."
        )
        yield warning("weak-reference", message, "Give real inputs with `samples`.")
    elif below := [a for a in agreements if (a.value or 0) < limit and a.rules_out(limit)]:
        found = _too_low(seen, lowest(below) or worst, limit)
        yield found if context.enforces_agreement else with_severity(found, "warning")
    elif context.enforces_agreement or (worst.value or 0) < limit:
        undecided = [a for a in agreements if not a.rules_out(limit) and (a is worst or a.counted)]
        yield from (_undecided(seen, each, limit) for each in undecided[:1] if limit > 0)


def _changed_answers(seen: Observations, worst: Agreement) -> Iterator[Finding]:
    if worst.value is not None and worst.value < _HEALTHY_AGREEMENT and not seen.trial.wrong:
        summary = summarise(seen.agreements)
        yield warning(
            "accuracy-drift",
            f"The output is within the tolerance, but the answers change: {summary}.",
            f"To refuse such an engine, set `min_agreement: {_HEALTHY_AGREEMENT}`.",
            _worst_samples(worst),
        )


def _too_low(seen: Observations, worst: Agreement, limit: float) -> Finding:
    context, spec = seen.context, seen.context.spec
    is_quantised = context.model.quantises_activations
    fix = advice.one_of(
        "quantise with a scale for each channel" if context.model.has_coarse_weights else None,
        "leave the last operators in float" if is_quantised else None,
        "calibrate on inputs like the samples"
        if is_quantised or seen.engine.precision == "int8"
        else None,
        None if is_quantised else advice.allow_fp32(spec, seen.engine.precision),
        "set a lower `min_agreement` if the loss does no harm",
    )
    if is_quantised and not spec.reference:
        fix += (
            " For an exact figure, give the float model as `reference`. A model that was trained "
            "for quantisation needs that."
        )
    message = (
        f"The agreement with {agreement_reference_name(seen)} is {worst.value:.3f}, and "
        f"{limit:g} is required: {summarise(seen.agreements)}."
    )
    return error("accuracy-loss", message, fix, [_interval(worst), *_worst_samples(worst)])


def _undecided(seen: Observations, worst: Agreement, limit: float) -> Finding:
    if worst.value is None:
        message = f"The agreement can't be measured: there is {worst}."
        fix = "Check `preprocess`, or add inputs with something to find to `samples`."
        return warning("weak-reference", message, fix)
    more, count = worst.samples_to_rule_out(limit), len(worst.scores)
    if more is None or count + more > MAX_SAMPLES:
        fix = (
            f"The gate uses at most {MAX_SAMPLES} samples, which is too few of this kind. "
            "Put inputs with more to find in `samples`, or set another `min_agreement`."
        )
    else:
        fix = f"Add about {more} more to `samples`."
    if seen.context.is_calibrated and not seen.context.spec.calibrate:
        fix += " INT8 calibration takes half of the samples, unless `calibrate` gives other files."
    message = (
        f"The agreement is {worst.value:.3f}, and {count} sample{'s' * (count > 1)} can't show "
        f"whether it reaches {limit:g}." + (f" That needs about {more} more." if more else "")
    )
    return warning("too-few-samples", message, fix, [_interval(worst)])


def _interval(agreement: Agreement) -> str:
    low, high = agreement.interval
    return f"{agreement.output}: the confidence interval is {low:.3f} to {high:.3f}"


def _worst_samples(agreement: Agreement) -> list[str]:
    ranked = sorted(
        (s.tally.agreement, s.sample) for s in agreement.scores if s.tally.agreement is not None
    )
    return [f"{sample}: {value:.3f}" for value, sample in ranked[: _MAX_EVIDENCE - 1] if value < 1]


def judge_against_active(seen: Observations) -> Iterator[Finding]:
    """A new model may differ from the active one. It may not be blind where that one sees."""
    if not seen.context.has_samples:
        return
    if seen.trial.coverage and (reasons := seen.trial.coverage.blind):
        yield error(
            "blind-engine",
            f"The new engine has gone blind: {reasons[0]}.",
            advice.one_of(
                "check the export and `preprocess`",
                "add inputs to `samples` in which the new model has something to find",
                advice.accept(seen.context.spec, "blind-engine"),
            ),
            reasons,
        )
    if seen.scoring and (problems := seen.scoring.active_problems):
        message = "The active engine could not run the samples, so the answers were not compared."
        yield warning(
            "weak-reference", message, "Nothing, if the model was meant to change.", problems
        )
