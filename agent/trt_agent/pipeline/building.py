"""A build: prepare it, make attempts until the strategies offer no more, and report."""

import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from trt_agent import identity
from trt_agent.findings import Failure, error, errors
from trt_agent.pipeline import strategies
from trt_agent.pipeline.attempt_config import configure
from trt_agent.pipeline.attempts import AttemptResult, run_attempt
from trt_agent.pipeline.builder import TIMING_CACHE, run_builder
from trt_agent.pipeline.calibrator import Calibrator
from trt_agent.pipeline.causes import attempt_findings
from trt_agent.pipeline.gate import Gate, References
from trt_agent.pipeline.gate.references import read_stored
from trt_agent.pipeline.job_result import JobResult
from trt_agent.pipeline.preflight import open_workers
from trt_agent.pipeline.prepare import Prepared, prepare
from trt_agent.pipeline.reporting import make_outcome, summarise_build
from trt_agent.pipeline.workspace import largest_workspace
from trt_agent.protocol.requests import EngineHandle
from trt_agent.report import Recipe
from trt_agent.runner.job import Job, Known, Outcome
from trt_agent.runner.workers import Workers
from trt_agent.spec.model import ModelSpec


def build(
    spec: ModelSpec, job: Job, known: Known, *, verify: bool = True, save_as: str | None = None
) -> Outcome:
    """Build an engine and prove it. Whatever goes wrong gives a report with the status `failed`.

    With `save_as`, the outcome has the graph that was built, in a file of that name.
    """
    workers = open_workers(spec, job, spec.timeout)
    with workers.starting_ahead():
        prepared = prepare(spec, workers, known, verify=verify)
        result, gate = (
            _build(replace(prepared, save_as=save_as), workers, known)
            if isinstance(prepared, Prepared)
            else (prepared, None)
        )
    why_skipped = "the job ended before this check" if verify else "verification was turned off"
    outcome = make_outcome(result, spec, workers, gate, why_skipped)
    cache = job.folder / TIMING_CACHE
    return replace(
        outcome, timing_cache=cache if cache.exists() else None, graph_files=result.graph_files
    )


def _build(prepared: Prepared, workers: Workers, known: Known) -> tuple[JobResult, Gate | None]:
    result, gate = JobResult(prepared.header, prepared.warnings, budgets=prepared.budgets), None
    try:
        gate = _open_gate(prepared, workers, known)
        cache = known.timing_cache(prepared.machine.platform)
        if cache and os.access(cache, os.R_OK):
            shutil.copyfile(cache, workers.job.folder / TIMING_CACHE)
        calibrator = Calibrator(prepared, workers)
        result = summarise_build(prepared, _run_attempts(prepared, gate, calibrator), calibrator)
        if result.engine:
            _refuse_changed_source(prepared)
    except (Failure, OSError) as problem:
        return result.failed_by(problem), gate
    return result, gate


def _run_attempts(prepared: Prepared, gate: Gate, calibrator: Calibrator) -> list[AttemptResult]:
    attempts: list[AttemptResult] = []
    paths: list[Path] = []
    while config := strategies.next_config(prepared, attempts):
        if config.is_search:
            count = len(config.recipe.fp32_nodes)
            gate.workers.log(f"Attempt {len(attempts) + 1} searches, with {count} nodes in FP32")
        elif attempts and attempts[-1].config.precision != config.precision:
            gate.workers.log(f"Attempt {len(attempts) + 1} tries {config.precision}")
        elif attempts and attempts[-1].faults:
            codes = ", ".join(found.code for found in attempts[-1].faults)
            gate.workers.log(f"Attempt {len(attempts)} met {codes}: trying again")
        elif attempts:
            gate.workers.log(f"Attempt {len(attempts) + 1} tries other layers in INT8")
        for step in config.budgets.derivation[len(prepared.budgets.derivation) :]:
            gate.workers.log(step)
        paths.append(gate.workers.job.folder / f"engine-{len(attempts) + 1}.plan")
        attempts.append(run_attempt(prepared, config, gate, calibrator, paths[-1]))
        _delete_losers(attempts, paths)
    return attempts


def _delete_losers(attempts: list[AttemptResult], engines: list[Path]) -> None:
    """Disks are small, so only the files of the attempts that may still be chosen are kept."""
    contenders = (strategies.choose(attempts), strategies.candidate_results(attempts)[-1])
    for attempt, engine in zip(attempts, engines, strict=True):
        may_win = any(attempt is each for each in contenders)
        if not may_win or not attempt.passed:
            engine.unlink(missing_ok=True)
        if not may_win and attempt is not attempts[-1]:
            for file in attempt.built.graph_files:
                file.unlink(missing_ok=True)


def _open_gate(prepared: Prepared, workers: Workers, known: Known) -> Gate:
    spec, context = prepared.spec, prepared.context.knowing(known)
    fp32_differs = spec.precision != "fp32" and context.backend != "onnxruntime"
    build_fp32 = partial(_build_fp32_reference, prepared, workers) if fp32_differs else None
    key = identity.reference_key(spec, prepared.header.source)
    stored = read_stored(known.references)
    return Gate(context, workers, References(context, workers, key, stored, build_fp32))


def _build_fp32_reference(prepared: Prepared, workers: Workers) -> EngineHandle:
    """Build an FP32 engine as the reference. It gets one try, so it has no derived GPU limits."""
    workspace = largest_workspace(prepared.spec, prepared.machine, prepared.memory)
    config = configure(
        prepared, Recipe(workspace_bytes=workspace, repairs=("fp32",), limits_lifted=True)
    )
    built = run_builder(
        replace(prepared, save_as=None), config, workers, workers.job.folder / "reference.plan"
    )
    if not built.engine:
        raise Failure(*errors(attempt_findings(prepared, built, None, ())))
    return built.engine


def _refuse_changed_source(prepared: Prepared) -> None:
    onnx, source = prepared.spec.onnx, prepared.header.source
    if onnx and source and identity.hash_source(onnx, source.weights, source.metadata) != source:
        message = f"{onnx} changed while it was being built."
        raise Failure(error("onnx-invalid", message, "Build it again."))
