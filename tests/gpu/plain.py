"""Second opinions on an engine, from TensorRT-RTX with none of our code around it."""

import time

import numpy as np

DIRTY = 0x7B
FAR = 0.05


def wrong_shares(plan, inputs, seconds=3):
    """The share of runs that are far from the calmest one: enqueued, and replayed from a graph."""
    import tensorrt_rtx as trt
    from cuda.bindings import runtime as cuda

    logger = trt.Logger(trt.Logger.ERROR)
    runtime = trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(plan.read_bytes())
    context = engine.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
    stream = cuda.cudaStreamCreateWithFlags(cuda.cudaStreamNonBlocking)[1]
    size = engine.device_memory_size_v2
    scratch = cuda.cudaMalloc(size or 1)[1]
    context.set_device_memory(scratch, size)

    def copy(target, source, count):
        assert not cuda.cudaMemcpy(target, source, count, cuda.cudaMemcpyKind.cudaMemcpyDefault)[0]

    def place(name, values):
        address = cuda.cudaMalloc(values.nbytes)[1]
        copy(address, values.ctypes.data, values.nbytes)
        assert context.set_tensor_address(name, address)
        return address

    def dtype(name):
        return trt.nptype(engine.get_tensor_dtype(name))

    for name, values in inputs.items():
        assert context.set_input_shape(name, values.shape)
        place(name, np.ascontiguousarray(values, dtype(name)))
    names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
    names = [name for name in names if name not in inputs]
    outputs = [np.zeros(tuple(context.get_tensor_shape(name)), dtype(name)) for name in names]
    addresses = [place(*pair) for pair in zip(names, outputs, strict=True)]

    def run(launch, fill):
        cuda.cudaMemset(scratch, fill, size)
        cuda.cudaDeviceSynchronize()
        launch()
        assert not cuda.cudaDeviceSynchronize()[0]
        copy(outputs[0].ctypes.data, addresses[0], outputs[0].nbytes)
        return outputs[0].astype(np.float64)

    def enqueue():
        assert context.execute_async_v3(int(stream))

    calm = np.median([run(enqueue, 0) for _ in range(5)], axis=0)
    cuda.cudaStreamBeginCapture(stream, cuda.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal)
    enqueue()
    graph = cuda.cudaGraphInstantiate(cuda.cudaStreamEndCapture(stream)[1], 0)[1]

    def is_near(values):
        if outputs[0].dtype.kind != "f":  # labels, a few of which flip with the kernel chosen
            return np.mean(values != calm) <= FAR
        return np.linalg.norm(values - calm) <= FAR * np.linalg.norm(calm)

    def share(launch):
        deadline, near = time.monotonic() + seconds, []
        while time.monotonic() < deadline:
            near.append(is_near(run(launch, DIRTY)))
        return 1 - float(np.mean(near))

    return share(enqueue), share(lambda: cuda.cudaGraphLaunch(graph, stream))


def build_classifier(path):
    """The plan of an ImageNet classifier, for batches of up to 3."""
    import tensorrt_rtx as trt

    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network, config = builder.create_network(0), builder.create_builder_config()
    parser, profile = trt.OnnxParser(network, logger), builder.create_optimization_profile()
    assert parser.parse_from_file(str(path))
    profile.set_shape("x", *((batch, 3, 224, 224) for batch in (1, 2, 3)))
    config.add_optimization_profile(profile)
    return bytes(builder.build_serialized_network(network, config))


def classifier_error(plan, inputs, expected):
    """The largest relative error of a row, run alone and then in one batch, as the gate does."""
    import tensorrt_rtx as trt
    import torch

    logger = trt.Logger(trt.Logger.ERROR)
    runtime = trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(plan)
    context = engine.create_execution_context()

    def run(rows):
        x, y = torch.from_numpy(rows).cuda(), torch.zeros(len(rows), 1000).cuda()
        context.set_input_shape("x", rows.shape)
        torch.cuda.synchronize()
        assert context.execute_v2([x.data_ptr(), y.data_ptr()])
        return y.cpu().numpy()

    outputs = np.concatenate([run(row[None]) for row in inputs]), run(inputs)
    errors = np.linalg.norm(outputs - expected, axis=2) / np.linalg.norm(expected, axis=1)
    print("relative error of each row, alone and in one batch:", errors.tolist())
    return errors.max()
