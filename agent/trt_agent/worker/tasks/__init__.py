"""Dispatches a request to its task. A task is imported late, with only the libraries it needs."""

import importlib

from trt_agent.findings import Frozen
from trt_agent.protocol import calibration, diagnostics, release, requests
from trt_agent.startup import importing
from trt_agent.worker.channel import Channel

_TASKS: dict[type[Frozen], tuple[str, str]] = {
    requests.IdentifyRequest: ("backend", "identify"),
    requests.BuildRequest: ("backend", "build"),
    requests.InspectRequest: ("inspect", "inspect"),
    requests.PreviewRequest: ("preview", "preview"),
    requests.DescribeRequest: ("inspect", "describe"),
    requests.ReferenceRequest: ("compute_reference", "compute_reference"),
    requests.RunRequest: ("run_engine", "run_engine"),
    requests.RangesRequest: ("diagnose", "measure_ranges"),
    requests.SizeRuleRequest: ("diagnose", "find_rule"),
    requests.WriteModelRequest: ("builtin", "write_model"),
    calibration.ReadSamplesRequest: ("inspect", "read_samples"),
    calibration.CalibrateRequest: ("calibrate", "calibrate"),
    diagnostics.ListNodesRequest: ("cut_model", "list_nodes"),
    diagnostics.CutRequest: ("cut_model", "cut_model"),
    diagnostics.ReplayRequest: ("replay", "replay"),
    diagnostics.LayersRequest: ("time_layers", "time_layers"),
    release.VerifyPackageRequest: ("packages", "verify_package"),
    release.PollRequest: ("packages", "poll"),
    release.DownloadRequest: ("packages", "download"),
}


def serve(channel: Channel) -> None:
    with importing():
        request = channel.receive()
        module, function = _TASKS[type(request)]
        task = getattr(importlib.import_module(f"{__name__}.{module}"), function)
    task(request, channel)
