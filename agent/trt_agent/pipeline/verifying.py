"""Runs the gate on an engine that is already built: all of it, or a health check."""

from dataclasses import replace
from pathlib import Path

from trt_agent import identity
from trt_agent.device import read_board
from trt_agent.device.memory import read_memory
from trt_agent.findings import CODES, Failure, Finding, error
from trt_agent.hashing import file_hash
from trt_agent.pipeline import preflight
from trt_agent.pipeline.attempt_config import precision_of
from trt_agent.pipeline.builder import engine_handle
from trt_agent.pipeline.gate import EngineUnderTest, Gate, GateContext, References
from trt_agent.pipeline.gate.packaged_references import (
    PackagedReferences,
    pack,
    read_packaged_index,
)
from trt_agent.pipeline.gate.references import StoredReferences, read_stored
from trt_agent.pipeline.held_out import judged_on
from trt_agent.pipeline.input_files import check_files, check_readable
from trt_agent.pipeline.job_result import JobResult
from trt_agent.pipeline.known_shapes import complete_shapes
from trt_agent.pipeline.profiles import without_false_symbols
from trt_agent.pipeline.reporting import make_outcome
from trt_agent.protocol.model import ModelFile, ModelInfo
from trt_agent.protocol.requests import DescribeRequest, EngineHandle
from trt_agent.report import Check, Interface, Platform, Recipe, Report
from trt_agent.runner.job import Job, Known, Outcome
from trt_agent.runner.workers import Workers
from trt_agent.spec.model import ModelSpec
from trt_agent.spec.shapes import Range, format_shape
from trt_agent.spec.sizes import MiB, format_size

_HEALTH_TIME_LIMIT = 900.0
_WORKER_ITSELF = 256 * MiB
_FIELDS_OF_THE_BUILD = (
    "key",
    "attempts",
    "workspace",
    "recipe",
    "precision",
    "calibration",
    "source",
)
_WHY_SKIPPED = "the engine was not built or not loaded in this job"


def verify(engine: Path, spec: ModelSpec, job: Job, known: Known) -> Outcome:
    """Run the whole gate. `known.earlier`, if there is one, is the report of the engine's build."""
    workers = preflight.open_workers(spec, job, spec.timeout)
    result, gate = _verify(engine, spec, workers, known)
    return make_outcome(result, spec, workers, gate, _WHY_SKIPPED)


def record_references(engine: Path, spec: ModelSpec, job: Job, known: Known) -> Outcome:
    """Run the whole gate, and give all of its references, for `verify_imported` elsewhere."""
    workers, packed = preflight.open_workers(spec, job, spec.timeout), None
    result, gate = _verify(engine, spec, workers, known)
    try:
        if gate and result.gate:
            _refuse_other_references(gate.references)
            packed = pack(gate.references, job.folder)
    except (Failure, OSError) as problem:
        result = result.failed_by(problem)
    return replace(make_outcome(result, spec, workers, None, _WHY_SKIPPED), references=packed)


def verify_imported(
    engine: Path, spec: ModelSpec, job: Job, known: Known, platform: Platform
) -> Outcome:
    """Run the whole gate with no model: `known` has the references and the report of a package.

    `platform` is this machine's, which the caller has compared with the package's.
    """
    workers, own, gate = preflight.open_workers(spec, job, spec.timeout), known.earlier, None
    assert own
    assert own.interface
    header, warnings = _on_platform(_header(own), platform), own.findings
    try:
        with identity.hashing_meanwhile(engine):
            preflight.refuse_errors(check_files(spec))
            index = read_packaged_index(known.references, job.folder.parent)
            header = header.model_copy(update={"gate_key": identity.gate_key(spec)})
            warnings += preflight.refuse_errors(preflight.check_platform(platform))
            handle = engine_handle(engine, spec, platform.backend, spec.gpu_budget)
            key = identity.reference_key(spec, own.source)
            interface = _as_tested(own.interface, spec)
            context = _context(spec, None, index.model, handle, interface, known)
            folder = known.references or job.folder
            gate = Gate(context, workers, PackagedReferences(context, workers, key, folder, index))
            tested = gate.run(_under_test(handle, interface, spec, own))
        result = JobResult(header, (*tested.findings, *warnings), engine, gate=tested)
    except (Failure, OSError) as problem:
        result = JobResult(header, warnings).failed_by(problem)
    return make_outcome(result, spec, workers, gate, _WHY_SKIPPED)


def _verify(
    engine: Path, spec: ModelSpec, workers: Workers, known: Known
) -> tuple[JobResult, Gate | None]:
    own = known.earlier
    header, warnings, gate = _header(own), tuple[Finding, ...](), None
    try:
        with workers.starting_ahead():
            preflight.refuse_errors(
                [*check_readable("bad-spec", "engine", engine), *check_files(spec)]
            )
            with identity.hashing_meanwhile(engine), identity.hashing_meanwhile(spec.onnx):
                model, machine = (
                    preflight.ask_both(workers, spec)
                    if spec.onnx
                    else (None, preflight.ask_machine(workers))
                )
            header = _on_platform(header, machine.platform)
            problems = preflight.check_machine(machine, builds=False, runs=True)
            warnings = preflight.refuse_errors(problems)
            handle = engine_handle(engine, spec, machine.platform.backend, spec.gpu_budget)
            model, interface = _describe(handle, model, spec, own, workers)
            source = header.source
            if spec.onnx:
                _refuse_another_model(model, interface, spec.onnx)
                source = identity.hash_source(spec.onnx, model.weight_files, model.metadata)
            header = header.model_copy(
                update={"source": source, "gate_key": identity.gate_key(spec)}
            )
            if spec.onnx and own and own.calibration:
                spec, model, too_few = judged_on(spec, model, own.calibration.inputs, workers)
                warnings += too_few
            interface = _as_tested(interface, spec)
            key, stored = identity.reference_key(spec, source), read_stored(known.references)
            gate = _open_gate(spec, model, handle, interface, key, stored, known, workers)
            tested = gate.run(_under_test(handle, interface, spec, own))
        findings = (*tested.findings, *warnings, *_findings_of_the_build(own))
        result = JobResult(header, findings, engine, _checks_of_the_build(own), tested)
    except (Failure, OSError) as problem:
        result = JobResult(header, warnings).failed_by(problem)
    return result, gate


def health(engine: Path, spec: ModelSpec, job: Job, known: Known) -> Outcome:
    """Run min, opt and max, and measure the latency. `known.earlier` is the engine's report.

    This takes one worker, if the references were kept.
    """
    own = known.earlier
    if not own or not own.interface or not own.platform:
        return verify(engine, spec, job, known)
    # The references hold their inputs, so the samples may since have changed or gone.
    stored = read_stored(known.references)
    if stored:
        spec = spec.model_copy(update={"samples": ()})
    workers, gate = preflight.open_workers(spec, job, min(spec.timeout, _HEALTH_TIME_LIMIT)), None
    header = _header(own).model_copy(
        update={
            "backend": own.backend,
            "platform": own.platform,
            "gate_key": own.gate_key,
            "attempts": (),
        }
    )
    try:
        preflight.refuse_errors(check_readable("bad-spec", "engine", engine))
        _refuse_if_memory_is_short(own, workers.budgets.floor_bytes)
        model = stored.index.model if stored else preflight.ask_model(workers, spec)
        key = stored.index.key if stored else identity.reference_key(spec, own.source)
        handle = engine_handle(engine, spec, own.platform.backend, _proved_budget(spec, own))
        # Like a restored engine, it is held to the limits that it passed under.
        known = replace(known, active=own, restoring=True)
        gate = _open_gate(spec, model, handle, own.interface, key, stored, known, workers)
        tested = gate.health_check(_under_test(handle, own.interface, spec, own))
        result = JobResult(header, tested.findings, engine, gate=tested)
    except (Failure, OSError) as problem:
        result = JobResult(header).failed_by(problem)
    return make_outcome(result, spec, workers, gate, _WHY_SKIPPED)


def _on_platform(header: Report, platform: Platform) -> Report:
    return header.model_copy(update={"backend": platform.backend, "platform": platform})


def _describe(
    engine: EngineHandle,
    model: ModelInfo | None,
    spec: ModelSpec,
    own: Report | None,
    workers: Workers,
) -> tuple[ModelInfo, Interface]:
    """Return the model and the engine's interface. Load the engine only for what isn't known."""
    is_its_report = own and own.engine and own.engine.sha256 == file_hash(engine.path)
    if model and own and own.interface and is_its_report:
        return model, own.interface
    request = DescribeRequest(engine=engine, samples=() if model else spec.samples)
    described = workers.run("load", request)
    return model or described.answer(ModelInfo), described.answer(Interface)


def _refuse_other_references(references: References) -> None:
    if references.kind != "onnxruntime":
        reasons = [*(found.message for found in references.problems), *references.refusals.values()]
        message = "A package's references come from ONNX Runtime, which can't run this model here."
        fix = "Correct what the evidence names, or have each device build the model."
        raise Failure(error("no-reference", message, fix, [each[:400] for each in reasons[:6]]))


def _as_tested(interface: Interface, spec: ModelSpec) -> Interface:
    """If fixed shapes are asked for, make them the opt shapes, where latency is measured."""
    asked = spec.shapes[0] if spec.shapes else {}
    if not asked or any(each.min != each.max for each in asked.values()):
        return interface
    first, *others = interface.profiles
    for name, wanted in asked.items():
        if name not in first or not first[name].holds(wanted.opt):
            takes = " ".join(f"{each}={allowed}" for each, allowed in first.items())
            message = f"The engine can't run {name}={format_shape(wanted.opt)}. It takes {takes}."
            raise Failure(error("bad-spec", message, "Give a shape within that range."))
        first = first | {name: Range.of(first[name].min, wanted.opt, first[name].max)}
    return interface.model_copy(update={"profiles": (first, *others)})


def _header(own: Report | None) -> Report:
    kept = {name: getattr(own, name) for name in _FIELDS_OF_THE_BUILD} if own else {}
    return Report(status="failed", **kept)


def _open_gate(
    spec: ModelSpec,
    model: ModelInfo,
    engine: EngineHandle,
    interface: Interface,
    reference_key: str,
    stored: StoredReferences | None,
    known: Known,
    workers: Workers,
) -> Gate:
    file = preflight.model_file(spec) if spec.onnx else None
    context = _context(spec, file, model, engine, interface, known)
    return Gate(context, workers, References(context, workers, reference_key, stored))


def _context(
    spec: ModelSpec,
    file: ModelFile | None,
    model: ModelInfo,
    engine: EngineHandle,
    interface: Interface,
    known: Known,
) -> GateContext:
    """Assume of the model's axes what its build assumed, so that the same shapes are tried."""
    profiles = interface.profiles
    if model.has_graph:
        model = model.model_copy(update={"inputs": without_false_symbols(model.inputs, profiles)})
        assumed = complete_shapes(spec.model_copy(update={"shapes": profiles}), model).spec
        spec = spec.model_copy(update={"multiple_of": assumed.multiple_of})
    is_calibrated = bool(known.earlier and known.earlier.calibration)
    context = GateContext(
        spec, file, model, profiles, engine.backend, known.active, is_calibrated=is_calibrated
    )
    return context.knowing(known)


def _under_test(
    handle: EngineHandle, interface: Interface, spec: ModelSpec, own: Report | None
) -> EngineUnderTest:
    recipe = own.recipe if own and own.recipe else Recipe()
    return EngineUnderTest(
        handle, interface.profiles, precision_of(spec, recipe), recipe.fp32_nodes
    )


def _checks_of_the_build(own: Report | None) -> tuple[Check, ...]:
    """Return the build's checks. The report replaces those that the gate has run again."""
    return own.checks if own and own.attempts else ()


def _findings_of_the_build(own: Report | None) -> list[Finding]:
    """Return what was found while building. It still holds, and today's `accept` applies to it."""
    if not own or not own.kept_attempt:
        return []
    unaccepted = own.kept_attempt.findings
    codes = {found.code for found in unaccepted}
    findings = [*unaccepted, *(found for found in own.findings if found.code not in codes)]
    return [found for found in findings if found.code in CODES and CODES[found.code].from_build]


def _proved_budget(spec: ModelSpec, own: Report) -> int | None:
    """Return the GPU budget to load with. A streaming engine needs the one it was proved under."""
    streams = own.memory.resident_weights_bytes is not None
    return own.memory.budgets.gpu_bytes if streams and own.memory.budgets else spec.gpu_budget


def _refuse_another_model(model: ModelInfo, interface: Interface, onnx: Path) -> None:
    ours = sorted(f"{t.name} ({len(t.dims)} axes)" for t in model.inputs)
    theirs = sorted(f"{t.name} ({len(t.dims)} axes)" for t in interface.inputs)
    sizes = {tensor.name: tensor.dims for tensor in model.inputs}
    if ours == theirs:
        unlike = [
            tensor
            for tensor in interface.inputs
            for a, b in zip(tensor.dims, sizes[tensor.name], strict=True)
            if isinstance(a, int) and isinstance(b, int) and a != b
        ]
        ours = [f"{tensor.name} {format_shape(sizes[tensor.name])}" for tensor in unlike]
        theirs = [f"{tensor.name} {format_shape(tensor.dims)}" for tensor in unlike]
    if ours != theirs:
        message = f"The engine takes {', '.join(theirs)}, and {onnx} takes {', '.join(ours)}."
        raise Failure(error("bad-spec", message, "Set `onnx` to the file that it was built from."))


def _refuse_if_memory_is_short(own: Report, floor: int) -> None:
    """Raise Failure if a second copy of the engine could take the application's memory."""
    memory, used = read_memory(), own.memory
    on_host = [sample.host_bytes for sample in used.timeline if sample.phase == "verify"]
    need = max(on_host, default=_WORKER_ITSELF)
    if used.run and read_board().is_jetson:
        need += used.run.peak_bytes + (used.resident_weights_bytes or 0)
    if memory and (spare := memory.spare_bytes(floor)) < need:
        message = (
            f"A health check needs about {format_size(need)}, "
            f"and only {format_size(max(spare, 0))} can be spared."
        )
        raise Failure(error("memory-low", message, "Nothing: it is tried again later."))
