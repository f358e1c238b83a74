"""The parts of the OCI image format that a package uses. All that is parsed here is untrusted."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from trt_agent.findings import Failure, Frozen, error
from trt_agent.hashing import Digest
from trt_agent.spec.sizes import MiB, format_size
from trt_agent.spec.validation import dotted

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
CONTENTS = "application/vnd.trt-agent.package.v1+json"
ENVELOPE = "application/vnd.dsse.envelope.v1+json"
ENGINE = "application/vnd.trt-agent.engine.v1"
MODEL = "application/vnd.trt-agent.onnx.v1"
FILE = "application/vnd.trt-agent.file.v1"

MAX_DOCUMENT_BYTES = 4 * MiB
"""The limit on an index, a manifest, an envelope and a list of contents."""

Size = Annotated[int, Field(ge=0, lt=1 << 63, strict=True)]
ModelT = TypeVar("ModelT", bound=BaseModel)


class Document(Frozen):
    """JSON whose keys are in camel case."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)

    def encode(self) -> bytes:
        return self.model_dump_json(by_alias=True, exclude_none=True).encode()


class Descriptor(Document):
    media_type: str
    digest: str = Field(pattern=r"^sha256:[0-9a-f]{64}$")
    size: Size

    @classmethod
    def of(cls, media_type: str, sha256: Digest, size: int) -> "Descriptor":
        return cls(media_type=media_type, digest=f"sha256:{sha256}", size=size)

    @classmethod
    def of_bytes(cls, media_type: str, data: bytes) -> "Descriptor":
        return cls.of(media_type, hashlib.sha256(data).hexdigest(), len(data))

    @property
    def sha256(self) -> Digest:
        return self.digest.removeprefix("sha256:")


class Index(Document):
    schema_version: Literal[2]
    manifests: tuple[Descriptor, ...]


class Manifest(Document):
    schema_version: Literal[2]
    media_type: str | None = None
    config: Descriptor
    layers: tuple[Descriptor, ...]

    @property
    def envelope(self) -> Descriptor:
        """Return the layer that holds the signatures. Raises Failure if this is no package."""
        if self.config.media_type != CONTENTS:
            message = f"This is {self.config.media_type!r:.80}, and not a package of trt-agent."
            fix = "Make one with `trt-agent export`. If a newer trt-agent made it, upgrade."
            raise Failure(error("package-invalid", message, fix))
        envelopes = [layer for layer in self.layers if layer.media_type == ENVELOPE]
        if len(envelopes) != 1:
            message = f"The package has {len(envelopes)} signature layers, and must have one."
            raise Failure(error("package-untrusted", message, "Export it again."))
        return envelopes[0]

    @property
    def files(self) -> tuple[Descriptor, ...]:
        return tuple(layer for layer in self.layers if layer.media_type != ENVELOPE)


ReadBlob = Callable[[Digest, int], bytes]
"""Returns a blob's first bytes, up to the given number."""


def reading_from(folder: Path) -> ReadBlob:
    """Read blobs from a folder in which each is named by its hash."""

    def read(sha256: Digest, limit: int) -> bytes:
        try:
            with (folder / sha256).open("rb") as file:
                return file.read(limit)
        except FileNotFoundError:
            message = f"The package's part {sha256} has not been uploaded."
            fix = "Upload it with PUT /v1/blobs/{sha256} first."
            raise Failure(error("package-incomplete", message, fix)) from None

    return read


def invalid(message: str, fix: str = "Copy, export or publish the package again.") -> Failure:
    return Failure(error("package-invalid", message, fix))


def damaged(sha256: Digest) -> Failure:
    return invalid(f"The package is damaged: its part {sha256[:12]} doesn't have its hash.")


def refuse_if_too_large(what: str, size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise invalid(f"The package's {what} is larger than {format_size(MAX_DOCUMENT_BYTES)}.")


def read_document(read: ReadBlob, descriptor: Descriptor, what: str) -> bytes:
    """Read a small blob, and check its size and its hash."""
    refuse_if_too_large(what, descriptor.size)
    data = read(descriptor.sha256, descriptor.size + 1)
    if Descriptor.of_bytes(descriptor.media_type, data) != descriptor:
        raise damaged(descriptor.sha256)
    return data


def parse(kind: type[ModelT], data: bytes, what: str) -> ModelT:
    refuse_if_too_large(what, len(data))
    try:
        return kind.model_validate_json(data)
    except ValidationError as problem:
        first = problem.errors(include_input=False)[0]
        reason = f"{dotted(first['loc'])}: {first['msg']}".removeprefix(": ")
        raise invalid(f"The package's {what} can't be read: {reason!r:.200}.") from None
