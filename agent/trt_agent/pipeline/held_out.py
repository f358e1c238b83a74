"""Splits the user's inputs into those that calibrate INT8 and those that judge the engine.

Files are told apart by their content, so a copy of a calibration photo never judges.
"""

from collections.abc import Collection, Iterable
from pathlib import Path

from trt_agent.findings import Finding, warning
from trt_agent.identity import calibration_candidates, sample_hash
from trt_agent.pipeline import preflight
from trt_agent.protocol.model import ModelInfo
from trt_agent.runner.job import Job
from trt_agent.runner.workers import Workers
from trt_agent.spec.model import ModelSpec
from trt_agent.spec.sample_files import MAX_SAMPLES, even_spread, select_samples

_FEWEST_TO_SPLIT = 8


def calibration_files(spec: ModelSpec, unusable: Collection[str] = ()) -> dict[str, Path]:
    """Return the files to calibrate on, by their hash. Some are spared if no others can judge."""
    files = _by_content(calibration_candidates(spec), unusable)
    has_judges = _by_content(select_samples(spec.samples).used, unusable).keys() - files.keys()
    if has_judges or len(files) < _FEWEST_TO_SPLIT:
        return files
    spared = even_spread(list(files)[1:], min(len(files) // 2, MAX_SAMPLES))
    return {name: path for name, path in files.items() if name not in spared}


def judged_on(
    spec: ModelSpec, model: ModelInfo, seen: Collection[str] | None, workers: Workers
) -> tuple[ModelSpec, ModelInfo, tuple[Finding, ...]]:
    """Narrow the samples to those that a calibration has not `seen`. None is no calibration."""
    samples, findings = spec.samples, tuple[Finding, ...]()
    if seen is not None:
        samples, findings = held_out(spec, seen, model.unused_samples)
    if samples == spec.samples and bool(samples) == bool(model.samples):
        return spec, model, findings
    spec = spec.model_copy(update={"samples": samples})
    narrowed = preflight.ask_model(workers, spec)
    unused = model.unused_samples | narrowed.unused_samples
    return spec, narrowed.model_copy(update={"unused_samples": unused}), findings


def judging_samples(spec: ModelSpec, seen: Collection[str], job: Job) -> tuple[Path, ...]:
    """Return the usable samples that judge a calibrated engine."""
    workers = preflight.open_workers(spec, job, spec.timeout)
    narrowed, model, _ = judged_on(spec, preflight.ask_model(workers, spec), seen, workers)
    return tuple(path for path in narrowed.samples if str(path) not in model.unused_samples)


def held_out(
    spec: ModelSpec, seen: Collection[str], unusable: Collection[str] = ()
) -> tuple[tuple[Path, ...], tuple[Finding, ...]]:
    """Return the samples that judge, and a warning if calibration has seen them."""
    samples = _by_content(select_samples(spec.samples).used, unusable)
    everything = samples | _by_content(calibration_candidates(spec), unusable)
    for files in (samples, everything):
        if unseen := tuple(path for name, path in files.items() if name not in seen):
            return unseen, ()
    count = len(everything)
    too_few = warning(
        "too-few-samples",
        f"{count} different file{'s are' if count > 1 else ' is'} too few to split, so INT8 is "
        "judged on the inputs that it was calibrated on. The agreement may be too high.",
        f"Give at least {_FEWEST_TO_SPLIT} files in `samples`, or others in `calibrate`.",
    )
    return tuple((samples or everything).values()), (too_few,) if count else ()


def _by_content(paths: Iterable[Path], unusable: Collection[str]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in paths:
        if str(path) not in unusable:
            files.setdefault(sample_hash(path), path)
    return files
