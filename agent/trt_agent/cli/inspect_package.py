"""`inspect FILE.trtpkg`: checks a package's hashes, and describes it. It loads no engine."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from trt_agent.cli.output import print_findings, stdout
from trt_agent.cli.summary import interface_facts, print_facts
from trt_agent.findings import Finding, Frozen, info
from trt_agent.release.archive import PackageFile
from trt_agent.release.package import Contents, Package, describe_platform
from trt_agent.release.statement import Release
from trt_agent.report import Platform, Tensor
from trt_agent.spec.shapes import Profile
from trt_agent.spec.sizes import format_size


class PackageSummary(Frozen):
    id: str
    label: str
    platform: Platform
    precision: str | None
    engine_sha256: str
    engine_bytes: int
    samples: int
    """The number of the user's own files that it holds as samples."""
    spec: dict[str, object]


class PackageInspection(Frozen):
    """`platform`, `inputs`, `outputs` and `profiles` are those of the first package."""

    file: str
    kind: Literal["package"] = "package"
    bytes: int
    model: str
    release: Release | None
    keys: tuple[str, ...]
    """The ids of the keys that it claims to be signed by."""
    verified_by: str | None
    packages: tuple[PackageSummary, ...]
    platform: Platform
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    profiles: tuple[Profile, ...]
    findings: tuple[Finding, ...]
    command: tuple[str, ...]


def inspect_package(path: Path, trusted_keys: list[Path]) -> PackageInspection:
    from trt_agent.release.signing import load_public_keys, verify

    file = PackageFile(path)
    verified = verify(file.signed, load_public_keys(trusted_keys)) if trusted_keys else None
    statement = file.signed.claim()
    for blob in file.blobs.values():
        file.check(blob)
    packages = Contents.read(statement, file.read).packages
    interface = packages[0].report.interface
    assert interface
    findings = dict.fromkeys(finding for each in packages for finding in each.report.findings)
    message = "Every part has its hash. The signature was not checked."
    unchecked = info(
        "package-untrusted", message, "Name the signer's public key with --trusted-key."
    )
    return PackageInspection(
        file=str(path),
        bytes=path.stat().st_size,
        model=statement.model,
        release=statement.release,
        keys=tuple(signature.keyid for signature in file.signed.envelope.signatures),
        verified_by=verified.key if verified else None,
        packages=tuple(_summarise(package, statement.files) for package in packages),
        platform=packages[0].platform,
        **dict(interface),
        findings=(*findings, *([] if verified else [unchecked])),
        command=("trt-agent", "deploy", f"./{path}" if str(path).startswith("-") else str(path)),
    )


def print_package(result: PackageInspection) -> None:
    print_facts(_facts(result))
    print_findings(result.findings)
    stdout.print(f"\nTo deploy it:\n  {shlex.join(result.command)}", soft_wrap=True)


def _summarise(package: Package, sizes: dict[str, int]) -> PackageSummary:
    samples = package.spec.get("samples")
    return PackageSummary(
        id=package.id,
        label=package.label,
        platform=package.platform,
        precision=package.report.precision,
        engine_sha256=package.engine,
        engine_bytes=sizes.get(package.engine, 0),
        samples=len(samples) if isinstance(samples, dict) else 0,
        spec=package.spec,
    )


def _facts(result: PackageInspection) -> Iterator[tuple[str, str]]:
    yield "file", f"{result.file} ({format_size(result.bytes)})"
    yield "model", result.model
    if result.release:
        yield "release", str(result.release)
    yield (
        "signed by",
        f"{result.verified_by}, verified"
        if result.verified_by
        else f"{', '.join(result.keys)}, it claims",
    )
    for each in result.packages:
        yield "package", f"{each.label} ({each.id})" if each.label else each.id
        yield "  for", describe_platform(each.platform)
        yield "  engine", f"{format_size(each.engine_bytes)}, {each.precision}"
        yield "  samples", str(each.samples or "none")
    yield from interface_facts(result.inputs, result.outputs, result.profiles)
