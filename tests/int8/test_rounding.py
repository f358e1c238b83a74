import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trt_agent.worker.graph.quantize.rounding import round_kernels


@given(st.integers(0, 1000), st.sampled_from([(4, 8, 3, 3), (4, 1, 5), (4, 32, 1, 1)]))
def test_weights_move_to_a_neighbouring_level_and_each_kernel_keeps_its_sum(seed, shape):
    weights = np.random.default_rng(seed).standard_normal(shape).astype(np.float32)
    weights[0] = 0
    rounded = round_kernels(weights)
    assert not rounded[0].any()
    for before, after in zip(weights[1:], rounded[1:], strict=True):
        step = np.abs(before).max() / 127
        assert np.isclose(np.abs(after).max() / 127, step)
        assert np.allclose(after / step, np.round(after / step), atol=1e-3)
        errors = (after - before).reshape(len(before) if shape[-1] > 1 else 1, -1) / step
        assert np.abs(errors).max() < 1
        assert np.abs(errors.sum(1)).max() < 0.501
