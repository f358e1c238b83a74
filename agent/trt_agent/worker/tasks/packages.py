"""Verifies packages and fetches releases, so that the daemon needs no library for either."""

from trt_agent.findings import Failure, error
from trt_agent.protocol.release import (
    DownloadRequest,
    PackageVerified,
    PollRequest,
    VerifyPackageRequest,
)
from trt_agent.release import oci
from trt_agent.release.signing import load_public_keys, verify
from trt_agent.release.statement import Signed
from trt_agent.worker.channel import Channel


def verify_package(request: VerifyPackageRequest, channel: Channel) -> None:
    keys, read = load_public_keys(request.trusted_keys), oci.reading_from(request.blobs)
    signed = Signed.read(read(request.manifest, oci.MAX_DOCUMENT_BYTES + 1), read)
    channel.send(PackageVerified(verified=verify(signed, keys), manifest=request.manifest))


def poll(request: PollRequest, channel: Channel) -> None:
    from trt_agent.release.registry import Registry

    keys, registry = (
        load_public_keys(request.trusted_keys),
        Registry(request.channel, request.access),
    )
    # Asked first: if the tag moves meanwhile, the next poll sees a change and reads it again.
    digest = registry.manifest_digest()
    if digest and digest == request.known:
        return
    if (signed := registry.signed()) is None:
        message = f"Nothing has been published to {request.channel}."
        raise Failure(error("registry-refused", message, "Check `pull.from`, or publish to it."))
    channel.send(PackageVerified(verified=verify(signed, keys), manifest=digest))


def download(request: DownloadRequest, channel: Channel) -> None:
    from trt_agent.release.registry import Registry

    registry = Registry(request.channel, request.access)
    for sha256, size in request.sizes.items():
        if not (request.folder / sha256).exists():
            registry.download(sha256, size, request.folder / sha256)
