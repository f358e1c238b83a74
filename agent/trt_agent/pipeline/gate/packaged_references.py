"""Every reference of one run of the gate, so that another device can repeat it with no model."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from trt_agent.findings import Failure, Frozen, error
from trt_agent.pipeline.gate.context import GateContext
from trt_agent.pipeline.gate.references import ReferenceKind, References
from trt_agent.pipeline.gate.scoring import FLOAT_OUTPUTS, MORE_OUTPUTS
from trt_agent.protocol.cases import Case
from trt_agent.protocol.events import ReferenceResult
from trt_agent.protocol.model import ModelInfo
from trt_agent.runner.workers import Workers

_INDEX = "references.json"
_FOLDERS = ("references", FLOAT_OUTPUTS, MORE_OUTPUTS)


class PackagedIndex(Frozen):
    """What `References` knew when the gate ended. Samples are named from the job's inputs."""

    key: str
    model: ModelInfo
    rows_independent: bool | None
    computed: dict[str, str | None]
    branches: dict[str, tuple[int, ...]]
    in_between: tuple[str, ...]
    refusals: dict[str, str]


def pack(references: References, job_folder: Path) -> Path:
    """Link a job's references and their index into a new folder, and return it."""
    target = job_folder / "packaged"
    target.mkdir()
    _link_outputs(job_folder, target)
    index = PackagedIndex(
        key=references.key,
        model=references.data.model,
        rows_independent=references.rows_independent,
        computed=references.computed,
        branches=references.branches,
        in_between=tuple(sorted(references.in_between)),
        refusals=references.refusals,
    )
    data = index.model_dump(mode="json")
    data["model"]["operators"].sort()  # A set's order would change the package at every export.
    (target / _INDEX).write_text(
        json.dumps(data).replace(json.dumps(f"{job_folder.parent}/")[1:-1], "")
    )
    return target


def read_packaged_index(folder: Path | None, inputs: Path) -> PackagedIndex:
    """`inputs` is the folder in which the package's samples are laid out."""
    try:
        index = PackagedIndex.model_validate_json(((folder or inputs) / _INDEX).read_bytes())
    except (FileNotFoundError, ValueError):
        raise _from_another_version() from None
    unused = {f"{inputs}/{name}": why for name, why in index.model.unused_samples.items()}
    return index.model_copy(
        update={"model": index.model.model_copy(update={"unused_samples": unused})}
    )


class PackagedReferences(References):
    """References that ONNX Runtime computed elsewhere. Nothing is ever added to them."""

    def __init__(
        self, context: GateContext, workers: Workers, key: str, folder: Path, index: PackagedIndex
    ) -> None:
        if index.key != key:
            raise _from_another_version()
        super().__init__(context, workers, key, stored=None)
        _link_outputs(folder, workers.job.folder)
        self.is_packaged = True
        self.kind, self.rows_independent = "onnxruntime", index.rows_independent
        self.computed, self.branches = dict(index.computed), dict(index.branches)
        self.in_between, self.refusals = set(index.in_between), dict(index.refusals)

    def _compute(
        self,
        kind: ReferenceKind,
        tileable: Sequence[Case],
        exact: Sequence[Case],
        optional: Sequence[Case] = (),
    ) -> list[ReferenceResult]:
        return []


def _link_outputs(source: Path, target: Path) -> None:
    for name in _FOLDERS:
        for path in (source / name).glob("*.npz"):
            (target / name).mkdir(exist_ok=True)
            os.link(path, target / name / path.name)


def _from_another_version() -> Failure:
    message = "The package's references were made for other test inputs than this trt-agent's."
    fix = "Export the package with the version of trt-agent that the device runs."
    return Failure(error("package-invalid", message, fix))
