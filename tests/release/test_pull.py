"""A daemon that pulls from a real registry, with what can go wrong on the way."""

import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest

from tests.daemon.daemon import codes, save_model, sha256, until
from tests.daemon.test_full_disk import fill
from tests.release.packages import changed, flip, for_platform, package_in
from tests.release.site import needs_registry
from tests.release.test_import import deployed, exported
from trt_agent.release.archive import PackageFile

pytestmark = [needs_registry, pytest.mark.slow, pytest.mark.timeout(1800)]

CHANNEL = "shop/net:stable"


@pytest.fixture
def board(boards, registry, proxy, exports, key):
    """It runs v1. Its window is shut, so it polls only when it is asked to."""
    registry.publish(CHANNEL, key, exports.v1)
    pull = registry.pull(CHANNEL, proxy=proxy.url, window=window(hours_from_now=6), every="2s")
    board = boards(allow_build=False, models={"net": {"pull": pull}}).start()
    assert board.pull()["promoted"]
    return board


@pytest.fixture
def large(exports, key, tmp_path):
    """v2, with 2 MiB more in its ONNX. Return the file, and the hash of that part."""
    model = onnx.load(save_model(tmp_path / "large.onnx", seed=1))
    model.doc_string = random.Random(0).randbytes(1 << 20).hex()
    data, package = model.SerializeToString(), package_in(exports.v2)
    spec = package.spec | {"onnx": sha256(data)}
    return changed(exports.v2, tmp_path / "large.trtpkg", key, data, spec=spec), sha256(data)


def window(hours_from_now):
    hour = time.localtime().tm_hour + hours_from_now
    return f"{hour % 24}:00-{(hour + 3) % 24}:00"


def open_window(board):
    board.keys["models"]["net"]["pull"]["window"] = window(hours_from_now=-1)
    board.reload(**board.keys)


def assert_runs(board, file):
    assert sha256(board.plan.read_bytes()) == package_in(file).engine
    assert board.model()["ready"]


def test_a_board_keeps_to_its_window(board, registry, exports, key):
    registry.publish(CHANNEL, key, exports.v2)
    asked = registry.log.count("/manifests/stable")
    time.sleep(6)
    assert (registry.log.count("/manifests/stable"), board.runs()) == (asked, "v1")
    open_window(board)
    until(lambda: board.runs() == "v2")
    assert board.get("models/net/history")["events"][0]["by"] == "pull"


def test_a_replay_another_channel_and_an_unknown_key_are_refused(
    board, registry, exports, key, stranger
):
    old = registry.publish(CHANNEL, key, exports.v1)
    new = registry.publish(CHANNEL, key, exports.v2)
    assert board.pull()["promoted"]
    canary = registry.publish("shop/net:canary", key, exports.v1)

    for release in (old, canary):
        registry.retag(CHANNEL, release["digest"])
        assert codes(board.pull(again=True)) == ["release-refused"]
    registry.publish(CHANNEL, stranger, exports.v1)
    assert codes(board.pull()) == ["package-untrusted"]
    assert "package-untrusted" in codes(board.model())
    assert board.metric("pull_failure_info", code="package-untrusted") == 1

    registry.retag(CHANNEL, old["digest"])
    for lost in ("nothing", "channels.json"):
        board.stop()
        (board.state / "models/net" / lost).unlink(missing_ok=True)
        assert codes(board.start().pull()) == ["release-refused"]
    registry.retag(CHANNEL, new["digest"])
    assert board.pull()["build"] is None
    assert (board.metric("pull_success"), len(board.builds())) == (1, 2)
    assert_runs(board, exports.v2)


def test_a_changed_bit_in_any_part_of_a_release_is_refused(board, registry, exports, key):
    registry.publish(CHANNEL, key, exports.v2)
    manifest, had = registry.client(CHANNEL).signed().manifest, PackageFile(exports.v1).blobs
    parts = [blob for blob in (manifest.config, *manifest.layers) if blob.sha256 not in had]
    assert len(parts) >= 5
    for blob in parts:
        board.reload(**board.keys)  # It forgets the last answer, and reads the envelope again.
        for folder in ("blobs", "downloads/net"):
            (board.state / folder / blob.sha256).unlink(missing_ok=True)
        flip(registry.stored(blob.sha256), blob.size // 2)
        assert codes(board.pull()) == ["package-invalid"]
        assert_runs(board, exports.v1)
        flip(registry.stored(blob.sha256), blob.size // 2)
    assert board.pull()["promoted"]


def test_what_failed_or_was_rolled_back_waits_to_be_published_again(board, registry, exports, key):
    def stays_on_v1():
        count = len(board.builds())
        board.stop()
        board.start().healthy()
        assert board.pull()["build"] is None
        assert (board.runs(), len(board.builds())) == ("v1", count)
        assert board.metric("release_up_to_date") == 0

    registry.publish(CHANNEL, key, exports.bad)
    assert board.pull()["state"] == "failed"
    stays_on_v1()
    registry.publish(CHANNEL, key, exports.v2)
    assert board.pull()["promoted"]
    board.post("models/net/rollback")
    stays_on_v1()
    sequence = registry.publish(CHANNEL, key, exports.v2)["sequence"]
    assert board.pull()["promoted"]
    assert board.metric("release_info", label="v2", channel="stable", release=str(sequence)) == 1


def test_a_cut_download_goes_on_after_a_restart(board, registry, proxy, large, exports, key):
    registry.publish(CHANNEL, key, large[0])
    proxy.limit = 1_500_000
    assert codes(board.pull()) == ["registry-unreachable"]
    assert_runs(board, exports.v1)
    board.kill()
    assert board.start().pull()["promoted"]
    assert registry.downloads(large[1])[-1] == 206


def test_a_command_during_a_download_wins(board, registry, proxy, large, exports, key):
    registry.publish(CHANNEL, key, large[0])
    proxy.limit, proxy.stalls = 1_000_000, True
    with ThreadPoolExecutor() as pool:
        pulling = pool.submit(board.pull)
        assert proxy.stalled.wait(120)
        board.post("models/net/promote")
        proxy.go_on.set()
        assert pulling.result()["build"] is None
    assert "release-refused" in codes(board.model())
    assert_runs(board, exports.v1)
    status, build = board.cli_json("pull", "net", "--again")
    assert (status, build["changed"], board.runs()) == (0, True, "v2")


def test_a_board_fetches_only_its_own_platforms_package(board, registry, exports, key, tmp_path):
    foreign = for_platform(exports.v2, tmp_path / "foreign.trtpkg", key, sm_count=16)
    foreign = changed(foreign, tmp_path / "agx.trtpkg", key, b"agx", engine=sha256(b"agx"))
    registry.publish(CHANNEL, key, foreign)
    assert codes(board.pull()) == ["build-forbidden", "platform-mismatch"]
    registry.publish(CHANNEL, key, foreign, exports.v2)
    assert board.pull()["action"] == "imported"
    assert registry.downloads(sha256(b"agx")) == []


def test_after_an_upgrade_a_board_takes_the_releases_other_package(
    board, boards, registry, classic, exports, key, tmp_path
):
    """A change of backend stands for a new JetPack."""
    classic()
    lab, upgraded = boards("lab", backend="tensorrt").start(), tmp_path / "upgraded.trtpkg"
    deployed(lab, save_model(tmp_path / "net.onnx"))
    exported(lab, upgraded)
    registry.publish(CHANNEL, key, exports.v1, upgraded)
    assert board.pull()["action"] == "reused"
    board.stop()
    board.configure(**board.keys, backend="tensorrt").start()
    assert board.pull()["action"] == "imported"
    assert_runs(board, upgraded)
    assert board.pull()["build"] is None


def test_a_damaged_engine_is_fetched_again_where_building_is_forbidden(board, exports):
    flip(board.plan, 100)
    board.once(lambda model: model["failure"])
    assert board.pull()["promoted"]
    assert_runs(board, exports.v1)


def test_a_full_disk_keeps_the_active_engine(board, registry, large, exports, key):
    disk = board.folder / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", disk]).returncode:
        pytest.skip("a tmpfs can't be mounted here")
    try:
        board.stop()
        subprocess.run(["mv", board.state, disk], check=True)
        board.state.symlink_to(disk / "state")
        board.start().healthy()
        registry.publish(CHANNEL, key, large[0])
        filler = fill(board)
        for free in (0, 65 << 20):  # Too little for a record, and then for the download.
            os.truncate(filler, filler.stat().st_size - free)
            assert codes(board.pull()) == ["disk-full"]
            assert codes(board.cli_json("deploy", large[0])[1]) == ["disk-full"]
            assert_runs(board, exports.v1)
        filler.unlink()
        assert board.pull()["promoted"]
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize(
    "step",
    [
        "poll",
        "noticed",
        "downloading",
        "downloaded",
        "stored",
        "queued",
        "desired",
        "verify",
        "store",
        "live",
    ],
)
def test_a_kill_at_any_step_leaves_a_whole_engine_and_the_release_still_arrives(
    step, board, registry, large, exports, key
):
    package, state = package_in(large[0]), board.state

    def changes(name):
        before = (state / "models/net" / name).read_text()
        return lambda: (state / "models/net" / name).read_text() != before

    def reaches(phase):
        return lambda: any(f"== {phase}" in log.read_text() for log in state.glob("builds/2-*/log"))

    marks = {
        "poll": board.workers,
        "noticed": changes("channels.json"),
        "downloading": lambda: any(state.glob("downloads/net/*.part")),
        "downloaded": (state / "downloads/net" / large[1]).exists,
        "stored": (state / "blobs" / package.engine).exists,
        "queued": lambda: any(state.glob("builds/2-*")),
        "desired": changes("state.json"),
        "verify": reaches("verify"),
        "store": reaches("store"),
        "live": lambda: sha256(board.plan.read_bytes()) == package.engine,
    }
    registry.publish(CHANNEL, key, large[0])
    with ThreadPoolExecutor() as pool:
        pulling = pool.submit(board.pull)
        # A mark that was too brief to be seen is followed by the last one.
        while not (marks[step]() or marks["live"]() or pulling.done()):
            time.sleep(0.002)
        board.kill()
    assert sha256(board.plan.read_bytes()) in {package_in(exports.v1).engine, package.engine}
    board.start().post("models/net/pull")
    board.once(lambda model: model["state"] == "healthy" and board.runs() == "v2")
    assert_runs(board, large[0])
    assert board.metric("release_up_to_date") == 1
