"""Chooses the rewrites that are tried only after a failure, and describes every rewrite.

The worker applies the others by itself, whenever its parser needs them.
"""

from collections.abc import Iterable, Iterator, Sequence

from trt_agent.findings import Finding, Symptom, info, symptoms_of
from trt_agent.pipeline.attempts import AttemptResult
from trt_agent.pipeline.prepare import Prepared
from trt_agent.pipeline.strategies.repairs import with_repair
from trt_agent.protocol.events import GraphChange
from trt_agent.report import Recipe, Rewrite

_MAX_NAMES = 6
_REFUSALS = ("unsupported-op", "build-failed", "builder-bug")
_DESCRIPTIONS: dict[Rewrite, str] = {
    "shared-symbols": "Unrelated axes had the same name, which TensorRT takes to mean that they "
    "are equal. The name was removed.",
    "opset-raised": "The opset was older than the parser takes, and was raised.",
    "quantized-operators": "The model was quantised in a form that TensorRT doesn't take. It is "
    "computed in floats with the same rounding, or with `precision: int8` as symmetric Q/DQ pairs.",
    "dequantize": "The builder failed on the Q/DQ nodes. They are computed in floats with the same "
    "rounding, so the engine doesn't run in INT8.",
    "fused-operators": "ONNX Runtime's own operators became standard ones.",
    "function-operators": "Operators that the parser lacks became ONNX's definitions of them.",
    "recurrent-layout": "Recurrent layers with layout=1 became layout=0, between transposes.",
    "constant-inputs": "Values that constants and the given shapes decide were computed, and an If "
    "that they decide became its branch. The graph holds only for these shapes.",
    "constant-folding": "All that constants and the given shapes decide was computed. The graph "
    "holds only for these shapes.",
    "cast-like": "CastLike became Cast.",
    "infinite-clip": "A Clip with an infinite bound, which TensorRT refuses, lost that bound.",
    "trilu-offset": "Trilu with k as an input, which TensorRT computes wrongly, became a mask.",
    "pool-ceil-mode": "A pool's ceil_mode became padding. TensorRT would add a window at the end.",
    "grid-sample-mode": "GridSample had a mode or a rank that TensorRT misreads, and was replaced.",
    "grid-sample-gather": "GridSample gave wrong output, and became gathers.",
    "opset-lowered": "The opset was newer than the parser knows, and was lowered.",
}


def rewrite_for_parser(prepared: Prepared, attempts: Sequence[AttemptResult]) -> Recipe | None:
    """Rewrite the graph if the parser refused it. No other setting can change that."""
    is_parsed = attempts[-1].built.workspace.effective_bytes is not None
    return None if is_parsed else rewrite_for_builder(prepared, attempts)


def rewrite_for_builder(prepared: Prepared, attempts: Sequence[AttemptResult]) -> Recipe | None:
    last = attempts[-1]
    if last.built.engine or last.cause.name not in _REFUSALS:
        return None
    if last.config.precision == "int8":
        return _first_untried(last, "constant-folding")
    return _first_untried(last, "dequantize", "constant-folding")


def rewrite_for_accuracy(prepared: Prepared, attempts: Sequence[AttemptResult]) -> Recipe | None:
    is_wrong = Symptom.INACCURACY in symptoms_of(attempts[-1].faults)
    return _first_untried(attempts[-1], "grid-sample-gather") if is_wrong else None


def _first_untried(last: AttemptResult, *rewrites: Rewrite) -> Recipe | None:
    untried = (each for each in rewrites if each in last.built.rewritten.untried)
    return next((with_repair(last.config.recipe, each) for each in untried), None)


def describe_rewrites(changes: Iterable[GraphChange]) -> Iterator[Finding]:
    for change in changes:
        rest = len(change.names) - _MAX_NAMES
        names = ", ".join(change.names[:_MAX_NAMES]) + (f" and {rest} more" if rest > 0 else "")
        yield info("repaired", f"{change.rewrite}: {_DESCRIPTIONS[change.rewrite]}", "", [names])
