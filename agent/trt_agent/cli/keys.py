"""The flags that name signing keys and trusted keys."""

import getpass
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trt_agent.findings import Failure, error
from trt_agent.release.statement import MAX_SIGNATURES

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

_PASSWORD = "TRT_AGENT_KEY_PASSWORD"

Keys = Annotated[
    list[Path],
    typer.Option(
        "--key", metavar="KEY.pem", readable=False, help="An Ed25519 key to sign with. Repeatable."
    ),
]
TrustedKeys = Annotated[
    list[Path] | None,
    typer.Option(
        "--trusted-key",
        metavar="PUB.pem",
        readable=False,
        help="Refuse a package that no such key has signed. Repeatable.",
    ),
]


def load_keys(paths: list[Path]) -> list["Ed25519PrivateKey"]:
    from trt_agent.release.signing import load_private_key

    if len(paths) > MAX_SIGNATURES:
        raise Failure(error("bad-key", f"At most {MAX_SIGNATURES} keys can sign.", "Give fewer."))
    return [load_private_key(path, _password) for path in paths]


def _password(path: Path) -> str:
    if password := os.environ.get(_PASSWORD):
        return password
    if not sys.stdin.isatty():
        raise Failure(
            error("bad-key", f"{path} is encrypted.", f"Put its password in {_PASSWORD}.")
        )
    return getpass.getpass(f"Password of {path}: ")
