"""What a package holds. This is the artifact's config blob, and is read once it is verified."""

import hashlib
import json
from typing import Annotated, Any

from pydantic import Field, model_validator

from trt_agent.findings import Frozen
from trt_agent.hashing import Digest
from trt_agent.release import oci
from trt_agent.release.statement import Statement
from trt_agent.report import Platform, Report

MAX_PLATFORMS = 32
LABEL = r"^[A-Za-z0-9_.+-]{0,64}$"

_MUST_MATCH = {
    "backend": "backend",
    "version": "version",
    "gpu": "GPU",
    "sm": "compute capability",
    "sm_count": "number of SMs",  # Every Orin module calls its GPU "Orin".
}

ReferenceName = Annotated[str, Field(pattern=r"^(references\.json|[a-z-]+/[0-9a-f]{16}\.npz)$")]


class Package(Frozen):
    """One model for one platform. Every file is named by its hash."""

    label: str = Field("", pattern=LABEL)
    platform: Platform
    spec: dict[str, Any]
    """The model as it would be uploaded. An upload can name no path, plugin, unit or command."""
    engine: Digest
    references: dict[ReferenceName, Digest]
    """The inputs and the original model's outputs, for every case of the gate."""
    timing_cache: Digest | None = None
    calibration_cache: Digest | None = None
    report: Report
    """How the engine was built, and what its references can't prove."""

    @model_validator(mode="after")
    def _describes_its_engine(self) -> "Package":
        if not (self.report.interface and self.report.interface.profiles and self.report.source):
            raise ValueError("the report lacks the engine's interface or its source")
        return self

    @property
    def id(self) -> str:
        """Name the package. The name is the same in every file, channel and registry."""
        identity = json.dumps([self.engine, self.spec, self.references], sort_keys=True)
        return hashlib.sha256(identity.encode()).hexdigest()[:12]

    @property
    def name(self) -> str:
        return f"{self.label} ({self.id})" if self.label else self.id

    @property
    def engine_files(self) -> set[Digest]:
        """Return the blobs that are of use only on the package's own platform."""
        return {self.engine, *self.references.values(), *filter(None, [self.timing_cache])}

    def differences(self, here: Platform) -> list[str]:
        """Say why the engine is not for this platform. An empty list means that it is."""
        values = (
            (name, getattr(self.platform, key), getattr(here, key))
            for key, name in _MUST_MATCH.items()
        )
        return [
            f"its {name} is {theirs or 'none'}, and this device's is {ours or 'none'}"
            for name, theirs, ours in values
            if theirs != ours
        ]


class Contents(Frozen):
    packages: tuple[Package, ...] = Field(min_length=1, max_length=MAX_PLATFORMS)

    @classmethod
    def read(cls, statement: Statement, read: oci.ReadBlob) -> "Contents":
        data = oci.read_document(read, statement.contents, "list of contents")
        return oci.parse(cls, data, "list of contents")

    def encode(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode()

    def nearest(self, here: Platform) -> Package:
        """Return the package for this platform, or else the one whose platform differs least."""
        return min(self.packages, key=lambda package: len(package.differences(here)))


def describe_platform(platform: Platform) -> str:
    if not platform.gpu:
        return f"{platform.backend} {platform.version} on the CPU"
    return platform.identity + (f", {platform.sm_count} SMs" if platform.sm_count else "")
