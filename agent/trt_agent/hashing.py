"""What a file holds, and a cheap way to tell that it may have changed."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from pydantic import Field

CHUNK = 1 << 20
SHA256 = r"^[0-9a-f]{64}$"

Digest = Annotated[str, Field(pattern=SHA256)]
Signature = tuple[int, int, int, int] | None


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(CHUNK):
            digest.update(chunk)
    return digest.hexdigest()


def file_hash(path: Path) -> str:
    """Remembered for as long as the file is untouched."""
    return _remembered(path, signature(path))


@lru_cache(maxsize=1024)
def _remembered(path: Path, _version: Signature) -> str:
    return sha256_of(path)


def signature(path: Path) -> Signature:
    """Differs after any write to the file, or its replacement. None if there is no file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
