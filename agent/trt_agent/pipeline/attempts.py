"""One attempt: calibration if it needs one, a run of the builder, then the gate."""

from dataclasses import dataclass, replace
from pathlib import Path

from trt_agent import identity
from trt_agent.findings import CODES, Code, Failure, Finding, Symptom, error, errors, symptoms_of
from trt_agent.pipeline.attempt_config import AttemptConfig, awaits_calibration
from trt_agent.pipeline.builder import BuilderResult, run_builder
from trt_agent.pipeline.calibrator import Calibrator
from trt_agent.pipeline.causes import attempt_findings
from trt_agent.pipeline.gate import EngineUnderTest, Gate, GateResult
from trt_agent.pipeline.job_result import apply_accept, explain
from trt_agent.pipeline.prepare import Prepared
from trt_agent.report import Calibration, Int8Layer, Recipe
from trt_agent.runner.workers import Stopped

_MAX_NAMES = 6


@dataclass(frozen=True)
class AttemptResult:
    config: AttemptConfig
    built: BuilderResult
    gate: GateResult | None
    findings: tuple[Finding, ...]
    faults: tuple[Finding, ...]
    """The findings that rule its engine out, the cause first. Empty if the attempt passed."""
    ends_job: bool = False
    """The job was stopped, or met a problem that no other attempt can avoid."""
    calibration: Calibration | None = None
    host_peak_bytes: int | None = None
    """The most that a worker held while it ran the engine."""

    @property
    def passed(self) -> bool:
        return not self.faults

    @property
    def agreement(self) -> float | None:
        return self.gate.accuracy.agreement if self.gate and self.gate.accuracy else None

    @property
    def is_under_limit(self) -> bool:
        """Its agreement is below `min_agreement`. It can still pass, if the samples are few."""
        limit = self.gate.limits.min_agreement if self.gate else None
        return limit is not None and self.agreement is not None and self.agreement < limit

    @property
    def cause(self) -> Code:
        """The code of the first fault."""
        return CODES[self.faults[0].code]


def run_attempt(
    prepared: Prepared, config: AttemptConfig, gate: Gate, calibrator: Calibrator, path: Path
) -> AttemptResult:
    """Build an engine at `path` and test it. A failure is returned, never raised."""
    workers, built, calibration = gate.workers, BuilderResult(), None
    result, tested, ends_job = None, tuple[Finding, ...](), False
    started = workers.timeline.seconds
    try:
        if config.reclaim_first:
            workers.reclaim(prepared.spec.onnx)
        with workers.within(config.budgets):
            if awaits_calibration(prepared, config):
                calibration = calibrator.calibrate(config.recipe.max_int8_error)
                config = replace(config, int8_layers=_int8_layers(calibration, config.recipe))
            built = run_builder(prepared, config, workers, path)
            if not built.engine:
                # A builder's message for shapes that the model can't take is seldom clear.
                if Symptom.INVALID_SHAPES in symptoms_of(built.findings[:1]):
                    tested = gate.find_invalid_shapes()
            elif prepared.verify and not _faults(prepared, config, built, built.findings):
                engine = EngineUnderTest(
                    built.engine, config.profiles, config.precision, config.recipe.fp32_nodes
                )
                with identity.hashing_meanwhile(path, flush=True):
                    result = gate.run(engine)
                tested = result.findings
    except (Failure, OSError) as problem:
        # What stops a calibration leaves the other precisions open.
        ends_job = isinstance(problem, Stopped) or not awaits_calibration(prepared, config)
        tested = explain(problem)
    findings = attempt_findings(prepared, built, result, tested)
    faults = tested if ends_job else _faults(prepared, config, built, findings)
    peak = workers.timeline.peak("verify", since=started)
    return AttemptResult(config, built, result, findings, faults, ends_job, calibration, peak)


def _int8_layers(calibration: Calibration, recipe: Recipe) -> dict[str, Int8Layer]:
    layers = calibration.in_int8(recipe.int8_only)
    if layers := {name: each for name, each in layers.items() if name not in recipe.fp32_nodes}:
        return layers
    message = "The model keeps its agreement only with no layer in INT8."
    fix = "Calibrate on inputs like the samples, lower `min_agreement`, or set `precision: fp16`."
    raise Failure(error("accuracy-loss", message, fix, calibration.fp16_layers[:_MAX_NAMES]))


def _faults(
    prepared: Prepared, config: AttemptConfig, built: BuilderResult, findings: tuple[Finding, ...]
) -> tuple[Finding, ...]:
    if not built.engine:
        return errors(findings)
    logged = [f for f in findings if config.needs_clean_log and f.code == "built-with-errors"]
    return errors(apply_accept(findings, prepared.spec.accept)) or tuple(logged)
