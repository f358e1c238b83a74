"""Docker Hub's names. A double takes the place of the network, so no socket is opened."""

import base64
import io
import json

import pytest
import requests

from trt_agent.release.registry import Registry
from trt_agent.spec.pull import RegistryAccess, parse_channel

LOGIN = base64.b64encode(b"me:secret").decode()
DIGEST = "5" * 64
CHALLENGE = 'Bearer realm="https://auth.docker.io/token",service="registry.docker.io"'


def hub(_adapter, request, **_):
    """Answer as Docker Hub does for a private repository."""
    response, given = requests.Response(), request.headers.get("Authorization")
    response.request, response.url, response.raw = request, request.url, io.BytesIO()
    if request.url.startswith("https://auth.docker.io/token?"):
        token = "mine" if given == f"Basic {LOGIN}" else "anonymous"
        response.status_code, response.raw = 200, io.BytesIO(json.dumps({"token": token}).encode())
    elif request.url == "https://registry-1.docker.io/v2/shop/net/manifests/stable":
        response.status_code = 200 if given == "Bearer mine" else 401
        response.headers["WWW-Authenticate"] = CHALLENGE
        response.headers["Docker-Content-Digest"] = f"sha256:{DIGEST}"
    else:
        response.status_code = 404
    return response


@pytest.mark.parametrize("host", ["docker.io", "index.docker.io", "registry-1.docker.io"])
@pytest.mark.parametrize(
    ("file", "key"),
    [
        (".docker/config.json", "https://index.docker.io/v1/"),
        ("copied-from-docker.json", "https://index.docker.io/v1/"),
        ("skopeo.json", "docker.io"),
        ("skopeo.json", "docker.io/shop"),
    ],
)
def test_each_name_reaches_the_api_with_the_stored_login(host, file, key, tmp_path, monkeypatch):
    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", hub)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".docker").mkdir()
    (tmp_path / file).write_text(json.dumps({"auths": {key: {"auth": LOGIN}}}))
    named = {} if file.startswith(".docker") else {"credentials_file": tmp_path / file}
    registry = Registry(parse_channel(f"{host}/shop/net:stable"), RegistryAccess(**named))
    assert registry.manifest_digest() == DIGEST
