"""The settings of one attempt, which follow from the prepared build and a recipe."""

from dataclasses import dataclass

from trt_agent.pipeline.budgets import budgets_for
from trt_agent.pipeline.prepare import Prepared
from trt_agent.report import Budgets, Int8Layer, Recipe
from trt_agent.spec.model import ModelSpec, Precision, Tiling
from trt_agent.spec.shapes import Profile


@dataclass(frozen=True)
class AttemptConfig:
    recipe: Recipe
    """What a strategy chose. It is stored with the engine, and tried first by the next build."""
    precision: Precision
    profiles: tuple[Profile, ...]
    tiling_level: Tiling | None
    dla_core: int | None
    budgets: Budgets
    reclaim_first: bool = False
    """Whether to free memory before the builder starts."""
    needs_clean_log: bool = False
    """Whether errors in the builder's log reject the engine, without running the gate."""
    is_search: bool = False
    """Whether it is one try of the search for FP32 nodes, which goes on after a pass."""
    int8_layers: dict[str, Int8Layer] | None = None
    """The layers that get Q/DQ nodes. The attempt itself fills it in, from its calibration."""


def configure(prepared: Prepared, recipe: Recipe) -> AttemptConfig:
    spec, context, repairs = prepared.spec, prepared.context, recipe.repairs
    precision = precision_of(spec, recipe)
    return AttemptConfig(
        recipe=recipe,
        precision=precision,
        profiles=context.profile_per_batch if "static-profiles" in repairs else context.profiles,
        tiling_level=None if "no-tiling" in repairs else spec.tiling_level,
        dla_core=None if precision == "fp32" else spec.dla_core,
        budgets=budgets_for(recipe, prepared.budgets, spec, prepared.reserve),
    )


def awaits_calibration(prepared: Prepared, config: AttemptConfig) -> bool:
    """Return True until an attempt has its INT8 layers. After the attempt, calibration failed."""
    return config.precision == "int8" and bool(prepared.int8) and not config.int8_layers


def precision_of(spec: ModelSpec, recipe: Recipe) -> Precision:
    if "fp32" in recipe.repairs:
        return "fp32"
    return recipe.precision or ("fp16" if spec.precision == "auto" else spec.precision)
