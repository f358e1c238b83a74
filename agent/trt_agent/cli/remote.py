"""The commands that show and change a daemon's models."""

import re
import time
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from rich.table import Table

from trt_agent.cli.client import NO_READ_TIMEOUT, Client, Unreachable, with_client
from trt_agent.cli.following import (
    Promote,
    Reason,
    Wait,
    build_and_report,
    fit_warnings,
    without_empty_reason,
)
from trt_agent.cli.output import JsonFlag, print_findings, print_json, stdout
from trt_agent.findings import Exit, Failure, Finding, error
from trt_agent.printable import printable_log
from trt_agent.spec.durations import format_latency, parse_duration
from trt_agent.spec.sizes import format_size
from trt_agent.store.records import ID

EngineId = Annotated[
    str | None, typer.Option(metavar="ID", help="Which engine. It makes this safe to repeat.")
]
BuildName = Annotated[
    str, typer.Argument(metavar="BUILD|MODEL", help="A build's id, or a model for its last build.")
]

_POLL_SECONDS = 0.25


@with_client
def status(
    model: Annotated[str | None, typer.Argument(help="Only this model.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Until ready. Needs no token.")] = False,
    timeout: Annotated[
        float | None, typer.Option(parser=parse_duration, metavar="TIME", help="For --wait.")
    ] = None,
    *,
    client: Client,
    as_json: JsonFlag = False,
) -> None:
    """Show a daemon's models. Exits 1 if one is unhealthy."""
    if wait:
        _wait_until_ready(client, model, timeout)
    if wait and not client.has_token:
        return print_json({"ready": True}) if as_json else stdout.print("Ready.")
    answer = client.call("GET", "models", *([model] if model else []))
    models = [answer] if model else answer["models"]
    if as_json:
        print_json(answer)
    else:
        _print_models(models, answer.get("fit"))
    raise typer.Exit(Exit.FAILED if any(m["state"] == "unhealthy" for m in models) else Exit.DONE)


@with_client
def rebuild(
    model: str,
    force: Annotated[bool, typer.Option("--force/--if-needed", help="Even if unchanged.")] = True,
    promote: Promote = True,
    wait: Wait = True,
    reason: Reason = "",
    *,
    client: Client,
    as_json: JsonFlag = False,
) -> None:
    """Have a daemon build a model again."""
    request = {"force": force, "promote": promote, "reason": reason}
    build_and_report(client, model, request, wait=wait, as_json=as_json)


@with_client
def promote(
    model: str,
    engine: EngineId = None,
    reason: Reason = "",
    *,
    client: Client,
    as_json: JsonFlag = False,
) -> None:
    """Make the engine of a model's last build the active one."""
    _switch(client, model, "promote", {"engine": engine, "reason": reason}, as_json)


@with_client
def rollback(
    model: str,
    engine: EngineId = None,
    reason: Reason = "",
    *,
    client: Client,
    as_json: JsonFlag = False,
) -> None:
    """Go back to a model's previous engine, and stay there."""
    _switch(client, model, "rollback", {"engine": engine, "reason": reason}, as_json)


@with_client
def history(
    model: str,
    *,
    client: Client,
    as_json: JsonFlag = False,
) -> None:
    """Show a model's deploys, promotions, rollbacks and holds, with who asked and why."""
    answer = client.call("GET", "models", model, "history")
    if as_json:
        return print_json(answer)
    table = Table(box=None)
    for heading in ("When", "Action", "Engine", "By", "Reason"):
        table.add_column(heading, no_wrap=heading not in ("By", "Reason"), overflow="fold")
    for event in answer["events"]:
        engine = event["engine"] or event["build"] or "-"
        table.add_row(_when(event["at"]), event["action"], engine, event["by"], event["reason"])
    stdout.print(table if answer["events"] else f"Nothing has been done to {model} yet.")
    return None


@with_client
def logs(
    build: BuildName,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until the build ends.")] = False,
    *,
    client: Client,
    as_json: JsonFlag = False,
) -> None:
    """Print a build's log."""
    identifier = _build_id(client, build)
    options = {"params": {"follow": follow}, "timeout": NO_READ_TIMEOUT}
    with client.stream("GET", "builds", identifier, "log", **options) as response:
        if as_json:
            print_json({"id": identifier, "log": "".join(response.iter_text())})
            return
        for line in response.iter_lines():
            print(printable_log(line), flush=True)


@with_client
def cancel(
    build: BuildName,
    *,
    client: Client,
    as_json: JsonFlag = False,
) -> None:
    """Cancel a build, and wait until it has ended."""
    answer = client.call("DELETE", "builds", _build_id(client, build))
    while answer["state"] == "running":
        time.sleep(_POLL_SECONDS)
        answer = client.call("GET", "builds", answer["id"])
    if as_json:
        print_json(answer)
    else:
        stdout.print(f"Build {answer['id']}: {answer['state']}.")


def _switch(client: Client, model: str, verb: str, body: dict[str, Any], as_json: bool) -> None:
    answer = client.call(
        "POST", "models", model, verb, json=without_empty_reason(body), timeout=NO_READ_TIMEOUT
    )
    if as_json:
        print_json(answer)
    else:
        since = "now" if answer["changed"] else "already"
        stdout.print(f"Engine {answer['active']['id']} of {model} is {since} active.")
        print_findings(list(map(Finding.model_validate, fit_warnings(answer))))


def _build_id(client: Client, name: str) -> str:
    if re.match(ID, name) and (
        client.find("GET", "builds", name) or not client.find("GET", "models", name)
    ):
        return name
    builds = client.call("GET", "models", name, "builds")["builds"]
    if not builds:
        raise Failure(error("not-found", f"{name} has no builds", f"`trt-agent rebuild {name}`."))
    return str(next((build for build in builds if build["state"] == "running"), builds[0])["id"])


def _wait_until_ready(client: Client, model: str | None, timeout: float | None) -> None:
    deadline = time.monotonic() + (timeout or float("inf"))
    while True:
        try:
            if client.open("/readyz", **({"model": model} if model else {})).is_success:
                return
            message = f"{model or 'a model'} is still not ready"
            failure = Failure(error("timeout", message, "`trt-agent status` says why."))
        except Unreachable as unreachable:
            failure = unreachable
        if time.monotonic() >= deadline:
            raise failure
        time.sleep(_POLL_SECONDS)


def _print_models(models: list[dict[str, Any]], fit: dict[str, Any] | None) -> None:
    table = Table(
        "Model", "State", "Active", "Previous", "Latency", "Agreement", "Last build", box=None
    )
    for model in models:
        active, build = model["active"] or {}, model["build"]
        marks = ["held"] * model["held"] + ["unverified"] * (active.get("status") == "unverified")
        median = (model["latency"] or {}).get("p50_seconds")
        table.add_row(
            model["name"],
            ", ".join([model["state"], *marks]),
            active.get("id", "-"),
            (model["previous"] or {}).get("id", "-"),
            "-" if median is None else format_latency(median),
            "-" if active.get("agreement") is None else f"{active['agreement']:.3f}",
            f"{build['id']} {build['phase'] or build['state']}" if build else "-",
        )
    stdout.print(table if models else "No models. Add one to the config, or deploy one.")
    if fit and fit["models"]:
        stdout.print(f"\n{_describe_fit(fit)}", soft_wrap=True)
    for model in models:
        notes, findings = list(_notes(model)), _findings(model)
        if notes or findings:
            stdout.print(f"\n{model['name']}:", style="bold")
        for note in notes:
            stdout.print(note, soft_wrap=True)
        print_findings(findings)


def _describe_fit(fit: dict[str, Any]) -> str:
    each = ", ".join(f"{name} {format_size(size)}" for name, size in fit["models"].items())
    text = f"Memory to run: {each}. Together {format_size(fit['needed_bytes'])}"
    if fit["total_bytes"]:
        text += f" of the board's {format_size(fit['total_bytes'])}"
    return text + ("." if fit["fits"] else ", which doesn't fit.")


def _describe_traffic(engine: str, traffic: dict[str, Any]) -> str:
    recent, processes = traffic["recent"], traffic["loaded_in"]
    text = f"Engine {engine} is loaded in {processes} process{'' if processes == 1 else 'es'}"
    text += f": {recent['calls']} recent calls, {recent['errors']} failed"
    if recent["p99_seconds"] is not None:
        text += f", p99 {recent['p99_seconds'] * 1000:.4g} ms"
    return f"{text}."


def _describe_release(model: dict[str, Any]) -> Iterator[str]:
    if package := (model["active"] or {}).get("package"):
        release = package["release"]
        within = f", release {release['sequence']} of {release['tag']}" if release else ""
        yield f"It runs {model['active']['source']}{within}."
    if pull := model.get("pull"):
        newest = f" Its newest release is {pull['sequence']}." if pull["sequence"] else ""
        when = _when(pull["last_success"]) if pull["last_success"] else "not since the start"
        yield f"It follows {pull['channel']}.{newest} Last good poll: {when}."


def _notes(model: dict[str, Any]) -> Iterator[str]:
    """Describe the model's release, traffic, hold and bad engines, and any failed build."""
    yield from _describe_release(model)
    for engine, traffic in model.get("traffic", {}).items():
        if traffic["loaded_in"] or traffic["recent"]["calls"]:
            yield _describe_traffic(engine, traffic)
    if hold := model.get("hold"):
        yield f"Held since {_when(hold['at'])} by {hold['by']}. {hold['message']}"
    for bad in model.get("bad", ()):
        when = _when(bad["at"])
        yield f"Engine {bad['engine']} was rolled back on {when} by {bad['by']}."
    if failure := model.get("failure"):
        if failure["final"]:
            yield "The build failed. It is tried again on request, or with a new spec or TensorRT."
        elif not hold:
            yield f"The build failed. It is tried again at {_when(failure['retry_at'])}."


def _findings(model: dict[str, Any]) -> list[Finding]:
    holders = (model, model["build"] or {}, model.get("failure") or {})
    found = (each for holder in holders for each in holder.get("findings", ()))
    return list(dict.fromkeys(map(Finding.model_validate, found)))


def _when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
