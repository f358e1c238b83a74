"""What a signature vouches for, and the DSSE envelope that carries both.

The envelope is a layer of the manifest, so that a tool which copies the package can't drop it.
The manifest itself is not signed: the statement gives the hash and the size of every other blob.
"""

import base64
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer

from trt_agent.findings import Frozen
from trt_agent.hashing import Digest
from trt_agent.release import oci
from trt_agent.spec.config import ModelName
from trt_agent.spec.pull import TAG

PAYLOAD_TYPE = "application/vnd.trt-agent.statement.v1+json"
MAX_SIGNATURES = 16


def _decode(value: object) -> object:
    return base64.b64decode(value, b"-_", validate=True) if isinstance(value, str) else value


Base64 = Annotated[
    bytes, BeforeValidator(_decode), PlainSerializer(lambda data: base64.b64encode(data).decode())
]


class Release(Frozen):
    """A place in a channel. It names no host, so that a mirror can serve it."""

    tag: str = Field(pattern=f"^{TAG}$")
    sequence: oci.Size

    def __str__(self) -> str:
        return f"{self.sequence} of {self.tag}"


class Statement(Frozen):
    model: ModelName
    contents: oci.Descriptor
    files: dict[Digest, oci.Size]
    release: Release | None = None
    """None until the package is published."""

    @classmethod
    def about(cls, manifest: oci.Manifest, model: str, release: Release | None) -> "Statement":
        files = {layer.sha256: layer.size for layer in manifest.files}
        return cls(model=model, contents=manifest.config, files=files, release=release)

    @property
    def sizes(self) -> dict[Digest, int]:
        """Return the size of every blob that is signed."""
        return self.files | {self.contents.sha256: self.contents.size}


class Verified(Frozen):
    """A statement that a trusted key has signed."""

    statement: Statement
    key: str


class Signature(oci.Document):
    keyid: str = ""
    sig: Base64


class Envelope(oci.Document):
    payload_type: str
    payload: Base64
    signatures: tuple[Signature, ...] = Field(max_length=MAX_SIGNATURES)

    @property
    def signed_bytes(self) -> bytes:
        """Return what is signed: DSSE's pre-authentication encoding."""
        kind = self.payload_type.encode()
        return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(self.payload), self.payload)


class Signed(Frozen):
    """A manifest and its envelope: all that is read of a package before it is verified."""

    manifest: oci.Manifest
    envelope: Envelope

    @classmethod
    def read(cls, manifest_bytes: bytes, read: oci.ReadBlob) -> "Signed":
        manifest = oci.parse(oci.Manifest, manifest_bytes, "manifest")
        envelope = oci.read_document(read, manifest.envelope, "signature")
        return cls(manifest=manifest, envelope=oci.parse(Envelope, envelope, "signature"))

    def claim(self) -> Statement:
        """Return the statement, which must describe the manifest. No signature is checked."""
        if self.envelope.payload_type != PAYLOAD_TYPE:
            message = f"The signature is about {self.envelope.payload_type!r:.80}."
            raise oci.invalid(message, "If a newer trt-agent made the package, upgrade.")
        statement = oci.parse(Statement, self.envelope.payload, "statement")
        listed = {(layer.sha256, layer.size) for layer in self.manifest.files}
        if (statement.contents, set(statement.files.items())) != (self.manifest.config, listed):
            raise oci.invalid("The package has other parts than those that were signed.")
        return statement
