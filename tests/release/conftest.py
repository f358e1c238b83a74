from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.daemon.daemon import Daemon, save_model
from tests.release.packages import with_engine_of
from tests.release.site import Key, Proxy, RegistryServer
from tests.support.shared import made_once


@pytest.fixture(scope="session")
def key(tmp_path_factory):
    def make_key(folder):
        return Key(folder, "lab")

    return made_once(tmp_path_factory, make_key)


@pytest.fixture(scope="session")
def stranger(tmp_path_factory):
    return Key(tmp_path_factory.mktemp("keys"), "stranger")


@dataclass(frozen=True)
class Exports:
    v1: Path
    v2: Path
    bad: Path


@pytest.fixture(scope="session")
def exports(tmp_path_factory, key):
    """Two versions of `net`, which a daemon in the lab has built and exported."""

    def export_twice(folder):
        v1, v2, bad = (folder / f"{name}.trtpkg" for name in ("v1", "v2", "bad"))
        with closing(Daemon(folder).start()) as lab:
            for seed, file in enumerate((v1, v2)):
                assert lab.deploy(save_model(folder / "net.onnx", seed).read_bytes())["promoted"]
                flags = "-o", file, "--key", key.private, "--label", file.stem
                done = lab.cli("export", "net", *flags)
                assert done.returncode == 0, done.stdout + done.stderr
        return v1, v2, with_engine_of(v1, v2, bad, key)

    return Exports(*made_once(tmp_path_factory, export_twice))


class Board(Daemon):
    """A daemon that trusts the lab's key."""

    def __init__(self, folder, key):
        self.key = key
        super().__init__(folder)

    def configure(self, **keys):
        return super().configure(**{"trusted_keys": [str(self.key.public)]} | keys)

    def runs(self):
        """The label of the package that the active engine came in."""
        active = self.model()["active"]
        return active and active["package"] and active["package"]["label"]

    def builds(self):
        return self.get("models/net/builds?limit=100")["builds"]

    def pull(self, **body):
        """Poll now. Return the status and the answer, or the finished build if there is one."""
        answer = self.http.post("/v1/models/net/pull", json=body)
        build = answer.json().get("build")
        return self.finished(build) if build else answer.json()


@pytest.fixture
def boards(tmp_path, key):
    """Call it with a name and a config, for a board that is not started."""
    with ExitStack() as stack:

        def add(name="board", **config):
            (tmp_path / name).mkdir()
            board = stack.enter_context(closing(Board(tmp_path / name, key)))
            stack.callback(lambda: print(board.log if board.process else ""))
            return board.configure(**config)

        yield add


@pytest.fixture
def registry(tmp_path):
    with closing(RegistryServer(tmp_path / "registry").start()) as registry:
        yield registry


@pytest.fixture
def proxy(registry):
    with closing(Proxy(registry.port)) as proxy:
        yield proxy
