"""`deploy FILE.trtpkg`: sends the parts of a package that the daemon asks for."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from trt_agent.cli.client import NO_READ_TIMEOUT, Client
from trt_agent.cli.transfers import Counted, progress_bar, put_blob
from trt_agent.findings import Failure, error
from trt_agent.release import oci
from trt_agent.release.archive import PackageFile

_PARALLEL = 3


def send_package(
    client: Client, path: Path, name: str | None, options: dict[str, Any]
) -> dict[str, Any]:
    """Return the build that imports the package. The daemon alone decides whether to trust it."""
    package, sent = PackageFile(path), set[str]()
    blobs = package.blobs

    def send(blob: oci.Descriptor, counted: Counted = iter) -> None:
        try:
            put_blob(client, blob.sha256, blob.size, counted(package.chunks(blob)))
        except Failure as failure:
            is_damaged = failure.findings[0].code == "hash-mismatch"
            raise oci.damaged(blob.sha256) if is_damaged else failure from None
        sent.add(blob.sha256)

    def ask(**more: Any) -> dict[str, Any]:
        body = {"manifest": package.manifest.sha256, **more}
        return client.call("POST", "imports", json=body, timeout=NO_READ_TIMEOUT)

    send(package.manifest)
    send(package.signed.manifest.envelope)
    answer = ask(dry_run=True)
    if name and name != answer["model"]:
        message = f"{path} holds the model {answer['model']}, and not {name}."
        raise Failure(error("bad-spec", message, "Leave out --name: a package's name is signed."))
    if answer["missing"] == [package.signed.manifest.config.sha256]:
        send(package.signed.manifest.config)
        answer = ask(dry_run=True)
    missing = [blobs[sha256] for sha256 in answer["missing"]]
    # A damaged file is refused even if this daemon has no need of the damaged part.
    others = [blobs[sha256] for sha256 in blobs.keys() - sent - set(answer["missing"])]
    with ThreadPoolExecutor(_PARALLEL) as pool:
        checks = pool.map(package.check, others)
        if missing:
            with progress_bar(path.name, sum(blob.size for blob in missing)) as counted:
                list(pool.map(lambda blob: send(blob, counted), missing))
        list(checks)
    if build := ask(**options)["build"]:
        return dict(build)
    message = "The daemon removed a part of the package to make room for another."
    raise Failure(error("disk-full", message, "Free some space on the device."))
