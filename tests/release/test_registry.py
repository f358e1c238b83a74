"""The registry's client, against Debian's docker-registry with TLS and a password."""

import json
import random
import shutil
from contextlib import closing

import pytest

from tests.daemon.daemon import sha256, until
from tests.release.packages import flip, made_up
from tests.release.site import PASSWORD, RegistryServer, needs_registry, run
from tests.release.test_format import refusal, take
from tests.release.token_server import TokenServer
from trt_agent.findings import Failure
from trt_agent.release import publishing
from trt_agent.release.archive import PackageFile
from trt_agent.release.signing import load_private_key, load_public_keys, verify
from trt_agent.release.statement import Release

pytestmark = needs_registry

ENGINE = random.Random(0).randbytes(1 << 20)
NOW = 1_800_000_000


def publish(client, key, path, now=NOW):
    """Return the sequence number, the bytes that were sent, and the warnings."""
    signer = load_private_key(key.private, None)
    bundle = publishing.gather([PackageFile(path)], [signer.public_key()], must_know=False)
    sent = publishing.upload(bundle, client, iter)
    sequence, notes = publishing.next_sequence(client, [signer.public_key()], now)
    publishing.announce(bundle, client, Release(tag="stable", sequence=sequence), [signer])
    return sequence, sent, [note.code for note in notes]


@pytest.fixture
def package(tmp_path, key):
    return made_up(tmp_path / "net.trtpkg", key, engine=ENGINE)


def test_sequence_numbers_rise_whatever_the_clock_says(registry, key, stranger, package):
    client = registry.client("net:stable")
    assert publish(client, key, package) == (NOW, len(ENGINE) + 10, [])
    assert publish(client, key, package) == (NOW + 1, 0, [])
    assert publish(client, key, package, now=5)[0] == NOW + 2
    assert publish(client, key, package, now=NOW + 60)[0] == NOW + 60
    # A number that an unknown key has signed must not be able to end the channel.
    publish(client, stranger, package, now=2**63 - 1)
    assert publish(client, key, package, now=NOW + 99) == (NOW + 99, 0, ["package-untrusted"])


def test_skopeo_copies_a_release_and_it_still_verifies(registry, key, package, tmp_path):
    publish(registry.client("shop/net:stable"), key, package)
    with closing(RegistryServer(tmp_path / "mirror").start()) as mirror:
        there, copy = f"docker://{mirror.host}/site/net:stable", tmp_path / "copy.trtpkg"
        source = f"docker://{registry.host}/shop/net:stable"
        run("skopeo", "copy", *registry.skopeo("src"), *mirror.skopeo("dest"), source, there)
        signed = mirror.client("site/net:stable").signed()
        run("skopeo", "copy", *mirror.skopeo("src"), there, f"oci-archive:{copy}")
    statement = verify(signed, load_public_keys([key.public])).statement
    assert statement.release == Release(tag="stable", sequence=NOW)
    assert registry.host not in statement.model_dump_json()
    assert take(copy, key) == (statement, *take(package, key)[1:])

    target = f"docker://{registry.host}/files/net:v1"
    run("skopeo", "copy", *registry.skopeo("dest"), f"oci-archive:{package}", target)
    assert registry.client("files/net:v1").signed() == PackageFile(package).signed


def test_a_cut_download_goes_on_where_it_stopped(registry, proxy, key, package, tmp_path):
    publish(registry.client("net:stable"), key, package)
    client, target = registry.client("net:stable", proxy=proxy.url), tmp_path / "engine"
    proxy.limit = 700_000
    assert "registry-unreachable" in refusal(client.download, sha256(ENGINE), len(ENGINE), target)
    assert not target.exists()
    client.download(sha256(ENGINE), len(ENGINE), target)
    assert target.read_bytes() == ENGINE
    assert len(ENGINE) < proxy.passed < 1.15 * len(ENGINE)
    until(lambda: 206 in registry.downloads(sha256(ENGINE)))


def test_a_download_is_held_to_its_signed_hash_and_size(registry, key, package, tmp_path):
    client, target = registry.client("net:stable"), tmp_path / "downloads/engine"
    publish(client, key, package)
    target.parent.mkdir()
    target.with_suffix(".part").write_bytes(bytes(4096))  # As a power cut may leave it.
    client.download(sha256(ENGINE), len(ENGINE), target)
    assert target.read_bytes() == ENGINE
    target.unlink()

    assert "package-invalid" in refusal(client.download, sha256(ENGINE), 1000, target)
    flip(registry.stored(sha256(ENGINE)), 12345)
    assert "package-invalid" in refusal(client.download, sha256(ENGINE), len(ENGINE), target)
    assert list(target.parent.iterdir()) == []


def test_the_login_the_ca_and_the_proxy_of_the_environment_apply(
    registry, proxy, tmp_path, monkeypatch
):
    (tmp_path / ".docker").mkdir()
    shutil.copy(registry.credentials_file, tmp_path / ".docker/config.json")
    for name, value in {"HOME": tmp_path, "https_proxy": proxy.url, "no_proxy": ""}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("NO_PROXY", raising=False)
    assert registry.client("net:stable", credentials_file=None).signed() is None
    assert proxy.passed


def test_a_registry_that_wants_tokens_is_answered(key, package, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    registry = RegistryServer(tmp_path / "registry")
    with closing(TokenServer(registry)) as tokens:
        registry.config["auth"] = {"token": tokens.config}
        with closing(registry.start()):
            registry.allow(f"{registry.host}/shop")  # As `skopeo login HOST/shop` writes it.
            assert publish(registry.client("shop/net:stable"), key, package)[0] == NOW
            anyone = registry.client("shop/net:stable", credentials_file=None)
            assert anyone.signed().claim().release.sequence == NOW
            assert "registry-refused" in refusal(publish, anyone, key, package)


def test_each_wrong_setting_is_named_and_no_password_is_shown(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    wrong, empty = tmp_path / "wrong.json", tmp_path / "empty.json"
    wrong.write_text(json.dumps({"auths": {registry.host: {"auth": "YTpi"}}}))
    empty.write_text("{}")

    def told(**keys):
        with pytest.raises(Failure) as caught:
            registry.client("net:stable", **keys).signed()
        return caught.value.findings[0].model_dump_json()

    assert "docker login" in told(credentials_file=None)
    (tmp_path / ".docker").mkdir()
    (tmp_path / ".docker/config.json").write_text('{"auths": ')
    assert "config.json can't be read" in told(credentials_file=None)
    assert "refuses access to net" in told(credentials_file=wrong)
    assert "holds no login for" in told(credentials_file=empty)
    assert "pull.ca_file" in told(ca_file=None)
    assert "in PEM form" in told(ca_file=empty)
    assert "It wants HTTPS" in told(plain_http=True)
    registry.close()
    assert "registry-unreachable" in told()
    assert PASSWORD not in told(proxy=f"http://me:{PASSWORD}@{registry.host}")
