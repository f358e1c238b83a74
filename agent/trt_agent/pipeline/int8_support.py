"""Decides where a build's INT8 scales come from, or says why it can have none."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from trt_agent import identity
from trt_agent.findings import Finding, error, warning
from trt_agent.pipeline.advice import one_of
from trt_agent.pipeline.held_out import calibration_files
from trt_agent.protocol.model import Machine, ModelInfo
from trt_agent.report import Calibration, Report, Source
from trt_agent.runner.job import Known
from trt_agent.spec.model import ModelSpec


@dataclass(frozen=True)
class CalibrationPlan:
    """How a float model gets its scales."""

    key: str
    files: dict[str, Path]
    """The inputs, by their hash. Empty if they are not here, and only `kept` is."""
    kept: Calibration | None
    """An earlier build's result for the same model and inputs."""

    @property
    def seen(self) -> set[str]:
        return set(self.kept.inputs if self.kept else self.files)


def plan_calibration(
    spec: ModelSpec, model: ModelInfo, source: Source, known: Known
) -> CalibrationPlan | None:
    """Return None if the build doesn't calibrate."""
    if not spec.may_calibrate or not model.is_float:
        return None
    files = calibration_files(spec, model.unused_samples)
    key = identity.calibration_key(spec, source, list(files))
    if (given := known.calibration) and given.key != key:
        return CalibrationPlan(given.key, {}, given)
    return (
        CalibrationPlan(key, files, given or _reusable(known.earlier, key, spec)) if files else None
    )


def _reusable(report: Report | None, key: str, spec: ModelSpec) -> Calibration | None:
    if not report or not (calibration := report.calibration) or calibration.key != key:
        return None
    # A limit that one test called for may be too strict for another.
    is_free = calibration.max_error is None or report.gate_key == identity.gate_key(spec)
    return calibration if is_free else None


def why_no_int8(
    spec: ModelSpec, model: ModelInfo, machine: Machine, plan: CalibrationPlan | None
) -> Finding | None:
    """Return the error that an INT8 build would end in before it starts, if there is one."""
    takes_cache = machine.capabilities.calibration and not spec.strongly_typed
    if spec.calibration_cache and not machine.capabilities.calibration:
        platform = machine.platform
        message = (
            f"{platform.backend} {platform.version} can't honour calibration_cache in this build."
        )
        fix = "Remove `calibration_cache` and give `samples`, or use a TensorRT that has it."
        return error("unsupported-option", message, fix)
    if spec.calibration_cache and spec.strongly_typed:
        message = "A strongly typed network ignores a calibration cache, so it would not be INT8."
        fix = "Remove `strongly_typed`, or use a model with Q/DQ nodes and no cache."
        return error("unsupported-option", message, fix)
    if spec.calibration_cache or plan:
        return None
    if spec.dla_core is not None and (model.is_float or spec.precision == "auto"):
        message = "The DLA takes no Q/DQ nodes, so INT8 needs a calibration cache there."
        fix = one_of("set `calibration_cache`", "remove `dla_core`", _fp16_instead(spec))
    elif model.is_quantised:
        return None
    elif model.is_float:
        message = "INT8 needs real inputs to calibrate on, and the model has no Q/DQ nodes."
        fix = one_of(
            "give photos or other inputs with `samples`",
            "set `calibration_cache`" if takes_cache else None,
            _fp16_instead(spec),
        )
    else:
        message = "INT8 needs fixed scales, and the model computes its own at run time."
        fix = one_of("build from the float model", _fp16_instead(spec))
    return error("int8-calibration-missing", message, fix)


def _fp16_instead(spec: ModelSpec) -> str | None:
    return None if spec.precision == "auto" else "set `precision: fp16`"


def check_int8(
    spec: ModelSpec, model: ModelInfo, machine: Machine, plan: CalibrationPlan | None
) -> Iterator[Finding]:
    """Refuse an INT8 build that has no scales, and settings for INT8 that would have no effect."""
    if spec.precision == "int8" and (reason := why_no_int8(spec, model, machine, plan)):
        yield reason
    given = [key for key in ("calibration_cache", "calibrate") if getattr(spec, key)]
    if len(given) > 1:
        message = "calibration_cache and calibrate both give the INT8 scales."
        yield error("bad-spec", message, "Remove `calibration_cache` or `calibrate`.")
    elif given and spec.precision not in ("int8", "auto"):
        message = f"{given[0]} is set, and the precision is {spec.precision}."
        yield error("bad-spec", message, f"Set `precision: int8`, or remove `{given[0]}`.")
    elif spec.calibrate and not model.is_float:
        message = "The model is quantised and keeps its own scales, so nothing is calibrated."
        yield warning("unsupported-option", message, "Remove `calibrate`, or give the float model.")
    if spec.dla_core is not None and model.is_quantised and not spec.calibration_cache:
        message = "The DLA takes no Q/DQ nodes, so the quantised layers can't run on it."
        fix = "Give the float model with `calibration_cache`, or remove `dla_core`."
        yield warning("dla-unsupported-layer", message, fix)
