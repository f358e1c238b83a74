"""Dispatches a request to its task. A task is imported late, with only the libraries it needs."""

import importlib

from trt_agent.startup import importing
from trt_agent.worker.channel import Channel

_TASKS = {
    "IdentifyRequest": ("backend", "identify"),
    "BuildRequest": ("backend", "build"),
    "InspectRequest": ("inspect", "inspect"),
    "PreviewRequest": ("preview", "preview"),
    "DescribeRequest": ("inspect", "describe"),
    "ReferenceRequest": ("compute_reference", "compute_reference"),
    "RunRequest": ("run_engine", "run_engine"),
    "RangesRequest": ("diagnose", "measure_ranges"),
    "SizeRuleRequest": ("diagnose", "find_rule"),
    "WriteModelRequest": ("builtin", "write_model"),
    "ReadSamplesRequest": ("inspect", "read_samples"),
    "CalibrateRequest": ("calibrate", "calibrate"),
    "ListNodesRequest": ("cut_model", "list_nodes"),
    "CutRequest": ("cut_model", "cut_model"),
    "ReplayRequest": ("replay", "replay"),
    "LayersRequest": ("time_layers", "time_layers"),
    "VerifyPackageRequest": ("packages", "verify_package"),
    "PollRequest": ("packages", "poll"),
    "DownloadRequest": ("packages", "download"),
}


def serve(channel: Channel) -> None:
    with importing():
        request = channel.receive()
        module, function = _TASKS[type(request).__name__]
        task = getattr(importlib.import_module(f"{__name__}.{module}"), function)
    task(request, channel)
