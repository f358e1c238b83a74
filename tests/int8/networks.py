"""Small networks for INT8, and pictures to calibrate them on."""

import numpy as np
from onnx import numpy_helper
from PIL import Image

from tests.support import models

CHANNELS = 16


def pictures(folder, count, seed=0, size=16):
    """Write pictures of soft patches of colour."""
    folder.mkdir(exist_ok=True)
    patches = np.random.default_rng(seed).integers(0, 256, (count, 4, 4, 3), np.uint8)
    for number, colours in enumerate(patches):
        Image.fromarray(colours).resize((size, size)).save(folder / f"{seed}-{number:04}.png")
    return folder


def embedder(length=4, planted=None, gain=1000):
    """A chain of convolutions. The `planted` one reads a huge channel, and ignores it."""
    lines = [
        f"[conv{i}] c{i} = Conv<pads = [1, 1, 1, 1]>(t{i}, w{i}) t{i + 1} = Relu(c{i})"
        for i in range(length)
    ]
    model = models.make(
        f"""embedder (float[1, 3, 16, 16] t0) => (float[1, {CHANNELS}] y) {{
            {" ".join(lines)}
            pooled = GlobalAveragePool(t{length})
            y = Flatten(pooled)
        }}""",
        **{f"w{i}": (CHANNELS, CHANNELS if i else 3, 3, 3) for i in range(length)},
    )
    if planted:
        tensors = model.graph.initializer[planted - 1 : planted + 1]
        before, weights = (numpy_helper.to_array(tensor).copy() for tensor in tensors)
        before[0], weights[:, 0] = gain * np.abs(before[0]), 0
        for tensor, values in zip(tensors, (before, weights), strict=True):
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return model


def residual_block(opset=17):
    """A stem, a block with a projection, a block with a plain skip, and a small head."""
    return models.make(
        """residual (float[1, 3, 16, 16] x) => (float[1, 4, 16, 16] y) {
            [stem] s = Conv<pads = [1, 1, 1, 1]>(x, ws)
            a = Relu(s)
            [first] b = Conv<pads = [1, 1, 1, 1]>(a, w1)
            c = Relu(b)
            [second] d = Conv<pads = [1, 1, 1, 1]>(c, w2, bias)
            [projection] p = Conv(a, wp)
            [join] e = Add(p, d)
            f = Relu(e)
            [third] g = Conv<pads = [1, 1, 1, 1]>(f, w3)
            gate = Sigmoid(g)
            silu = Mul(g, gate)
            [skip] h = Add(silu, f)
            [head] y = Conv(h, wh)
        }""",
        opset,
        ws=(32, 3, 3, 3),
        w1=(32, 32, 3, 3),
        w2=(32, 32, 3, 3),
        w3=(32, 32, 3, 3),
        wp=(32, 32, 1, 1),
        wh=(4, 32, 1, 1),
        bias=np.ones(32, np.float32),
    )


def hybrid():
    """A convolution and two matrix products that each do a good part of the work."""
    return models.make(
        """hybrid (float[1, 3, 16, 16] x) => (float[1, 32] y) {
            [patches] a = Conv<pads = [1, 1, 1, 1]>(x, w0)
            b = Reshape(a, rows)
            tokens = Transpose<perm = [0, 2, 1]>(b)
            [up] c = MatMul(tokens, w1)
            d = Relu(c)
            [down] e = MatMul(d, w2)
            y = ReduceMean<axes = [1], keepdims = 0>(e)
        }""",
        w0=(32, 3, 3, 3),
        rows=models.i64(1, 32, 256),
        w1=(32, 64),
        w2=(64, 32),
    )
