"""Runs the builder once, and checks its workspace and its log."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from trt_agent.findings import Finding
from trt_agent.pipeline.attempt_config import AttemptConfig
from trt_agent.pipeline.gate.checks.log import check_log
from trt_agent.pipeline.gate.checks.result import skipped
from trt_agent.pipeline.gate.checks.workspace import audit_workspace, check_workspace
from trt_agent.pipeline.preflight import model_file
from trt_agent.pipeline.prepare import Prepared
from trt_agent.protocol.events import GpuUse, Rewritten, WorkspaceSet
from trt_agent.protocol.requests import BuildRequest, EngineHandle
from trt_agent.report import Check, WorkspaceAudit
from trt_agent.runner.workers import Workers
from trt_agent.spec.model import BackendName, ModelSpec

TIMING_CACHE = "timing.cache"


@dataclass(frozen=True)
class BuilderResult:
    engine: EngineHandle | None = None
    findings: tuple[Finding, ...] = ()
    checks: tuple[Check, ...] = ()
    workspace: WorkspaceAudit = field(default_factory=WorkspaceAudit)
    needed_workspace: int | None = None
    """The most that a skipped tactic asked for."""
    gpu_use: GpuUse | None = None
    seconds: float | None = None
    engine_bytes: int | None = None
    rewritten: Rewritten = field(default_factory=Rewritten)
    graph_files: tuple[Path, ...] = ()
    """The graph that was built and its weights, if they were to be saved."""


def engine_handle(
    path: Path, spec: ModelSpec, backend: BackendName, gpu_budget: int | None
) -> EngineHandle:
    return EngineHandle(
        path=path,
        backend=backend,
        plugins=spec.plugins,
        dla_core=spec.dla_core,
        gpu_budget=gpu_budget,
    )


def run_builder(
    prepared: Prepared, config: AttemptConfig, workers: Workers, path: Path
) -> BuilderResult:
    """Build an engine at `path`. Raises Stopped if the job was cancelled or ran out of time."""
    started, budget = time.monotonic(), config.budgets.gpu_bytes
    saved = path.with_suffix(".graph") / prepared.save_as if prepared.save_as else None
    if saved:
        saved.parent.mkdir()
    with TemporaryDirectory(dir=workers.job.folder, prefix="graph-") as folder:
        request = _request(prepared, config, path, Path(folder))
        run = workers.run("build", request.model_copy(update={"save_onnx": saved}))
    limit, use = run.last(WorkspaceSet), run.last(GpuUse)
    effective = limit.effective_bytes if limit else None
    audit = audit_workspace(config.recipe.workspace_bytes, effective, run.log)
    workspace = check_workspace(audit, run.log)
    if run.failure:
        engine, log = None, skipped("log", "the build gave no plan")
    else:
        engine = engine_handle(path, prepared.spec, prepared.context.backend, budget)
        log = check_log(run.log, use.use if use else None, budget)
    # The worker knows what became of the timing cache, which the log's rules can only guess.
    noted = {found.code for found in run.notes}
    logged = [found for found in log.findings if found.code not in noted]
    return BuilderResult(
        engine=engine,
        findings=(*workspace.findings, *run.failure, *run.notes, *logged),
        checks=(workspace.check, log.check),
        workspace=audit,
        needed_workspace=run.log.needed_workspace_bytes,
        gpu_use=use,
        seconds=round(time.monotonic() - started, 3),
        engine_bytes=path.stat().st_size if engine else None,
        rewritten=run.last(Rewritten) or Rewritten(),
        graph_files=tuple(sorted(saved.parent.iterdir())) if saved else (),
    )


def _request(prepared: Prepared, config: AttemptConfig, path: Path, folder: Path) -> BuildRequest:
    spec, context = prepared.spec, prepared.context
    fp32_nodes = (*context.model.fp32_nodes, *config.recipe.fp32_nodes)
    return BuildRequest(
        backend=context.backend,
        model=model_file(spec),
        engine=path,
        folder=folder,
        precision=config.precision,
        profiles=config.profiles,
        recipe=config.recipe.model_copy(update={"fp32_nodes": fp32_nodes}),
        tiling_level=config.tiling_level,
        tf32=spec.tf32,
        strongly_typed=spec.strongly_typed,
        dla_core=config.dla_core,
        gpu_fallback=spec.gpu_fallback,
        plugins=spec.plugins,
        calibration_cache=spec.calibration_cache if config.precision == "int8" else None,
        int8_layers=config.int8_layers,
        timing_cache=path.with_name(TIMING_CACHE),
        gpu_budget=config.budgets.gpu_bytes,
        tactic_dram=config.budgets.tactic_dram_bytes,
    )
