"""Healthy models of every kind pass, through both backends."""

import numpy as np
import pytest

from tests.support import models
from tests.support.running import assert_verified, batches, codes

KINDS = {
    "tokens": (models.tokens, {"input_ids": "1x4,2x8,3x12"}),
    "padded": (models.attention, []),
    "all-dtypes": (models.all_dtypes, batches("half", "8")),
    "shape-tensor": (models.shape_tensor, {"size": "4x4,8x8,16x12"}),
    "data-dependent": (models.nonzero, batches("x", "64")),
    "top-k": (models.top_k, batches("x", "64")),
    "sorted-detector": (models.sorted_detector, batches("images", "3x64x64")),
    "ranked-detector": (models.ranked_detector, batches("images", "3x64x64")),
    "suppressing-detector": (models.suppressing_detector, []),
    "painted": (models.painted, []),
    "two-profiles": (models.relu, [batches("x", "256"), batches("x", "256", 8, 8, 9)]),
}
SIZED_BY_DATA = ("data-dependent", "suppressing-detector")


@pytest.mark.parametrize("kind", KINDS)
def test_on_the_tensorrt_backend(classic, kind):
    make, shapes = KINDS[kind]
    report = classic().build(make(), shapes=shapes, precision="fp16")

    assert_verified(report)
    assert len(report.attempts) == 1
    assert report.latency.method == ("enqueue" if kind in SIZED_BY_DATA else "cuda-graph")


@pytest.mark.rtx
def test_tensorrt_rtx_has_no_operator_whose_output_is_sized_by_data(rtx):
    report = rtx.build(models.nonzero(), shapes=batches("x", "64"), verify=False)
    assert codes(report, "error") == ["unsupported-op"]


@pytest.mark.parametrize("kind", ["all-dtypes", "shape-tensor", "suppressing-detector"])
def test_on_onnx_runtime(cpu, kind):
    make, shapes = KINDS[kind]
    assert_verified(cpu.build(make(), shapes=shapes, precision="fp16"))


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in SIZED_BY_DATA])
def test_on_a_gpu(rtx, kind, precision):
    make, shapes = KINDS[kind]
    report = rtx.build(make(), shapes=shapes, precision=precision)

    assert_verified(report)
    assert len(report.attempts) == 1


def test_an_input_with_rules_of_its_own_is_never_made_up_when_a_sample_has_it(cpu):
    model = models.make(
        """g (float[1, 16, 8] x, bool[16] keep, int64[2] size_id) => (float[1, 4, 8] y, float[2] z)
        {
            kept = Compress<axis = 1>(x, keep)
            y = Reshape(kept, four)
            z = Gather(table, size_id)
        }""",
        four=models.i64(1, 4, 8),
        table=models.f32(*range(10)),
    )
    np.savez(cpu.folder / "sample.npz", keep=np.arange(16) % 4 == 0)
    assert_verified(cpu.build(model, samples=[cpu.folder / "sample.npz"]))
