"""The HTTP client of a daemon. It raises every problem as a Failure."""

import codecs
import getpass
import inspect
import os
import re
import ssl
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, wraps
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from trt_agent.cli.output import reporting_failures
from trt_agent.cli.shared_flags import Command, declare_flags
from trt_agent.findings import Failure, Finding, error
from trt_agent.spec.config import DEFAULT_LISTEN, DEFAULT_STATE_DIR

# httpx would load its own command line, which takes about 25 ms, and does without it if it can't.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
import httpx  # noqa: E402

URL = f"http://{DEFAULT_LISTEN}"
TOKEN_FILE = Path(DEFAULT_STATE_DIR, "token")

Url = Annotated[str, typer.Option(envvar="TRT_AGENT_URL", help="The daemon's address.")]
TokenFile = Annotated[
    Path, typer.Option(envvar="TRT_AGENT_TOKEN_FILE", readable=False, help="Holds its token.")
]
CaFile = Annotated[
    Path | None, typer.Option(envvar="TRT_AGENT_CA_FILE", help="A certificate to trust for https.")
]

NO_READ_TIMEOUT = httpx.Timeout(10, read=None)
"""For a request that is answered only once a worker, or the application's probe, has ended."""


class Unreachable(Failure):
    """No daemon answers. It may only be starting."""


class Client:
    def __init__(
        self, url: Url = URL, token_file: TokenFile = TOKEN_FILE, ca_file: CaFile = None
    ) -> None:
        """These parameters are the flags of every command that is a client."""
        self._url = url if "://" in url else f"http://{url}"
        self._token_file, self._ca_file = token_file, ca_file
        self._opened = ExitStack()

    def close(self) -> None:
        self._opened.close()

    @cached_property
    def _http(self) -> httpx.Client:
        """Made on first use, so that `deploy` can hash its model in the meantime."""
        try:
            http = httpx.Client(
                base_url=self._url,
                verify=_trust(self._url, self._ca_file),
                timeout=httpx.Timeout(120, connect=10),
                # A proxy meant for the internet would be shown the token, and not find the device.
                trust_env=False,
            )
        except (httpx.InvalidURL, ValueError) as problem:
            message = f"{self._url!r} is not a URL: {problem}"
            raise Failure(error("bad-spec", message, f"Write it as {URL}.")) from None
        return self._opened.enter_context(http)

    @property
    def has_token(self) -> bool:
        return os.access(self._token_file, os.R_OK)

    @cached_property
    def _authorization(self) -> dict[str, str]:
        fix = "Give --token-file the daemon's token: the file `token` in its state_dir, or a copy."
        try:
            token = self._token_file.read_bytes().removeprefix(codecs.BOM_UTF8).strip()
        except OSError as problem:
            self.open("/healthz")  # With no daemon there is no token either, and that is the cause.
            message = f"{self._token_file} can't be read: {problem.strerror}"
            if isinstance(problem, PermissionError):
                fix = "Use sudo, or give --token-file a copy of the daemon's token."
            raise Failure(error("unauthorized", message, fix)) from None
        if not re.fullmatch(rb"[!-~]+", token):
            raise Failure(error("unauthorized", f"{self._token_file} doesn't hold a token", fix))
        return {"Authorization": f"Bearer {token.decode()}"}

    def open(self, path: str, **params: str) -> httpx.Response:
        """Get a route that needs no token."""
        with self._translating_errors():
            return self._http.get(path, params=params)

    def call(self, method: str, *segments: str, **options: Any) -> dict[str, Any]:
        with self.stream(method, *segments, **options) as response:
            response.read()
            return self._body(response)

    def find(self, method: str, *segments: str) -> dict[str, Any] | None:
        with self._send(method, segments) as response:
            response.read()
            if response.status_code == httpx.codes.NOT_FOUND:
                return None
            self._raise_if_refused(response)
            return self._body(response) if response.content else {}

    @contextmanager
    def stream(self, method: str, *segments: str, **options: Any) -> Iterator[httpx.Response]:
        with self._send(method, segments, **options) as response:
            self._raise_if_refused(response)
            yield response

    @contextmanager
    def _send(
        self, method: str, segments: tuple[str, ...], **options: Any
    ) -> Iterator[httpx.Response]:
        path = "/v1/" + "/".join(quote(segment, safe="") for segment in segments)
        headers = self._authorization | {"X-Trt-Agent-User": _user()} | options.pop("headers", {})
        with (
            self._translating_errors(),
            self._http.stream(method, path, headers=headers, **options) as answer,
        ):
            yield answer

    def _raise_if_refused(self, response: httpx.Response) -> None:
        if not response.is_success:
            response.read()
            findings = self._body(response).get("findings")
            raise (
                Failure(*map(Finding.model_validate, findings))
                if findings
                else self._not_our_daemon(response)
            )

    def _body(self, response: httpx.Response) -> dict[str, Any]:
        try:
            return dict(response.json())
        except (ValueError, TypeError):
            raise self._not_our_daemon(response) from None

    def _not_our_daemon(self, response: httpx.Response) -> Failure:
        message = f"{self._url} answered {response.status_code}, and not as trt-agent does"
        return Unreachable(error("daemon-unreachable", message, "Check --url."))

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as problem:
            fix = "Check --url, and `systemctl status trt-agent` on the device."
            if "CERTIFICATE_VERIFY_FAILED" in str(problem):
                fix = "Give --ca-file the certificate that signed the daemon's."
            message = f"no daemon answers at {self._url}: {problem or type(problem).__name__}"
            raise Unreachable(error("daemon-unreachable", message, fix)) from None


def with_client(command: Command) -> Command:
    """Give a command its `client`, from the flags that name a daemon, and report any Failure.

    The command ends with the parameters `*, client: Client, as_json: JsonFlag = False`.
    """

    @wraps(command)
    def run(*, url: str, token_file: Path, ca_file: Path | None, **given: Any) -> None:
        with (
            reporting_failures(given["as_json"]),
            closing(Client(url, token_file, ca_file)) as client,
        ):
            command(client=client, **given)

    return declare_flags(run, inspect.signature(Client).parameters.values(), in_place_of="client")


def _user() -> str:
    """Name who runs the command, for the daemon's history."""
    try:
        name = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        name = f"uid {os.getuid()}"
    return quote(os.fsencode(f"{name}@{os.uname().nodename}"), safe="@")[:200]


def _trust(url: str, ca_file: Path | None) -> ssl.SSLContext:
    if not url.lower().startswith("https"):
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Trusts nobody, and loads nothing.
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as problem:
        message = f"{ca_file} can't be used: {problem}"
        raise Failure(error("bad-spec", message, "Give --ca-file a PEM certificate.")) from None
