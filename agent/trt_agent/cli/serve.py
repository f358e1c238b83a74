"""`serve` and `check-config`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from trt_agent.cli.output import JsonFlag, print_findings, print_json, reporting_failures, stdout
from trt_agent.daemon.process import become_daemon
from trt_agent.findings import Failure, Finding, warning, with_severity
from trt_agent.spec.config import Config
from trt_agent.spec.config_file import load_config


def serve(config: Annotated[Path, typer.Option(metavar="FILE", help="The config file.")]) -> None:
    """Run the daemon: build, watch and serve the models of a config file."""
    become_daemon(config)


def check_config(file: Path, as_json: JsonFlag = False) -> None:
    """Check a config file. With --json, print it resolved, with sizes in bytes."""
    with reporting_failures(as_json):
        config = load_config(file)
    notes = (note for entry in config.models.values() for note in entry.delivery.notes)
    findings = [*_missing_files(config), *_bad_keys(config), *dict.fromkeys(notes)]
    if as_json:
        resolved = config.model_dump(mode="json", by_alias=True, context={"plain_bytes": True})
        print_json(resolved | {"findings": [f.model_dump(mode="json") for f in findings]})
    else:
        stdout.print(f"{file} is valid. Models: {', '.join(config.models) or 'none'}.")
        print_findings(findings)


def _bad_keys(config: Config) -> Iterator[Finding]:
    from trt_agent.release.signing import load_public_keys

    for path in config.trusted_keys:
        try:
            load_public_keys([path])
        except Failure as failure:
            yield from (with_severity(finding, "warning") for finding in failure.findings)


def _missing_files(config: Config) -> list[Finding]:
    """These are only warnings, because a config is often checked before its models are copied."""
    named = {
        f"models.{name}": (
            entry.onnx,
            entry.reference,
            entry.calibration_cache,
            *entry.samples,
            *entry.calibrate,
            *entry.plugins,
            *((entry.pull.ca_file, entry.pull.credentials_file) if entry.pull else ()),
        )
        for name, entry in config.models.items()
    }
    tls = {"tls": (config.tls.cert_file, config.tls.key_file)} if config.tls else {}
    return [
        warning("bad-spec", f"{key}: {path} is not there", "Copy it, or correct the path.")
        for key, paths in (*tls.items(), *named.items())
        for path in paths
        if path and not os.access(path, os.F_OK)
    ]
