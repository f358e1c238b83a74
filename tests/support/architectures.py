"""ResNet-50, ViT and DETR as ONNX graphs, written directly so that no framework is needed."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Graph:
    """`g.Relu(x)` adds a node and returns its output. An array among the inputs is a weight."""

    def __init__(self, dtype=np.float32):
        self.dtype, self.random = dtype, np.random.default_rng(0)
        self.model = helper.make_model(
            helper.make_graph([], "graph", [], []),
            opset_imports=[helper.make_opsetid("", 17)],
            ir_version=8,
        )

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            name = f"{operator}_{len(self.model.graph.node)}"
            made = [f"{name}:{index}" for index in range(outputs)]
            names = [each if isinstance(each, str) else self._weight(each) for each in inputs]
            self.model.graph.node.append(
                helper.make_node(operator, names, made, name, **attributes)
            )
            return made[0] if outputs == 1 else made

        return add

    def _weight(self, values):
        values = np.asarray(values)
        values = values.astype(self.dtype) if values.dtype.kind == "f" else values
        name = f"w{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def noise(self, *shape, fan_in):
        return (self.random.random(shape, np.float32) - 0.5) * np.float32((12 / fan_in) ** 0.5)

    def input(self, name, shape):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        self.model.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name, tensor, shape, kind=None):
        kind = kind or helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        self.model.graph.node.append(helper.make_node("Identity", [tensor], [name], name))
        self.model.graph.output.append(helper.make_tensor_value_info(name, kind, shape))
        return self.model

    def attend(self, query, key, value, heads, width):
        def split(tensor, order):
            return self.Transpose(self.Reshape(tensor, [0, 0, heads, -1]), perm=order)

        scaled = self.Mul(query, (width / heads) ** -0.5)
        odds = self.Softmax(self.MatMul(split(scaled, [0, 2, 1, 3]), split(key, [0, 2, 3, 1])))
        mixed = self.Transpose(self.MatMul(odds, split(value, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return self.Reshape(mixed, [0, 0, width])


def _resnet_body(g, x, weights):
    """`weights(conv, norm, shape)` gives a convolution's kernel and bias, its batch norm folded."""

    def conv(x, name, norm, shape, stride=1):
        return g.Conv(
            x, *weights(name, norm, shape), strides=[stride] * 2, pads=[shape[2] // 2] * 4
        )

    x = g.Relu(conv(x, "conv1", "bn1", (64, 3, 7, 7), 2))
    x, wide = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for stage, blocks in enumerate((3, 4, 6, 3)):
        thin = 64 << stage
        for block in range(blocks):
            at, stride = f"layer{stage + 1}.{block}.", 2 if stage and not block else 1
            y = g.Relu(conv(x, f"{at}conv1", f"{at}bn1", (thin, wide, 1, 1)))
            y = g.Relu(conv(y, f"{at}conv2", f"{at}bn2", (thin, thin, 3, 3), stride))
            y = conv(y, f"{at}conv3", f"{at}bn3", (4 * thin, thin, 1, 1))
            if not block:
                x = conv(
                    x, f"{at}downsample.0", f"{at}downsample.1", (4 * thin, wide, 1, 1), stride
                )
            x, wide = g.Relu(g.Add(x, y)), 4 * thin
    return x


def resnet50(batch=1, dtype=np.float32):
    """Random weights."""
    g = Graph(dtype)

    def weights(conv, norm, shape):
        return g.noise(*shape, fan_in=np.prod(shape[1:])), g.noise(shape[0], fan_in=100)

    body = _resnet_body(g, g.input("x", [batch, 3, 224, 224]), weights)
    pooled = g.Flatten(g.GlobalAveragePool(body))
    return g.output("y", g.MatMul(pooled, g.noise(2048, 1000, fan_in=2048)), [batch, 1000])


def vit(depth=24, width=1024, dtype=np.float16):
    """ViT-L/16 by default: 304 million random weights."""
    g = Graph(dtype)

    def linear(x, rows, columns):
        return g.Add(
            g.MatMul(x, g.noise(rows, columns, fan_in=rows)), g.noise(columns, fan_in=rows)
        )

    def norm(x):
        return g.LayerNormalization(x, 1 + g.noise(width, fan_in=100), g.noise(width, fan_in=100))

    image = g.input("x", [1, 3, 224, 224])
    patches = g.Conv(image, g.noise(width, 3, 16, 16, fan_in=768), strides=[16, 16])
    x = g.Transpose(g.Reshape(patches, [1, width, 196]), perm=[0, 2, 1])
    x = g.Add(g.Concat(g.noise(1, 1, width, fan_in=9), x, axis=1), g.noise(197, width, fan_in=9))
    for _ in range(depth):
        parts = g.Split(linear(norm(x), width, 3 * width), axis=2, outputs=3)
        x = g.Add(x, linear(g.attend(*parts, width // 64, width), width, width))
        inner = linear(norm(x), width, 4 * width)
        gelu = g.Mul(g.Mul(inner, g.Add(g.Erf(g.Div(inner, 2**0.5)), 1.0)), 0.5)
        x = g.Add(x, linear(gelu, 4 * width, width))
    return g.output("y", linear(g.Gather(norm(x), 0, axis=1), width, 1000), [1, 1000])


def detr(w, size, *, suppressed):
    """facebook/detr-resnet-50 from its weights `w`, with sorted or suppressed boxes in pixels."""
    g, cells = Graph(), size // 32

    def folded(conv, norm, shape):
        conv, norm = (f"model.backbone.conv_encoder.model.{name}" for name in (conv, norm))
        gain = w[f"{norm}.weight"] / np.sqrt(w[f"{norm}.running_var"] + 1e-5)
        bias = w[f"{norm}.bias"] - w[f"{norm}.running_mean"] * gain
        return w[f"{conv}.weight"] * gain[:, None, None, None], bias

    def linear(x, name):
        return g.Add(g.MatMul(x, w[f"{name}.weight"].T), w[f"{name}.bias"])

    def norm(x, name):
        return g.LayerNormalization(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def attention(x, places, source, source_places, name):
        query = linear(g.Add(x, places), f"{name}.q_proj")
        key = linear(g.Add(source, source_places), f"{name}.k_proj")
        mixed = g.attend(query, key, linear(source, f"{name}.v_proj"), 8, 256)
        return norm(g.Add(x, linear(mixed, f"{name}.out_proj")), f"{name}_layer_norm")

    def feed_forward(x, at):
        inner = linear(g.Relu(linear(x, f"{at}.fc1")), f"{at}.fc2")
        return norm(g.Add(x, inner), f"{at}.final_layer_norm")

    angles = np.arange(1, cells + 1)[:, None] * 2 * np.pi / cells / 1e4 ** (np.arange(64) / 64)
    waves = np.stack([np.sin(angles), np.cos(angles)], 2).reshape(cells, 128)
    places = np.hstack([waves.repeat(cells, 0), np.tile(waves, (cells, 1))])
    x = _resnet_body(g, g.input("images", [1, 3, size, size]), folded)
    x = g.Conv(x, w["model.input_projection.weight"], w["model.input_projection.bias"])
    memory = g.Transpose(g.Reshape(x, [1, 256, -1]), perm=[0, 2, 1])
    for at in (f"model.encoder.layers.{layer}" for layer in range(6)):
        memory = feed_forward(attention(memory, places, memory, places, f"{at}.self_attn"), at)
    x, queries = np.zeros((1, 100, 256)), w["model.query_position_embeddings.weight"]
    for at in (f"model.decoder.layers.{layer}" for layer in range(6)):
        x = attention(x, queries, x, queries, f"{at}.self_attn")
        x = feed_forward(attention(x, queries, memory, places, f"{at}.encoder_attn"), at)
    x = norm(x, "model.decoder.layernorm")

    odds = g.Slice(g.Softmax(linear(x, "class_labels_classifier")), [0], [91], [2])
    for layer in range(3):
        x = (g.Relu if layer < 2 else g.Sigmoid)(linear(x, f"bbox_predictor.layers.{layer}"))
    to_corners = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])
    boxes, scores = g.MatMul(x, to_corners * size), g.ReduceMax(odds, axes=[2])
    labels = g.ArgMax(odds, axis=2)
    if suppressed:
        kept = g.NonMaxSuppression(boxes, g.Reshape(scores, [1, 1, 100]), [100], 0.5, 0.05)
        order = g.Gather(kept, 2, axis=1)
        g.output("boxes", g.Gather(g.Reshape(boxes, [100, 4]), order), ["count", 4])
        g.output("scores", g.Gather(g.Reshape(scores, [100]), order), ["count"])
        picked = g.Gather(g.Reshape(labels, [100]), order)
        return g.output("labels", picked, ["count"], TensorProto.INT64)
    _, order = g.TopK(g.Reshape(scores, [100]), [100], outputs=2)
    table = g.Concat(boxes, scores, g.Cast(labels, to=TensorProto.FLOAT), axis=2)
    return g.output("detections", g.Gather(table, order, axis=1), [1, 100, 6])
