"""One function for each request, imported late: no worker pays for a library it doesn't use."""

import importlib

from trt_agent.findings import Frozen
from trt_agent.protocol import requests
from trt_agent.startup import importing
from trt_agent.worker.channel import Channel

_TASKS: dict[type[Frozen], tuple[str, str]] = {
    requests.Identify: ("backend", "identify"),
    requests.Build: ("backend", "build"),
    requests.Inspect: ("inspect", "inspect"),
    requests.Describe: ("inspect", "describe"),
    requests.Refer: ("refer", "refer"),
    requests.Exercise: ("exercise", "exercise"),
    requests.MeasureRanges: ("diagnose", "measure_ranges"),
    requests.FindRule: ("diagnose", "find_rule"),
    requests.WriteModel: ("builtin", "write_model"),
}


def serve(channel: Channel) -> None:
    with importing():
        # Nearly every task needs it, and a worker that was started ahead has time to spare now.
        importlib.import_module("numpy")
        request = channel.receive()
        module, function = _TASKS[type(request)]
        task = getattr(importlib.import_module(f"{__name__}.{module}"), function)
    task(request, channel)
