import pytest

from tests.daemon.daemon import codes
from tests.release.packages import package_in
from tests.release.site import without_onnxruntime
from tests.release.test_import import deployed, exported
from tests.support import models


@pytest.mark.gpu
def test_a_real_engine_is_imported_where_onnxruntime_can_not_be(boards, tmp_path):
    lab = boards("lab", backend="auto").start()
    board = boards(backend="auto", allow_build=False).start(**without_onnxruntime(tmp_path))
    onnx, file = models.save(models.classifier(), tmp_path / "net.onnx"), tmp_path / "net.trtpkg"
    built = deployed(lab, onnx, "--fp16", "--shape", "x=1x3x16x16,2x3x16x16,4x3x16x16")
    exported(lab, file)
    assert package_in(file).platform.sm_count > 0

    build = deployed(board, file)
    assert (build["action"], build["report"]["status"]) == ("imported", "verified")
    assert codes(build["report"]) == ["engine-imported"]
    assert build["report"]["shapes"] == built["report"]["shapes"]
    assert board.plan.read_bytes() == lab.plan.read_bytes()
    assert board.post("models/net/check")["result"] == "passed"
