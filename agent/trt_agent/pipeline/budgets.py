"""Derives a job's memory limits from the free memory, and refuses a build that can't fit.

A limit that the user set is hard. A derived one is an estimate, so it refuses nothing, and is
lifted if a build fails under it (`strategies/memory_retries.py`).
"""

from trt_agent.device.cgroup import RAISE_THE_LIMIT
from trt_agent.device.memory import SystemMemory
from trt_agent.findings import Failure, error
from trt_agent.pipeline import advice
from trt_agent.pipeline.workspace import first_workspace, power_of_two_below
from trt_agent.protocol.model import Machine, ModelInfo
from trt_agent.report import Budgets, Recipe
from trt_agent.spec.model import ModelSpec, PrecisionChoice
from trt_agent.spec.sizes import GiB, MiB, format_size

LOWEST_FLOOR = 64 * MiB
"""With the reserve lifted, the watchdog still acts here, just before the kernel's OOM killer."""

_RESERVE_SHARE, _MIN_RESERVE, _MAX_RESERVE = 0.1, 256 * MiB, 2 * GiB
_BUILDER_ITSELF = 768 * MiB  # the CUDA context and TensorRT's libraries, before any model
_BUILDER_ON_HOST = 1280 * MiB  # as TACTIC_DRAM counts it: the kernel library is up to 1227 MiB
_MIN_GPU_BUDGET = 128 * MiB
_AFTER_FOLDING = 0.9  # folding can shrink the weights a little, so only a clear excess is refused
_BYTES_PER_WEIGHT: dict[PrecisionChoice, int] = {"fp32": 4, "fp16": 2, "int8": 1, "auto": 1}


def engine_weight_bytes(model: ModelInfo, precision: PrecisionChoice) -> int:
    """Return the size of an engine's weights. For `auto`, it is that of its smallest candidate."""
    narrowed = model.fp32_weight_bytes * _BYTES_PER_WEIGHT[precision] // 4
    return model.weight_bytes - model.fp32_weight_bytes + narrowed


def weights_exceed(spec: ModelSpec, model: ModelInfo, limit: int | None) -> bool:
    return limit is not None and engine_weight_bytes(model, spec.precision) * _AFTER_FOLDING > limit


def may_stream_weights(spec: ModelSpec) -> bool:
    """Return True if streaming is allowed. It needs strong typing, which ignores calibration."""
    return "weight-streaming" in spec.allow and not spec.calibration_cache


def starting_budgets(spec: ModelSpec, memory: SystemMemory | None, reserve: int | None) -> Budgets:
    """Return the limits that can be set before the model or the GPU is known."""
    return Budgets(
        gpu_bytes=spec.gpu_budget,
        host_bytes=spec.host_budget,
        floor_bytes=_reserve(memory, reserve) // 2 if memory else 0,
    )


def derive_budgets(
    spec: ModelSpec,
    model: ModelInfo,
    machine: Machine,
    memory: SystemMemory | None,
    reserve: int | None,
) -> Budgets:
    """Return the limits of a first attempt, with the sums that led to them."""
    budgets = starting_budgets(spec, memory, reserve)
    if not machine.capabilities.workspace:
        return budgets.model_copy(update={"gpu_bytes": None})
    steps = []
    weights = engine_weight_bytes(model, spec.precision)
    room = spare = machine.gpu_free_bytes
    if memory and (machine.integrated or room is None):
        kept = _reserve(memory, reserve)
        spare = memory.spare_bytes(kept)
        room = max(spare - _BUILDER_ITSELF - weights, _MIN_GPU_BUDGET)
        steps.append(
            f"Room: {format_size(room)}, which is {_describe_spare(memory, kept)}, "
            f"{format_size(_BUILDER_ITSELF)} for the builder "
            f"and {format_size(weights)} of weights on the host."
        )
    elif room is not None:
        room = max(room - _BUILDER_ITSELF, _MIN_GPU_BUDGET)
        steps.append(f"Room: {format_size(room)}, the GPU's free memory less the builder's own.")
    gpu = spec.gpu_budget or room
    if gpu is None:
        return budgets.model_copy(update={"workspace_bytes": spec.workspace})
    usable = min(gpu, room or gpu)  # the user's budget may be above the memory that there is
    workspace = first_workspace(spec, usable)
    steps += [
        f"GPU budget: {format_size(gpu)}, {'as set' if spec.gpu_budget else 'all of the room'}.",
        f"Workspace: {format_size(workspace)}, "
        + ("as set." if spec.workspace else f"a quarter of {format_size(usable)}, rounded down."),
    ]
    tactic_dram = None
    if machine.capabilities.builds_on_gpu:
        # This limit counts all that the build holds, so it can't follow the GPU budget.
        whole, least = max(spare or usable, 0), _BUILDER_ON_HOST + 2 * weights
        tactic_dram = power_of_two_below(max(whole, 2 * least - 1))
        steps.append(
            f"TACTIC_DRAM: {format_size(tactic_dram)}, a power of two near the "
            f"{format_size(whole)} that the whole build may take, and not below the "
            f"{format_size(least)} of the builder and two copies of the weights."
        )
    return budgets.model_copy(
        update={
            "gpu_bytes": gpu,
            "workspace_bytes": workspace,
            "tactic_dram_bytes": tactic_dram,
            "derivation": tuple(steps),
        }
    )


def budgets_for(recipe: Recipe, derived: Budgets, spec: ModelSpec, reserve: int | None) -> Budgets:
    """Return the limits of one attempt: the derived ones, less those that its recipe lifts."""
    changes: dict[str, object] = {}
    steps = list(derived.derivation)
    if recipe.limits_lifted and derived.gpu_bytes is not None:
        changes |= {"gpu_bytes": spec.gpu_budget, "tactic_dram_bytes": None}
        steps.append("The derived GPU limits were lifted, because they may be too low.")
    if recipe.reserve_lifted and reserve is None:
        changes["floor_bytes"] = min(derived.floor_bytes, LOWEST_FLOOR)
        steps.append(
            f"The derived reserve was lifted: only {format_size(LOWEST_FLOOR)} must stay free."
        )
    return derived.model_copy(update={**changes, "derivation": tuple(steps)})


def refuse_what_cannot_fit(
    spec: ModelSpec,
    model: ModelInfo,
    machine: Machine,
    memory: SystemMemory | None,
    reserve: int | None,
) -> None:
    """Raise Failure if the weights alone exceed a limit that the user set, or the free memory."""
    weights = engine_weight_bytes(model, spec.precision)
    start = f"The build needs more than the {format_size(weights)} of the engine's weights"
    if spec.host_budget and weights_exceed(spec, model, spec.host_budget):
        message = f"{start}, and the host budget is {format_size(spec.host_budget)}."
        raise Failure(error("host-budget-exceeded", message, "Raise `host_budget`."))
    floor = LOWEST_FLOOR if reserve is None else reserve // 2
    if memory and weights_exceed(spec, model, memory.available_bytes - floor):
        message = (
            f"{start}. {format_size(memory.available_bytes)} is available, "
            f"of which {format_size(floor)} must stay free."
        )
        fix = advice.one_of("stop the application during the build", advice.lower_precision(spec))
        raise Failure(error("memory-low", message, fix))
    if memory and memory.cgroup and weights_exceed(spec, model, memory.cgroup.spare_bytes):
        raise Failure(error("memory-low", f"{start}: {memory.cgroup.describe()}.", RAISE_THE_LIMIT))
    budget = spec.gpu_budget if machine.capabilities.workspace else None
    if budget and weights_exceed(spec, model, budget) and not may_stream_weights(spec):
        raise Failure(
            error(
                "gpu-budget-exceeded",
                f"The engine's weights alone need {format_size(weights)} of GPU memory, "
                f"and the budget is {format_size(budget)}.",
                advice.one_of(
                    f"raise `gpu_budget` above {format_size(weights)}",
                    advice.lower_precision(spec),
                    advice.allow_streaming(spec, machine),
                ),
                [f"need: {weights} bytes", f"budget: {budget} bytes"],
            )
        )


def _describe_spare(memory: SystemMemory, kept: int) -> str:
    cgroup = memory.cgroup
    if cgroup and cgroup.spare_bytes == memory.spare_bytes(kept):
        return (
            f"{format_size(cgroup.available_bytes)} left of the cgroup's limit of "
            f"{format_size(cgroup.limit_bytes)}, less {format_size(cgroup.margin_bytes)} of margin"
        )
    return (
        f"{format_size(memory.available_bytes)} available, "
        f"less {format_size(memory.cma_free_bytes or 0)} of free CMA, "
        f"{format_size(kept)} reserved for the application"
    )


def _reserve(memory: SystemMemory, reserve: int | None) -> int:
    derived = min(max(int(memory.total_bytes * _RESERVE_SHARE), _MIN_RESERVE), _MAX_RESERVE)
    return derived if reserve is None else reserve
