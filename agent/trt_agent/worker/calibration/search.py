"""Chooses the percentile of the ranges, and the fewest layers that must stay in FP16."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache

from trt_agent.report import Int8Layer
from trt_agent.worker.calibration.simulation import Loss, Simulation

Layers = Mapping[str, Int8Layer]

_RANKING_BATCHES = 6
_CLIPPING_PENALTY = 1.25
"""Inputs that calibration has not seen lose more from a clipped range than these inputs do."""


@dataclass(frozen=True)
class Choice:
    percentile: float
    fp16_layers: tuple[str, ...]
    loss: Loss

    @property
    def expected_harm(self) -> float:
        return self.loss.harm * (_CLIPPING_PENALTY if self.percentile < 100 else 1)


def search(
    simulation: Simulation,
    options: Mapping[float, Layers],
    is_enough: Callable[[Loss], bool],
    on_step: Callable[[float], None],
) -> Choice:
    """`options` has the layers with their ranges at each percentile."""

    @cache
    def attempt(percentile: float, fp16: tuple[str, ...]) -> Choice:
        layers = {name: each for name, each in options[percentile].items() if name not in fp16}
        return Choice(percentile, fp16, simulation.run(layers))

    def best(fp16: tuple[str, ...]) -> Choice:
        choices = [attempt(percentile, fp16) for percentile in options]
        return min(choices, key=lambda each: (not is_enough(each.loss), each.expected_harm))

    if is_enough((whole := best(())).loss):
        return whole
    ranked = _rank(simulation, options[whole.percentile], whole.loss, on_step)

    def passes(count: int) -> bool:
        return count >= len(ranked) or is_enough(attempt(whole.percentile, ranked[:count]).loss)

    enough = 1
    while not passes(enough):
        enough *= 2
    fewest = bisect_left(range(enough), True, enough // 2 + 1, key=passes)
    # With the worst layers gone, another percentile may be better.
    return best(ranked[:fewest])


def _rank(
    simulation: Simulation, layers: Layers, whole: Loss, on_step: Callable[[float], None]
) -> tuple[str, ...]:
    """Return the layers, the worst first. Each is quantised alone, on the worst batches."""
    by_error = sorted(zip(simulation.batches, whole.errors, strict=True), key=lambda b: -b[1])
    short = replace(simulation, batches=[batch for batch, _ in by_error[:_RANKING_BATCHES]])
    harm = {}
    for name, layer in layers.items():
        harm[name] = short.run({name: layer}).harm
        on_step(len(harm) / len(layers))
    return tuple(sorted(harm, key=lambda name: -harm[name]))
