"""Computes the outputs that an engine's answers are scored against, and keeps them on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trt_agent.findings import Failure, Finding, error, errors
from trt_agent.pipeline.gate.context import EngineUnderTest, GateContext
from trt_agent.pipeline.gate.references import References, room_in
from trt_agent.pipeline.gate.test_cases import CaseSet
from trt_agent.protocol.cases import Case
from trt_agent.protocol.events import ReferenceResult
from trt_agent.protocol.model import ModelFile
from trt_agent.protocol.requests import EngineHandle, ReferenceRequest, Scoring
from trt_agent.report import Interface
from trt_agent.runner.workers import Workers

FLOAT_OUTPUTS, MORE_OUTPUTS = "float-outputs", "more-outputs"
"""The job's folders of outputs from the float model, and from the model itself."""


@dataclass(frozen=True)
class ScoringPlan:
    request: Scoring
    float_problems: tuple[str, ...] = ()
    """Why the float model could not be used, so that a quantised one is its own reference."""
    active_problems: tuple[str, ...] = ()
    """Why the active engine gave no outputs."""


def plan_scoring(
    context: GateContext,
    workers: Workers,
    references: References,
    cases: CaseSet,
    engine: EngineUnderTest,
) -> ScoringPlan:
    """Raises Failure if the spec's `reference` can't be used."""
    store = _OutputStore(context, workers, references)
    wanted = [each.case for each in cases.scored]
    folders, float_problems = tuple[Path, ...](), tuple[str, ...]()
    if references.is_packaged:
        folders = tuple(filter(Path.exists, [workers.job.folder / FLOAT_OUTPUTS]))
    elif float_model := context.float_model:
        folder, problems = store.fill(FLOAT_OUTPUTS, float_model, wanted)
        if any(folder.iterdir()):
            folders = (folder,)
        elif context.spec.reference:
            raise Failure(*problems)
        else:
            float_problems = _reasons(problems)
    is_separate = bool(folders)
    if not is_separate and references.kind:
        missing = [
            c for c in wanted if not references.has(c) and references.works(c.basis) is not False
        ]
        missing = [] if references.is_packaged else missing
        source = references.source(references.kind) if missing else None
        folders = (references.data.references, store.fill(MORE_OUTPUTS, source, missing)[0])
    active, active_problems = _run_active(context, store, wanted, engine)
    request = Scoring(
        cases=cases.scored,
        folders=folders,
        is_separate=is_separate,
        active=active,
    )
    return ScoringPlan(request, float_problems, active_problems)


@dataclass(frozen=True)
class _OutputStore:
    """Folders of outputs without their inputs. They last as long as the job."""

    context: GateContext
    workers: Workers
    references: References

    def fill(
        self, name: str, source: ModelFile | EngineHandle | None, cases: Sequence[Case]
    ) -> tuple[Path, tuple[Finding, ...]]:
        """Compute the cases that the folder lacks. Returns the folder, and what went wrong."""
        folder = self.workers.job.folder / name
        folder.mkdir(exist_ok=True)
        data = self.references.data.model_copy(update={"references": folder})
        missing = tuple(case for case in cases if not data.reference_file(case).exists())
        if not missing:
            return folder, ()
        request = ReferenceRequest(
            source=source,
            data=data,
            limits=self.context.tolerances,
            tileable=(),
            exact=missing,
            outputs_only=True,
            max_bytes=room_in(folder),
        )
        run = self.workers.run("reference", request)
        answers = run.all(ReferenceResult)
        for case in set(missing) - {answer.case for answer in answers}:
            data.reference_file(case).unlink(missing_ok=True)  # its writer was stopped halfway
        refusals = [_refusal(answer) for answer in answers if answer.error]
        return folder, (*errors(run.failure), *refusals[:1])


def _refusal(answer: ReferenceResult) -> Finding:
    message = f"The reference fails at {answer.case}."
    fix = "Set `reference` to a float model that takes the same inputs."
    return error("no-reference", message, fix, [str(answer.error)[:400]])


def _reasons(problems: Sequence[Finding]) -> tuple[str, ...]:
    lines = [line[:400] for each in problems for line in (each.message, *each.evidence[:1])]
    return tuple(lines) or ("It gave no output.",)


def _run_active(
    context: GateContext, store: _OutputStore, cases: Sequence[Case], engine: EngineUnderTest
) -> tuple[Path | None, tuple[str, ...]]:
    """Run the active engine in a worker of its own, so that two engines never share memory."""
    path, interface = context.active_engine, context.active and context.active.interface
    if not path or not isinstance(interface, Interface) or path == engine.handle.path:
        return None, ()
    if {t.name for t in interface.inputs} != {t.name for t in context.model.inputs}:
        return None, ("It has other inputs.",)
    fitting = list(filter(None, (_in_a_profile(case, interface) for case in cases)))
    if not fitting:
        return None, ("It does not take the shapes of these inputs.",)
    handle = engine.handle.model_copy(update={"path": path})
    folder, problems = store.fill("active-outputs", handle, fitting)
    return (folder, ()) if any(folder.iterdir()) else (None, _reasons(problems))


def _in_a_profile(case: Case, interface: Interface) -> Case | None:
    for index, profile in enumerate(interface.profiles):
        if all(
            name in profile and profile[name].holds(shape) for name, shape in case.shapes.items()
        ):
            return case.model_copy(update={"profile": index})
    return None
