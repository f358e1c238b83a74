"""Chooses the shapes and samples that an engine is run with."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product, takewhile

from trt_agent.findings import (
    Failure,
    Frozen,
    error,
)
from trt_agent.pipeline.gate.context import GateContext
from trt_agent.pipeline.profiles import Axis, find_axes
from trt_agent.protocol.cases import BASIS_ROWS, Case, ScoredCase
from trt_agent.protocol.model import ModelInfo, SampleInfo
from trt_agent.report import (
    Tensor,
)
from trt_agent.spec.sample_files import CHECKED_SAMPLES, MAX_SAMPLES
from trt_agent.spec.shapes import Profile, format_shapes
from trt_agent.spec.validation import suggest

_EVERY_BATCH_UP_TO = 64
_SEEDED_SIZES = 4
_GENERATED_SAMPLES = 64
_MAX_GENERATED_CASES = 16
_MAX_LISTED = 6


class CaseSet(Frozen):
    """All the cases that one engine is run with."""

    usual: Case
    """The opt shapes, where determinism and latency are measured."""
    anchors: tuple[Case, ...]
    """The min, opt and max shapes of each profile."""
    samples: tuple[Case, ...] = ()
    sweep: tuple[Case, ...] = ()
    """The shapes in between."""
    switches: tuple[Case, ...] = ()
    """The opt shapes, with each value that the model compares an input with."""
    scored: tuple[ScoredCase, ...] = ()
    """The cases over which agreement is measured."""

    def tiled_if(self, rows_independent: bool | None) -> "CaseSet":
        return self.model_copy(
            update={
                "usual": self.usual.tiled_if(rows_independent),
                "anchors": tuple(case.tiled_if(rows_independent) for case in self.anchors),
                "sweep": tuple(case.tiled_if(rows_independent) for case in self.sweep),
                "switches": tuple(case.tiled_if(rows_independent) for case in self.switches),
                "scored": tuple(each.tiled_if(rows_independent) for each in self.scored),
            }
        )


@dataclass(frozen=True)
class ProfileShapes:
    """The shapes that one profile allows, and the axes along which they vary."""

    index: int
    profile: Profile
    axes: list[Axis]
    batched: tuple[str, ...]
    values: dict[str, float]

    @classmethod
    def of(cls, context: GateContext, index: int, profile: Profile) -> "ProfileShapes":
        inputs = context.model.inputs
        axes = find_axes(inputs, profile, context.spec.multiple_of)
        dynamic = [name for axis in axes if axis.is_rows for name, _ in axis.places]
        return cls(index, profile, axes, tuple(dynamic or _fixed_batch(inputs)), context.spec.value)

    def at(self, edge: str) -> Case:
        shapes = {name: getattr(allowed, edge) for name, allowed in self.profile.items()}
        return Case(shapes=shapes, profile=self.index, batched=self.batched, values=self.values)


def choose_cases(context: GateContext, profiles: Sequence[Profile]) -> CaseSet:
    """Choose the cases for an engine's own `profiles`, which a repair may have split."""
    _refuse_bad_values(context)
    spaces = [ProfileShapes.of(context, index, profile) for index, profile in enumerate(profiles)]
    anchors = [space.at(edge) for space in spaces for edge in ("min", "opt", "max")]
    sweep = [
        space.at("opt").with_size(axis.places, size)
        for space in spaces
        for axis in space.axes
        for size in sizes_to_try(axis)
    ]
    asked = {name: allowed.opt for name, allowed in context.profiles[0].items()}
    usual = next((case for case in anchors if case.shapes == asked), anchors[1])
    # An anchor that is never tiled has its samples already.
    whole = {case.key for case in anchors if case.batch <= BASIS_ROWS}
    samples = list(_sample_cases(context.model, spaces, usual))
    masked = any(t.content in ("mask", "padding") and len(t.dims) > 1 for t in context.model.inputs)
    if masked and not samples and all(case.batch == 1 for case in anchors):
        samples.append(usual.model_copy(update={"row": 1}))  # only a second row has padding
    return CaseSet(
        usual=usual,
        anchors=tuple(dict.fromkeys(anchors)),
        samples=tuple(case for case in samples if case.key not in whole),
        sweep=tuple(case for case in dict.fromkeys(sweep) if case not in anchors),
        switches=tuple(_switch_cases(context, usual)),
        scored=tuple(
            _scored_samples(context.model, spaces, usual)
            if context.has_samples
            else _scored_noise(context, usual)
        ),
    )


def _refuse_bad_values(context: GateContext) -> None:
    inputs = {tensor.name: tensor for tensor in context.model.inputs}
    for name, value in context.spec.value.items():
        if name not in inputs:
            problem, fix = (
                "is not an input of the model",
                f"Correct `value`: {suggest(name, inputs)}",
            )
        elif inputs[name].is_shape:
            problem, fix = "decides a shape", "Give its values with `shapes`."
        elif not inputs[name].can_hold(value):
            problem, fix = (
                f"is {inputs[name].dtype}, which can't hold {value:g}",
                "Correct `value`.",
            )
        else:
            continue
        raise Failure(error("bad-spec", f"value: {name} {problem}.", fix))


def _switch_cases(context: GateContext, usual: Case) -> Iterator[Case]:
    """Vary one switch at a time. If there are few, try every combination."""
    switches = {n: v for n, v in context.model.switches.items() if n not in usual.values}
    if not switches or context.version < 2:
        return
    if math.prod(map(len, switches.values())) <= _MAX_GENERATED_CASES:
        tried = [dict(zip(switches, each, strict=True)) for each in product(*switches.values())]
    else:
        tried = [{name: value} for name, values in switches.items() for value in values]
    yield from (usual.model_copy(update={"values": usual.values | each}) for each in tried)


def _scored_noise(context: GateContext, usual: Case) -> Iterator[ScoredCase]:
    """Only a limit on the agreement is worth more generated inputs than those at the opt shapes."""
    wanted = (
        math.ceil(_GENERATED_SAMPLES / max(usual.batch, 1)) if context.spec.min_agreement else 1
    )
    for row in range(min(wanted, _MAX_GENERATED_CASES)):
        names = (f"generated input {row * usual.batch + n + 1}" for n in range(max(usual.batch, 1)))
        yield ScoredCase(case=usual.model_copy(update={"row": row}), samples=tuple(names))
    for case in _switch_cases(context, usual):
        values = ", ".join(f"{name}={value:g}" for name, value in case.values.items())
        yield ScoredCase(case=case, samples=(f"generated input with {values}",))


def _scored_samples(
    model: ModelInfo, spaces: Sequence[ProfileShapes], usual: Case
) -> Iterator[ScoredCase]:
    """Count each sample once, and each row of a sample that has several."""
    samples, index, left = model.samples, 0, MAX_SAMPLES
    while index < len(samples) and left > 0:
        sample, case = samples[index], _place(samples[index], spaces, usual)
        batch = max(case.batch, 1) if case else 1
        run = list(takewhile(lambda each: not each.shapes, samples[index : index + batch]))
        if case and run:
            names = tuple(each.name for each in run)
            yield ScoredCase(case=case.model_copy(update={"sample": index}), samples=names)
            left -= len(names)
        elif case:
            rows = rows_of(sample, case)
            share = min(rows, max(1, left // (len(samples) - index)))
            starts = range(0, rows, batch)
            for start in starts[:: math.ceil(rows / share)]:
                numbers = range(start, min(start + batch, rows))[:share]
                names = tuple(f"{sample.name}[{n}]" if rows > 1 else sample.name for n in numbers)
                yield ScoredCase(
                    case=case.model_copy(update={"sample": index, "row": start}), samples=names
                )
                left, share = left - len(names), share - len(names)
                if share <= 0:
                    break
        index += len(run) or 1


def _place(sample: SampleInfo, spaces: Sequence[ProfileShapes], usual: Case) -> Case | None:
    placed = (case_for_sample(sample, space) for space in spaces) if sample.shapes else [usual]
    return next(filter(None, placed), None)


def rows_of(sample: SampleInfo, case: Case) -> int:
    return max(
        1, next((sample.shapes[name][0] for name in case.batched if name in sample.shapes), 1)
    )


def sizes_to_try(axis: Axis) -> list[int]:
    step = axis.multiple
    marks = {axis.min, axis.opt, axis.max}
    sizes = set[int]()
    if axis.is_batch or axis.is_rows:
        marks |= {*range(_EVERY_BATCH_UP_TO), *(1 << n for n in range(axis.max.bit_length()))}
    else:
        between = range(axis.min, axis.max + 1, step)
        seeded = random.Random(f"{axis.min} {axis.max}")
        sizes.update(seeded.sample(between, min(len(between), _SEEDED_SIZES)))
    sizes |= {mark + offset for mark in marks for offset in (-step, 0, step)}
    return sorted(size for size in sizes if axis.min <= size <= axis.max and size % step == 0)


def input_size(case: Case) -> int:
    """Return the number of input elements, as a measure of what a case costs to run."""
    return sum(math.prod(shape) for shape in case.shapes.values())


def distinct_shapes(cases: Iterable[Case]) -> set[tuple[int, str]]:
    """Return each profile and shape once, though several inputs may have been tried at it."""
    return {(case.profile, str(case)) for case in cases}


def list_cases(cases: Sequence[Case]) -> str:
    shapes = list(dict.fromkeys(map(str, cases)))
    more = f" and {len(shapes) - _MAX_LISTED} more" if len(shapes) > _MAX_LISTED else ""
    return "; ".join(shapes[:_MAX_LISTED]) + more


def _fixed_batch(inputs: Sequence[Tensor]) -> list[str]:
    tables = [t for t in inputs if len(t.dims) > 1 and isinstance(t.dims[0], int)]
    return [tensor.name for tensor in tables if tensor.dims[0] == tables[0].dims[0]]


def _sample_cases(model: ModelInfo, spaces: Sequence[ProfileShapes], usual: Case) -> Iterator[Case]:
    """Find the cases for the samples that are held to the tolerances.

    Raises Failure if a sample fits none.
    """
    samples = model.samples[:CHECKED_SAMPLES]
    for sample in samples:
        _refuse_unequal_axes(sample, model.inputs, usual.batched)
    index = 0
    while index < len(samples):
        sample = samples[index]
        case = _place(sample, spaces, usual)
        if case is None:
            raise Failure(
                error(
                    "bad-sample",
                    f"{sample.name} has {format_shapes(sample.shapes)}, which no profile holds.",
                    "Widen `shapes`, or use a sample that is in range.",
                )
            )
        starts = range(0, rows_of(sample, case), max(case.batch, 1))
        for row in starts[:: math.ceil(len(starts) * len(samples) / CHECKED_SAMPLES)]:
            yield case.model_copy(update={"sample": index, "row": row})
        # A batch of images is filled with the next ones, which then need no case of their own.
        run = samples[index : index + max(1, case.batch)]
        index += len(run) if not any(each.shapes for each in run) else 1


def case_for_sample(sample: SampleInfo, space: ProfileShapes) -> Case | None:
    """Return a case at the sample's own shape, or else at the opt batch, if the profile has it."""
    opt = space.at("opt")
    own = opt.model_copy(update={"shapes": opt.shapes | sample.shapes})
    for axis in space.axes:  # the inputs that the sample leaves out follow those it has
        if given := [own.shapes[name][i] for name, i in axis.places if name in sample.shapes]:
            left_out = (place for place in axis.places if place[0] not in sample.shapes)
            own = own.with_size(left_out, given[0])
    for case in (own, own.with_batch(opt.batch)):
        if all(space.profile[name].holds(shape) for name, shape in case.shapes.items()):
            return case
    return None


def _refuse_unequal_axes(
    sample: SampleInfo, inputs: Sequence[Tensor], batched: Sequence[str]
) -> None:
    """Refuse a sample whose inputs differ in the batch, or in an axis that the model names."""
    axes: dict[str, list[tuple[str, int]]] = {}
    for tensor in inputs:
        sizes = () if tensor.is_shape else sample.shapes.get(tensor.name, ())
        for index, (symbol, size) in enumerate(zip(tensor.dims, sizes, strict=False)):
            if index == 0 and tensor.name in batched:
                axes.setdefault("the batch", []).append((tensor.name, size))
            elif isinstance(symbol, str) and symbol != "?":
                axes.setdefault(f"the axis {symbol!r}", []).append((tensor.name, size))
    for axis, given in axes.items():
        if len({size for _, size in given}) > 1:
            listed = " and ".join(f"{size} in {name}" for name, size in given)
            message = f"In {sample.name}, {axis} is {listed}."
            raise Failure(error("bad-sample", message, "Give it the same size in each."))
    if any(size == 0 for _, size in axes.get("the batch", ())):
        raise Failure(error("bad-sample", f"{sample.name} has no rows.", "Save it again."))
