"""The requests of INT8 calibration, and the events that answer them."""

from pathlib import Path

from trt_agent.findings import Frozen
from trt_agent.protocol.cases import Case, Data
from trt_agent.protocol.model import ModelFile, ModelInfo, SampleInfo
from trt_agent.protocol.requests import Request, Tolerances
from trt_agent.report import Calibration
from trt_agent.spec.model import Task


class ReadSamplesRequest(Request):
    """Answered by SamplesRead."""

    model: ModelInfo
    paths: tuple[Path, ...]


class SamplesRead(Frozen):
    samples: tuple[SampleInfo, ...]
    unusable: tuple[str, ...]
    """Why each of the others can't be used."""


class CalibrationBatch(Frozen):
    path: Path
    case: Case
    rows: int
    """The first rows count as samples. Any further rows only fill the batch."""


class CalibrateRequest(Request):
    """Answered by Progress and FindingEmitted, and last by Calibration."""

    model: ModelFile
    data: Data
    """Its folder of references is empty, and is for the worker's own use."""
    max_bytes: int
    """How much that folder may hold."""
    batches: tuple[CalibrationBatch, ...]
    limits: Tolerances
    task: Task | None
    min_agreement: float
    key: str
    inputs: tuple[str, ...]
    max_error: float | None = None
    refused: Calibration | None = None
    """An earlier result, whose error was above `max_error`. Its ranges are used again."""
