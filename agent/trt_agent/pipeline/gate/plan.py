"""Which shapes an engine is run at."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trt_agent.findings import Failure, Frozen, error
from trt_agent.pipeline.gate.subject import Subject
from trt_agent.pipeline.profiles import Axis, find_axes
from trt_agent.protocol.cases import BASIS_ROWS, Case
from trt_agent.protocol.model import SampleInfo
from trt_agent.report import Tensor
from trt_agent.spec.shapes import Profile, format_shapes

_EVERY_BATCH_UP_TO = 64
_SEEDED_SIZES = 4
_MOST_SAMPLE_CASES = 32


class Plan(Frozen):
    usual: Case
    """The opt shapes, where determinism and latency are measured."""
    anchors: tuple[Case, ...]
    """The min, opt and max shapes of each profile."""
    samples: tuple[Case, ...] = ()
    sweep: tuple[Case, ...] = ()
    """The shapes in between."""

    def tiled_if(self, rows_independent: bool | None) -> "Plan":
        return self.model_copy(
            update={
                "usual": self.usual.tiled_if(rows_independent),
                "anchors": tuple(case.tiled_if(rows_independent) for case in self.anchors),
                "sweep": tuple(case.tiled_if(rows_independent) for case in self.sweep),
            }
        )


def sizes_to_try(axis: Axis) -> list[int]:
    step = axis.multiple
    marks = {axis.min, axis.opt, axis.max}
    if axis.is_batch:
        marks |= {*range(_EVERY_BATCH_UP_TO), *(1 << n for n in range(axis.max.bit_length()))}
    sizes = {mark + offset for mark in marks for offset in (-step, 0, step)}
    if not axis.is_batch:
        between = range(axis.min, axis.max + 1, step)
        seeded = random.Random(f"{axis.min} {axis.max}")
        sizes.update(seeded.sample(between, min(len(between), _SEEDED_SIZES)))
    return sorted(size for size in sizes if axis.min <= size <= axis.max and size % step == 0)


def make_plan(subject: Subject, profiles: Sequence[Profile]) -> Plan:
    """`profiles` are the engine's own, which a repair may have split."""
    layouts = [_Layout.of(subject, index, profile) for index, profile in enumerate(profiles)]
    anchors = [layout.at(edge) for layout in layouts for edge in ("min", "opt", "max")]
    sweep = [
        layout.at("opt").with_size(axis.places, size)
        for layout in layouts
        for axis in layout.axes
        for size in sizes_to_try(axis)
    ]
    asked = {name: allowed.opt for name, allowed in subject.profiles[0].items()}
    usual = next((case for case in anchors if case.shapes == asked), anchors[1])
    # An anchor that is never tiled has its samples already.
    whole = {case.key for case in anchors if case.batch <= BASIS_ROWS}
    samples = list(_sample_cases(subject.model.samples, layouts, usual))
    masked = any(t.content == "mask" and len(t.dims) == 2 for t in subject.model.inputs)
    if masked and not samples and all(case.batch == 1 for case in anchors):
        samples.append(usual.model_copy(update={"row": 1}))  # only a second row has padding
    return Plan(
        usual=usual,
        anchors=tuple(dict.fromkeys(anchors)),
        samples=tuple(case for case in samples if case.key not in whole),
        sweep=tuple(case for case in dict.fromkeys(sweep) if case not in anchors),
    )


@dataclass(frozen=True)
class _Layout:
    index: int
    profile: Profile
    axes: list[Axis]
    batched: tuple[str, ...]

    @classmethod
    def of(cls, subject: Subject, index: int, profile: Profile) -> "_Layout":
        inputs = subject.model.inputs
        axes = find_axes(inputs, profile, subject.spec.multiple_of)
        dynamic = [name for axis in axes if axis.is_batch for name, _ in axis.places]
        return cls(index, profile, axes, tuple(dynamic or _fixed_batch(inputs)))

    def at(self, edge: str) -> Case:
        shapes = {name: getattr(allowed, edge) for name, allowed in self.profile.items()}
        return Case(shapes=shapes, profile=self.index, batched=self.batched)

    def place(self, sample: SampleInfo) -> Case | None:
        """At the sample's own shape if this profile has it, else with its rows tiled."""
        opt = self.at("opt")
        own = opt.model_copy(update={"shapes": opt.shapes | sample.shapes})
        for axis in self.axes:  # the inputs that the sample leaves out follow those it has
            if given := [own.shapes[name][i] for name, i in axis.places if name in sample.shapes]:
                own = own.with_size(axis.places, given[0])
        for case in (own, own.with_batch(opt.batch)):
            if all(self.profile[name].holds(shape) for name, shape in case.shapes.items()):
                return case
        return None


def _fixed_batch(inputs: Sequence[Tensor]) -> list[str]:
    tables = [t for t in inputs if len(t.dims) > 1 and isinstance(t.dims[0], int)]
    return [tensor.name for tensor in tables if tensor.dims[0] == tables[0].dims[0]]


def _sample_cases(
    samples: Sequence[SampleInfo], layouts: Sequence[_Layout], usual: Case
) -> Iterator[Case]:
    index = 0
    while index < len(samples):
        sample = samples[index]
        placed = (layout.place(sample) for layout in layouts) if sample.shapes else [usual]
        case = next(filter(None, placed), None)
        if case is None:
            raise Failure(
                error(
                    "bad-sample",
                    f"{sample.name} has {format_shapes(sample.shapes)}, which no profile holds.",
                    "Widen the shapes, or use a sample that is in range.",
                )
            )
        rows = next((sample.shapes[name][0] for name in case.batched if name in sample.shapes), 1)
        starts = range(0, max(rows, 1), max(case.batch, 1))
        for row in starts[:: math.ceil(len(starts) * len(samples) / _MOST_SAMPLE_CASES)]:
            yield case.model_copy(update={"sample": index, "row": row})
        # A batch of images is filled with the next ones, which then need no case of their own.
        run = samples[index : index + max(1, case.batch)]
        index += len(run) if not any(each.shapes for each in run) else 1
