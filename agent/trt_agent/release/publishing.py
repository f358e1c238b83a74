"""Makes one release out of the packages of a model, and puts it in a channel."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from trt_agent.findings import Failure, Finding, error, warning
from trt_agent.release import oci
from trt_agent.release.archive import PackageFile
from trt_agent.release.package import MAX_PLATFORMS, Contents, Package, describe_platform
from trt_agent.release.registry import Registry
from trt_agent.release.signing import find_signer, key_id, sign, verify
from trt_agent.release.statement import Release

_MAX_LEAD_SECONDS = 24 * 3600
"""How far ahead of the clock a sequence number may be, if nobody known has signed it."""


@dataclass(frozen=True)
class Bundle:
    """Packages of one model, whose every part has been checked."""

    model: str
    contents: Contents
    files: dict[oci.Descriptor, PackageFile]
    findings: tuple[Finding, ...]


def gather(
    files: Sequence[PackageFile], known: Sequence[Ed25519PublicKey], *, must_know: bool
) -> Bundle:
    """Check the files. One that a key outside `known` has signed is refused only if `must_know`."""
    packages: list[tuple[Package, PackageFile]] = []
    models, findings = dict[str, PackageFile](), list[Finding]()
    for file in files:
        claimed = {signature.keyid for signature in file.signed.envelope.signatures}
        if must_know or claimed & set(map(key_id, known)):
            statement = verify(file.signed, known).statement
        else:
            statement = file.signed.claim()
            message = f"Another key has signed {file.path}, so only its hashes were checked."
            findings.append(
                warning("package-untrusted", message, "Name that key with --trusted-key.")
            )
        models.setdefault(statement.model, file)
        packages += [(each, file) for each in Contents.read(statement, file.read).packages]
    if len(models) > 1:
        named = " and ".join(f"{file.path} holds {model}" for model, file in models.items())
        raise Failure(error("conflict", f"{named}.", "Publish each model to its own repository."))
    _refuse_twins(packages)
    blobs = {blob.sha256: (blob, file) for file in files for blob in file.signed.manifest.files}
    for file in files:
        for blob in file.signed.manifest.files:
            file.check(blob)
    contents = Contents(packages=tuple(package for package, _ in packages))
    return Bundle(next(iter(models)), contents, dict(blobs.values()), tuple(findings))


def upload(
    bundle: Bundle, registry: Registry, counted: Callable[[Iterable[bytes]], Iterator[bytes]]
) -> int:
    """Send the files that the registry lacks. Return their size."""

    def chunks(blob: oci.Descriptor) -> Iterator[bytes]:
        return counted(bundle.files[blob].chunks(blob))

    return sum(blob.size for blob in bundle.files if registry.upload(blob, partial(chunks, blob)))


def next_sequence(
    registry: Registry, known: Sequence[Ed25519PublicKey], now: int
) -> tuple[int, tuple[Finding, ...]]:
    """Return the larger of the tag's last sequence number plus one, and the time.

    Whoever can write to the registry could otherwise have us sign a number that ends the channel.
    """
    try:
        last = registry.signed()
        release = last.claim().release if last else None
    except Failure as failure:
        if not failure.findings[0].code.startswith("package-"):
            raise
        message = "The tag held something that is not a release, and that has been replaced."
        return now, (warning("package-invalid", message, evidence=[failure.findings[0].message]),)
    if not last or not release:
        return now, ()
    if release.sequence > now + _MAX_LEAD_SECONDS and not find_signer(last, known):
        message = (
            f"The last release, {release}, is ahead of this clock, and an unknown key signed it."
        )
        fix = "If devices took it, publish again with --trusted-key, or correct this clock."
        return now, (warning("package-untrusted", message, fix),)
    return max(release.sequence + 1, now), ()


def announce(
    bundle: Bundle, registry: Registry, release: Release, keys: Sequence[Ed25519PrivateKey]
) -> oci.Manifest:
    """Sign the release and move the tag to it. Until its last request, boards see no change."""
    contents = bundle.contents.encode()
    manifest, envelope = sign(bundle.model, contents, bundle.files, keys, release)
    registry.upload(manifest.config, lambda: [contents])
    registry.upload(manifest.envelope, lambda: [envelope])
    registry.tag(manifest)
    return manifest


def _refuse_twins(packages: Sequence[tuple[Package, PackageFile]]) -> None:
    """Refuse two packages that a board could not choose between."""
    if len(packages) > MAX_PLATFORMS:
        message = f"A release takes at most {MAX_PLATFORMS} packages."
        raise Failure(error("too-large", message, "Publish the others to another tag."))
    for (one, first), (other, second) in combinations(packages, 2):
        if not one.differences(other.platform):
            message = (
                f"{first.path} and {second.path} are both for {describe_platform(one.platform)}."
            )
            raise Failure(error("conflict", message, "Give one package for each platform."))
