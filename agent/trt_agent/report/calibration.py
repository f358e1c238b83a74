"""The result of INT8 calibration. With the model, it decides every Q/DQ node of an engine."""

from typing import Literal

from trt_agent.findings import Frozen

LayerKind = Literal["convolution", "matmul"]


class Residual(Frozen):
    """The input of an Add that is quantised, so that the Add fuses with a convolution."""

    node: str
    input: int
    range: float


class Int8Layer(Frozen):
    """A node with weights that can run in INT8."""

    kind: LayerKind
    share: float
    """Its part of the model's multiply-adds, from 0 to 1."""
    range: float
    """The magnitude of its input that becomes 127."""
    residual: Residual | None = None


class Calibration(Frozen):
    key: str
    """Hashes the model, the inputs and the settings. It is the same on every platform."""
    inputs: tuple[str, ...]
    """The start of the hash of each sample that it saw. The gate judges on other samples."""
    layers: dict[str, Int8Layer]
    """Every layer that can take INT8, by its node's name."""
    percentile: float
    """The part of a tensor's magnitudes that lies within its range."""
    fp16_layers: tuple[str, ...] = ()
    """The layers that do too much harm in INT8, the worst first."""
    error: float = 0
    """The relative error of the outputs on the samples that it saw."""
    max_error: float | None = None
    """The limit on that error, if the gate had found too little agreement without one."""

    def in_int8(self, only: LayerKind | None = None) -> dict[str, Int8Layer]:
        return {
            name: layer
            for name, layer in self.layers.items()
            if name not in self.fp16_layers and only in (None, layer.kind)
        }

    def share(self, only: LayerKind | None = None) -> float:
        """Return the part of the model's multiply-adds that is in INT8."""
        return sum(layer.share for layer in self.in_int8(only).values())
