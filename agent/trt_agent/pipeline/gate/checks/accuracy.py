"""Checks that the engine's output agrees with the reference."""

from collections.abc import Iterator, Sequence

from trt_agent.findings import (
    CODES,
    Blame,
    Finding,
    error,
    errors,
    own_bugs,
    warning,
    with_severity,
)
from trt_agent.pipeline import advice
from trt_agent.pipeline.gate.checks.agreement import (
    agreement_reference_name,
    judge_against_active,
    judge_agreement,
    reference_name,
    summarise,
)
from trt_agent.pipeline.gate.checks.blind_spots import find_blind_spots
from trt_agent.pipeline.gate.checks.result import CheckResult, passed_or_failed, skipped
from trt_agent.pipeline.gate.observations import Observations
from trt_agent.pipeline.gate.test_cases import distinct_shapes, list_cases
from trt_agent.protocol.cases import Case
from trt_agent.protocol.events import Mismatch

_MAX_EVIDENCE = 6


def check_accuracy(seen: Observations) -> CheckResult:
    trial, source = seen.trial, reference_name(seen)
    verdicts = (*judge_agreement(seen), *judge_against_active(seen), *_other_mismatches(seen))
    if trial.wrong:
        share = f"{len(distinct_shapes(trial.wrong))} of {len(distinct_shapes(trial.results))}"
        # The mismatch already says that the output is wrong.
        others = [found for found in errors(verdicts) if found.code != "accuracy-loss"]
        cause = seen.shape_change or _mismatch(seen, source)
        return passed_or_failed("accuracy", f"wrong at {share} shapes", cause, *others)
    if refusals := errors(verdicts):
        return passed_or_failed("accuracy", summarise(seen.agreements), *refusals)
    compared = [case for case, result in trial.results.items() if result.compared]
    if not compared and trial.scored and seen.context.enforces_agreement:
        detail = f"agrees with {agreement_reference_name(seen)}, which was run at no other shape"
        return passed_or_failed("accuracy", detail, *verdicts)
    if not compared and not trial.failure and any(not r.error for r in trial.results.values()):
        return skipped("accuracy", "there is no reference", *_no_reference(seen))
    if not compared:
        return skipped("accuracy", "the engine gave no output to compare")
    shapes, ran = (
        len(distinct_shapes(compared)),
        distinct_shapes(c for c in trial.results if c not in trial.failed),
    )
    inputs = f" on {len(compared)} inputs" if len(compared) > shapes else ""
    detail = f"agrees with {source}{inputs} at {shapes} shape{'s' * (shapes > 1)}"
    detail += f"; {len(ran) - shapes} more were run and not compared" if len(ran) > shapes else ""
    return passed_or_failed(
        "accuracy", detail, *_weaknesses(seen, compared), *verdicts, *find_blind_spots(seen)
    )


def _other_mismatches(seen: Observations) -> Iterator[Finding]:
    """Report the mismatches that were found while scoring, and those under newer limits."""
    context, trial = seen.context, seen.trial
    # The samples past the first few are there for the agreement, and only NaN refuses them. A
    # separate reference is held to the tolerance that would otherwise decide.
    is_separate = bool(seen.scoring and seen.scoring.request.is_separate)
    by_tolerance = is_separate and (context.has_own_tolerance or context.min_agreement is None)
    found = [
        (each.case, mismatch)
        for each in trial.scored
        for mismatch in each.mismatches
        if (by_tolerance and mismatch.kind == "different")
        or (mismatch.kind in ("nan", "inf") and each.case not in trial.results)
    ]
    if found:
        finding = _differs(
            agreement_reference_name(seen),
            found,
            "Widen `tolerance` if the difference does no harm.",
        )
        yield finding if context.version >= 2 else with_severity(finding, "warning")
    if trial.waived:
        fix = "Nothing now: it passes the limits that it was first built under."
        yield with_severity(_differs(reference_name(seen), trial.waived, fix), "warning")


def _differs(source: str, mismatches: Sequence[tuple[Case, Mismatch]], fix: str) -> Finding:
    message = f"The output differs from {source} at {list_cases([case for case, _ in mismatches])}."
    evidence = [_evidence(case, each) for case, each in mismatches[:_MAX_EVIDENCE]]
    return error("accuracy-loss", message, fix, evidence)


def _evidence(case: Case, mismatch: Mismatch) -> str:
    values = "".join(f", where {name} is {value:g}" for name, value in case.values.items())
    return f"{case}{values}: {mismatch}"


def _mismatch(seen: Observations, source: str) -> Finding:
    trial, ranges, spec = seen.trial, seen.ranges, seen.context.spec
    mismatches = [(case, each) for case in trial.wrong for each in trial.results[case].mismatches]
    evidence = [_evidence(case, each) for case, each in mismatches]
    differs = f"output differs from {source} at {list_cases(trial.wrong)}."
    is_reduced = seen.engine.precision != "fp32"
    not_finite = any(each.kind in ("nan", "inf") for _, each in mismatches)
    # Output that a kernel never wrote holds NaN too.
    is_unstable = trial.determinism and errors(trial.determinism.findings)
    if (ranges.overflowing if ranges else not_finite and is_reduced) and not is_unstable:
        return error(
            "fp16-overflow",
            f"Values pass FP16's largest, 65504, and the {differs}",
            advice.one_of(
                "name the nodes that overflow in `fp32_layers`",
                advice.allow_fp32(spec, seen.engine.precision),
            ),
            [*evidence[:2], *(ranges.evidence if ranges else ())],
        )
    uses_tf32 = spec.tf32 and seen.context.backend != "onnxruntime"
    fix = advice.one_of(
        None if seen.context.has_samples else "give real inputs with `samples`",
        "name sensitive nodes in `fp32_layers`" if is_reduced else None,
        advice.allow_fp32(spec, seen.engine.precision),
        "set `tf32: false`" if uses_tf32 and not is_reduced else None,
        "widen `tolerance` if the difference does no harm",
    )
    return error("accuracy-loss", f"The {differs}", fix, evidence[:_MAX_EVIDENCE])


def _is_own_cause(problem: Finding) -> bool:
    """Return True if a reference failed for a reason that is not the model, and has its own fix."""
    code = CODES[problem.code]
    return code.out_of_memory or code.blame in (Blame.MACHINE, Blame.AGENT)


def _no_reference(seen: Observations) -> Iterator[Finding]:
    context, problems = seen.context, seen.references.problems
    causes = list(filter(_is_own_cause, problems))
    for cause in causes:
        # An owner who accepts having no reference expects that this machine can't compute one.
        expected = (
            "no-reference" in context.spec.accept and CODES[cause.code].blame is Blame.MACHINE
        )
        yield with_severity(cause, "warning") if expected else cause
    reasons = [line for p in problems if p not in causes for line in (p.message, *p.evidence)]
    add_outputs = (
        "add the expected outputs to"
        if context.has_samples
        else "give inputs with their expected outputs as"
    )
    yield error(
        "no-reference",
        "There is nothing to compare the engine's output with.",
        advice.one_of(
            f"fix the {causes[0].code} finding" if causes else None,
            None if context.file else "give the original model with `onnx`",
            f"{add_outputs} `samples`",
            None if own_bugs(causes) else advice.accept(context.spec, "no-reference"),
        ),
        [line[:400] for line in (*reasons, *seen.references.refusals.values())][:_MAX_EVIDENCE],
    )


def _weaknesses(seen: Observations, compared: Sequence[Case]) -> Iterator[Finding]:
    """Warn of what limits a comparison that passed."""
    references = seen.references
    # Memory that ran out is explained by the warnings below.
    causes = [
        p for p in references.problems if _is_own_cause(p) and not CODES[p.code].out_of_memory
    ]
    yield from (with_severity(cause, "warning") for cause in causes)
    weaknesses = [references.computed.get(case.basis.key) for case in compared]
    if all(weaknesses):
        message = f"The reference output proves little: {weaknesses[0]}."
        fix = "Give real inputs with `samples`."
        if seen.context.has_samples:
            fix = (
                "The model hardly responds to these inputs. Check `preprocess`, "
                "or add inputs in which it has something to find."
            )
        yield warning("weak-reference", message, fix)
    others = [problem for problem in references.problems if problem not in causes]
    reasons = [problem.message for problem in others]
    if references.kind == "fp32-engine":
        message = "The reference is an FP32 engine, so a fault that both share would pass."
        fix = (
            f"Fix the {causes[0].code} finding."
            if causes
            else "Put the expected outputs in `samples`."
        )
        yield warning("weak-reference", message, fix, reasons)
    elif references.problems and references.kind == "onnxruntime":
        message = "The reference was stopped, so its larger shapes were run and not compared."
        yield warning("weak-reference", message, references.problems[0].fix, reasons)
