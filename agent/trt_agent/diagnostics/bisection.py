"""Cuts a model whose build fails down to the smallest graph that fails in the same way."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from trt_agent import identity
from trt_agent.diagnostics import bug_report
from trt_agent.diagnostics.bug_report import Bisection, SearchState
from trt_agent.diagnostics.faults import Fault, fault_of, named_nodes
from trt_agent.diagnostics.trials import BUILT_MODEL, CutModel, Trials
from trt_agent.findings import Failure, Finding, error, errors, warning
from trt_agent.pipeline import Job, Known, strategies
from trt_agent.pipeline.attempts import AttemptResult, run_attempt
from trt_agent.pipeline.builder import BuilderResult
from trt_agent.pipeline.calibrator import Calibrator
from trt_agent.pipeline.gate import Gate, References
from trt_agent.pipeline.gate.test_cases import choose_cases
from trt_agent.pipeline.job_result import explain
from trt_agent.pipeline.minimise import Subset, next_subset, smallest
from trt_agent.pipeline.preflight import model_file, open_workers
from trt_agent.pipeline.prepare import Prepared, prepare
from trt_agent.pipeline.strategies.rewrites import rewrite_for_parser
from trt_agent.protocol.cases import Case
from trt_agent.protocol.diagnostics import ListNodesRequest, NodeList
from trt_agent.spec.model import ModelSpec

_REPLAYS_IF_IT_VARIES = 6
_PASSES_OVER_SEQUENCES = 3
_RANDOM_SEEDS = (1, 2)


@dataclass(frozen=True)
class BisectOptions:
    folder: Path
    max_builds: int
    verify: bool = True
    random_weights: bool = False
    on_trial: Callable[[str], None] = lambda _: None
    """Takes one line of progress for each build."""


def bisect(spec: ModelSpec, job: Job, options: BisectOptions) -> Bisection:
    """Write the smallest failing graph to the folder. Raises Failure if there is none to write."""
    log = list[str]()

    def keep(line: str) -> int:
        job.on_log(line)
        log.append(line)
        return len(log)

    workers = open_workers(spec, replace(job, on_log=keep), spec.timeout)
    prepared = prepare(spec, workers, Known(), verify=False)
    if not isinstance(prepared, Prepared):
        raise Failure(*errors(prepared.findings))
    # A builder that works on the CPU shows its own faults without a GPU.
    prepared = replace(prepared, verify=options.verify and not prepared.machine.gpu_problem)
    key = identity.reference_key(prepared.spec, prepared.header.source)
    gate = Gate(prepared.context, workers, References(prepared.context, workers, key, None))
    try:
        attempt, fault, builds = _find_fault(prepared, gate, options)
        listed = workers.run("cut", ListNodesRequest(model=model_file(spec))).answer(NodeList)
        return _Search(Trials(prepared, attempt, gate, fault, listed), options, log, builds).run()
    except OSError as problem:
        raise Failure(*explain(problem)) from None


def _find_fault(
    prepared: Prepared, gate: Gate, options: BisectOptions
) -> tuple[AttemptResult, Fault, int]:
    """Build the whole model. Return the attempt to reproduce, its fault, and the builds made.

    As in `build`, a lack of memory is retried and a graph that the parser refuses is rewritten.
    No fault of the builder or of the engine is repaired.
    """
    attempts, found = list[AttemptResult](), None
    prepared = replace(prepared, save_as=BUILT_MODEL)
    calibrator = Calibrator(prepared, gate.workers)
    while config := strategies.next_config(prepared, attempts):
        if found and not rewrite_for_parser(prepared, attempts):
            break
        path = gate.workers.job.folder / f"whole-{len(attempts)}.plan"
        attempts.append(attempt := run_attempt(prepared, config, gate, calibrator, path))
        outcome = "passes" if attempt.passed else attempt.cause.name
        options.on_trial(f"Build {len(attempts)}: the whole model: {outcome}")
        if attempt.ends_job:
            raise Failure(*attempt.faults)
        if fault := fault_of(attempt, choose_cases(prepared.context, config.profiles).usual):
            found = attempt, fault
    if not found:
        raise Failure(*_nothing_to_bisect(prepared, strategies.choose(attempts), options))
    return *found, len(attempts)


def _nothing_to_bisect(
    prepared: Prepared, attempt: AttemptResult, options: BisectOptions
) -> tuple[Finding, ...]:
    if not attempt.passed:
        message = "The build fails for a reason that no smaller graph would show."
        return (*attempt.faults, warning("fault-not-reproduced", message))
    if options.verify and (problem := prepared.machine.gpu_problem):
        message = "The model builds, and its engine can't be run here."
        return (problem, warning("fault-not-reproduced", message))
    message = f"The model builds{' and passes every check' * prepared.verify}."
    fix = "Give the flags of the build that failed, on the machine where it failed."
    return (error("fault-not-reproduced", f"{message} There is nothing to bisect.", fix),)


class _Search:
    """One bisection. After each trial, the folder holds the best result so far."""

    def __init__(self, trials: Trials, options: BisectOptions, log: list[str], builds: int) -> None:
        self._trials, self._options, self._log, self._builds = trials, options, log, builds
        self._max_builds = options.max_builds
        self._steps: tuple[Case, ...] = ()
        self._folds = False
        header = trials.prepared.header
        self._key = f"{header.key} {header.gate_key} {trials.fault.finding.code}"
        self._nodes: Subset = trials.nodes.computing
        self._results: dict[Subset, bool] = {}
        self._varies = trials.fault.kind == "unstable"
        self._best: Bisection | None = None
        self._has_constant_nodes = True

    def run(self) -> Bisection:
        self._start()
        findings: tuple[Finding, ...] = ()
        try:
            is_complete = self._reduce()
            if self._options.random_weights and is_complete:  # it erases the state of the search
                self._randomise()
        except (Failure, OSError) as problem:
            is_complete, findings = False, explain(problem)
        assert self._best
        if self._options.random_weights and self._best.weights != "random":
            findings += (_still_private(was_tried=is_complete),)
        return self._save(status="reduced" if is_complete else "stopped", findings=findings)

    def _start(self) -> None:
        """Find the runs that show the fault in the whole model, and take up any earlier search."""
        earlier = bug_report.read_record(folder := self._options.folder)
        if earlier and earlier.search.key != self._key:
            message = (
                f"{folder} holds a result that can't be continued: it has random weights, or it is "
                "of another model, other settings or another fault."
            )
            raise Failure(error("path-not-writable", message, "Give the name of a new folder."))
        part, evidence = self._reproduce()
        if not earlier:
            self._keep(part, self._trials.attempt.built, evidence)
            return
        state, self._best = earlier.search, earlier
        self._builds += earlier.builds
        self._max_builds += earlier.builds
        self._nodes, self._varies = state.nodes, self._varies or state.varies
        for mask, failed in state.results.items():
            kept = (name for bit, name in enumerate(state.nodes) if int(mask, 16) >> bit & 1)
            self._results[tuple(kept)] = failed
        self._options.on_trial(f"Continuing from the {len(earlier.nodes)} nodes in the folder")

    def _reproduce(self) -> tuple[CutModel, tuple[str, ...]]:
        trials = self._trials
        for again in range(_PASSES_OVER_SEQUENCES):
            for steps in trials.fault.sequences:
                part = trials.cut(self._nodes, steps)
                if part and (evidence := trials.observe(part, trials.attempt.built)):
                    self._steps, self._varies = steps, self._varies or again > 0
                    return part, evidence
        message = "The fault did not show again when its runs were repeated."
        fix = "Run the command again. If the fault needs real inputs, give them with `samples`."
        raise Failure(error("fault-not-reproduced", message, fix), trials.fault.finding)

    def _reduce(self) -> bool:
        """Run trials until no smaller graph fails. Return False if the builds ran out first."""
        suspects = named_nodes(self._trials.fault.finding, self._trials.nodes.operators)
        while subset := next_subset(self._nodes, self._results, suspects):
            if self._builds >= self._max_builds:
                return False
            varied = self._varies
            self._results[subset] = self._try(subset)
            if self._varies and not varied:  # each earlier pass may have been luck
                self._nodes, self._results = smallest(self._nodes, self._results), {}
            self._save()
        if self._has_constant_nodes and self._builds < self._max_builds:
            self._folds = self._try(smallest(self._nodes, self._results), fold_constants=True)
        return True

    def _randomise(self) -> None:
        nodes = smallest(self._nodes, self._results)
        for seed in _RANDOM_SEEDS:
            if self._try(nodes, fold_constants=self._folds, random_seed=seed):
                return

    def _try(
        self, nodes: Subset, *, fold_constants: bool = False, random_seed: int | None = None
    ) -> bool:
        """Test one cut, and keep it if it fails in the same way."""
        trials, is_random = self._trials, random_seed is not None
        self._log.clear()
        part = trials.cut(
            nodes, self._steps, fold_constants=fold_constants, random_seed=random_seed
        )
        if not part:
            return False
        self._builds += 1
        built = trials.build(part)
        if evidence := self._observe(part, built):
            self._keep(part, built, evidence, is_random=is_random)
        assert self._best
        count = len(part.cut.operators)
        self._options.on_trial(
            f"Build {self._builds}: {count} node{'s' * (count != 1)}"
            f"{' with random weights' * is_random}: "
            f"{'the same fault' if evidence else 'not the fault'}"
            f" (smallest so far: {len(self._best.nodes)})"
        )
        return bool(evidence)

    def _observe(self, part: CutModel, built: BuilderResult) -> tuple[str, ...]:
        """Look for the fault, in several processes if it doesn't show in each."""
        trials = self._trials
        if trials.fault.kind == "build" or not built.engine:
            return trials.observe(part, built)
        if self._varies:
            seen = (trials.observe(part, built) for _ in range(_REPLAYS_IF_IT_VARIES))
            return next(filter(None, seen), ())
        if evidence := trials.observe(part, built):
            self._varies = not trials.observe(part, built)
        return evidence

    def _keep(
        self,
        part: CutModel,
        built: BuilderResult,
        evidence: tuple[str, ...],
        *,
        is_random: bool = False,
    ) -> None:
        trials, folder = self._trials, self._options.folder
        self._has_constant_nodes = part.cut.has_constant_nodes
        folder.mkdir(exist_ok=True)
        self._best = Bisection(
            status="stopped",
            kind=trials.fault.kind,
            fault=trials.fault.finding,
            evidence=evidence,
            nodes=part.cut.operators,
            original_nodes=len(trials.nodes.operators),
            builds=self._builds,
            weights="random" if is_random else "original",
            platform=trials.prepared.machine.platform,
            reproduction=bug_report.write_files(folder, trials, part, built, self._log),
            search=SearchState(key=self._key, nodes=()),
        )
        self._save()

    def _save(self, **changes: object) -> Bisection:
        assert self._best
        bits = {name: 1 << index for index, name in enumerate(self._nodes)}
        results = {f"{sum(bits[n] for n in nodes):x}": r for nodes, r in self._results.items()}
        search = SearchState(key=self._key, nodes=self._nodes, results=results, varies=self._varies)
        if self._best.weights == "random":  # the folder will be shared, and these name every node
            search = SearchState(key="", nodes=(), varies=self._varies)
        update = {"builds": self._builds, "search": search, **changes}
        self._best = self._best.model_copy(update=update)
        bug_report.write_record(self._options.folder, self._best)
        return self._best


def _still_private(*, was_tried: bool) -> Finding:
    why = "The fault does not show with" if was_tried else "The search ended before it could try"
    return warning(
        "fault-not-reproduced",
        f"{why} random weights. The folder holds the model's own weights for the nodes that are "
        "left, and inputs that the model computed.",
        "Check that you may share them.",
    )
