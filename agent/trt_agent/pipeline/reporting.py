"""Turns the attempts of a build, or any job's result, into a report."""

import socket
import time
from collections.abc import Iterator, Sequence
from typing import get_args

from trt_agent.device import read_board
from trt_agent.findings import Finding, errors, ordered, warning
from trt_agent.identity import describe_engine
from trt_agent.pipeline import strategies
from trt_agent.pipeline.attempts import AttemptResult
from trt_agent.pipeline.calibrator import Calibrator
from trt_agent.pipeline.gate import Gate
from trt_agent.pipeline.gate.test_cases import choose_cases
from trt_agent.pipeline.job_result import JobResult, apply_accept
from trt_agent.pipeline.prepare import Prepared
from trt_agent.pipeline.strategies.candidates import describe_candidates
from trt_agent.pipeline.strategies.fp32_search import describe_search
from trt_agent.pipeline.strategies.int8_mixes import describe_calibration
from trt_agent.pipeline.strategies.repairs import describe_repairs
from trt_agent.pipeline.strategies.rewrites import describe_rewrites
from trt_agent.protocol.events import GpuUse
from trt_agent.report import Attempt, Check, CheckName, EngineFile, Memory, Recipe, Report, Rewrite
from trt_agent.runner.job import Outcome
from trt_agent.runner.workers import Workers
from trt_agent.spec.model import ModelSpec, Precision
from trt_agent.spec.sizes import format_size


def summarise_build(
    prepared: Prepared, attempts: Sequence[AttemptResult], calibrator: Calibrator
) -> JobResult:
    chosen, results = strategies.choose(attempts), strategies.candidate_results(attempts)
    built, recipe = chosen.built, _recipe_as_built(chosen)
    engine = built.engine.path if built.engine and chosen.passed else None
    effective = {"effective_bytes": built.workspace.effective_bytes}
    header = prepared.header.model_copy(
        update={
            "attempts": tuple(_describe_attempt(each, results, chosen) for each in attempts),
            "workspace": prepared.header.workspace.model_copy(update=effective),
            "precision": _built_precision(chosen),
            "recipe": recipe if engine else None,
            "calibration": chosen.calibration or calibrator.latest,
        }
    )
    return JobResult(
        header=header,
        findings=(
            *chosen.findings,
            *prepared.warnings,
            *_workspace_cuts(prepared.spec, attempts),
            *describe_rewrites(built.rewritten.changes),
            *(describe_repairs(recipe) if engine else ()),
            *describe_search(attempts, chosen),
            *calibrator.findings,
            *describe_calibration(prepared, chosen),
            *describe_candidates(prepared, results, chosen),
            *_reference_caveat(prepared, chosen),
        ),
        engine=engine,
        build_checks=built.checks,
        gate=chosen.gate,
        builder_gpu_use=tuple(filter(None, (each.built.gpu_use for each in attempts))),
        budgets=chosen.config.budgets,
        graph_files=tuple(file for file in built.graph_files if file.exists()),
    )


def make_outcome(
    result: JobResult, spec: ModelSpec, workers: Workers, gate: Gate | None, why_skipped: str
) -> Outcome:
    """Hash the engine, put the references in order for the caller to keep, and make the report."""
    engine = references = None
    try:
        if result.engine and not errors(apply_accept(result.findings, spec.accept)):
            engine = describe_engine(result.engine)
        if gate and result.gate:
            references = gate.references.keep(choose_cases(gate.context, gate.context.profiles))
    except OSError as problem:
        engine, result = None, result.failed_by(problem)
    report = make_report(result, spec, engine, _memory(result, workers), why_skipped)
    ending = {
        "seconds": round(workers.timeline.seconds, 3),
        "created_at": round(time.time(), 3),
        "device": ", ".join(filter(None, (socket.gethostname(), read_board().model))),
    }
    timing = result.gate.trial.timing if result.gate else None
    return Outcome(
        report.model_copy(update=ending),
        result.engine if engine else None,
        references,
        latencies=timing.runs if timing else (),
    )


def make_report(
    result: JobResult, spec: ModelSpec, engine: EngineFile | None, memory: Memory, why_skipped: str
) -> Report:
    """Make a job's report. `why_skipped` is the reason given for each check that did not run."""
    gate = result.gate
    # `accept` can let an engine through. It can't make a job that has no engine succeed.
    findings = apply_accept(result.findings, spec.accept) if result.engine else result.findings
    is_proved = gate and not errors(result.findings)
    ran = {check.name: check for check in (*result.build_checks, *(gate.checks if gate else ()))}
    fields: dict[str, object] = {
        "status": "failed" if not engine else "verified" if is_proved else "unverified",
        "engine": engine,
        "checks": tuple(
            ran.get(name) or Check(name=name, result="skipped", detail=why_skipped)
            for name in get_args(CheckName)
        ),
        "findings": ordered(findings),
        "memory": memory,
    }
    if gate:
        fields |= {
            "inputs": "real" if gate.used_samples else "generated",
            "interface": gate.trial.interface,
            "latency": gate.latency,
            "reference": gate.reference,
            "shapes": gate.shapes,
            "accuracy": gate.accuracy,
            "limits": gate.limits,
        }
    return result.header.model_copy(update=fields)


def _describe_attempt(
    attempt: AttemptResult, results: Sequence[AttemptResult], chosen: AttemptResult
) -> Attempt:
    gate, layers = attempt.gate, attempt.config.int8_layers
    on_gpu = max(map(_peak, gate.trial.gpu_use if gate else ()), default=None)
    return Attempt(
        repairs=_recipe_as_built(attempt).repairs,
        workspace=attempt.built.workspace,
        optimization_level=attempt.config.recipe.optimization_level,
        seconds=attempt.built.seconds,
        findings=ordered(attempt.findings),
        precision=_built_precision(attempt),
        agreement=attempt.agreement,
        latency_seconds=gate.latency.p50_seconds if gate else None,
        int8_share=sum(layer.share for layer in layers.values()) if layers else None,
        engine_bytes=attempt.built.engine_bytes,
        memory_bytes=attempt.host_peak_bytes if on_gpu is None else on_gpu,
        outcome=_outcome(attempt, chosen) if any(attempt is each for each in results) else None,
    )


def _outcome(result: AttemptResult, chosen: AttemptResult) -> str:
    if result is chosen and result.passed:
        return "kept"
    if faults := (*result.faults, *errors(result.findings)):
        return faults[0].code
    if result.is_under_limit and not chosen.is_under_limit:
        return "too-few-samples"
    return "slower" if chosen.passed else "passed"


def _recipe_as_built(attempt: AttemptResult) -> Recipe:
    """Return the attempt's recipe, with exactly the rewrites that changed its graph."""
    recipe, applied = attempt.config.recipe, attempt.built.rewritten.changes
    others = (repair for repair in recipe.repairs if repair not in get_args(Rewrite))
    return recipe.model_copy(update={"repairs": (*(each.rewrite for each in applied), *others)})


def _reference_caveat(prepared: Prepared, attempt: AttemptResult) -> Iterator[Finding]:
    caveat = prepared.context.model.reference_caveat
    if caveat and attempt.gate and attempt.gate.reference == "onnxruntime":
        fix = (
            "For an independent reference, put the outputs of the original framework in `samples`."
        )
        yield warning("weak-reference", caveat, fix)


def _built_precision(attempt: AttemptResult) -> Precision:
    """Return the engine's precision. Q/DQ nodes stay in INT8, whatever was asked for."""
    return "int8" if attempt.built.rewritten.has_int8 else attempt.config.precision


def _workspace_cuts(spec: ModelSpec, attempts: Sequence[AttemptResult]) -> Iterator[Finding]:
    asked = spec.workspace or 0
    sizes = dict.fromkeys(each.config.recipe.workspace_bytes for each in attempts)
    if lower := [format_size(size) for size in sizes if size and size < asked]:
        yield warning(
            "workspace-reduced",
            f"A workspace of {format_size(asked)} was asked for. Memory was short, so "
            f"the build used {', then '.join(lower)}.",
            "Free memory, or lower `workspace`. The full size is tried again once more is free.",
        )


def _memory(result: JobResult, workers: Workers) -> Memory:
    runs = result.gate.trial.gpu_use if result.gate else ()
    build, run = (max(uses, key=_peak, default=None) for uses in (result.builder_gpu_use, runs))
    samples, latest = workers.timeline.samples, run or build
    # A builder that works on the CPU has measured nothing of the GPU.
    used = [use for use in (build, run) if use and use.use.allocations]
    return Memory(
        gpu_peak_bytes=max(map(_peak, used), default=None),
        host_peak_bytes=max((sample.host_bytes for sample in samples), default=None),
        build=build.use if build else None,
        run=run.use if run else None,
        cuda_context_bytes=latest.context_bytes if latest else None,
        resident_weights_bytes=run.resident_weights_bytes if run else None,
        budgets=result.budgets or workers.budgets,
        timeline=samples,
    )


def _peak(use: GpuUse) -> int:
    return use.use.peak_bytes + (use.resident_weights_bytes or 0)
