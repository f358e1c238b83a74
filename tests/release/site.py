"""Keys, certificates and real servers on loopback: a registry, and a link that can be cut."""

import base64
import json
import os
import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import suppress

import httpx
import pytest

from tests.daemon.daemon import free_port, until
from tests.support.running import cli_json
from trt_agent.release.registry import Registry
from trt_agent.spec.pull import RegistryAccess, parse_channel

USER, PASSWORD = "fleet", "pass:word"

needs_registry = pytest.mark.skipif(
    not all(map(shutil.which, ("docker-registry", "skopeo", "openssl"))),
    reason="needs apt-get install docker-registry skopeo openssl",
)


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def without_onnxruntime(folder):
    """Return the environment of a process in which ONNX Runtime can't be imported."""
    (folder / "blocked").mkdir(exist_ok=True)
    (folder / "blocked/onnxruntime.py").write_text("raise ImportError('it is not installed')")
    path = [str(folder / "blocked"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(path)}


class Key:
    """Made with the commands of docs/fleet.md."""

    def __init__(self, folder, name):
        self.private, self.public = folder / f"{name}.pem", folder / f"{name}.pub.pem"
        run("openssl", "genpkey", "-algorithm", "ed25519", "-out", self.private)
        run("openssl", "pkey", "-in", self.private, "-pubout", "-out", self.public)


class RegistryServer:
    """Debian's docker-registry, with TLS from a private CA and a password."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder, self.port, self.process = folder, free_port(), None
        self.host = f"127.0.0.1:{self.port}"
        self.ca_file, self.credentials_file = folder / "ca.crt", folder / "auth.json"
        run(
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-nodes", "-subj", "/CN=registry", "-addext", "subjectAltName=IP:127.0.0.1"),
            *("-keyout", folder / "tls.pem", "-out", self.ca_file),
        )
        import bcrypt  # The GPU tests use this module too, on hosts that lack it.

        hashed = bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()
        (folder / "htpasswd").write_text(f"{USER}:{hashed}\n")
        self.allow(self.host)
        tls = {"certificate": str(self.ca_file), "key": str(folder / "tls.pem")}
        self.config = {
            "version": 0.1,
            "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
            "http": {"addr": self.host, "tls": tls},
            "auth": {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}},
        }
        self.http = httpx.Client(
            base_url=f"https://{self.host}/v2/",
            verify=ssl.create_default_context(cafile=self.ca_file),
            auth=(USER, PASSWORD),
            trust_env=False,
        )

    def allow(self, *hosts):
        login = {"auth": base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()}
        self.credentials_file.write_text(json.dumps({"auths": dict.fromkeys(hosts, login)}))

    def start(self):
        (self.folder / "config.yml").write_text(json.dumps(self.config))
        with (self.folder / "log").open("ab") as log:
            command = ["docker-registry", "serve", self.folder / "config.yml"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        until(self._answers)
        return self

    def _answers(self):
        assert self.process.poll() is None, self.log
        with suppress(httpx.TransportError):
            return self.http.get("").status_code in (200, 401)

    def close(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def downloads(self, sha256):
        """The status of each answer to a request for the blob."""
        lines = (line for line in self.log.splitlines() if f"/blobs/sha256:{sha256} HTTP" in line)
        return [int(line.split('" ')[1].split()[0]) for line in lines if '"GET ' in line]

    def stored(self, sha256):
        return self.folder / f"data/docker/registry/v2/blobs/sha256/{sha256[:2]}/{sha256}/data"

    def pull(self, name, **keys):
        """A model's `pull` key."""
        files = {"ca_file": str(self.ca_file), "credentials_file": str(self.credentials_file)}
        return {"from": f"{self.host}/{name}", **files, **keys}

    def client(self, name, **keys):
        access = {"ca_file": self.ca_file, "credentials_file": self.credentials_file} | keys
        return Registry(parse_channel(f"{self.host}/{name}"), RegistryAccess(**access))

    def try_to_publish(self, name, key, *files):
        access = ("--ca-file", self.ca_file, "--credentials-file", self.credentials_file)
        return cli_json("publish", *files, f"{self.host}/{name}", "--key", key.private, *access)

    def publish(self, name, key, *files):
        status, answer = self.try_to_publish(name, key, *files)
        assert status == 0, answer
        return answer

    def retag(self, name, digest):
        """Point a tag at a manifest that the repository has, as anyone with the password can."""
        repository, _, tag = name.partition(":")
        kind = "application/vnd.oci.image.manifest.v1+json"
        old = self.http.get(f"{repository}/manifests/{digest}", headers={"Accept": kind})
        headers = {"Content-Type": kind}
        self.http.put(
            f"{repository}/manifests/{tag}", content=old.content, headers=headers
        ).raise_for_status()

    def skopeo(self, side):
        """The flags with which skopeo reaches it, as its `src` or its `dest`."""
        return f"--{side}-cert-dir", self.folder, f"--{side}-authfile", self.credentials_file


class Proxy(socketserver.ThreadingTCPServer):
    """An HTTPS proxy to one port of loopback. It can cut or stall a link after `limit` bytes."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.url, self.port = f"http://127.0.0.1:{self.server_address[1]}", port
        self.limit, self.passed = None, 0
        self.stalls, self.stalled, self.go_on = False, threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self.go_on.set()
        self.shutdown()
        self.server_close()


class _Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        proxy, passed = self.server, 0
        assert self.rfile.readline().split()[:2] == [b"CONNECT", b"127.0.0.1:%d" % proxy.port]
        while self.rfile.readline().strip():
            pass
        with suppress(OSError), socket.create_connection(("127.0.0.1", proxy.port)) as far:
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while data := (end := select.select([self.request, far], [], [])[0][0]).recv(1 << 14):
                (self.request if end is far else far).sendall(data)
                passed, proxy.passed = passed + len(data), proxy.passed + len(data)
                if proxy.limit and passed > proxy.limit:
                    if not proxy.stalls:
                        return
                    proxy.stalled.set()
                    proxy.go_on.wait()
