"""`export` and `deploy FILE.trtpkg`, between real daemons."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.daemon.daemon import codes, save_model, sha256, until
from tests.release.packages import blobs_in, changed, flip, for_platform, package_in
from tests.support import models
from tests.support.running import cli_json

slow = pytest.mark.slow


def deployed(board, *arguments):
    status, build = board.cli_json("deploy", *arguments)
    assert status == 0, build
    return board.get(f"builds/{build['id']}")


def refused(board, *arguments):
    status, answer = board.cli_json("deploy", *arguments)
    assert status != 0
    return codes(answer)


def exported(lab, path, *flags):
    status, answer = lab.cli_json("export", "net", "-o", path, "--key", lab.key.private, *flags)
    assert status == 0, answer
    return answer


def phases(board, build):
    log = board.http.get(f"/v1/builds/{build['id']}/log").text
    return {line[3:] for line in log.splitlines() if line.startswith("== ")}


def damaged_copies(source, folder):
    """Yield a copy of the package for each of its parts, with one bit of that part changed."""
    with tarfile.open(source) as tar:
        for member in tar:
            copy = shutil.copy(source, folder / "damaged.trtpkg")
            yield flip(copy, member.offset_data + member.size // 2)


def test_a_board_proves_a_package_with_no_build_and_refuses_a_strangers(
    boards, exports, stranger, tmp_path
):
    board = boards(allow_build=False).start()
    build = deployed(board, exports.v1)
    report = build["report"]
    assert (build["action"], build["promoted"], report["status"]) == ("imported", True, "verified")
    assert (report["reference"], report["attempts"]) == ("onnxruntime", [])
    assert "engine-imported" in codes(report)
    assert not phases(board, build) & {"build", "reference"}
    assert sha256(board.plan.read_bytes()) == package_in(exports.v1).engine
    assert (board.model()["state"], board.metric("health_checks_total", result="passed")) == (
        "healthy",
        1,
    )

    theirs = changed(exports.v2, tmp_path / "theirs.trtpkg", stranger)
    assert refused(board, theirs) == ["package-untrusted"]
    assert not (board.state / "blobs" / package_in(theirs).engine).exists()
    assert (board.runs(), len(board.builds())) == ("v1", 1)
    maps = Path(f"/proc/{board.process.pid}/maps").read_text()
    assert not [name for name in ("cryptography", "numpy", "onnxruntime") if name in maps]


@slow
def test_a_changed_bit_in_any_part_leaves_the_active_engine(boards, exports, tmp_path):
    board = boards().start()
    deployed(board, exports.v1)
    found = [refused(board, copy) for copy in damaged_copies(exports.v2, tmp_path)]
    assert len(found) >= 8
    assert found == [["package-invalid"]] * len(found)
    assert (board.runs(), len(board.builds())) == ("v1", 1)
    assert deployed(board, exports.v2)["promoted"]


@slow
def test_what_a_package_may_not_do_or_be_given_is_refused(boards, exports, key, tmp_path):
    board = boards(trusted_keys=[]).start()
    assert refused(board, exports.v1) == ["package-untrusted"]
    board.reload(limits={"package": "2KiB"})
    assert refused(board, exports.v1) == ["too-large"]
    board.reload()
    spec, copy = package_in(exports.v1).spec, tmp_path / "copy.trtpkg"
    for fields in ({"spec": spec | {"plugins": ["lib.so"]}}, {"engine": sha256(b"not signed")}):
        assert refused(board, changed(exports.v1, copy, key, **fields)) == ["package-invalid"]
    for flags in (["--name", "other"], ["--fp16"]):
        assert refused(board, exports.v1, *flags) == ["bad-spec"]
    assert board.get("models")["models"] == []


@slow
def test_another_platforms_package_is_built_unless_that_is_forbidden(
    boards, exports, key, tmp_path
):
    foreign = for_platform(exports.v1, tmp_path / "foreign.trtpkg", key, sm_count=16)
    foreign = changed(foreign, foreign, key, b"other", engine=sha256(b"other"))
    board = boards(allow_build=False).start()
    assert refused(board, foreign) == ["build-forbidden", "platform-mismatch"]
    assert refused(board, save_model(tmp_path / "net.onnx")) == ["build-forbidden"]

    board.reload()
    build = deployed(board, foreign)
    assert (build["action"], build["promoted"], board.runs()) == ("built", True, "v1")
    (why,) = (f for f in build["report"]["findings"] if f["code"] == "platform-mismatch")
    assert "its number of SMs is 16" in why["message"]
    # Such a board can export what it has built, for others like it.
    assert exported(board, tmp_path / "own.trtpkg")["platform"]["sm_count"] is None


@slow
def test_holds_delivery_and_rollback_apply_to_a_package(boards, exports, tmp_path):
    works = tmp_path / "works"
    works.touch()
    delivery = {"probe": ["test", "-e", str(works)], "probe_for": "1s", "restart_unit": "app"}
    board = boards(allow_build=False, models={"net": {"delivery": delivery}}).start()
    deployed(board, exports.v1)
    assert any(call.startswith("restart app") for call in board.systemctl)
    assert not deployed(board, exports.v2, "--no-promote")["promoted"]
    board.stop()
    assert (board.start().healthy()["held"], board.runs()) == (True, "v1")

    works.unlink()
    assert "delivery-failed" in refused(board, exports.v2)
    assert board.runs() == "v1"
    works.touch()
    assert deployed(board, exports.v2)["action"] == "reused"
    assert board.post("models/net/rollback")["active"]["package"]["label"] == "v1"
    assert board.post("models/net/check")["result"] == "passed"


@slow
def test_a_boards_config_may_add_checks_and_can_not_change_the_engine(boards, exports):
    keys = {"min_agreement": 0.9, "task": "embed", "precision": "fp16", "value": {"x": 2}}
    board = boards(allow_build=False, models={"net": keys}).start()
    report = deployed(board, exports.v1)["report"]
    assert (report["status"], report["precision"]) == ("verified", "fp32")
    assert (report["accuracy"]["task"], report["accuracy"]["agreement"]) == (
        "embed",
        pytest.approx(1),
    )

    board.reload(allow_build=False, models={"net": keys | {"min_agreement": 0.95}})
    again = board.finished(until(lambda: board.builds()[:-1])[0])
    assert (again["state"], again["action"], again["engine"]) == (
        "succeeded",
        "imported",
        board.builds()[-1]["engine"],
    )


@slow
def test_photos_travel_with_a_package_unless_they_are_left_out(boards, key, tmp_path):
    photos = tmp_path / "private-photos"
    photos.mkdir()
    for seed in range(3):
        pixels = np.random.default_rng(seed).integers(0, 256, (40, 60, 3), np.uint8)
        Image.fromarray(pixels).save(photos / f"{seed}.png")
    onnx = models.save(models.classifier(), tmp_path / "net.onnx")
    keys = {"onnx": str(onnx), "samples": str(photos), "precision": "fp16"}
    keys["shapes"] = {"x": "1x3x16x16,2x3x16x16,4x3x16x16"}
    lab, board = boards("lab", models={"net": keys}).start(), boards(allow_build=False).start()
    built = lab.healthy()["report"]
    whole, bare = tmp_path / "whole.trtpkg", tmp_path / "bare.trtpkg"

    assert "cpu-backend" in codes(built)
    assert codes(exported(lab, whole)) == []
    report = deployed(board, whole)["report"]
    assert (report["inputs"], report["accuracy"]["samples"]) == ("real", 3)
    assert report["accuracy"]["agreement"] == pytest.approx(built["accuracy"]["agreement"])
    assert report["shapes"] == built["shapes"]
    assert str(tmp_path).encode() not in whole.read_bytes()

    assert codes(exported(lab, bare, "--no-samples")) == ["weak-reference"]
    assert b"PNG" not in bare.read_bytes()
    assert b".png" not in bare.read_bytes()
    # Its references are those of a lab that never had the photos.
    lab.reload(models={"net": keys | {"samples": []}})
    lab.once(lambda model: model["report"]["inputs"] == "generated" and model["ready"])
    exported(lab, whole)
    assert package_in(bare).references == package_in(whole).references
    report = deployed(board, bare)["report"]
    assert report["inputs"] == "generated"
    assert "weak-reference" in codes(report)


@slow
def test_a_package_holds_weights_and_the_timing_cache_and_is_the_same_each_time(
    boards, classic, key, tmp_path
):
    classic()
    lab, board = (boards(name, backend="tensorrt").start() for name in ("lab", "board"))
    onnx, file = save_model(tmp_path / "net.onnx", external=True), tmp_path / "net.trtpkg"
    deployed(lab, onnx)
    exported(lab, file)
    exported(lab, tmp_path / "again.trtpkg")
    assert file.read_bytes() == (tmp_path / "again.trtpkg").read_bytes()
    package = package_in(file)
    assert package.platform.sm_count
    assert blobs_in(file)[package.spec["weights"]["weights.bin"]]

    assert deployed(board, file)["action"] == "imported"
    assert [sha256(p.read_bytes()) for p in board.state.glob("caches/*")] == [package.timing_cache]
    assert deployed(board, file, "--force")["action"] == "built"

    status, described = cli_json("inspect", file, "--trusted-key", key.public)
    assert (status, described["model"], described["inputs"][0]["name"]) == (0, "net", "x")
    assert described["verified_by"] == board.model()["active"]["package"]["key"]


@slow
def test_a_failed_export_leaves_the_file_that_was_there(boards, exports, key, tmp_path):
    board, file = boards().start(), tmp_path / "kept.trtpkg"
    file.write_text("kept")
    deployed(board, exports.v1)
    for arguments, code in (
        (["other", "-o", file, "--key", key.private], "not-found"),
        (["net", "-o", file, "--key", key.private, "--engine", "9-000000"], "not-found"),
        (["net", "-o", file, "--key", key.public], "bad-key"),
        (["net", "-o", file, "--key", key.private, "--label", "a b"], "bad-spec"),
        (["net", "-o", key.private, "--key", key.private], "bad-spec"),
        (["net", "-o", tmp_path / "no/folder", "--key", key.private], "bad-spec"),
    ):
        status, answer = board.cli_json("export", *arguments)
        assert (status, codes(answer)) == (2, [code])
    assert file.read_text() == "kept"
