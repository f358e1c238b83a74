"""What the gate is given: the model, which is the same for a whole job, and an engine."""

from dataclasses import dataclass, replace
from pathlib import Path

from trt_agent.pipeline.gate.tolerances import lowest_precision, min_agreement_for, tolerances_for
from trt_agent.pipeline.profiles import static_profiles
from trt_agent.protocol.model import ModelFile, ModelInfo
from trt_agent.protocol.requests import EngineHandle, Tolerances
from trt_agent.report import GATE_VERSION, GateLimits, Report
from trt_agent.runner.job import Known
from trt_agent.spec.model import BackendName, ModelSpec, Precision
from trt_agent.spec.shapes import Profile


@dataclass(frozen=True)
class GateContext:
    """The original model, and what is asked of every engine that is built from it."""

    spec: ModelSpec
    file: ModelFile | None
    """None for an engine that came without its ONNX file."""
    model: ModelInfo
    profiles: tuple[Profile, ...]
    """The profiles that were asked for."""
    backend: BackendName
    active: Report | None = None
    """The report of the engine that the application uses."""
    active_engine: Path | None = None
    passed_before: Report | None = None
    """The report of the same engine, or of one from the same source. Its limits still apply."""
    is_calibrated: bool = False
    """INT8 by calibration is among the precisions, so its limits apply to all of them."""

    def knowing(self, known: Known) -> "GateContext":
        """Return this context with what earlier jobs have learned."""
        if known.restoring:  # the active engine is the one that no longer loads
            return replace(self, passed_before=known.earlier)
        return replace(self, active_engine=known.active_engine)

    @property
    def version(self) -> int:
        """The version of the gate that can refuse the engine. What is newer only warns."""
        return self.passed_before.limits.version if self.passed_before else GATE_VERSION

    @property
    def limits(self) -> GateLimits:
        enforced = self.min_agreement if self.enforces_agreement else None
        tolerances = self.tolerances.model_dump(exclude={"task"})
        return GateLimits(version=self.version, min_agreement=enforced, **tolerances)

    @property
    def min_agreement(self) -> float | None:
        return min_agreement_for(self._lowest_precision, self.spec)

    @property
    def has_own_tolerance(self) -> bool:
        return bool(self.spec.tolerance.model_dump(exclude_none=True))

    @property
    def enforces_agreement(self) -> bool:
        """The default limit needs real samples, and gives way to the user's own tolerance."""
        by_default = self.has_samples and not self.has_own_tolerance
        is_asked = self.spec.min_agreement is not None
        return self.version >= 2 and self.min_agreement is not None and (is_asked or by_default)

    @property
    def float_model(self) -> ModelFile | None:
        """The model that agreement is measured against, if that is not the model itself."""
        if path := self.spec.reference:
            return ModelFile(path=path)
        if self.file and self.model.quantises_activations:
            return self.file.model_copy(update={"as_float": True})
        return None

    @property
    def tolerances(self) -> Tolerances:
        return tolerances_for(self._lowest_precision, self.spec, self.model, self.backend)

    @property
    def _lowest_precision(self) -> Precision:
        return lowest_precision(self.spec, self.model, self.is_calibrated)

    @property
    def has_samples(self) -> bool:
        return bool(self.model.samples)

    @property
    def profile_per_batch(self) -> tuple[Profile, ...]:
        """The profiles of the `static-profiles` repair."""
        return static_profiles(self.model.inputs, self.profiles, self.spec.multiple_of)

    @property
    def can_split_batch(self) -> bool:
        return len(self.profile_per_batch) > len(self.profiles)


@dataclass(frozen=True)
class EngineUnderTest:
    """An engine, and what the gate must know of how it was built."""

    handle: EngineHandle
    profiles: tuple[Profile, ...]
    precision: Precision
    fp32_nodes: tuple[str, ...] = ()
    """The nodes that a repair has kept in FP32."""
