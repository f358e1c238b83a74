"""One trial of a bisection: cut the model, build the cut, and see whether it fails the same way."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from trt_agent.diagnostics.faults import Fault, is_same_error, is_unrelated
from trt_agent.findings import CODES, Failure, Finding, errors
from trt_agent.pipeline.attempt_config import AttemptConfig
from trt_agent.pipeline.attempts import AttemptResult
from trt_agent.pipeline.builder import BuilderResult, run_builder
from trt_agent.pipeline.gate import Gate
from trt_agent.pipeline.gate.test_cases import ProfileShapes
from trt_agent.pipeline.preflight import model_file
from trt_agent.pipeline.prepare import Prepared
from trt_agent.protocol.cases import Case
from trt_agent.protocol.diagnostics import (
    CUT_MODEL,
    Cut,
    CutRequest,
    NodeList,
    Replayed,
    ReplayRequest,
)
from trt_agent.protocol.events import CaseStarted
from trt_agent.protocol.requests import EngineHandle
from trt_agent.runner.workers import Run

BUILT_MODEL = "built.onnx"
ROUNDS = 3
"""How often a sequence is run on one context."""
_STALL_LIMIT = 600.0


@dataclass(frozen=True)
class CutModel:
    """A part of the model, in a folder with its inputs and expected outputs."""

    folder: Path
    cut: Cut
    steps: tuple[Case, ...]
    """The runs to replay, at the part's own shapes."""

    @property
    def has_qdq(self) -> bool:
        return self.cut.model.is_quantised or self.cut.model.quantises_activations


@dataclass(frozen=True)
class Trials:
    """Tests parts of one model under the conditions of the attempt that failed."""

    prepared: Prepared
    attempt: AttemptResult
    gate: Gate
    fault: Fault
    nodes: NodeList

    def cut(
        self,
        nodes: tuple[str, ...],
        steps: tuple[Case, ...],
        *,
        fold_constants: bool = False,
        random_seed: int | None = None,
    ) -> CutModel | None:
        """Write a part of the model. Return None if it can't stand alone."""
        folder = self.gate.workers.job.folder / "cut"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        profiles = enumerate(self.attempt.config.profiles)
        spaces = [ProfileShapes.of(self.prepared.context, *each) for each in profiles]
        request = CutRequest(
            model=model_file(self.prepared.spec),
            data=self.gate.references.data,
            nodes=nodes,
            anchors=tuple(space.at(edge) for space in spaces for edge in ("min", "opt", "max")),
            steps=steps,
            folder=folder,
            fold_constants=fold_constants,
            random_seed=random_seed,
        )
        if not (cut := _checked(self.gate.workers.run("cut", request)).last(Cut)):
            return None
        own_steps = tuple(
            Case(
                shapes=shapes,
                profile=step.profile,
                batched=tuple(name for name, shape in shapes.items() if shape[:1] == (step.batch,)),
            )
            for step, shapes in zip(steps, cut.shapes, strict=True)
        )
        return CutModel(folder, cut, own_steps)

    @property
    def is_strongly_typed(self) -> bool:
        streams = "weight-streaming" in self.attempt.config.recipe.repairs
        has_flags = self.prepared.machine.capabilities.precision_flags
        return self.prepared.spec.strongly_typed or streams or not has_flags

    def config_for(self, part: CutModel) -> AttemptConfig:
        config = replace(self.attempt.config, profiles=part.cut.profiles)
        has_scales = self.prepared.spec.calibration_cache or part.has_qdq or config.int8_layers
        if config.precision == "int8" and not has_scales:
            # This is the precision that these layers had in the whole model.
            return replace(config, precision="fp32" if self.is_strongly_typed else "fp16")
        return config

    def build(self, part: CutModel) -> BuilderResult:
        workers, context = self.gate.workers, self.prepared.context
        # The cut has the types of inputs and outputs that the spec asked for already.
        own = {"onnx": part.folder / CUT_MODEL, "input_types": (), "output_types": ()}
        context = replace(context, spec=context.spec.model_copy(update=own))
        prepared = replace(self.prepared, context=context, save_as=BUILT_MODEL)
        config = self.config_for(part)
        path = workers.job.folder / "cut.plan"
        shutil.rmtree(path.with_suffix(".graph"), ignore_errors=True)
        with workers.within(config.budgets):
            built = run_builder(prepared, config, workers, path)
        _refuse_unrelated(built.findings)
        return built

    def observe(self, part: CutModel, built: BuilderResult) -> tuple[str, ...]:
        """Return how the fault showed, or nothing if it did not."""
        if self.fault.kind != "build":
            return self._replay(part, built.engine) if built.engine else ()
        for found in errors(built.findings):
            if is_same_error(self.fault.finding, found, self.nodes.operators):
                return (found.message, *found.evidence)
        return ()

    def _replay(self, part: CutModel, engine: EngineHandle) -> tuple[str, ...]:
        assert self.fault.kind != "build"
        request = ReplayRequest(
            engine=engine,
            model=part.cut.model,
            limits=self.prepared.context.tolerances,
            folder=part.folder,
            steps=part.steps,
            rounds=ROUNDS,
            sought=self.fault.kind,
        )
        workers = self.gate.workers
        with workers.within(self.attempt.config.budgets):
            run = _checked(workers.run("replay", request, stall_limit=_STALL_LIMIT))
        if self.fault.kind != "crash":
            return replayed.evidence if (replayed := run.last(Replayed)) else ()
        for found in run.failure:
            if CODES[found.code].crash or found.code == self.fault.finding.code:
                started = run.all(CaseStarted)
                when = f"run {len(started)}, at {started[-1].case}" if started else "on loading"
                return (f"{when}: {found.message}", *found.evidence)
        return ()


def _checked(run: Run) -> Run:
    _refuse_unrelated(run.failure)
    return run


def _refuse_unrelated(findings: tuple[Finding, ...]) -> None:
    """End the search on an error that every trial would meet. Each would pass for a good one."""
    if unrelated := [found for found in errors(findings) if is_unrelated(found)]:
        raise Failure(*unrelated)
