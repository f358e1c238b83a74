"""The folder that `bisect` writes. Its bisect.json is public: add fields, and change none."""

import os
import platform
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from trt_agent import __version__
from trt_agent.device import read_board
from trt_agent.diagnostics.trials import BUILT_MODEL, ROUNDS, CutModel, Trials
from trt_agent.findings import Finding, Frozen
from trt_agent.pipeline.builder import BuilderResult
from trt_agent.protocol.diagnostics import CUT_MODEL, RunFault, expected_file, inputs_file
from trt_agent.report import Platform
from trt_agent.spec.shapes import Profile
from trt_agent.store.atomic import move_into_place, write_file

RECORD = "bisect.json"
SCRIPT = "reproduce.py"
_CALIBRATION = "calibration.cache"
_OWN_FILE = re.compile(
    rf"({re.escape(CUT_MODEL)}|{re.escape(BUILT_MODEL)})(\.data)?"
    rf"|(inputs|expected)-\d+\.npz|{re.escape(_CALIBRATION)}"
)


class ReplayStep(Frozen):
    inputs: str
    expected: str | None
    profile: int
    shapes: dict[str, tuple[int, ...]]


class Reproduction(Frozen):
    """All that the script needs to build and run the model as trt-agent did."""

    onnx: str
    module: str
    strongly_typed: bool
    flags: tuple[str, ...]
    workspace_bytes: int | None
    optimization_level: int | None
    tiling_level: str | None
    dla_core: int | None
    fp32_layers: tuple[str, ...]
    calibration_cache: str | None
    plugins: tuple[str, ...]
    profiles: tuple[Profile, ...]
    steps: tuple[ReplayStep, ...]
    rounds: int
    atol: float
    rtol: float


class SearchState(Frozen):
    """What lets a search that was stopped continue."""

    key: str
    nodes: tuple[str, ...]
    """The nodes that the search started from."""
    results: dict[Annotated[str, Field(pattern="^[0-9a-f]+$")], bool] = {}  # noqa: RUF012
    """Whether each tested subset failed. A key is a bit mask over `nodes`, in hexadecimal."""
    varies: bool = False
    """The same engine has shown the fault in one process and not in another."""


class Bisection(Frozen):
    status: Literal["reduced", "stopped"]
    kind: Literal["build", RunFault]
    fault: Finding
    """What the whole model gave."""
    evidence: tuple[str, ...]
    """What the small model gives."""
    nodes: dict[str, str]
    """The operator of each node that is left, by the node's name."""
    original_nodes: int
    builds: int
    weights: Literal["original", "random"]
    platform: Platform
    reproduction: Reproduction
    search: SearchState
    findings: tuple[Finding, ...] = ()


def read_record(folder: Path) -> Bisection | None:
    """Return what an earlier run left, or None if that is damaged or has lost its model."""
    try:
        (folder / CUT_MODEL).stat()
        return Bisection.model_validate_json((folder / RECORD).read_text("utf-8-sig"))
    except (OSError, ValueError):
        return None


def write_record(folder: Path, record: Bisection) -> None:
    write_file(folder / RECORD, f"{record.model_dump_json(indent=2)}\n".encode())


def write_files(
    folder: Path, trials: Trials, part: CutModel, built: BuilderResult, log: Sequence[str]
) -> Reproduction:
    """Replace the model in `folder`, and all that belongs to it. Other files are left alone."""
    reproduction, spec = _reproduction(trials, part, built), trials.prepared.spec
    if spec.calibration_cache:
        shutil.copyfile(spec.calibration_cache, part.folder / _CALIBRATION)
    files = [*part.folder.iterdir(), *(built.graph_files if reproduction.onnx != CUT_MODEL else ())]
    for path in files:
        move_into_place(path, folder / path.name)
    for path in folder.iterdir():
        if _OWN_FILE.fullmatch(path.name) and path.name not in {each.name for each in files}:
            path.unlink()
    write_file(folder / SCRIPT, (Path(__file__).parent / "template" / SCRIPT).read_bytes())
    write_file(folder / "trial.log", _lines(log))
    write_file(folder / "versions.txt", _lines(_versions(trials.prepared.machine.platform)))
    return reproduction


def _reproduction(trials: Trials, part: CutModel, built: BuilderResult) -> Reproduction:
    prepared, config = trials.prepared, trials.config_for(part)
    spec, context, recipe = prepared.spec, prepared.context, config.recipe
    typed = trials.is_strongly_typed
    is_changed = (
        built.rewritten.changes
        or "instance-norm-rewrite" in recipe.repairs
        or (typed and config.precision == "fp16")
        or config.int8_layers
    )
    flags = {
        "TF32": spec.tf32,
        "FP16": not typed and config.precision != "fp32",
        "INT8": not typed and (config.precision == "int8" or part.has_qdq),
        "GPU_FALLBACK": config.dla_core is not None and spec.gpu_fallback,
        "WEIGHT_STREAMING": "weight-streaming" in recipe.repairs,
    }
    kept = () if typed else (*context.model.fp32_nodes, *recipe.fp32_nodes)
    steps = (
        ReplayStep(
            inputs=inputs_file(part.folder, index).name,
            expected=expected_file(part.folder, index).name if part.cut.has_expected else None,
            profile=step.profile,
            shapes=step.shapes,
        )
        for index, step in enumerate(part.steps)
    )
    return Reproduction(
        onnx=BUILT_MODEL if is_changed and built.graph_files else CUT_MODEL,
        module="tensorrt_rtx" if context.backend == "tensorrt-rtx" else "tensorrt",
        strongly_typed=typed,
        flags=tuple(name for name, is_set in flags.items() if is_set),
        workspace_bytes=recipe.workspace_bytes,
        optimization_level=recipe.optimization_level,
        tiling_level=config.tiling_level,
        dla_core=config.dla_core,
        fp32_layers=tuple(name for name in kept if name in part.cut.operators),
        calibration_cache=_CALIBRATION if spec.calibration_cache and flags["INT8"] else None,
        plugins=tuple(map(os.fspath, spec.plugins)),
        profiles=part.cut.profiles,
        steps=tuple(steps),
        rounds=ROUNDS,
        atol=context.tolerances.atol,
        rtol=context.tolerances.rtol,
    )


def _versions(built_on: Platform) -> Iterable[str]:
    board = read_board()
    facts = {
        built_on.backend: built_on.version,
        "CUDA": built_on.cuda,
        "GPU": built_on.gpu and f"{built_on.gpu}, SM {built_on.sm}",
        **({"Board": board.model, "L4T": board.l4t} if board.is_jetson else {}),
        "System": platform.platform(),
        "Python": platform.python_version(),
        "trt-agent": __version__,
    }
    return (f"{name}: {value}" for name, value in facts.items() if value)


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")
