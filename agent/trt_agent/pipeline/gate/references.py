"""The reference outputs that engines are compared with. They are expensive, so they are cached."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from trt_agent.findings import Failure, Finding, Frozen, error, own_bugs
from trt_agent.hashing import sha256_of
from trt_agent.pipeline.gate.context import GateContext
from trt_agent.pipeline.gate.test_cases import CaseSet, input_size
from trt_agent.protocol.cases import Case, Data
from trt_agent.protocol.events import ReferenceResult, RowsTested
from trt_agent.protocol.model import ModelFile, ModelInfo
from trt_agent.protocol.requests import EngineHandle, ReferenceRequest
from trt_agent.runner.workers import Stopped, Workers
from trt_agent.spec.sizes import MiB

ReferenceKind = Literal["onnxruntime", "samples", "fp32-engine"]

_INDEX = "references.json"
_MAX_KEPT = 64 * MiB
_MAX_COMPUTED = 1024 * MiB


class ReferenceIndex(Frozen):
    """The contents of references.json. A health check needs only this and the files it names."""

    key: str
    model: ModelInfo
    kind: ReferenceKind | None
    rows_independent: bool | None
    made: dict[str, str | None]
    """The same as `References.computed`."""
    files: dict[str, str]
    """The hash of each file, by name."""
    branches: dict[str, tuple[int, ...]] = Field(default_factory=dict)
    """The same as `References.branches`."""


@dataclass(frozen=True)
class StoredReferences:
    """The references that an earlier job kept, whose files have just been found intact."""

    folder: Path
    index: ReferenceIndex


def read_stored(folder: Path | None) -> StoredReferences | None:
    """Read a folder's index. Returns None if a file is damaged: it would fail a good engine."""
    if folder is None:
        return None
    try:
        index = ReferenceIndex.model_validate_json((folder / _INDEX).read_bytes())
        whole = all(sha256_of(folder / name) == sha256 for name, sha256 in index.files.items())
    except (OSError, ValueError):
        return None
    return StoredReferences(folder, index) if whole else None


def room_in(folder: Path) -> int:
    """Return how many bytes a folder of optional outputs may hold."""
    return min(_MAX_COMPUTED, shutil.disk_usage(folder).free // 4)


def _bad_sample(answer: ReferenceResult) -> Finding:
    names = " or ".join(map(str, answer.bad_samples))
    return error(
        "bad-sample",
        f"The model itself fails on {names}, and works on generated inputs of {answer.case}.",
        "Correct the sample's values, or leave it out.",
        [str(answer.error)[:400]],
    )


class References:
    """One job's cache of reference outputs, which all of its attempts share."""

    def __init__(
        self,
        context: GateContext,
        workers: Workers,
        key: str,
        stored: StoredReferences | None,
        build_fp32: Callable[[], EngineHandle] | None = None,
    ) -> None:
        self._context, self._workers, self.key = context, workers, key
        self._build_fp32 = build_fp32
        self._fp32: EngineHandle | None = None
        self._has_optional = False
        self.data = Data(
            model=context.model,
            samples=context.spec.samples,
            preprocess=context.spec.preprocess,
            references=workers.job.folder / "references",
        )
        self.data.references.mkdir(exist_ok=True)
        self.kind: ReferenceKind | None = None
        self.is_packaged = False
        """They came in a package, with the outputs to score against, and no model is run here."""
        self.rows_independent: bool | None = None
        self.computed: dict[str, str | None] = {}
        """The key of each case that was computed, and why its outputs prove little, if they do."""
        self.branches: dict[str, tuple[int, ...]] = {}
        """The branches of the model that each case took."""
        self.in_between: set[str] = set()
        """The keys of the cases that were computed for the shapes between min, opt and max."""
        self.refusals: dict[str, str] = {}
        """The key of each case at which the original model fails, and its error."""
        self.problems: list[Finding] = []
        """Why a source gave less than it was asked for. None of them is the model's fault."""
        if (
            stored
            and stored.index.key == key
            and stored.index.kind
            and stored.index.model.branches == context.model.branches
        ):
            self._reuse(stored.folder, stored.index)

    def has(self, case: Case) -> bool:
        return self.data.reference_file(case).exists()

    def works(self, case: Case) -> bool | None:
        """Return whether the original model runs at exactly this case, or None if unknown."""
        if self.kind == "onnxruntime" and case.exact.key in self.computed:
            return True
        return False if case.exact.key in self.refusals else None

    def prepare(self, cases: CaseSet) -> None:
        """Compute the cases, from the best source that can."""
        if self.kind is None:
            self.problems = []  # every source is tried again
        for kind in [self.kind] if self.kind else self._kinds():
            self.kind = kind
            is_due = kind == "onnxruntime" and not self._has_optional
            optional = (*cases.switches, *cases.sweep) if is_due else ()
            for answer in self._compute(kind, cases.anchors, cases.samples, optional):
                if answer.bad_samples:
                    raise Failure(_bad_sample(answer))
            if any(self.data.references.iterdir()):
                self._has_optional = True
                return
        self.kind = None

    def stop_tiling(self, cases: CaseSet) -> None:
        """Compute each batch in full, because the rows of a batch proved not to be independent."""
        self.rows_independent, self._has_optional = False, False
        self.prepare(cases)

    def run_original(self, cases: Sequence[Case]) -> None:
        """Run the original model at exactly these cases, to decide what is at fault there.

        Raises Failure after a bug of ours, since the engine or the shape would get the blame.
        """
        if self._context.file and self.kind in ("onnxruntime", None):
            known = len(self.problems)
            self._compute("onnxruntime", (), [case.exact for case in cases])
            self.kind = "onnxruntime" if self.computed else None
            if bugs := own_bugs(self.problems[known:]):
                raise Failure(*bugs)

    def keep(self, cases: CaseSet) -> Path:
        """Delete all but the references that health checks need most, and write the index."""
        cases = cases.tiled_if(self.rows_independent)
        wanted = (cases.usual, *sorted(cases.anchors, key=input_size), *cases.samples)
        files: dict[str, str] = {}
        room = _MAX_KEPT
        for path in dict.fromkeys(self.data.reference_file(case) for case in wanted):
            if path.exists() and (not files or path.stat().st_size <= room):
                files[path.name] = sha256_of(path)
                room -= path.stat().st_size
        for path in self.data.references.iterdir():
            if path.name not in files:
                path.unlink()
        index = ReferenceIndex(
            key=self.key,
            model=self._context.model,
            kind=self.kind,
            rows_independent=self.rows_independent,
            made={key: why for key, why in self.computed.items() if f"{key}.npz" in files},
            files=files,
            branches={key: taken for key, taken in self.branches.items() if taken},
        )
        (self.data.references / _INDEX).write_text(index.model_dump_json())
        return self.data.references

    def _reuse(self, stored: Path, index: ReferenceIndex) -> None:
        for name in index.files:
            try:
                os.link(stored / name, self.data.references / name)
            except OSError:
                shutil.copyfile(stored / name, self.data.references / name)
        self.kind, self.rows_independent = index.kind, index.rows_independent
        self.computed, self.branches = dict(index.made), dict(index.branches)

    def _kinds(self) -> Iterator[ReferenceKind]:
        if self._context.file:
            yield "onnxruntime"
        if any(sample.shapes for sample in self._context.model.samples):
            yield "samples"
        if self._build_fp32:
            yield "fp32-engine"

    def _compute(
        self,
        kind: ReferenceKind,
        tileable: Sequence[Case],
        exact: Sequence[Case],
        optional: Sequence[Case] = (),
    ) -> list[ReferenceResult]:
        original = kind == "onnxruntime"

        def is_missing(case: Case) -> bool:
            return not self.has(case) and not (original and case.basis.key in self.refusals)

        tileable = [case for case in tileable if is_missing(case.tiled_if(self.rows_independent))]
        exact = [case for case in exact if is_missing(case)]
        optional = [case for case in optional if is_missing(case.tiled_if(self.rows_independent))]
        if not tileable and not exact and not optional:
            return []
        try:
            source = self.source(kind)
        except Stopped:
            raise
        except Failure as failure:
            self.problems += failure.findings
            return []
        request = ReferenceRequest(
            source=source,
            data=self.data,
            limits=self._context.tolerances,
            # Cheapest first, so that a worker stopped for its memory leaves the most behind.
            tileable=tuple(sorted(tileable, key=input_size)),
            exact=tuple(sorted(exact, key=input_size)),
            optional=tuple(optional),
            max_bytes=room_in(self.data.references) if optional else None,
            rows_independent=self.rows_independent if original else False,
        )
        run = self._workers.run("reference", request)
        self.problems += run.failure
        if tested := run.last(RowsTested):
            self.rows_independent = tested.independent
        for answer in run.all(ReferenceResult):
            if answer.error is None:
                self.computed[answer.case.key] = answer.weakness
                self.branches[answer.case.key] = answer.branches
                self.in_between.update([answer.case.key] if answer.is_optional else [])
            elif original:
                self.refusals[answer.case.key] = answer.error
        for path in self.data.references.glob("*.npz"):
            if path.stem not in self.computed:  # its writer was stopped halfway
                path.unlink()
        return run.all(ReferenceResult)

    def source(self, kind: ReferenceKind) -> ModelFile | EngineHandle | None:
        if kind == "fp32-engine":
            if not self._build_fp32:
                raise Failure
            self._fp32 = self._fp32 or self._build_fp32()
            return self._fp32
        return self._context.file if kind == "onnxruntime" else None
