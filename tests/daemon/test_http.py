"""What the daemon refuses, and how."""

import socket
import ssl
import stat
import subprocess
from contextlib import closing

import httpx
import pytest

from tests.daemon.daemon import CLI, DOCS, Daemon, codes, save_model, sha256, until
from trt_agent.daemon.server import announce
from trt_agent.spec.config import Address

BLOB = sha256(b"blob")


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("idle"))
    with closing(daemon.configure(limits={"upload": "2MiB"}).start()):
        daemon.http.put(f"/v1/blobs/{BLOB}", content=b"blob").raise_for_status()
        yield daemon
        assert "Traceback" not in daemon.log


def routes(daemon):
    paths = daemon.http.get("/openapi.json").json()["paths"]
    return [(method.upper(), path) for path, methods in paths.items() for method in methods]


def first_line(daemon, head):
    """The answer to a request whose body never comes."""
    with socket.create_connection(("127.0.0.1", daemon.port), timeout=30) as connection:
        connection.sendall(f"{head}\r\nHost: here\r\n\r\n".encode())
        return connection.recv(4096).split(b"\r\n")[0].decode()


def test_only_v1_needs_the_token(idle):
    for method, path in routes(idle):
        for header in ("", "Bearer", "Bearer wrong", f"Basic {idle.token}", b"Bearer \xff"):
            answer = idle.http.request(method, path, headers={"Authorization": header})
            assert answer.status_code == (401 if path.startswith("/v1") else 200), path


def test_the_token_is_private(idle):
    assert stat.S_IMODE((idle.state / "token").stat().st_mode) == 0o600
    assert idle.token not in idle.log


def test_a_refusal_comes_before_the_body(idle):
    put, token = f"PUT /v1/blobs/{BLOB} HTTP/1.1", f"Authorization: Bearer {idle.token}"
    assert " 401 " in first_line(idle, f"{put}\r\nContent-Length: 100")
    assert " 413 " in first_line(idle, f"{put}\r\nContent-Length: {3 << 20}\r\n{token}")


def test_an_upload_that_outlasts_a_stop_is_told_why(daemon):
    daemon.start()
    head = f"PUT /v1/blobs/{BLOB} HTTP/1.1\r\nHost: here\r\nContent-Length: 4\r\n"
    with socket.create_connection(("127.0.0.1", daemon.port), timeout=30) as connection:
        connection.sendall(f"{head}Authorization: Bearer {daemon.token}\r\n\r\nbl".encode())
        until(lambda: any(path.is_file() for path in (daemon.state / "scratch").iterdir()))
        daemon.stop()
        answer = connection.makefile().read()
    assert (answer.split()[1], '"interrupted"' in answer) == ("503", True)
    assert "Traceback" not in daemon.log
    assert list((daemon.state / "scratch").iterdir()) == []


@pytest.mark.parametrize("path", [f"/v1/blobs/{BLOB}", "/v1/models/net"])
def test_a_chunked_body_is_held_to_the_limit_too(idle, path):
    answer = idle.http.put(path, content=(b" " * (1 << 20) for _ in range(3)))
    assert (answer.status_code, codes(answer.json())) == (413, ["too-large"])
    assert list((idle.state / "scratch").iterdir()) == []


def test_an_upload_is_held_to_its_hash(idle):
    answer = idle.http.put(f"/v1/blobs/{sha256(b'other')}", content=b"blob")
    assert (answer.status_code, codes(answer.json())) == (422, ["hash-mismatch"])
    assert idle.http.head(f"/v1/blobs/{sha256(b'other')}").status_code == 404
    assert idle.http.head(f"/v1/blobs/{BLOB}").status_code == 204


@pytest.mark.parametrize(
    ("keys", "status", "code"),
    [
        ({"onnx": "models/net.onnx"}, 422, "bad-spec"),
        ({"onnx": sha256(b"never sent")}, 422, "bad-spec"),
        ({"weights": {"../token": BLOB}}, 422, "bad-spec"),
        ({"weights": {"/weights.bin": BLOB}}, 422, "bad-spec"),
        ({"samples": {"a": BLOB, "a/b": BLOB}}, 422, "bad-spec"),
        ({"plugins": ["plugin.so"]}, 422, "bad-spec"),
        ({"delivery": {"probe": "true"}}, 422, "bad-spec"),
        ({"stop_units": ["camera"]}, 422, "bad-spec"),
        ({"workspace": 512}, 422, "bad-size"),
        ({"shapes": {"x": "100000x100000"}}, 413, "too-large"),
    ],
)
def test_a_spec_names_nothing_local_and_nothing_huge(idle, keys, status, code):
    answer = idle.http.put("/v1/models/net", json={"onnx": BLOB} | keys)
    assert (answer.status_code, codes(answer.json())) == (status, [code])
    assert idle.get("models")["models"] == []


@pytest.mark.parametrize(
    "body", [b"{", b"[]", b"\xff", b'{"\\ud800": 1}', b"[" * 100_000, b""], ids=len
)
@pytest.mark.parametrize("kind", ["application/json", "application/x-www-form-urlencoded"])
def test_a_broken_body_gets_findings(idle, body, kind):
    answer = idle.http.put("/v1/models/net", content=body, headers={"Content-Type": kind})
    assert answer.is_client_error
    assert codes(answer.json()) == ["bad-spec"]


@pytest.mark.parametrize("name", ["%2E%2E", "..%2Fother", ".hidden", "a%00", "a%0A", "a" * 65])
def test_a_name_stays_inside_the_store(idle, name):
    assert idle.http.put(f"/v1/models/{name}", json={"onnx": BLOB}).status_code in (404, 422)
    assert idle.http.get(f"/v1/builds/{name}/log").status_code == 404
    assert list((idle.state / "models").iterdir()) == []


def test_a_model_that_is_not_there_is_not_found_rather_than_unavailable(idle):
    assert idle.http.get("/readyz?model=net").status_code == 404


def test_every_route_is_documented(idle):
    page = (DOCS / "api.md").read_text()
    assert [route for route in routes(idle) if "`{} {}`".format(*route) not in page] == []


def test_a_second_daemon_on_the_folder_is_refused(idle):
    second = subprocess.run(
        [*CLI, "serve", "--config", idle.config], capture_output=True, text=True
    )
    assert second.returncode == 3
    assert "in use by another daemon" in second.stderr


def test_a_client_tells_a_wrong_token_from_a_missing_daemon(idle, daemon):
    (daemon.folder / "wrong").write_text("wrong")
    status, answer = idle.cli_json("status", "--token-file", daemon.folder / "wrong")
    assert (status, codes(answer)) == (2, ["unauthorized"])
    status, answer = idle.cli_json("status", "--token-file", daemon.folder / "absent")
    assert (status, codes(answer)) == (2, ["unauthorized"])
    assert "state_dir" in answer["findings"][0]["fix"]
    status, answer = daemon.cli_json("status")
    assert (status, codes(answer)) == (3, ["daemon-unreachable"])


def test_a_model_may_be_named_as_builds_are(daemon):
    model = save_model(daemon.folder / "1-abcdef.onnx")
    daemon.configure().start()
    _, build = daemon.cli_json("deploy", model)
    assert daemon.cli_json("logs", "1-abcdef")[1]["id"] == build["id"]


def test_tls(daemon):
    certificate, key = daemon.folder / "cert.pem", daemon.folder / "key.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=device"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    daemon.url = daemon.url.replace("http", "https")
    daemon.http.close()
    trust = ssl.create_default_context(cafile=certificate)
    daemon.http = httpx.Client(base_url=daemon.url, verify=trust, trust_env=False)
    daemon.configure(tls={"cert_file": "cert.pem", "key_file": "key.pem"}).start()
    status, answer = daemon.cli_json("status", "--ca-file", certificate)
    assert (status, answer["models"]) == (0, [])
    assert "--ca-file" in daemon.cli("status").stderr


@pytest.mark.parametrize(("host", "warns"), [("192.0.2.1", True), ("::", True), ("::1", False)])
def test_an_open_address_without_tls_is_warned_of(host, warns, caplog):
    announce(Address(host, 9410), tls=False)
    assert ("without TLS" in caplog.text) is warns
