"""The small models that `demo`, `doctor` and `selftest` build. Their weights are random."""

from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from trt_agent.protocol.requests import WriteModelRequest
from trt_agent.worker.channel import Channel
from trt_agent.worker.graph.model import WeightsWriter

_CONV = "Conv<pads = [1, 1, 1, 1], strides = [2, 2]>"
_CLASSIFIER = f"""
    (float[batch, 3, 64, 64] image) => (float[batch, 10] logits) {{
        edges = {_CONV}(image, w1)
        active = MIDDLE
        parts = {_CONV}(active, w2)
        pooled = GlobalMaxPool(parts)
        features = Flatten(pooled)
        logits = Gemm<transB = 1>(features, w3)
    }}"""
_WEIGHTS = {"w1": (16, 3, 3, 3), "w2": (64, 16, 3, 3), "w3": (10, 64)}
_VARIANTS = {
    "classifier": ("Relu(edges)", {}),
    "instance-norm": ("InstanceNormalization(edges, scale, bias)", {"scale": (16,), "bias": (16,)}),
    "overflow": (
        """Div(edges, root)
        gain = Constant<value = float {1000}>()
        large = Mul(edges, gain)
        square = Mul(large, large)
        mean = ReduceMean<axes = [1, 2, 3]>(square)
        scaled = Sqrt(mean)
        root = Div(scaled, gain)""",
        {},
    ),
}
_BLOCKS, _CHANNELS, _PICTURES = 4, 64, 16
_WIDTH = 2048
_LAYER_BYTES = 4 * _WIDTH**2


def write_model(request: WriteModelRequest, channel: Channel) -> None:
    if request.name == "ballast":
        layers = max(1, request.weight_bytes // _LAYER_BYTES)
        body = " ".join(f"m{i} = MatMul(t{i}, w{i}) t{i + 1} = Tanh(m{i})" for i in range(layers))
        graph = f"(float[1, {_WIDTH}] t0) => (float[1, {_WIDTH}] t{layers}) {{ {body} }}"
        shapes: dict[str, tuple[int, ...]] = {f"w{i}": (_WIDTH, _WIDTH) for i in range(layers)}
    elif request.name == "convolutions":
        graph, shapes = _residual_network()
        _paint_pictures(request.path.with_suffix(""))
    else:
        middle, more = _VARIANTS[request.name]
        graph, shapes = _CLASSIFIER.replace("MIDDLE", middle), _WEIGHTS | more
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> built_in {graph}')
    random = np.random.default_rng(0)
    with closing(WeightsWriter(request.path.with_suffix(".weights"))) as writer:
        for name, shape in shapes.items():
            tensor = model.graph.initializer.add(name=name, data_type=onnx.TensorProto.FLOAT)
            tensor.dims.extend(shape)
            spread = np.float32(np.sqrt(12 / np.prod(shape[1:])))
            writer.store(tensor, (random.random(shape, np.float32) - 0.5) * spread)
    request.path.write_bytes(model.SerializeToString())


def _residual_network() -> tuple[str, dict[str, tuple[int, ...]]]:
    """Return the graph and the shapes of the weights. It is large enough to be worth timing."""
    blocks = " ".join(
        f"c{i} = Conv<pads = [1, 1, 1, 1]>(t{i}, w{i}) s{i} = Add(c{i}, t{i}) t{i + 1} = Relu(s{i})"
        for i in range(_BLOCKS)
    )
    graph = f"""
        (float[1, 3, 128, 128] image) => (float[1, {_CHANNELS}] features) {{
            edges = {_CONV}(image, stem)
            t0 = Relu(edges)
            {blocks}
            pooled = GlobalAveragePool(t{_BLOCKS})
            features = Flatten(pooled)
        }}"""
    weights = {f"w{i}": (_CHANNELS, _CHANNELS, 3, 3) for i in range(_BLOCKS)}
    return graph, {"stem": (_CHANNELS, 3, 3, 3), **weights}


def _paint_pictures(folder: Path) -> None:
    """Write pictures of soft patches of colour, which stand in for photos in calibration."""
    folder.mkdir()
    patches = np.random.default_rng(0).integers(0, 256, (_PICTURES, 8, 8, 3), np.uint8)
    for number, colours in enumerate(patches):
        Image.fromarray(colours).resize((128, 128)).save(folder / f"{number}.png")
