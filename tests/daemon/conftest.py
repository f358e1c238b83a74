import json
import subprocess
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.daemon.daemon import Daemon, save_model
from tests.support.shared import made_once


@pytest.fixture
def daemon(tmp_path):
    """Not started."""
    with closing(Daemon(tmp_path)) as daemon:
        yield daemon
        print(daemon.log if daemon.process else "")


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return [save_model(folder / f"{seed}.onnx", seed).read_bytes() for seed in range(3)]


@dataclass(frozen=True)
class Stock:
    state: Path
    old: dict
    new: dict


@pytest.fixture(scope="session")
def stock(tmp_path_factory, models):
    """A state folder in which `net` was deployed twice: from models[0], then from models[1]."""

    def deploy_twice(folder):
        with closing(Daemon(folder).start()) as daemon:
            for data in models[:2]:
                build = daemon.deploy(data)
                assert build["state"] == "succeeded", build["findings"]
            model = daemon.model()
            daemon.stop()
        return daemon.state, model["previous"], model["active"]

    return Stock(*made_once(tmp_path_factory, deploy_twice))


class Stocked(Daemon):
    def __init__(self, folder, stock):
        super().__init__(folder)
        subprocess.run(["cp", "-a", stock.state, self.state], check=True)  # With its hard links.
        self.old, self.new = stock.old["id"], stock.new["id"]

    def pointers(self):
        model = self.model()
        return tuple(model[key] and model[key]["id"] for key in ("active", "previous"))

    def engine_file(self, engine):
        return self.state / "models/net" / engine / "engine.plan"

    def rewrite_record(self, engine, change):
        path = self.engine_file(engine).with_name("engine.json")
        record = json.loads(path.read_text())
        change(record)
        for copy in path.parent.glob("engine*.json"):
            copy.write_text(json.dumps(record))


@pytest.fixture
def stocked(tmp_path, stock):
    """Not started."""
    with closing(Stocked(tmp_path, stock)) as daemon:
        yield daemon
        print(daemon.log if daemon.process else "")
