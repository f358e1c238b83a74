"""Computes and stores the reference outputs that an engine is compared with."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trt_agent.findings import Failure, error
from trt_agent.protocol.cases import BASIS_ROWS, Case
from trt_agent.protocol.events import ReferenceResult, RowsTested
from trt_agent.protocol.model import ModelFile, ModelInfo
from trt_agent.protocol.requests import EngineHandle, ReferenceRequest
from trt_agent.worker.backends import open_backend
from trt_agent.worker.backends.base import RunFailed
from trt_agent.worker.channel import Channel
from trt_agent.worker.compare import Comparator
from trt_agent.worker.compare.detector_heads import image_size
from trt_agent.worker.compare.numeric import is_float
from trt_agent.worker.data import Array, Arrays
from trt_agent.worker.data.feeds import Feeds, take_rows
from trt_agent.worker.data.reference import Reference, load_reference

if TYPE_CHECKING:
    from onnx import GraphProto

    from trt_agent.worker.graph.model import OnnxModel

Source = Callable[[Case, Arrays], Reference]

_MAX_OPTIONAL_CASES = 24
_MAX_OPTIONAL_WORK = 16  # times that of the largest case


def compute_reference(request: ReferenceRequest, channel: Channel) -> None:
    data, feeds = request.data, Feeds(request.data)
    comparator = Comparator(data.model, request.limits)
    source = _open(request, feeds, channel)
    independent = request.rows_independent
    done: set[str] = set()

    def store(case: Case, *, is_optional: bool = False) -> Reference | None:
        if case.key in done:
            return load_reference(data, case)
        done.add(case.key)
        try:
            reference = _reject_all_nan(source(case, feeds.inputs(case)))
        except RunFailed as problem:
            original = isinstance(request.source, ModelFile) and not (
                is_optional or request.outputs_only
            )
            blamed = _samples_at_fault(case, feeds, source) if original else ()
            channel.send(ReferenceResult(case=case, error=str(problem), bad_samples=blamed))
            return None
        weakness = None
        if request.outputs_only:
            reference = replace(reference, inputs={})
        else:
            weakness = comparator.weakness(
                reference.outputs, case.batch, image_size(reference.inputs)
            )
        reference.save(data.reference_file(case))
        channel.send(
            ReferenceResult(
                case=case, weakness=weakness, branches=reference.branches, is_optional=is_optional
            )
        )
        return reference

    def has_room() -> bool:
        used = sum(path.stat().st_size for path in data.references.iterdir())
        return request.max_bytes is None or used < request.max_bytes

    for case in request.tileable:
        if independent is None and case.tiled_if(True).tiled:
            basis = case.with_batch(BASIS_ROWS)
            independent = _rows_are_independent(basis, store(basis), source)
            channel.send(RowsTested(independent=independent))
        store(case.tiled_if(independent).basis)
    for case in request.exact:
        if not request.outputs_only or has_room():
            store(case)
    wanted = dict.fromkeys(case.tiled_if(independent).basis for case in request.optional)
    for case in _affordable([case for case in wanted if not data.reference_file(case).exists()]):
        if has_room():
            store(case, is_optional=True)


def _affordable(cases: list[Case]) -> Iterator[Case]:
    """Choose a seeded selection of cases. Those that set an input's value come first."""

    def work(case: Case) -> int:
        return sum(map(math.prod, case.shapes.values()))

    left = _MAX_OPTIONAL_WORK * max(map(work, cases), default=0)
    random.Random(0).shuffle(cases)
    for case in sorted(cases, key=lambda each: -len(each.values))[:_MAX_OPTIONAL_CASES]:
        if work(case) <= left:
            left -= work(case)
            yield case


def _reject_all_nan(reference: Reference) -> Reference:
    for name, values in reference.outputs.items():
        if values.size and is_float(values) and np.isnan(values).all():
            raise RunFailed(f"the model itself gives only NaN in {name} for these inputs")
    return reference


def _samples_at_fault(case: Case, feeds: Feeds, source: Source) -> tuple[Path, ...]:
    """Return a failed case's samples, if generated inputs of the same shapes do work."""
    with suppress(RunFailed):
        if samples := feeds.sources(case):
            _reject_all_nan(source(case, feeds.generated(case)))
            return tuple(samples)
    return ()


def _open(request: ReferenceRequest, feeds: Feeds, channel: Channel) -> Source:
    if isinstance(request.source, ModelFile):
        return _open_model(request.source, request, feeds)
    if isinstance(request.source, EngineHandle):
        session = open_backend(request.source.backend, channel).load(request.source)
        return lambda case, inputs: Reference(inputs, session.run(inputs, case.profile).outputs)

    def recorded(case: Case, inputs: Arrays) -> Reference:
        if expected := feeds.expected(case):
            return Reference(inputs, expected)
        raise RunFailed("no sample gives the outputs to expect")

    return recorded


def _open_model(file: ModelFile, request: ReferenceRequest, feeds: Feeds) -> Source:
    from trt_agent.worker.backends.ort import load_reference_runner
    from trt_agent.worker.graph.branches import BRANCHES_TAKEN, watch_branches
    from trt_agent.worker.graph.load import load_model
    from trt_agent.worker.graph.quantize.float_reference import remove_quantisation

    def load(file: ModelFile) -> "OnnxModel":
        model = load_model(file)
        if file.as_float:
            remove_quantisation(model)
        if info.branches and not request.outputs_only:
            watch_branches(model, len(info.branches))
        return model

    info, graph = request.data.model, load_model(file).graph
    _refuse_another_model(graph, info, file.path)
    tensors = {
        *(name for node in graph.node for name in node.output),
        *(t.name for t in info.inputs),
    }
    ranked = {
        o.name: o.ranking.scores for o in info.outputs if o.ranking and o.ranking.scores in tensors
    }
    # Outputs that came with the samples prove more than a rewritten model does.
    has_better = info.reference_caveat and any(
        map(feeds.expected, (*request.tileable, *request.exact))
    )
    runner = load_reference_runner(
        file, also=list(ranked.values()), load=load, may_rewrite=not has_better
    )

    def run(case: Case, inputs: Arrays) -> Reference:
        results = runner.run(inputs)
        return Reference(
            inputs,
            {output.name: results[output.name] for output in info.outputs},
            {name: results[scores] for name, scores in ranked.items()},
            tuple(np.flatnonzero(results.get(BRANCHES_TAKEN, ())).tolist()),
        )

    return run


def _refuse_another_model(graph: "GraphProto", info: ModelInfo, path: Path) -> None:
    inputs, outputs = ([value.name for value in values] for values in (graph.input, graph.output))
    ours = [[tensor.name for tensor in tensors] for tensors in (info.inputs, info.outputs)]
    if set(inputs) != set(ours[0]) or not set(outputs) >= set(ours[1]):
        message = (
            f"The reference {path} takes {', '.join(inputs)} and gives {', '.join(outputs)}. "
            f"The model takes {', '.join(ours[0])} and gives {', '.join(ours[1])}."
        )
        fix = "Set `reference` to the float model that this one was made from."
        raise Failure(error("bad-spec", message, fix))


def _rows_are_independent(basis: Case, together: Reference | None, source: Source) -> bool:
    """Return True if the batch's last row gives the same output when it is run alone."""
    if together is None:
        return False
    try:
        alone = source(basis.with_batch(1), take_rows(together.inputs, basis, np.array([-1])))
    except RunFailed:
        return False
    return all(
        _is_last_row(one[name], values)
        for one, both in ((alone.outputs, together.outputs), (alone.scores, together.scores))
        for name, values in both.items()
    )


def _is_last_row(row: Array, batch: Array) -> bool:
    if batch.shape[:1] != (BASIS_ROWS,) or row.shape != (1, *batch.shape[1:]):
        return False
    one, last = row[0].astype(np.float64), batch[-1].astype(np.float64)
    noise = 1e-4 * np.abs(np.nan_to_num(last)).max(initial=0) + 1e-7
    return bool(np.allclose(one, last, rtol=0, atol=noise, equal_nan=True))
