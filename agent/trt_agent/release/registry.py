"""One repository of an OCI registry.

ORAS brings the credentials of `docker login`, its helpers and the token handshake. Its own
transfers have no timeout, can't resume, and hold a whole blob in memory, so they are made here.
"""

import base64
import json
import os
import re
import ssl
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urljoin

import requests
from oras.auth import get_auth_backend
from oras.provider import Registry as OrasClient

from trt_agent.findings import Failure, error
from trt_agent.hashing import CHUNK, Digest, sha256_of
from trt_agent.release import oci
from trt_agent.release.statement import Signed
from trt_agent.spec.pull import Channel, RegistryAccess

_TIMEOUT_SECONDS = 15, 120
"""To connect, and for each read."""
_DOWNLOAD_CHUNK = 1 << 16
"""The most that a broken connection loses."""
_MANIFEST_TYPES = (  # A registry answers 404 if the tag holds a type that is not asked for.
    oci.MANIFEST,
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
# Docker Hub has one name in a reference, another for its API, and a third in `docker login`'s file.
_HUB, _HUB_API, _HUB_LOGIN = "docker.io", "registry-1.docker.io", "https://index.docker.io/v1/"
_HUB_NAMES = (_HUB, _HUB_API, "index.docker.io")


class _Body:
    """A request's body that states its length, and can be sent again after a login."""

    def __init__(self, size: int, chunks: Callable[[], Iterable[bytes]]) -> None:
        self._size, self._chunks = size, chunks

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._chunks())


class Registry:
    """Every method raises Failure for what the registry or the network does wrong."""

    def __init__(self, channel: Channel, access: RegistryAccess) -> None:
        self._channel, self._access = channel, access
        host = _HUB_API if _is_docker_hub(channel) else channel.host
        self._client = OrasClient(host, access.plain_http, _certificates(access.ca_file))
        self._url = f"{self._client.prefix}://{host}/v2/{channel.repository}/"
        self._authorization: dict[str, str] = {}
        # Set on the session, so that they also apply when ORAS asks for a token.
        options: dict[str, Any] = {"timeout": _TIMEOUT_SECONDS}
        if access.proxy:
            options["proxies"] = dict.fromkeys(("http", "https"), access.proxy)
        self._client.session.request = partial(self._client.session.request, **options)

    def manifest_digest(self) -> Digest | None:
        """Return the hash that the registry gives for the tag. It is cheap, and proves nothing."""
        with self._manifest("HEAD") as response:
            digest = response.headers.get("Docker-Content-Digest", "")
        return digest[-64:] if re.fullmatch("sha256:[0-9a-f]{64}", digest) else None

    def signed(self) -> Signed | None:
        """Return the tag's manifest and envelope, or None if there is no such tag."""
        with self._manifest("GET") as response:
            if response.status_code == HTTPStatus.NOT_FOUND:
                return None
            manifest = _first_bytes(response, oci.MAX_DOCUMENT_BYTES + 1)
        return Signed.read(manifest, self.read)

    def read(self, sha256: Digest, limit: int) -> bytes:
        with self._request("GET", f"blobs/sha256:{sha256}") as response:
            return _first_bytes(response, limit)

    def download(self, sha256: Digest, size: int, target: Path) -> None:
        """Download a blob, going on from what an earlier try left. `target` is whole or absent."""
        part = target.with_suffix(".part")
        is_resumed = part.exists()
        self._append(sha256, size, part)
        if (part.stat().st_size, sha256_of(part)) == (size, sha256):
            part.replace(target)
            return
        part.unlink()
        if not is_resumed:
            raise oci.damaged(sha256)
        self.download(sha256, size, target)  # A power cut may have spoilt the earlier bytes.

    def upload(self, blob: oci.Descriptor, chunks: Callable[[], Iterable[bytes]]) -> bool:
        """Send a blob, unless the registry has it. Return True if it was sent."""
        with self._request("HEAD", f"blobs/{blob.digest}", HTTPStatus.NOT_FOUND) as response:
            if response.ok:
                return False
        with self._request("POST", "blobs/uploads/") as response:
            place = urljoin(response.url, response.headers.get("Location", ""))
        headers = {"Content-Type": "application/octet-stream"}
        body = _Body(blob.size, chunks) if blob.size else b""
        with self._request(
            "PUT", place, headers=headers, params={"digest": blob.digest}, data=body
        ):
            return True

    def tag(self, manifest: oci.Manifest) -> None:
        """Point the tag at a manifest whose blobs have been sent. Boards see it from then on."""
        path, headers = f"manifests/{self._channel.tag}", {"Content-Type": oci.MANIFEST}
        with self._request("PUT", path, headers=headers, data=manifest.encode()):
            pass

    def _append(self, sha256: Digest, size: int, part: Path) -> None:
        with part.open("ab") as file:
            if start := file.tell():
                if start >= size:
                    return
                headers = {"Range": f"bytes={start}-"}
            else:
                headers = {}
            with self._request("GET", f"blobs/sha256:{sha256}", headers=headers) as response:
                if response.status_code != HTTPStatus.PARTIAL_CONTENT:
                    file.truncate(file.seek(0))
                for chunk in response.iter_content(_DOWNLOAD_CHUNK):
                    file.write(chunk)
                    if file.tell() > size:
                        return
                if file.tell() < size:
                    raise requests.ConnectionError(f"it sent {file.tell()} of {size} bytes")
            file.flush()
            os.fsync(file.fileno())

    @contextmanager
    def _manifest(self, method: str) -> Iterator[requests.Response]:
        path, headers = f"manifests/{self._channel.tag}", {"Accept": ", ".join(_MANIFEST_TYPES)}
        with self._request(method, path, HTTPStatus.NOT_FOUND, headers=headers) as response:
            yield response

    @contextmanager
    def _request(
        self,
        method: str,
        path: str,
        expected: HTTPStatus | None = None,
        headers: dict[str, str] | None = None,
        **options: Any,
    ) -> Iterator[requests.Response]:
        """Yield a response that is a success, or has the `expected` status."""
        url = urljoin(self._url, path)

        def send() -> requests.Response:
            # An upload may be directed to another host, which must not be shown the password.
            is_ours = url.startswith(urljoin(self._url, "/"))
            sent = {"Accept-Encoding": "identity", **(headers or {})}
            sent |= self._authorization if is_ours else {}
            verify = _certificates(self._access.ca_file)
            answer: requests.Response = self._client.session.request(
                method, url, headers=sent, stream=True, verify=verify, **options
            )
            return answer

        try:
            response = send()
            if response.status_code == HTTPStatus.UNAUTHORIZED and self._log_in(response):
                response.close()
                response = send()
            with response:
                if not response.ok and response.status_code != expected:
                    raise self._refusal(response)
                yield response
        except requests.RequestException as problem:
            raise self._unreachable(problem) from None

    def _log_in(self, challenge: requests.Response) -> bool:
        """Answer the registry's challenge. Return False if there is nothing to answer it with."""
        scheme = challenge.headers.get("WWW-Authenticate", "").partition(" ")[0].lower()
        access, client = self._access, self._client
        if scheme not in ("basic", "bearer"):
            return False
        kind = "basic" if scheme == "basic" else "token"
        login = get_auth_backend(
            kind, client.session, access.plain_http, _certificates(access.ca_file)
        )
        if access.credentials_file:
            login.set_basic_auth(*_read_credentials(access.credentials_file, self._channel))
        else:
            container = client.get_container(f"{self._channel.host}/{self._channel.repository}")
            container.registry = _docker_login_key(self._channel)
            try:
                login.load_configs(container)
            except (OSError, ValueError) as problem:
                message = f"~/.docker/config.json can't be read: {problem}."
                fix = "Correct it, or name another file in `pull.credentials_file`."
                raise Failure(error("bad-spec", message, fix)) from None
        try:
            self._authorization, has_answer = login.authenticate_request(challenge, {})
        except AttributeError:  # That is how ORAS says that it has no password, or no realm.
            return False
        return bool(has_answer)

    def _refusal(self, response: requests.Response) -> Failure:
        status, host = response.status_code, self._channel.host
        said = " ".join(_first_bytes(response, 300).decode(errors="replace").split())
        evidence = [
            f"{response.request.method} {response.url.partition('?')[0]}",
            *filter(None, [said]),
        ]
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS:
            message = f"The registry {host} answered {status}."
            return Failure(error("registry-unreachable", message, "Check the registry.", evidence))
        message, fix = f"The registry {host} answered {status}.", "Check the name and its log."
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            message = f"The registry {host} refuses access to {self._channel.repository}."
            fix = (
                f"Log in with `docker login {host}`, or name a file that `skopeo login --authfile` "
                "wrote in `pull.credentials_file`."
            )
        elif status == HTTPStatus.NOT_FOUND:
            message = f"The registry {host} lacks a part of {self._channel}."
            fix = "Publish the release again."
        elif "HTTPS" in said and self._access.plain_http:
            fix = "It wants HTTPS, so remove `pull.plain_http`."
        return Failure(error("registry-refused", message, fix, evidence))

    def _unreachable(self, problem: requests.RequestException) -> Failure:
        # The text may quote a proxy's password, or the signed address of a download.
        reason = re.sub(r"(?<=//)[^/@\s]*@|\?\S*", "", str(problem))
        fix = "Check the name, the network and any proxy."
        if re.search("not yet valid|has expired", reason):
            fix = "Check this machine's clock, and the dates of the registry's certificate."
        elif "CERTIFICATE_VERIFY_FAILED" in reason:
            fix = "Name the certificate that signed the registry's in `pull.ca_file`."
        elif re.search("WRONG_VERSION_NUMBER|record layer failure", reason):
            fix = "If the registry has no TLS, set `pull.plain_http: true`."
        message = f"The connection to the registry {self._channel.host} failed."
        return Failure(error("registry-unreachable", message, fix, [reason[:400]]))


def _is_docker_hub(channel: Channel) -> bool:
    return channel.host.lower() in _HUB_NAMES


def _docker_login_key(channel: Channel) -> str:
    """Return the name under which `docker login` keeps the login for a channel's registry."""
    return _HUB_LOGIN if _is_docker_hub(channel) else channel.host


def _first_bytes(response: requests.Response, limit: int) -> bytes:
    data = bytearray()
    for chunk in response.iter_content(min(limit, CHUNK)):
        data += chunk
        if len(data) >= limit:
            break
    return bytes(data[:limit])


@cache
def _certificates(ca_file: Path | None) -> str | bool:
    """Return the certificates to trust. By default requests would ignore the system's own."""
    if ca_file is None:
        return ssl.get_default_verify_paths().cafile or True
    try:
        ssl.create_default_context(cafile=ca_file)
    except OSError as problem:
        message = f"{ca_file} can't be used: {problem.strerror}."
        fix = "Name a certificate in PEM form in `pull.ca_file`."
        raise Failure(error("bad-spec", message, fix)) from None
    return str(ca_file)


def _read_credentials(path: Path, channel: Channel) -> tuple[str, str]:
    """Return the user and the password, from a file like Docker's config.json.

    A login may be for a repository, a namespace or the whole host. The narrowest one is used.
    """
    host = _HUB if _is_docker_hub(channel) else channel.host
    place = PurePosixPath(host, channel.repository)
    names = [*map(str, (place, *place.parents)), f"https://{host}", _docker_login_key(channel)]
    fix = f"Write it with `skopeo login --authfile FILE {host}`."
    try:
        logins = json.loads(path.read_bytes())["auths"]
        login: dict[str, str] = next((logins[name] for name in names if name in logins), {})
        user, _, password = base64.b64decode(login["auth"]).decode().partition(":")
    except OSError as problem:
        message = f"{path} can't be read: {problem.strerror}."
        raise Failure(error("bad-spec", message, "Check its path and its mode.")) from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Failure(error("bad-spec", f"{path} holds no login for {host}.", fix)) from None
    return user, password
