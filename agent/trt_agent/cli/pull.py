"""`pull`: has a daemon poll a model's channel now."""

from typing import Annotated

import typer

from trt_agent.cli.client import NO_READ_TIMEOUT, Client, with_client
from trt_agent.cli.following import Wait, report_build
from trt_agent.cli.output import JsonFlag, print_findings, print_json, stdout
from trt_agent.findings import Finding


@with_client
def pull(
    model: str,
    again: Annotated[
        bool, typer.Option("--again", help="Take the release even if it was taken before.")
    ] = False,
    wait: Wait = True,
    *,
    client: Client,
    as_json: JsonFlag = False,
) -> None:
    """Have a daemon look for a new release now, also outside its time window."""
    body = {"again": again}
    answer = client.call("POST", "models", model, "pull", json=body, timeout=NO_READ_TIMEOUT)
    if answer["build"]:
        return report_build(client, answer["build"], wait=wait, as_json=as_json)
    status = client.call("GET", "models", model)["pull"]
    if as_json:
        return print_json({"model": model, "changed": False, **status})
    stdout.print(
        f"Nothing is new: {status['channel']} holds release {status['sequence']}.", soft_wrap=True
    )
    return print_findings(map(Finding.model_validate, status["findings"]))
