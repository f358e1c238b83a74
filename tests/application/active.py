"""A state folder as the daemon leaves it for applications, and a socket that listens there."""

import hashlib
import json
import os
import socket
import sys
import time
from pathlib import Path


def oldest_python():
    """Python 3.8 if pyenv has it, and otherwise the one that runs the tests."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    return next(pyenv.glob("versions/3.8.*/bin/python"), sys.executable)


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.005)
    return value


class ActiveFolder:
    def __init__(self, root):
        self.root = root
        self.plan, self.manifest = root / "active/net.plan", root / "active/net.json"
        self.plan.parent.mkdir(parents=True)
        self._socket, self._heard = None, []

    def publish(self, number, data=None):
        data = data or b"plan %d" % number
        self.put_plan(data)
        self.put_manifest(number, data)

    def put_plan(self, data):
        self._replace(self.plan, data)

    def put_manifest(self, number, data):
        manifest = {"id": f"{number}-abcdef", "sha256": hashlib.sha256(data).hexdigest()}
        self._replace(self.manifest, json.dumps(manifest).encode())

    def listen(self):
        self.close()
        path = self.root / "traffic/socket"
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(str(path))
        self._socket.setblocking(False)

    def heard(self, **fields):
        try:
            while True:
                self._heard.append(json.loads(self._socket.recv(1 << 16)))
        except BlockingIOError:
            return [each for each in self._heard if fields.items() <= each.items()]

    def total(self, field):
        return sum(message[field] for message in self.heard())

    def close(self):
        if self._socket:
            self._socket.close()

    def _replace(self, path, data):
        (self.root / "aside").write_bytes(data)
        (self.root / "aside").replace(path)
