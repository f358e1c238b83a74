"""Waiting for a daemon's build, and saying how it went."""

import time
from typing import Annotated, Any

import typer

from trt_agent.cli.client import NO_READ_TIMEOUT, Client, Unreachable
from trt_agent.cli.output import print_findings, print_json, stderr, stdout
from trt_agent.findings import Exit, Failure, Finding, exit_code

Wait = Annotated[bool, typer.Option(help="Wait for the build, and exit by its result.")]
Promote = Annotated[bool, typer.Option(help="Make the engine active once it is verified.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the model's history.")]

_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.02, 1.0
_POLL_SHARE = 0.02
"""A pause between polls is this share of the wait so far, so it adds little to any build."""
_PROGRESS_SECONDS = 10
"""A new phase is printed at once, and progress within a phase at most this often."""
_OUTAGE_SECONDS = 120
"""A build goes on while the link is down, so keep waiting for this long."""


def build_and_report(
    client: Client, model: str, request: dict[str, Any], *, wait: bool, as_json: bool
) -> None:
    """`request` is the body of the build request."""
    build = _request_build(client, model, without_empty_reason(request))
    report_build(client, build, wait=wait, as_json=as_json)


def report_build(client: Client, build: dict[str, Any], *, wait: bool, as_json: bool) -> None:
    if wait:
        build = _follow(client, build)
    now = client.find("GET", "models", build["model"]) or {}
    active, previous = ((now.get(key) or {}).get("id") for key in ("active", "previous"))
    warnings = fit_warnings(now) if build["promoted"] else []
    if build["promoted"] and build["engine"] != active:  # An application can undo it in a moment.
        warnings += [each for each in now.get("findings", ()) if each["code"] == "rolled-back"]
    if as_json:
        outcome = {"changed": build["promoted"], "active": active, "previous": previous}
        print_json(build | outcome | {"warnings": warnings})
    else:
        _print_build(build, active)
        print_findings(list(map(Finding.model_validate, warnings)))
    if wait and build["state"] != "succeeded":
        raise typer.Exit(exit_code(map(Finding.model_validate, build["findings"])) or Exit.FAILED)


def fit_warnings(model: dict[str, Any]) -> list[dict[str, Any]]:
    return [each for each in model.get("findings", ()) if each["code"] == "engines-do-not-fit"]


def without_empty_reason(body: dict[str, Any]) -> dict[str, Any]:
    """Leave out a reason that wasn't given, because a daemon of release 0.1 refuses the key."""
    return {key: value for key, value in body.items() if key != "reason" or value}


def _request_build(client: Client, model: str, request: dict[str, Any]) -> dict[str, Any]:
    try:
        # The daemon answers once it has hashed and copied the files of a model in its config.
        return client.call("POST", "models", model, "builds", json=request, timeout=NO_READ_TIMEOUT)
    except Failure as failure:
        if not failure.findings[0].message.startswith("spec: unknown key"):
            raise
    # A daemon of release 0.1 takes the spec in a request of its own.
    client.call("PUT", "models", model, json=request["spec"])
    return _request_build(client, model, {k: v for k, v in request.items() if k != "spec"})


def _follow(client: Client, build: dict[str, Any]) -> dict[str, Any]:
    started = heard = shown_at = time.monotonic()
    shown_phase = shown_percent = ""
    try:
        while "report" not in build or build["state"] in ("queued", "running"):
            phase, percent = build["phase"] or build["state"], _percent(build["progress"])
            is_due = heard - shown_at >= _PROGRESS_SECONDS
            if phase != shown_phase or (is_due and percent != shown_percent):
                stderr.print(f"build {build['id']}: {phase}{percent}")
                shown_phase, shown_percent, shown_at = phase, percent, heard
            pause = _POLL_SHARE * (time.monotonic() - started)
            time.sleep(min(max(pause, _MIN_POLL_SECONDS), _MAX_POLL_SECONDS))
            try:
                build, heard = client.call("GET", "builds", build["id"]), time.monotonic()
            except Unreachable:
                if time.monotonic() - heard > _OUTAGE_SECONDS:
                    raise
    except KeyboardInterrupt:
        stderr.print(f"The build goes on. `trt-agent cancel {build['id']}` ends it.")
        raise
    return build


def _percent(progress: float | None) -> str:
    return "" if progress is None else f" {int(progress * 10) * 10}%"


def _print_build(build: dict[str, Any], active: str | None) -> None:
    if build.get("report") and (build["action"] != "reused" or build["findings"]):
        # Late, since an unchanged model's deploy is nearly all start-up.
        from trt_agent.cli.summary import print_report
        from trt_agent.report import Report

        print_report(Report.model_validate(build["report"]))
    if not build["finished_at"]:
        stdout.print(f"Build {build['id']} is {build['state']}.")
    elif (build["promoted"] or build.get("was_live")) and build["engine"] != active:
        stdout.print(f"Engine {build['engine']} was live for a while. Now {active} is active.")
    elif build["promoted"] and build["state"] == "succeeded":
        stdout.print(f"Engine {active} of {build['model']} is now active.")
    elif build["state"] == "succeeded" and build["engine"] != active:
        if build["promote"]:
            stdout.print("A later command or a rollback overtook this build, so it isn't live.")
        command = f"trt-agent promote {build['model']} --engine {build['engine']}"
        stdout.print(f"Engine {build['engine']} is ready for `{command}`.")
    elif build["state"] != "succeeded" and build["engine"] == active is not None:
        stdout.print(f"Engine {active} of {build['model']} is active all the same.")
    else:
        stdout.print(f"The active engine of {build['model']} is unchanged: {active or 'none'}.")
