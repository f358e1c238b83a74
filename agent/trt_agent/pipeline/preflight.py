"""Quick checks of the model, the settings and the machine, which come before a long job."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from trt_agent.device import check_gpu_access, check_release, check_sm, read_board
from trt_agent.device.memory import read_memory
from trt_agent.findings import Failure, Finding, error, errors, warning
from trt_agent.pipeline.budgets import engine_weight_bytes, starting_budgets
from trt_agent.pipeline.workspace import device_memory
from trt_agent.protocol.model import Machine, ModelFile, ModelInfo
from trt_agent.protocol.requests import IdentifyRequest, InspectRequest
from trt_agent.report import Platform
from trt_agent.runner.job import Job
from trt_agent.runner.workers import Workers
from trt_agent.spec.model import BackendChoice, ModelSpec
from trt_agent.spec.shapes import Profile
from trt_agent.spec.sizes import MiB, format_size

QUESTION_TIME_LIMIT = 300.0
_DISK_MARGIN = 16 * MiB
_INSTANCE_NORM_CRASHES_ON = "10.14.1"


def open_workers(spec: ModelSpec, job: Job, time_limit: float) -> Workers:
    return Workers(job, time_limit, starting_budgets(spec, read_memory(), job.reserve))


def identify(job: Job) -> Platform:
    """Return the backend and GPU that a build would use. Raises Failure if there is none."""
    return ask_machine(open_workers(ModelSpec(), job, QUESTION_TIME_LIMIT)).platform


def inspect(onnx: Path) -> ModelInfo:
    """Describe an ONNX model. Raises Failure if the file is not one."""
    spec = ModelSpec(onnx=onnx)
    return ask_model(open_workers(spec, Job(folder=onnx.parent), QUESTION_TIME_LIMIT), spec)


def weight_files(onnx: Path) -> tuple[str, ...]:
    """Return an ONNX file's external weights, as paths from its folder. Raises Failure."""
    return inspect(onnx).weight_files


def ask_machine(workers: Workers) -> Machine:
    return workers.run("preflight", IdentifyRequest(backend=workers.job.backend)).answer(Machine)


def model_file(spec: ModelSpec) -> ModelFile:
    if spec.onnx is None:
        raise Failure(error("bad-spec", "The model has no ONNX file.", "Set `onnx`."))
    return ModelFile(path=spec.onnx, input_types=spec.input_types, output_types=spec.output_types)


def ask_model(workers: Workers, spec: ModelSpec) -> ModelInfo:
    return workers.run("preflight", _inspection(spec)).answer(ModelInfo)


def ask_both(workers: Workers, spec: ModelSpec) -> tuple[ModelInfo, Machine]:
    """Describe the model and the machine in one worker, since starting one is the slow part."""
    run = workers.run("preflight", _inspection(spec, workers.job.backend))
    return run.answer(ModelInfo), run.answer(Machine)


def _inspection(spec: ModelSpec, backend: BackendChoice | None = None) -> InspectRequest:
    file = model_file(spec)
    return InspectRequest(
        model=file, fp32_layers=spec.fp32_layers, samples=spec.samples, backend=backend
    )


def refuse_errors(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Raise Failure if any finding is an error. Otherwise return the findings."""
    findings = tuple(findings)
    if found := errors(findings):
        raise Failure(*found)
    return findings


def check_machine(machine: Machine, *, builds: bool, runs: bool) -> Iterator[Finding]:
    """Check that this machine can do the job, which `builds` an engine, `runs` one, or both."""
    if machine.gpu_problem and (runs or machine.capabilities.builds_on_gpu):
        yield from errors(check_gpu_access(Path("/")))
        yield _with_alternatives(machine.gpu_problem, machine) if builds else machine.gpu_problem
    yield from check_platform(machine.platform)


def check_platform(platform: Platform) -> Iterator[Finding]:
    """Check that the backend suits the GPU and the board."""
    if platform.backend == "onnxruntime":
        yield warning(
            "cpu-backend",
            "This is ONNX Runtime on the CPU, not TensorRT. The engine is an optimised ONNX file, "
            "FP16 rounds only its weights, and workspace, gpu_budget and optimization_level "
            "have no effect.",
            "For a TensorRT engine, use a machine with an NVIDIA GPU and TensorRT.",
        )
        return
    if unsupported := check_sm(platform):
        yield unsupported
    yield from check_release(read_board())


def _with_alternatives(problem: Finding, machine: Machine) -> Finding:
    fix = f"{problem.fix} With no GPU, set `backend: onnxruntime`."
    if not machine.capabilities.builds_on_gpu:
        fix += " Or set `verify: false`, to build a TensorRT engine without running it."
    return problem.model_copy(update={"fix": fix})


def check_options(spec: ModelSpec, model: ModelInfo, machine: Machine) -> Iterator[Finding]:
    """Refuse, by name, each option that this backend lacks or that conflicts with another."""
    can, platform = machine.capabilities, machine.platform
    streams = "weight-streaming" in spec.allow
    for option, wanted, offered in (
        ("tiling_level", spec.tiling_level, can.tiling),
        ("plugins", spec.plugins, can.plugins),
        ("strongly_typed", spec.strongly_typed, can.strong_typing or not can.workspace),
        ("allow: weight-streaming", streams, can.weight_streaming),
    ):
        if wanted and not offered:
            message = f"{platform.backend} {platform.version} can't honour {option} in this build."
            fix = f"Remove `{option}`, or use a TensorRT that has it."
            yield error("unsupported-option", message, fix)
    if spec.calibration_cache and streams:
        yield warning(
            "unsupported-option",
            "Weights will not be streamed. Streaming needs a strongly typed network, which "
            "ignores the calibration cache, so the engine would not be INT8.",
            "Remove `allow: weight-streaming`, or use a model with Q/DQ nodes and no cache.",
        )
    inputs = {tensor.name for tensor in model.inputs}
    if can.workspace and (both := [t.name for t in model.outputs if t.name in inputs]):
        message = f"{both[0]} is both an input and an output, and TensorRT would rename it."
        yield error("unsupported-op", message, "Give the output its own name, by an Identity node.")
    if spec.dla_core is not None and spec.dla_core >= machine.dla_cores:
        message = (
            f"dla_core is {spec.dla_core}, and this machine has {machine.dla_cores} DLA cores."
        )
        fix = (
            "Set `dla_core: 0`."
            if machine.dla_cores
            else "Remove `dla_core`. Orin Nano has no DLA."
        )
        yield error("dla-unavailable", message, fix)
    elif spec.dla_core is not None and spec.precision == "fp32":
        yield error(
            "bad-spec", "The DLA can't run fp32.", "Set `precision: fp16` or `precision: int8`."
        )


def check_disk(spec: ModelSpec, model: ModelInfo, folder: Path) -> Iterator[Finding]:
    need = engine_weight_bytes(model, spec.precision) + _DISK_MARGIN
    if (free := shutil.disk_usage(folder).free) < need:
        message = f"The engine needs {format_size(need)} of disk, and {format_size(free)} is free."
        yield error("disk-full", message, f"Free some space in {folder.parent}.")


def check_known_faults(
    spec: ModelSpec, model: ModelInfo, platform: Platform, profiles: tuple[Profile, ...]
) -> Iterator[Finding]:
    if (
        platform.backend == "tensorrt"
        and f"{platform.version}.".startswith(f"{_INSTANCE_NORM_CRASHES_ON}.")
        and spec.precision in ("fp16", "auto")
        and "InstanceNormalization" in model.operators
        and any(r.min[:1] != r.max[:1] for profile in profiles for r in profile.values())
    ):
        yield warning(
            "instance-norm-dynamic-batch",
            f"On TensorRT {_INSTANCE_NORM_CRASHES_ON}, InstanceNormalization in FP16 with a "
            "dynamic batch is known to crash at every batch but opt.",
            "Nothing: the gate runs every batch, and rewrites the operator if it does.",
        )


def check_workspace(spec: ModelSpec, machine: Machine) -> Iterator[Finding]:
    total = device_memory(machine, read_memory())
    if machine.capabilities.workspace and spec.workspace and total and spec.workspace > total:
        yield warning(
            "workspace-above-memory",
            f"The workspace of {format_size(spec.workspace)} is above this machine's "
            f"{format_size(total)}, so it limits nothing.",
            "Check the unit, or leave `workspace` out to have it derived.",
        )
