"""`export`: writes a daemon's engine, with all that proves it, as a signed package."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from trt_agent.cli.client import NO_READ_TIMEOUT, Client, with_client
from trt_agent.cli.keys import Keys, load_keys
from trt_agent.cli.output import JsonFlag, print_findings, print_json, stderr, stdout
from trt_agent.cli.transfers import progress_bar
from trt_agent.findings import Failure, Finding, error, findings_of
from trt_agent.hashing import CHUNK
from trt_agent.release import oci
from trt_agent.release.archive import write_package
from trt_agent.release.package import Contents, Package, describe_platform
from trt_agent.spec.sizes import format_size
from trt_agent.store.atomic import writing


@with_client
def export(
    model: str,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.trtpkg", readable=False)],
    keys: Keys,
    engine: Annotated[
        str | None, typer.Option(metavar="ID", help="Default: the active one.")
    ] = None,
    samples: Annotated[
        bool, typer.Option(help="Include the samples, and the tensors that are made from them.")
    ] = True,
    label: Annotated[
        str, typer.Option(metavar="TEXT", help="A name for dashboards, such as v2.1.")
    ] = "",
    *,
    client: Client,
    as_json: JsonFlag = False,
) -> None:
    """Write a daemon's engine as a signed package, which other devices take with no build."""
    from trt_agent.release.signing import key_id, sign

    signers = load_keys(keys)
    _check_output(output, keys)
    try:
        with writing(output) as file:  # Opened first, so that a wrong path costs no wait.
            stderr.print("Running the gate, to record its references.")
            body = {"engine": engine, "samples": samples, "label": label}
            answer = client.call(
                "POST", "models", model, "export", json=body, timeout=NO_READ_TIMEOUT
            )
            package = Package.model_validate(answer["package"])
            contents = Contents(packages=(package,)).encode()
            files = list(_describe_files(package, answer["sizes"]))
            manifest, envelope = sign(model, contents, files, signers)
            own = {manifest.config: contents, manifest.envelope: envelope}
            with progress_bar(output.name, sum(each.size for each in files)) as counted:
                write_package(
                    file,
                    manifest,
                    lambda blob: [own[blob]] if blob in own else counted(_fetch(client, blob)),
                )
    except OSError as problem:
        raise _unwritable(output, problem) from None
    size, signed_by = output.stat().st_size, [key_id(key.public_key()) for key in signers]
    if as_json:
        known = {"model": model, "engine": answer["engine"], "package": package.id, "label": label}
        about = {"platform": package.platform.model_dump(mode="json"), "keys": signed_by}
        print_json(
            {"file": str(output), "bytes": size, **known, **about, "findings": answer["findings"]}
        )
        return
    stdout.print(
        f"Wrote {output} ({format_size(size)}): package {package.name} of {model}, "
        f"for {describe_platform(package.platform)}. Signed by {', '.join(signed_by)}.",
        soft_wrap=True,
    )
    print_findings(map(Finding.model_validate, answer["findings"]))


def _check_output(output: Path, keys: list[Path]) -> None:
    if output.exists() and (not output.is_file() or any(map(output.samefile, keys))):
        message = f"{output} is {'the key' if output.is_file() else 'not a plain file'}."
        raise Failure(error("bad-spec", message, "Give -o the name of a file, such as net.trtpkg."))


def _describe_files(package: Package, sizes: dict[str, int]) -> Iterator[oci.Descriptor]:
    kinds = {package.spec["onnx"]: oci.MODEL, package.engine: oci.ENGINE}
    for sha256, size in sorted(sizes.items()):
        yield oci.Descriptor.of(kinds.get(sha256, oci.FILE), sha256, size)


def _fetch(client: Client, blob: oci.Descriptor) -> Iterable[bytes]:
    with client.stream("GET", "blobs", blob.sha256) as response:
        yield from response.iter_bytes(CHUNK)


def _unwritable(output: Path, problem: OSError) -> Failure:
    known = findings_of(problem)
    if known[0].code != "internal-error":
        return Failure(*known)
    message = f"{output} can't be written: {problem.strerror}."
    return Failure(error("bad-spec", message, "Give -o a file in a folder that you may write to."))
