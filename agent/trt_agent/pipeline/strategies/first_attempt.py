"""The recipe of the first attempt: the one that worked last time, or else a new one."""

from trt_agent.findings import CODES, Blame
from trt_agent.pipeline.budgets import may_stream_weights, weights_exceed
from trt_agent.pipeline.prepare import Prepared
from trt_agent.pipeline.strategies.repairs import with_repair
from trt_agent.report import Recipe, Report
from trt_agent.spec.sizes import MiB

_CLEARLY_MORE = 256 * MiB


def first_recipe(prepared: Prepared) -> Recipe:
    spec, budgets = prepared.spec, prepared.budgets
    new = Recipe(
        workspace_bytes=budgets.workspace_bytes, optimization_level=spec.optimization_level
    )
    recipe = _remembered(prepared, new) or new
    if recipe.limits_lifted and not spec.gpu_budget:
        return recipe  # it has no GPU budget for the weights to exceed
    if not weights_exceed(spec, prepared.context.model, budgets.gpu_bytes):
        return recipe
    if may_stream_weights(spec):
        return with_repair(recipe, "weight-streaming")
    # The preflight has refused weights above a budget that the user set, so this one is derived.
    return recipe.model_copy(update={"limits_lifted": True})


def _remembered(prepared: Prepared, new: Recipe) -> Recipe | None:
    """Return the recipe that worked before. What it gave up for memory returns with more memory."""
    earlier, memory = prepared.earlier, prepared.memory
    if not earlier or not (recipe := earlier.recipe):
        return None
    if "weight-streaming" in recipe.repairs and not may_stream_weights(prepared.spec):
        return None
    if earlier.gate_key != prepared.header.gate_key or _was_cut_short(earlier):
        # Another precision may now be the fastest that passes.
        recipe = recipe.model_copy(
            update=dict.fromkeys(("precision", "int8_only", "max_int8_error"))
        )
    then = next((sample.available_bytes for sample in earlier.memory.timeline), None)
    if not (memory and then and memory.available_bytes > then + _CLEARLY_MORE):
        return recipe
    kept_workspace = 0 if recipe.limits_lifted else recipe.workspace_bytes or 0
    return recipe.model_copy(
        update={
            "workspace_bytes": max(kept_workspace, new.workspace_bytes or 0) or None,
            "optimization_level": new.optimization_level,
            "limits_lifted": False,
            "reserve_lifted": False,
        }
    )


def _was_cut_short(report: Report) -> bool:
    """Return True if a precision went unmeasured, such as for lack of time or memory."""
    causes = (CODES.get(attempt.outcome or "") for attempt in report.attempts)
    return any(cause and cause.blame in (Blame.RESOURCES, Blame.AGENT) for cause in causes)
