"""The requests for what the daemon must not load itself: signatures and the registry."""

from pathlib import Path

from trt_agent.findings import Frozen
from trt_agent.hashing import Digest
from trt_agent.protocol.requests import Request
from trt_agent.release.statement import Verified
from trt_agent.spec.pull import ChannelName, RegistryAccess


class VerifyPackageRequest(Request):
    """Verify a package whose manifest and envelope are in `blobs`. Answered by PackageVerified."""

    manifest: Digest
    blobs: Path
    trusted_keys: tuple[Path, ...]


class PollRequest(Request):
    """Verify what a channel holds. Answered by PackageVerified, unless that is `known`."""

    channel: ChannelName
    access: RegistryAccess
    trusted_keys: tuple[Path, ...]
    known: Digest | None = None


class PackageVerified(Frozen):
    verified: Verified
    manifest: Digest | None
    """None if the registry doesn't say."""


class DownloadRequest(Request):
    """Download blobs into `folder`. Each gets its hash as its name once it is whole."""

    channel: ChannelName
    access: RegistryAccess
    sizes: dict[Digest, int]
    folder: Path
