"""Takes a package whose parts arrive as blobs, over HTTP or from a registry."""

from collections.abc import Iterable
from dataclasses import dataclass

from trt_agent.daemon.builds.packaged_engine import platform_mismatch, refusal
from trt_agent.daemon.commands import Commands
from trt_agent.daemon.context import DaemonContext
from trt_agent.daemon.releases.packaged_spec import upload_of
from trt_agent.findings import Failure, error
from trt_agent.hashing import Digest, signature
from trt_agent.pipeline.preflight import QUESTION_TIME_LIMIT, open_workers
from trt_agent.protocol.release import PackageVerified, VerifyPackageRequest
from trt_agent.protocol.requests import Request
from trt_agent.release import oci
from trt_agent.release.package import Contents
from trt_agent.release.statement import Statement, Verified
from trt_agent.report import Platform
from trt_agent.runner.workers import Run
from trt_agent.spec.model import ModelSpec
from trt_agent.spec.sizes import format_size
from trt_agent.store.records import ImportedPackage

_WAIT_SECONDS = 0.2


@dataclass(frozen=True)
class Needs:
    """What this device needs of a verified package."""

    package: ImportedPackage | None
    """None until the list of contents is here."""
    blobs: set[Digest]


class Importer:
    def __init__(self, context: DaemonContext, commands: Commands) -> None:
        self._context, self._commands = context, commands
        self._last: tuple[object, Verified] | None = None
        """A client asks several times about one package, and a worker is slow to start."""

    def verify(self, manifest: Digest) -> Verified:
        """Check the signature of a package whose manifest and envelope have been uploaded."""
        context, asked, last = self._context, (manifest, self.trust()), self._last
        if last and last[0] == asked:
            return last[1]
        request = VerifyPackageRequest(
            manifest=manifest,
            blobs=context.store.layout.blobs,
            trusted_keys=context.config.trusted_keys,
        )
        verified = self.run("signature", request).answer(PackageVerified).verified
        self._last = asked, verified
        return verified

    def needs(self, verified: Verified) -> Needs:
        """Choose the package for this platform. Raises Failure before anything large is fetched."""
        context, statement = self._context, verified.statement
        self._commands.refuse_if_in_config(statement.model)
        if not context.store.blobs.intact([statement.contents.sha256]):
            oci.refuse_if_too_large("list of contents", statement.contents.size)
            return Needs(None, {statement.contents.sha256})
        contents = Contents.read(statement, oci.reading_from(context.store.layout.blobs))
        here = self.platform()
        package = ImportedPackage(
            **dict(contents.nearest(here)), key=verified.key, release=statement.release
        )
        if (mismatch := platform_mismatch(package, here)) and not context.config.entry(
            statement.model
        ).allow_build:
            raise refusal([mismatch])
        blobs = needed_blobs(package, here)
        self._check_sizes(statement, blobs)
        return Needs(package, blobs)

    def missing(self, needs: Needs) -> list[Digest]:
        """Return the blobs that aren't here, and keep the others from being collected."""
        blobs, engine = self._context.store.blobs, needs.package and needs.package.engine
        # Claiming an engine would change the time of the file that the application reads.
        return [
            sha256
            for sha256 in sorted(needs.blobs)
            if not (blobs.path(sha256).exists() if sha256 == engine else blobs.claim(sha256))
        ]

    def platform(self) -> Platform:
        """Return the device's platform. After a start, a build may be the one that finds it out."""
        context, monitor = self._context, self._context.platform
        if monitor.is_outdated():
            context.identify_platform()
        while not any(monitor.current) and not context.stopping.wait(_WAIT_SECONDS):
            context.identify_platform()
        platform, findings = monitor.current
        if platform is None:
            raise Failure(*findings or [error("interrupted", "The daemon was stopped.")])
        return platform

    def trust(self) -> object:
        """Return a value that changes when the trusted keys do."""
        keys = self._context.config.trusted_keys
        if not keys:
            message = "This device trusts no key, so it takes no package."
            fix = (
                "Add the signer's public key to `trusted_keys` in the device's config, and reload."
            )
            raise Failure(error("package-untrusted", message, fix))
        return [(path, signature(path)) for path in keys]

    def run(self, phase: str, request: Request, time_limit: float = QUESTION_TIME_LIMIT) -> Run:
        """Run a worker. It loads no model, so it doesn't wait for a build or a health check."""
        context = self._context
        with context.liveness.allowing(time_limit):
            workers = open_workers(ModelSpec(), context.job(context.stopping), time_limit)
            run = workers.run(phase, request)
        if run.failure:
            raise Failure(*run.failure)
        return run

    def _check_sizes(self, statement: Statement, blobs: Iterable[Digest]) -> None:
        if unsigned := sorted(set(blobs) - statement.files.keys()):
            raise oci.invalid(f"The package names a file that is not signed: {unsigned[0][:12]}.")
        sizes, limits = [statement.files[sha256] for sha256 in blobs], self._context.config.limits
        for what, size, key, limit in (
            ("A file of the package", max(sizes), "upload", limits.upload),
            ("The package", sum(sizes), "package", limits.package),
        ):
            if size > limit:
                message = f"{what} is {format_size(size)}, and the limit is {format_size(limit)}."
                raise Failure(error("too-large", message, f"Raise limits.{key} on the device."))


def needed_blobs(package: ImportedPackage, here: Platform) -> set[Digest]:
    """A device that must build has no use for the engine and its references."""
    source = upload_of(package).blobs | set(filter(None, [package.calibration_cache]))
    return source if package.differences(here) else source | package.engine_files
