"""`publish`: signs packages as the next release of a channel, in an OCI registry."""

import time
from pathlib import Path
from typing import Annotated

import typer

from trt_agent.cli.keys import Keys, TrustedKeys, load_keys
from trt_agent.cli.output import JsonFlag, print_findings, print_json, reporting_failures, stdout
from trt_agent.cli.transfers import progress_bar
from trt_agent.findings import Failure, error
from trt_agent.release import oci
from trt_agent.release.archive import PackageFile
from trt_agent.release.package import describe_platform
from trt_agent.release.statement import Release
from trt_agent.spec.pull import Channel, RegistryAccess, parse_channel
from trt_agent.spec.sizes import format_size
from trt_agent.spec.validation import cause_and_fix, validate


def publish(
    files: Annotated[list[Path], typer.Argument(metavar="FILE.trtpkg...", readable=False)],
    target: Annotated[str, typer.Argument(metavar="REGISTRY/REPOSITORY:TAG")],
    keys: Keys,
    trusted_keys: TrustedKeys = None,
    plain_http: Annotated[bool, typer.Option("--plain-http", help="Use no TLS.")] = False,
    ca_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The certificate that signed the registry's."),
    ] = None,
    credentials_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", envvar="REGISTRY_AUTH_FILE", help="Default: that of `docker login`."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Publish a model's packages, one for each platform, as the next release of a channel."""
    from trt_agent.release import publishing
    from trt_agent.release.registry import Registry
    from trt_agent.release.signing import load_public_keys

    with reporting_failures(as_json):
        channel, signers = _channel(target), load_keys(keys)
        known = [*(key.public_key() for key in signers), *load_public_keys(trusted_keys or ())]
        access = {
            "plain_http": plain_http,
            "ca_file": ca_file,
            "credentials_file": credentials_file,
        }
        registry = Registry(channel, validate(RegistryAccess, access))
        bundle = publishing.gather([*map(PackageFile, files)], known, must_know=bool(trusted_keys))
        size = sum(blob.size for blob in bundle.files)
        with progress_bar(bundle.model, size) as counted:
            sent = publishing.upload(bundle, registry, counted)
        sequence, notes = publishing.next_sequence(registry, known, int(time.time()))
        release = Release(tag=channel.tag, sequence=sequence)
        manifest = publishing.announce(bundle, registry, release, signers)
    packages, findings = bundle.contents.packages, (*bundle.findings, *notes)
    if as_json:
        described = (
            {"id": p.id, **p.model_dump(mode="json", include={"label", "platform"})}
            for p in packages
        )
        print_json(
            {
                "model": bundle.model,
                "channel": str(channel),
                "sequence": sequence,
                "digest": oci.Descriptor.of_bytes(oci.MANIFEST, manifest.encode()).digest,
                "packages": list(described),
                "sent_bytes": sent,
                "findings": [finding.model_dump(mode="json") for finding in findings],
            }
        )
        return
    stdout.print(f"{channel} is now release {sequence} of {bundle.model}.", soft_wrap=True)
    for package in packages:
        stdout.print(f"  {package.name}, for {describe_platform(package.platform)}", soft_wrap=True)
    stdout.print(
        f"Sent {format_size(sent)} of {format_size(size)}."
        + " The registry had the rest." * (sent < size)
    )
    print_findings(findings)


def _channel(text: str) -> Channel:
    try:
        return parse_channel(text)
    except ValueError as problem:
        raise Failure(error("bad-spec", *cause_and_fix(problem))) from None
