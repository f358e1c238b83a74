"""Chooses the comparison that suits each output."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trt_agent.protocol.events import Mismatch, OutputErrors
from trt_agent.protocol.model import ModelInfo, Output
from trt_agent.protocol.requests import Tolerances
from trt_agent.report import OutputError, Tensor
from trt_agent.worker.compare.detection_formats import DetectionFormat, find_layout
from trt_agent.worker.compare.detections import all_doubtful, compare_detections
from trt_agent.worker.compare.detector_heads import ImageSize, find_head, image_size
from trt_agent.worker.compare.infer_output_kind import guess_traits
from trt_agent.worker.compare.infer_task import infer_tasks
from trt_agent.worker.compare.measures import by_sample
from trt_agent.worker.compare.numeric import (
    Excess,
    compare_rounded,
    compare_tensor,
    falls,
    is_float,
    non_finite,
    worst_excess,
)
from trt_agent.worker.compare.probabilities import is_probability_map
from trt_agent.worker.compare.sets import compare_beside, compare_ranking, compare_rows
from trt_agent.worker.compare.task_errors import OutputTasks
from trt_agent.worker.compare.threshold_flips import compare_decided, compare_thresholded
from trt_agent.worker.data import Array, Arrays
from trt_agent.worker.data.reference import Reference

_FAINT_SCORE = 0.1
_UNMEASURED_MISMATCH = 2.0
"""The share of its limit that stands for a mismatch which has no size, as in a list."""


@dataclass(frozen=True)
class Comparator:
    """Compares each output of a model with its reference, within the tolerances."""

    model: ModelInfo
    limits: Tolerances

    def of_only(self, outputs: Iterable[Tensor]) -> "Comparator":
        names = {tensor.name for tensor in outputs}
        kept = tuple(output for output in self.model.outputs if output.name in names)
        return replace(self, model=self.model.model_copy(update={"outputs": kept}))

    def in_place(self) -> "Comparator":
        """Return a comparator that lets no row move, come or go."""
        return self._taking(
            Output(name=o.name, dtype=o.dtype, dims=o.dims) for o in self.model.outputs
        )

    def _taking(self, outputs: Iterable[Output]) -> "Comparator":
        """Return a comparator for outputs of exactly these kinds."""
        known = {"outputs": tuple(outputs), "has_graph": True}
        return replace(self, model=self.model.model_copy(update=known))

    def informed_by(self, outputs: Arrays, batch: int) -> "Comparator":
        """Return a comparator that knows each output's kind, even if there is no graph."""
        if self.model.has_graph:
            return self
        return self._taking(guess_traits(self.model, outputs, batch))

    def compare(self, reference: Reference, actual: Arrays, batch: int) -> tuple[Mismatch, ...]:
        expected = reference.outputs
        if not self.model.has_graph:
            return self.informed_by(expected, batch).compare(reference, actual, batch)
        problems: dict[str, str | None] = {}
        broken = []
        listed: Arrays = {}
        tasks = self.tasks(reference, batch)
        for output in self.model.outputs:
            name = output.name
            if name not in actual:
                problems[name] = "the engine has no such output"
                continue
            if problem := non_finite(expected[name], actual[name]):
                broken.append(_broken(name, actual[name], problem))
                continue
            if problem := _wrong_type(output.dtype, expected[name], actual[name]):
                broken.append(Mismatch(output=name, kind="type", detail=problem, since=2))
            if output.ranking and name in reference.scores:
                pair, scores = (expected[name], actual[name]), reference.scores[name]
                compare = partial(compare_ranking, *pair, scores, output.ranking, self.limits)
                problems[name] = compare(centred=False)
                if not problems[name] and (problem := compare(centred=True)):
                    broken.append(Mismatch(output=name, kind="different", detail=problem, since=2))
            elif output.rounded:
                problems[name] = compare_rounded(expected[name], actual[name], self.limits, batch)
            elif output.decided:
                problems[name] = compare_decided(expected[name], actual[name], self.limits, batch)
            elif excess := self._by_task(output, expected[name], actual[name], tasks):
                if not excess.ratio <= 1:
                    # The first version of the gate compared each output as a plain tensor.
                    was_refused = compare_tensor(expected[name], actual[name], self.limits, batch)
                    detail, since = str(excess), 1 if was_refused else 2
                    broken.append(
                        Mismatch(output=name, kind="different", detail=detail, since=since)
                    )
            else:
                problems[name] = compare_thresholded(
                    expected[name], actual[name], self.model.thresholds, self.limits, batch
                )
                if output.selected or output.sorted:
                    listed[name] = expected[name]
        problems |= self._as_sets(listed, actual, problems, batch)
        different = (
            Mismatch(output=name, kind="different", detail=problem)
            for name, problem in problems.items()
            if problem
        )
        return (*broken, *different)

    def errors(
        self, reference: Reference, actual: Arrays, batch: int, mismatches: Iterable[Mismatch]
    ) -> tuple[OutputErrors, ...]:
        """Measure how close each output came to its limits, given what `compare` has found."""
        problems, found = {each.output: each.detail for each in mismatches}, []
        informed = self.informed_by(reference.outputs, batch)
        tasks = informed.tasks(reference, batch)
        for output in informed.model.outputs:
            name, expected = output.name, reference.outputs[output.name]
            excess, drifts = None, list[Excess]()
            is_plain = is_float(expected) and not (output.selected or output.decided)
            if (
                is_plain
                and name in actual
                and expected.size
                and actual[name].shape == expected.shape
                and not non_finite(expected, actual[name])
            ):
                pair = expected, actual[name]
                excess = self._by_task(output, *pair, tasks) or worst_excess(
                    *pair, self.limits, batch
                )
                drifts = tasks.drifts(name, *pair)
            if excess and (excess.ratio > 1) == (name in problems):
                error = _as_error(name, excess)
            elif name in problems:
                error = OutputError(
                    output=name, share_of_limit=_UNMEASURED_MISMATCH, detail=problems[name]
                )
            else:
                error = OutputError(output=name, share_of_limit=0, detail="only near ties differ")
                drifts = []
            by_kind = {each.what: _as_error(name, each) for each in drifts}
            found.append(OutputErrors(tolerance=error, drifts=by_kind))
        return tuple(found)

    def tasks(self, reference: Reference, batch: int) -> OutputTasks:
        """Decide what each output is for. The tolerances and the agreement both go by that."""
        values, asked = reference.outputs, self.limits.task
        listed, size = self.detection_format(self._lists(values)), image_size(reference.inputs)
        head = (listed or find_head(values, size)) if asked in (None, "detect") else None
        others = {
            output: by_sample(values[output.name], batch)
            for output in self.model.outputs
            if values[output.name].size and not (head and output.name in head.outputs)
            if output.ranking or not (output.selected or output.decided)
        }
        inferred = {output.name: task for output, task in infer_tasks(others, asked).items()}
        return OutputTasks(head, inferred, self.limits, batch)

    def _lists(self, values: Arrays) -> Arrays:
        return {o.name: values[o.name] for o in self.model.outputs if o.selected or o.sorted}

    def _by_task(
        self, output: Output, expected: Array, actual: Array, tasks: OutputTasks
    ) -> Excess | None:
        """Return the worst error by the rule of the output's task, if it has such a rule."""
        if output.selected or output.sorted or expected.shape != actual.shape:
            return None
        if not is_float(expected) or (self.model.thresholds and not is_probability_map(expected)):
            return None  # a score near a threshold may be 0 on one side
        return tasks.excess(output.name, expected, actual)

    def _as_sets(
        self, expected: Arrays, actual: Arrays, plain: dict[str, str | None], batch: int
    ) -> dict[str, str | None]:
        verdicts: dict[str, str | None] = {}
        if layout := self.detection_format(expected) or self.detection_format(
            {n: actual[n] for n in expected}
        ):
            verdicts = dict.fromkeys(layout.outputs)
            verdicts[layout.outputs[0]] = compare_detections(
                layout, expected, actual, self.model, self.limits
            )
        for name in self._selected.intersection(expected):
            if name not in verdicts and plain[name]:
                verdicts[name] = self._as_rows(name, expected, actual[name], batch)
        return verdicts

    def _as_rows(self, name: str, expected: Arrays, actual: Array, batch: int) -> str | None:
        values = expected[name]
        for output in self.model.outputs:
            if output.sorted and not output.selected and output.name in expected:
                keys = expected[output.name]
                if values.shape[: keys.ndim] == keys.shape and falls(keys):
                    return compare_beside(values, actual, keys, self.limits)
        # Exporters often give the batch a new symbol.
        as_long = is_float(values) and values.ndim > 1 and len(values) == batch > 1
        return compare_rows(values, actual, self.limits, batched=as_long or self._is_batched(name))

    @property
    def _selected(self) -> set[str]:
        return {output.name for output in self.model.outputs if output.selected}

    def _is_batched(self, name: str) -> bool:
        """Return True if the output's first axis is the batch, whose order can't change."""
        batches = {tensor.dims[:1] for tensor in self.model.inputs if len(tensor.dims) > 1}
        dims = next(output.dims for output in self.model.outputs if output.name == name)
        return len(dims) > 1 and dims[:1] in batches - {("?",)}

    def detection_format(self, outputs: Arrays) -> DetectionFormat | None:
        layout = find_layout(outputs)
        if layout is None or layout.members[0] not in self._selected:
            return None
        one_an_image = layout.leading_axes == 1 and self._is_batched(layout.members[0])
        return None if one_an_image else layout

    def check_alone(self, actual: Arrays) -> tuple[Mismatch, ...]:
        """Find NaN and Inf in outputs that have no reference."""
        return tuple(
            _broken(name, values, problem)
            for name, values in actual.items()
            if (problem := non_finite(np.zeros(()), values))
        )

    def weakness(self, outputs: Arrays, batch: int, size: ImageSize | None = None) -> str | None:
        """Return why an engine could match these outputs and still be broken."""
        if not self.model.has_graph:
            return self.informed_by(outputs, batch).weakness(outputs, batch, size)
        selected = self._lists(outputs)
        if layout := self.detection_format(selected):
            lists = layout.split(selected) or ()
            if not any((found.scores > _FAINT_SCORE).any() for found in lists):
                return "it holds no detections"
            if all(all_doubtful(found, self.model.thresholds, self.limits) for found in lists):
                return "each of its detections is so near a cut-off that it may come or go"
        head = None if layout else find_head(outputs, size)
        if head and not any(len(each.scores) for each in head.decode(outputs, size, _FAINT_SCORE)):
            return "it holds no detections"
        if all(self._flat(values, batch) for values in outputs.values()):
            return "it is flat, so that a constant would pass for it"
        for name, values in outputs.items():
            if is_float(values) and 0 < np.abs(values).max(initial=0) < self.limits.atol:
                return f"all of {name} is below the absolute tolerance"
        return None

    def _flat(self, values: Array, batch: int) -> bool:
        if values.size <= 1:
            return values.size == 0
        if not is_float(values):
            return values.size > batch and bool((values == values.flat[0]).all())
        constant = np.full(values.shape, np.median(values.astype(np.float32)))
        return compare_tensor(values, constant, self.limits, batch) is None


def _as_error(name: str, excess: Excess) -> OutputError:
    share = float(np.nan_to_num(min(excess.ratio, 1e9), nan=1e9))
    return OutputError(output=name, share_of_limit=share, detail=str(excess))


def _broken(name: str, values: Array, problem: str) -> Mismatch:
    return Mismatch(output=name, kind="nan" if np.isnan(values).any() else "inf", detail=problem)


def _wrong_type(declared: str, expected: Array, actual: Array) -> str | None:
    """Describe an integer output where the model gives floats, or the reverse."""
    if is_float(expected) == is_float(actual):
        return None
    # A sample's expected output may have been saved with another type than the model's.
    has_fractions = is_float(expected) and bool((np.nan_to_num(expected) % 1).any())
    if ("float" in declared) == is_float(actual) and not has_fractions:
        return None
    return f"is {actual.dtype.name}, and the model gives {expected.dtype.name}"
