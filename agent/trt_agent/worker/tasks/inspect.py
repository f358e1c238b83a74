"""Describes a model, from its ONNX file or from an engine alone, and its samples."""

from trt_agent.findings import Failure
from trt_agent.protocol.calibration import ReadSamplesRequest, SamplesRead
from trt_agent.protocol.model import ModelInfo, Output, SampleInfo
from trt_agent.protocol.requests import DescribeRequest, InspectRequest
from trt_agent.worker.backends import open_backend
from trt_agent.worker.channel import Channel
from trt_agent.worker.data.generate import guess_content
from trt_agent.worker.data.samples import describe_samples, with_samples
from trt_agent.worker.graph.load import load_model
from trt_agent.worker.graph.model_info import describe_model


def inspect(request: InspectRequest, channel: Channel) -> None:
    model = describe_model(load_model(request.model), request.fp32_layers)
    channel.send(with_samples(model, request.samples))
    if request.backend:
        channel.send(open_backend(request.backend, channel).identify())


def read_samples(request: ReadSamplesRequest, channel: Channel) -> None:
    samples, unusable = list[SampleInfo](), []
    for path in request.paths:
        try:
            samples += describe_samples([path], request.model)
        except Failure as failure:
            unusable.append(failure.findings[0].message)
    channel.send(SamplesRead(samples=tuple(samples), unusable=tuple(unusable)))


def describe(request: DescribeRequest, channel: Channel) -> None:
    interface = open_backend(request.engine.backend, channel).describe(request.engine)
    channel.send(interface)
    model = ModelInfo(
        inputs=tuple(map(guess_content, interface.inputs)),
        outputs=tuple(Output(**dict(tensor)) for tensor in interface.outputs),
        has_graph=False,
    )
    channel.send(with_samples(model, request.samples))
