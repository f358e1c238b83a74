"""Finds out all that a build needs before its first attempt, or refuses the build."""

from dataclasses import dataclass

from trt_agent import identity
from trt_agent.device.memory import SystemMemory, read_memory
from trt_agent.findings import Failure, Finding
from trt_agent.pipeline import preflight
from trt_agent.pipeline.budgets import derive_budgets, refuse_what_cannot_fit
from trt_agent.pipeline.gate import GateContext
from trt_agent.pipeline.gate.test_cases import choose_cases
from trt_agent.pipeline.held_out import judged_on
from trt_agent.pipeline.input_files import check_files
from trt_agent.pipeline.int8_support import CalibrationPlan, check_int8, plan_calibration
from trt_agent.pipeline.job_result import JobResult
from trt_agent.pipeline.known_shapes import complete_shapes
from trt_agent.pipeline.profiles import resolve_profiles, without_false_symbols
from trt_agent.protocol.model import Machine
from trt_agent.report import Budgets, Report, WorkspaceSummary
from trt_agent.runner.job import Known
from trt_agent.runner.workers import Workers
from trt_agent.spec.model import ModelSpec
from trt_agent.spec.sample_files import select_calibration, select_samples


@dataclass(frozen=True)
class Prepared:
    """All that is the same for every attempt of one build."""

    context: GateContext
    machine: Machine
    memory: SystemMemory | None
    reserve: int | None
    """The memory to leave to the application, if the user set it."""
    budgets: Budgets
    header: Report
    """The report's fields that identify the build: its platform, source and keys."""
    verify: bool = True
    earlier: Report | None = None
    """The report of the last good build of the same thing on the same platform."""
    warnings: tuple[Finding, ...] = ()
    save_as: str | None = None
    """The file name under which each attempt saves its graph."""
    int8: CalibrationPlan | None = None

    @property
    def spec(self) -> ModelSpec:
        return self.context.spec


def prepare(
    spec: ModelSpec, workers: Workers, known: Known, *, verify: bool
) -> Prepared | JobResult:
    """Run the preflight. A refusal is returned as a failed result, with what was found out."""
    job, warnings, budgets = workers.job, tuple[Finding, ...](), None
    workspace = WorkspaceSummary(requested_bytes=spec.workspace)
    precision = None if spec.precision == "auto" else spec.precision
    header = Report(status="failed", workspace=workspace, precision=precision)
    try:
        preflight.refuse_errors(check_files(spec))
        with identity.hashing_meanwhile(spec.onnx):
            inputs = {"samples": spec.samples or (spec.calibrate if spec.may_calibrate else ())}
            model, machine = preflight.ask_both(workers, spec.model_copy(update=inputs))
        file, platform = preflight.model_file(spec), machine.platform
        shapes = complete_shapes(spec, model)
        profiles = resolve_profiles(model.inputs, shapes.spec.shapes)
        source = identity.hash_source(file.path, model.weight_files, model.metadata)
        int8 = plan_calibration(spec, model, source, known)
        header = header.model_copy(
            update={
                "backend": platform.backend,
                "platform": platform,
                "source": source,
                "key": identity.engine_key(spec, source, platform, calibrates=bool(int8)),
                "gate_key": identity.gate_key(spec),
                "shapes_from": shapes.source,
            }
        )
        # The keys are of what the user asked for, and from here on the spec is the one in use.
        left_out = (
            *select_samples(spec.samples).findings,
            *select_calibration(spec.calibrate).findings,
        )
        spec, model, split = judged_on(shapes.spec, model, int8.seen if int8 else None, workers)
        model = model.model_copy(update={"inputs": without_false_symbols(model.inputs, profiles)})
        context = GateContext(
            spec, file, model, profiles, platform.backend, known.active, is_calibrated=bool(int8)
        )
        choose_cases(context, profiles)  # refuses shapes and samples that don't fit
        warnings = preflight.refuse_errors(
            [
                *preflight.check_options(spec, model, machine),
                *check_int8(spec, model, machine, int8),
                *preflight.check_machine(machine, builds=True, runs=verify),
                *preflight.check_disk(spec, model, job.folder),
                *preflight.check_workspace(spec, machine),
                *preflight.check_known_faults(spec, model, platform, profiles),
                *left_out,
                *(split if verify else ()),
                *shapes.findings,
            ]
        )
        memory = read_memory()
        budgets = derive_budgets(spec, model, machine, memory, job.reserve)
        for step in budgets.derivation:
            workers.log(step)
        refuse_what_cannot_fit(spec, model, machine, memory, job.reserve)
    except (Failure, OSError) as problem:
        return JobResult(header, warnings, budgets=budgets).failed_by(problem)
    earlier = known.earlier if known.earlier and known.earlier.key == header.key else None
    return Prepared(
        context, machine, memory, job.reserve, budgets, header, verify, earlier, warnings, int8=int8
    )
