"""The records of uploads, engines and builds.

Add fields with defaults, which an older release ignores. Any other change needs a new
`layout.FORMAT`.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    SerializationInfo,
    field_serializer,
    model_validator,
)

from trt_agent.findings import Finding, Frozen
from trt_agent.hashing import Digest
from trt_agent.identity import Revision, stored_revision
from trt_agent.release.package import Package
from trt_agent.release.statement import Release
from trt_agent.report import Platform, Report, Source
from trt_agent.spec.model import ModelSpec, PortableSpec
from trt_agent.store.downgrade import WHOLE

ID = r"^[0-9]{1,18}-[0-9a-f]{6}$"

AS_BODY = ConfigDict(defer_build=False)
"""FastAPI hides a warning about its own use of a request's type only if it is compiled early."""


def inner_path(path: str) -> str:
    """Normalise a relative path, and refuse one that leaves the folder it starts from."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or not parts or ".." in parts or not path.isprintable():
        raise ValueError(f"{path!r:.80} is not a name inside the model's folder: make it relative")
    if len(path.encode()) > 255:
        raise ValueError(f"{path[:40]}... is too long a name: keep it to 255 bytes")
    return "/".join(parts)


def _no_file_is_a_folder(files: dict[str, str]) -> dict[str, str]:
    for path in files:
        for end in (index for index, letter in enumerate(path) if letter == "/"):
            if path[:end] in files:
                raise ValueError(f"{path[:end]} is both a file and a folder: rename one of them")
    return files


Id = Annotated[str, Field(pattern=ID)]
"""Names a build and its engine. It counts up, because a board's clock can be reset."""
Files = Annotated[
    dict[Annotated[str, AfterValidator(inner_path)], Digest], AfterValidator(_no_file_is_a_folder)
]
"""Describes a folder: maps each path in it to the hash of a blob."""


def serial(identifier: str) -> int:
    return int(identifier.partition("-")[0])


class Upload(PortableSpec):
    """A model as it arrives over HTTP: a spec that names blobs."""

    model_config = AS_BODY

    onnx: Digest
    weights: Files = Field(default_factory=dict)
    samples: Files = Field(default_factory=dict)
    calibrate: Files = Field(default_factory=dict)
    reference: Digest | None = None
    reference_weights: Files = Field(default_factory=dict)

    @property
    def files(self) -> dict[str, Any]:
        """Return the fields that name blobs, which an `Origin` has too."""
        return {key: value for key, value in self if key not in PortableSpec.model_fields}

    @property
    def blobs(self) -> set[str]:
        return Origin(spec=ModelSpec(), **self.files).blobs


class ImportedPackage(Package):
    """A package whose signature the device has verified."""

    key: str
    release: Release | None = None


class Origin(Frozen):
    """What an engine is built from. A blob stands in for the path of that name in `spec`."""

    spec: ModelSpec
    onnx: Digest | None = None
    weights: Files = Field(default_factory=dict)
    samples: Files = Field(default_factory=dict)
    calibrate: Files = Field(default_factory=dict)
    calibration_cache: Digest | None = None
    reference: Digest | None = None
    reference_weights: Files = Field(default_factory=dict)
    package: ImportedPackage | None = None
    """The package that all of this came in. Its engine saves the build."""
    is_float: bool | None = None
    """Whether the model has no INT8 scales of its own. It is found out only where it matters."""

    @field_serializer("spec")
    def _without_defaults(self, spec: ModelSpec, info: SerializationInfo) -> dict[str, Any]:
        """Leave out unused settings, because an older release refuses keys it doesn't know."""
        return spec.model_dump(mode=info.mode, exclude_defaults=True)

    @property
    def blobs(self) -> set[str]:
        single = filter(None, (self.onnx, self.calibration_cache, self.reference))
        folders = (self.weights, self.samples, self.calibrate, self.reference_weights)
        packaged = self.package.engine_files if self.package else ()
        return {*single, *packaged, *(blob for files in folders for blob in files.values())}

    @property
    def source(self) -> Source:
        return Source(sha256=self.onnx or "", weights=self.weights)


class EngineRecord(Frozen):
    id: Id
    sha256: Digest
    bytes: int
    created_at: float
    platform: Platform
    origin: Origin
    references: Files = Field(default_factory=dict)
    report: Report
    revision: Revision

    @model_validator(mode="before")
    @classmethod
    def _from_any_release(cls, data: Any) -> Any:
        """Take the whole record, or work out the revision of one that release 0.1 wrote."""
        if not isinstance(data, dict):
            return data
        if "revision" in data:
            return data.get(WHOLE, data)
        origin, report = Origin.model_validate(data.get("origin")), data.get("report")
        platform = Platform.model_validate(data.get("platform"))
        keys = report if isinstance(report, dict) else {}
        revision = stored_revision(
            origin.spec, origin.source, platform, keys.get("key"), keys.get("gate_key")
        )
        return data | {"revision": revision}

    @property
    def blobs(self) -> set[str]:
        return self.origin.blobs | set(self.references.values())

    def is_built_as(self, wanted: Revision) -> bool:
        """Return True if building `wanted` would make this engine again."""
        ignores_samples = self.report.shapes_from != "samples"
        has_its_samples = ignores_samples or self.revision.samples == wanted.samples
        return self.revision.build == wanted.build and has_its_samples


BuildState = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class Build(Frozen):
    """A build as the API shows it. Its JSON is public: add fields, and change none."""

    model: str
    force: bool = False
    promote: bool = True
    automatic: bool = False
    """The reconciler asked for it, and no command did."""
    restore: bool = False
    """It builds the active engine's own source again, whatever the spec says now."""
    id: Id
    state: BuildState = "queued"
    created_at: float
    started_at: float | None = None
    finished_at: float | None = None
    phase: str | None = None
    progress: float | None = None
    action: Literal["built", "verified", "reused", "imported"] | None = None
    engine: Id | None = None
    promoted: bool = False
    was_live: bool = False
    """Its engine became active, even if it was then rolled back."""
    findings: tuple[Finding, ...] = ()
    """Why it didn't succeed. The report has the warnings too."""
    cut_offs: int = 0
    """How many builds before it, in a row, ended in a crash or a power cut."""
    cut_offs_by_memory: int = 0
    revision: Revision | None = None
    """None until the spec has been read, for a build that release 0.1 queued."""

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")


class BuildRecord(Build):
    """A build as it is stored."""

    sequence: int = 0
    """The number of the command that it was made for: see `Desired.sequence`."""
    origin: Origin | None = None
    """What it builds. Dropped when the build ends."""
    by: str = ""
    reason: str = ""

    @model_validator(mode="before")
    @classmethod
    def _whole(cls, data: Any) -> Any:
        return data | data.get(WHOLE, {}) if isinstance(data, dict) else data


def oldest_first(records: Mapping[str, object]) -> list[str]:
    return sorted(records, key=serial)
