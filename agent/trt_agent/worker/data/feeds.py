"""Makes a case's inputs, from samples where they fit and by generation where they don't."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from trt_agent.protocol.cases import BASIS_ROWS, Case, Data
from trt_agent.spec.sample_files import is_audio
from trt_agent.worker.data import Array, Arrays
from trt_agent.worker.data.audio import audio_input, audio_row, rate_input
from trt_agent.worker.data.generate import generate
from trt_agent.worker.data.samples import Sample, find_samples, read_sample, shape_of

_LOWEST_RATE, _HIGHEST_RATE = 1000, 384000


def tile_order(batch: int) -> Array:
    """Return, for each row of a tiled batch, the row of the basis that it copies.

    The order is the Thue-Morse sequence. It has no period, so rows that are misplaced by any stride
    show.
    """
    return np.array([row.bit_count() % BASIS_ROWS for row in range(batch)], np.intp)


def take_rows(inputs: Arrays, case: Case, rows: Array) -> Arrays:
    return {name: array[rows] if name in case.batched else array for name, array in inputs.items()}


class Feeds:
    def __init__(self, data: Data) -> None:
        self._data = data

    @cached_property
    def _paths(self) -> list[Path]:
        unused = self._data.model.unused_samples
        return [path for path in find_samples(self._data.samples) if str(path) not in unused]

    def inputs(self, case: Case) -> Arrays:
        if case.tiled:
            return take_rows(self.inputs(case.basis), case, tile_order(case.batch))
        given = self._batch(case)[0] | self._filled(case)
        return self.generated(case, without=given) | given

    def expected(self, case: Case) -> Arrays:
        """Return the expected outputs from the samples, if every sample has them."""
        outputs = self._batch(case)[1]
        return outputs if len(outputs) == len(self._data.model.outputs) else {}

    def sources(self, case: Case) -> list[Path]:
        """Return the samples that the case's inputs come from."""
        return [sample.path for sample in self._taken(case)]

    def noise(self, case: Case) -> list[str]:
        """Return the inputs that are filled with random values, since no sample gives them."""
        given = self._batch(case)[0] | self._filled(case)
        return [
            tensor.name
            for tensor in self._data.model.inputs
            if tensor.content in ("noise", "indices") and not tensor.is_shape
            if tensor.name not in given
        ]

    def varied(self, inputs: Arrays, case: Case | None = None) -> Arrays:
        """Return different inputs of the same shapes. Flags are kept, since they may have rules."""
        return inputs | {
            tensor.name: generate(tensor, inputs[tensor.name].shape, variant=1)
            for tensor in self._data.model.inputs
            if not tensor.is_shape and tensor.content in ("noise", "indices")
            if tensor.dtype != "bool" or not self._data.samples
            if not case or tensor.name not in case.values
        }

    def generated(self, case: Case, without: Arrays | None = None) -> Arrays:
        return {
            tensor.name: np.array(shape, tensor.dtype).reshape([-1] * len(tensor.dims))
            if tensor.is_shape
            else generate(tensor, shape, variant=case.row)
            for tensor in self._data.model.inputs
            if tensor.name not in (without or ())
            for shape in [case.shapes[tensor.name]]
        } | self._filled(case)

    def _filled(self, case: Case) -> Arrays:
        return {
            tensor.name: np.full(case.shapes[tensor.name], case.values[tensor.name], tensor.dtype)
            for tensor in self._data.model.inputs
            if tensor.name in case.values
        }

    def _taken(self, case: Case) -> list[Sample]:
        """Return as many samples as fill the batch."""
        taken: list[Sample] = []
        rows = 0
        for sample in self._fitting(case):
            if taken and not self._stack(taken[0], sample, case):
                continue
            taken.append(sample)
            rows += self._rows(sample, case) or case.batch
            if rows >= case.batch:
                break
        return taken if rows else []

    def _batch(self, case: Case) -> tuple[Arrays, Arrays]:
        """Return the inputs and the expected outputs that the samples give."""
        if not (taken := self._taken(case)):
            return {}, {}
        first, rows = taken[0], sum(self._rows(sample, case) or case.batch for sample in taken)
        if len(taken) == 1 and rows == case.batch:
            return first.inputs, first.expected
        order = (case.row + np.arange(case.batch)) % rows
        inputs = first.inputs | {
            name: _joined([sample.inputs[name] for sample in taken])[order]
            for name in case.batched
            if name in first.inputs
        }
        expected = {
            name: _joined([sample.expected[name] for sample in taken])[order]
            for name, values in first.expected.items()
            if all(
                name in sample.expected
                and sample.expected[name].shape == (self._rows(sample, case), *values.shape[1:])
                for sample in taken
            )
        }
        return inputs, expected

    @staticmethod
    def _rows(sample: Sample, case: Case) -> int:
        return next((len(sample.inputs[n]) for n in case.batched if n in sample.inputs), 0)

    @staticmethod
    def _stack(first: Sample, other: Sample, case: Case) -> bool:
        """Stack samples into a batch, if they agree on the inputs that have no batch axis."""
        return first.inputs.keys() == other.inputs.keys() and all(
            name in case.batched or np.array_equal(values, other.inputs[name])
            for name, values in first.inputs.items()
        )

    def _fitting(self, case: Case) -> Iterator[Sample]:
        model, start = self._data.model, case.sample or 0
        for path in self._paths[start:] + self._paths[:start]:
            sample = read_sample(path, model)
            if is_audio(path):
                yield self._sound(path, case)
            elif sample.is_image:
                yield self._picture(path, case)
            elif all(
                shape_of(tensor, sample.inputs[tensor.name])[skip:]
                == case.shapes[tensor.name][skip:]
                for tensor in model.inputs
                if tensor.name in sample.inputs
                for skip in [tensor.name in case.batched]
            ):
                yield sample

    def _sound(self, path: Path, case: Case) -> Sample:
        model, rate, inputs = self._data.model, self._data.preprocess.sample_rate, {}
        if told := rate_input(model.inputs):
            given = int(case.values.get(told.name, 0))
            rate = given if _LOWEST_RATE <= given <= _HIGHEST_RATE else rate
            shape = case.shapes[told.name]
            inputs[told.name] = np.full(
                (1, *shape[1:]) if told.name in case.batched else shape, rate
            ).astype(told.dtype)
        if tensor := audio_input(model.inputs):
            shape = case.shapes[tensor.name]
            row = audio_row(path, tensor, shape, rate)
            inputs[tensor.name] = (
                row if tensor.name in case.batched else np.broadcast_to(row, shape).copy()
            )
        return Sample(path, inputs)

    def _picture(self, path: Path, case: Case) -> Sample:
        from trt_agent.worker.data.images import image_row, takes_images

        inputs = {}
        for tensor in self._data.model.inputs:
            if takes_images(tensor):
                shape = case.shapes[tensor.name]
                row = image_row(path, tensor, shape, self._data.preprocess)
                inputs[tensor.name] = (
                    row if tensor.name in case.batched else row.repeat(shape[0], 0)
                )
        return Sample(path, inputs)


def _joined(parts: list[Array]) -> Array:
    """Concatenate arrays. A single one is not copied, since it may be a large mapped file."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
