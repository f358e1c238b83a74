"""A package in a file: an OCI image layout in a tar, which skopeo calls an oci-archive.

Nothing is ever unpacked by name. The tar's headers only say where each blob lies in the file.
"""

import hashlib
import os
import tarfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

from trt_agent.hashing import CHUNK, Digest
from trt_agent.release import oci
from trt_agent.release.statement import Signed

SUFFIX = ".trtpkg"

_BLOCK = tarfile.BLOCKSIZE
_MAX_MEMBERS = 100_000


class _Layout(oci.Document):
    image_layout_version: Literal["1.0.0"]


def is_package(path: Path) -> bool:
    """Return True if the file's name, or its first bytes, are those of a package."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                if file.read(_BLOCK)[257:262] == b"ustar":
                    return True
    return path.suffix.lower() == SUFFIX


class PackageFile:
    """Opening it reads the index, the manifest and the envelope, and nothing else."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._members = self._list_members()
        oci.parse(_Layout, self._read("oci-layout", oci.MAX_DOCUMENT_BYTES + 1), "layout file")
        index = oci.parse(oci.Index, self._read("index.json", oci.MAX_DOCUMENT_BYTES + 1), "index")
        if [each.media_type for each in index.manifests] != [oci.MANIFEST]:
            raise oci.invalid(f"The index of {path} must list one manifest, and nothing else.")
        self.manifest = index.manifests[0]
        self.signed = Signed.read(
            oci.read_document(self.read, self.manifest, "manifest"), self.read
        )

    @property
    def blobs(self) -> dict[Digest, oci.Descriptor]:
        manifest = self.signed.manifest
        return {each.sha256: each for each in (self.manifest, manifest.config, *manifest.layers)}

    def read(self, sha256: Digest, limit: int) -> bytes:
        return self._read(_blob_name(sha256), limit)

    def chunks(self, blob: oci.Descriptor) -> Iterator[bytes]:
        """Yield a blob's bytes. Whoever receives them checks their hash."""
        offset, size = self._find(_blob_name(blob.sha256))
        if size != blob.size:
            raise oci.damaged(blob.sha256)
        return self._chunks(offset, size)

    def check(self, blob: oci.Descriptor) -> None:
        """Raise Failure unless the file holds this blob, whole."""
        for _ in _checked(blob, self.chunks(blob)):
            pass

    def _read(self, name: str, limit: int) -> bytes:
        offset, size = self._find(name)
        return b"".join(self._chunks(offset, min(size, limit)))

    def _find(self, name: str) -> tuple[int, int]:
        if name not in self._members:
            raise oci.invalid(f"{self.path} is not a whole package: it lacks {name:.25}.")
        return self._members[name]

    def _chunks(self, offset: int, size: int) -> Iterator[bytes]:
        try:
            with self.path.open("rb", buffering=0) as file:
                file.seek(offset)
                while size > 0:
                    if not (chunk := file.read(min(size, CHUNK))):
                        raise oci.invalid(f"{self.path} is cut short.")
                    size -= len(chunk)
                    yield chunk
        except OSError as problem:
            raise self._unreadable(problem) from None

    def _list_members(self) -> dict[str, tuple[int, int]]:
        """Return the offset and the size of each plain file.

        `tarfile.open` would read extended headers of any size into memory, so they are skipped.
        """
        members: dict[str, tuple[int, int]] = {}
        try:
            if self.path.exists() and not self.path.is_file():  # Opening a pipe would never end.
                raise oci.invalid(f"{self.path} is not a file.", "Give the package's own path.")
            with self.path.open("rb") as file:
                end, offset = file.seek(0, os.SEEK_END), 0
                for _ in range(_MAX_MEMBERS):
                    file.seek(offset)
                    block = file.read(_BLOCK)
                    if offset and block == bytes(_BLOCK):
                        return members
                    member = self._header(block, is_first=not offset)
                    offset += _BLOCK
                    if not 0 <= member.size <= end - offset:
                        raise oci.invalid(f"{self.path} is cut short.")
                    if member.type in (tarfile.REGTYPE, tarfile.AREGTYPE):
                        members[member.name.removeprefix("./")] = offset, member.size
                    offset += member.size + -member.size % _BLOCK
        except OSError as problem:
            raise self._unreadable(problem) from None
        raise oci.invalid(f"{self.path} holds more than {_MAX_MEMBERS} files.")

    def _header(self, block: bytes, *, is_first: bool) -> tarfile.TarInfo:
        try:
            return tarfile.TarInfo.frombuf(block, "ascii", "replace")
        except (tarfile.HeaderError, ValueError):
            if is_first:
                fix = "Give a file from `trt-agent export`. If it was compressed, unpack it first."
                raise oci.invalid(f"{self.path} is not a package.", fix) from None
            raise oci.invalid(f"{self.path} is damaged or cut short.") from None

    def _unreadable(self, problem: OSError) -> Exception:
        message = f"{self.path} can't be read: {problem.strerror or problem}."
        return oci.invalid(message, "Check its path and its mode.")


def write_package(
    file: BinaryIO,
    manifest: oci.Manifest,
    chunks: Callable[[oci.Descriptor], Iterable[bytes]],
) -> None:
    """Write a package, and check each blob's hash. The same package gives the same bytes."""

    def add(name: str, size: int, data: Iterable[bytes]) -> None:
        member = tarfile.TarInfo(name)
        member.size = size
        file.write(member.tobuf(tarfile.GNU_FORMAT))
        file.writelines(data)
        file.write(bytes(-size % _BLOCK))

    encoded = manifest.encode()
    own = oci.Descriptor.of_bytes(oci.MANIFEST, encoded)
    for name, data in (
        ("oci-layout", _Layout(image_layout_version="1.0.0").encode()),
        ("index.json", oci.Index(schema_version=2, manifests=(own,)).encode()),
        (_blob_name(own.sha256), encoded),
    ):
        add(name, len(data), [data])
    for blob in (manifest.config, *manifest.layers):
        add(_blob_name(blob.sha256), blob.size, _checked(blob, chunks(blob)))
    file.write(bytes(2 * _BLOCK))


def _checked(blob: oci.Descriptor, chunks: Iterable[bytes]) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
        yield chunk
    if digest.hexdigest() != blob.sha256:
        raise oci.damaged(blob.sha256)


def _blob_name(sha256: Digest) -> str:
    return f"blobs/sha256/{sha256}"
