"""A disk that is really full: a small tmpfs."""

import json
import subprocess
from contextlib import closing, suppress

import pytest

from tests.daemon.conftest import Stocked
from tests.daemon.daemon import codes, sha256


@pytest.fixture
def cramped(tmp_path, stock):
    """Only the state is on the small disk. Not started."""
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a tmpfs can't be mounted here")
    try:
        with closing(Stocked(tmp_path, stock)) as daemon:
            subprocess.run(["mv", daemon.state, disk], check=True)
            daemon.state.symlink_to(disk / "state")
            yield daemon
            print(daemon.log)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def fill(daemon):
    """Take every block that is free now, as a runaway log does."""
    filler = daemon.folder / "disk/filler"
    with suppress(OSError), filler.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 12))
    return filler


def test_a_full_disk_refuses_new_work_and_still_rolls_back(cramped, models):
    old, new = cramped.start().old, cramped.new
    cramped.healthy()
    fill(cramped)
    for refused in (
        cramped.http.put(f"/v1/blobs/{sha256(models[2])}", content=models[2]),
        cramped.http.post("/v1/models/net/builds", json={"force": True}),
    ):
        assert (refused.status_code, codes(refused.json())[0]) == (507, "disk-full")
    assert cramped.post("models/net/check")["result"] == "passed"
    for verb, engine in (("rollback", old), ("promote", new)):
        fill(cramped)
        assert cramped.post(f"models/net/{verb}", engine=engine)["active"]["id"] == engine
        assert json.loads(cramped.plan.with_suffix(".json").read_text())["id"] == engine

    filler = fill(cramped)
    with cramped.plan.open("r+b") as file:
        file.write(b"corrupt")
    cramped.once(lambda model: model["active"]["id"] == old)
    assert cramped.stop() == 0
    after = cramped.start().once(lambda model: model["ready"])
    assert (after["active"]["id"], after["hold"]["cause"]) == (old, "health")
    assert sha256(cramped.plan.read_bytes()) == after["active"]["sha256"]
    assert cramped.get("models/net/history")["events"][0]["action"] == "rollback"
    filler.unlink()
    assert cramped.deploy(models[2])["promoted"]


@pytest.mark.slow
def test_a_read_only_disk_is_named_and_the_daemon_starts_on_it(cramped):
    subprocess.run(["mount", "-o", "remount,ro", cramped.folder / "disk"], check=True)
    cramped.start().once(lambda model: model["ready"])
    refused = cramped.http.post("/v1/models/net/rollback")
    assert (refused.status_code, codes(refused.json())) == (507, ["disk-read-only"])
    assert cramped.pointers() == (cramped.new, cramped.old)
