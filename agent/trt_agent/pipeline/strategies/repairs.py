"""What to change after an engine has failed its checks. The mildest repair comes first."""

from collections.abc import Iterator, Sequence

from trt_agent.findings import Finding, Symptom, info, symptoms_of
from trt_agent.pipeline.attempt_config import precision_of
from trt_agent.pipeline.attempts import AttemptResult
from trt_agent.pipeline.budgets import may_stream_weights
from trt_agent.pipeline.prepare import Prepared
from trt_agent.report import Recipe, Rewrite
from trt_agent.spec.model import ModelSpec, Repair

_MAX_NAMES = 12


def repair_fault(prepared: Prepared, attempts: Sequence[AttemptResult]) -> Recipe | None:
    """Return the next repair for the last attempt's faults."""
    return _next_repair(prepared, attempts[-1].config.recipe, attempts[-1])


def replace_failed_repair(prepared: Prepared, attempts: Sequence[AttemptResult]) -> Recipe | None:
    """After a repair that did not even build, return the next one for the same fault."""
    tested = next((each for each in reversed(attempts) if each.gate), None)
    if tested is None or attempts[-1].built.engine:
        return None
    return _next_repair(prepared, attempts[-1].config.recipe, tested)


def is_tiled(spec: ModelSpec, recipe: Recipe) -> bool:
    return spec.tiling_level not in (None, "none") and "no-tiling" not in recipe.repairs


def with_repair(recipe: Recipe, repair: Repair | Rewrite, **changes: object) -> Recipe:
    repairs = tuple(dict.fromkeys((*recipe.repairs, repair)))
    return recipe.model_copy(update={"repairs": repairs, **changes})


def _next_repair(prepared: Prepared, recipe: Recipe, failed: AttemptResult) -> Recipe | None:
    return next((each for each in _repairs(prepared, recipe, failed) if each != recipe), None)


def _repairs(prepared: Prepared, recipe: Recipe, failed: AttemptResult) -> Iterator[Recipe]:
    """Yield `recipe` with each repair that fits. One that it already has leaves it unchanged."""
    spec, context = prepared.spec, prepared.context
    codes, symptoms = {found.code for found in failed.faults}, symptoms_of(failed.faults)
    ranges = failed.gate.ranges if failed.gate else None
    crashed = Symptom.CRASH_AT_SHAPE in symptoms
    # No precision repairs output that differs from run to run.
    inaccurate = Symptom.INACCURACY in symptoms and "nondeterministic-output" not in codes
    is_reduced = precision_of(spec, recipe) != "fp32"

    if is_tiled(spec, recipe) and (crashed or inaccurate or Symptom.BUILDER_FAULT in symptoms):
        yield with_repair(recipe, "no-tiling")
    if (
        crashed
        and "InstanceNormalization" in context.model.operators
        and not {"static-profiles", "fp32"} & {*recipe.repairs}
    ):
        yield with_repair(recipe, "instance-norm-rewrite")
        yield with_repair(recipe, "instance-norm-rewrite", instance_norm_as_primitives=True)
    may_split = context.can_split_batch and "static-profiles" in spec.allow
    if crashed and may_split and "fp32" not in recipe.repairs:
        yield with_repair(_without(recipe, "instance-norm-rewrite"), "static-profiles")
    if inaccurate and is_reduced and ranges:
        kept = recipe.fp32_nodes
        for nodes in (ranges.overflowing, ranges.fragile):
            if set(nodes) - set(kept):
                yield with_repair(
                    recipe, "fp32-layers", fp32_nodes=tuple(dict.fromkeys(kept + nodes))
                )
    if (crashed or inaccurate) and is_reduced and "fp32" in spec.allow and not recipe.precision:
        plain = _without(recipe, "instance-norm-rewrite", "static-profiles", "fp32-layers")
        yield with_repair(plain, "fp32", fp32_nodes=())
    has_budget = spec.gpu_budget or not recipe.limits_lifted
    if "gpu-budget-exceeded" in codes and has_budget and may_stream_weights(spec):
        yield with_repair(recipe, "weight-streaming")


def _without(recipe: Recipe, *undone: Repair) -> Recipe:
    repairs = tuple(repair for repair in recipe.repairs if repair not in undone)
    return recipe.model_copy(update={"repairs": repairs, "instance_norm_as_primitives": False})


def describe_repairs(recipe: Recipe) -> Iterator[Finding]:
    form = "primitives, with FP32 statistics" if recipe.instance_norm_as_primitives else ""
    descriptions: dict[Repair | Rewrite, str] = {
        "instance-norm-rewrite": f"InstanceNormalization became {form or 'LayerNormalization'}.",
        "fp32-layers": f"{len(recipe.fp32_nodes)} nodes that FP16 computes badly run in FP32.",
        "no-tiling": "The engine was built without the tiling level, which caused errors.",
        "static-profiles": "The engine has one profile for each batch size, in rising order. "
        "The application must select the profile for its batch.",
        "fp32": "The whole engine runs in FP32.",
        "weight-streaming": "Weights are streamed from host memory. The application must set "
        "weight_streaming_budget_v2; memory.resident_weights_bytes is the value that was proved.",
    }
    for repair in filter(descriptions.__contains__, recipe.repairs):
        nodes = recipe.fp32_nodes[:_MAX_NAMES] if repair == "fp32-layers" else ()
        yield info("repaired", f"{repair}: {descriptions[repair]}", evidence=nodes)
