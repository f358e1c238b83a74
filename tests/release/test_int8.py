"""A calibrated model in the daemon, and on its way to other boards."""

import pytest

from tests.daemon.daemon import codes
from tests.int8.networks import embedder, pictures
from tests.release.packages import for_platform, package_in
from tests.release.test_import import deployed, exported, phases
from tests.support import models


@pytest.fixture
def onnx(tmp_path):
    return models.save(embedder(planted=2), tmp_path / "net.onnx")


@pytest.mark.slow
def test_a_package_carries_the_calibration_and_not_its_photos(boards, key, onnx, tmp_path):
    lab, package = boards("lab").start(), tmp_path / "net.trtpkg"
    photos = pictures(tmp_path / "photos", 8)
    built = deployed(lab, onnx, "--int8", "--task=embed", "--calibrate", photos)["report"]
    assert (built["precision"], built["calibration"]["fp16_layers"]) == ("int8", ["conv2"])
    exported(lab, package)
    samples = package_in(package).spec["samples"].values()
    assert len(samples) == 4
    assert not {each[:12] for each in samples} & set(built["calibration"]["inputs"])

    assert deployed(boards("same").start(), package)["action"] == "imported"
    board = boards("other").start()
    build = deployed(board, for_platform(package, tmp_path / "other.trtpkg", key, sm_count=16))
    assert (build["action"], build["report"]["calibration"]) == ("built", built["calibration"])
    assert "calibrate" not in phases(board, build)


def test_what_calibrates_is_part_of_the_build_and_what_judges_is_not(boards, onnx, tmp_path):
    seen, unseen = pictures(tmp_path / "seen", 2), pictures(tmp_path / "unseen", 2, seed=1)
    entry = {"onnx": onnx, "precision": "int8", "task": "embed", "calibrate": seen}
    entry = {key: str(value) for key, value in (entry | {"samples": unseen}).items()}
    board = boards(models={"net": entry}).start()
    board.healthy()

    def rebuild():
        return board.finished(board.post("models/net/builds"))

    pictures(unseen, 1, seed=2)
    (seen / ".DS_Store").write_text("no photo")
    build = rebuild()
    assert (build["action"], build["report"]["accuracy"]["samples"]) == ("verified", 3)
    assert "calibrated" in codes(build["report"])
    pictures(seen, 1, seed=3)
    build = rebuild()
    assert (build["action"], len(build["report"]["calibration"]["inputs"])) == ("built", 3)


@pytest.mark.slow
def test_an_engine_that_fails_a_stricter_test_is_calibrated_again(boards, tmp_path):
    onnx = models.save(embedder(planted=2, gain=10), tmp_path / "net.onnx")
    board, photos = boards().start(), pictures(tmp_path / "photos", 200)
    line = [onnx, "--int8", "--task=embed", "--sample", photos]
    loose = deployed(board, *line, "--min-agreement=0.01")
    assert loose["report"]["calibration"]["fp16_layers"] == []
    strict = deployed(board, *line, "--min-agreement=0.999")
    assert (strict["action"], strict["report"]["calibration"]["fp16_layers"]) == (
        "built",
        ["conv2"],
    )
