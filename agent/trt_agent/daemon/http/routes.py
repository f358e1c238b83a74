"""The routes under /v1. One that touches the disk is a plain `def`, and so runs on a thread."""

import asyncio
import heapq
import json
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from fastapi import APIRouter, Body, Depends, Header, Query, Request, Response
from fastapi import Path as Segment
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, BeforeValidator

from trt_agent import __version__
from trt_agent.daemon.daemon import Daemon
from trt_agent.daemon.http import views
from trt_agent.daemon.http.middleware import MAX_BODY_BYTES
from trt_agent.daemon.model import ManagedModel
from trt_agent.findings import Failure, error
from trt_agent.hashing import CHUNK, SHA256
from trt_agent.report import Report
from trt_agent.spec.advice import rewrite_fixes
from trt_agent.spec.config import MODEL_NAME
from trt_agent.spec.validation import validate
from trt_agent.store.blobs import IncomingBlob
from trt_agent.store.events import MAX_EVENTS, EventList
from trt_agent.store.records import Build, Upload
from trt_agent.store.state import Author

_FOLLOW_SECONDS = 0.2
_USUAL_BUILD, _USUAL_ENGINE = views.BuildOptions(), views.EngineRequest()


class _Json(JSONResponse):
    """Words each finding's fix for the config file. A command words it again for its own flags."""

    def render(self, content: Any) -> bytes:
        return super().render(rewrite_fixes(content, None))


def make_router() -> APIRouter:
    problems: dict[int | str, Any] = {"4XX": {"model": views.Problem}}
    return APIRouter(prefix="/v1", default_response_class=_Json, responses=problems)


router = make_router()


def validated(kind: type[BaseModel]) -> BeforeValidator:
    """Parse a body as JSON whatever its label says, because `curl -d` labels JSON as a form."""

    def parse(body: Any) -> BaseModel:
        try:
            body = json.loads(body) if isinstance(body, bytes) else body
            json.dumps(body, ensure_ascii=False).encode()  # Half a surrogate pair can't be stored.
        except (ValueError, RecursionError):
            raise Failure(error("bad-spec", "the body is not JSON", "Send an object.")) from None
        return validate(kind, body)

    return BeforeValidator(parse)


async def _daemon(request: Request) -> Daemon:
    daemon: Daemon = request.app.state.daemon
    return daemon


async def _caller(
    request: Request, x_trt_agent_user: Annotated[str, Header(max_length=200)] = ""
) -> str:
    """Name who asks, for the history. All holders of the token are trusted, so it isn't checked."""
    address = request.client.host if request.client else "an unknown address"
    user = "".join(filter(str.isprintable, unquote(x_trt_agent_user))).strip()
    return f"{user} from {address}" if user else address


Caller = Annotated[str, Depends(_caller)]
TheDaemon = Annotated[Daemon, Depends(_daemon)]
Name = Annotated[str, Segment(pattern=f"^{MODEL_NAME}$")]
Sha256 = Annotated[str, Segment(pattern=SHA256)]
EngineBody = Annotated[views.EngineRequest, validated(views.EngineRequest), Body()]
BuildBody = Annotated[views.BuildOptions, validated(views.BuildOptions), Body()]


def _author(daemon: Daemon, caller: str, reason: str = "") -> Author:
    return Author(by=caller, reason=reason, at=daemon.context.now().wall)


def _view(daemon: Daemon, model: ManagedModel) -> dict[str, Any]:
    builds = daemon.context.store.history.of(model.name)
    with daemon.context.lock:  # Otherwise a switch could be seen half done.
        return dict(
            views.describe(model, builds[0] if builds else None, daemon.context.now().uptime)
        )


@router.get("/device")
def get_device(daemon: TheDaemon) -> views.DeviceView:
    context = daemon.context
    platform, findings = context.platform.current
    return views.DeviceView(
        version=__version__,
        board=daemon.board,
        platform=platform,
        readings=daemon.telemetry.snapshot(),
        disk_free_bytes=context.store.free_bytes(),
        limits=dict(context.config.limits) | {"body": MAX_BODY_BYTES},
        findings=(*findings, *daemon.traffic.findings),
    )


@router.head("/blobs/{sha256}", status_code=204)
def find_blob(daemon: TheDaemon, sha256: Sha256) -> None:
    if not daemon.context.store.blobs.claim(sha256):
        raise Failure(error("not-found", f"there is no blob {sha256}"))


@router.put("/blobs/{sha256}", status_code=201)
async def put_blob(daemon: TheDaemon, sha256: Sha256, request: Request) -> dict[str, str]:
    await run_in_threadpool(
        daemon.context.store.make_room, int(request.headers.get("content-length", 0))
    )
    with daemon.context.store.blobs.receive(sha256) as incoming:
        await _write_while_receiving(request.stream(), incoming)
        await run_in_threadpool(incoming.finish)
    return {"sha256": sha256}


async def _write_while_receiving(chunks: AsyncIterator[bytes], incoming: IncomingBlob) -> None:
    """Hash and write each piece on a thread, while the next one arrives."""
    pending, writing = bytearray(), asyncio.create_task(asyncio.sleep(0))
    try:
        async for chunk in chunks:
            pending += chunk
            if len(pending) >= CHUNK or not chunk:  # The stream ends with an empty one.
                await writing
                writing = asyncio.create_task(run_in_threadpool(incoming.write, pending))
                pending = bytearray()
    finally:
        await writing


@router.get("/models")
async def list_models(daemon: TheDaemon) -> views.ModelList:
    last = {build.model: build for build in daemon.context.store.history.builds.values()}
    models, uptime = daemon.context.models.values(), daemon.context.now().uptime
    return views.ModelList(
        models=tuple(views.describe(m, last.get(m.name), uptime) for m in models),
        fit=daemon.context.fit(),
    )


@router.get("/models/{name}")
def get_model(daemon: TheDaemon, name: Name) -> views.ModelDetail:
    model = daemon.context.model(name)
    active = model.store.active
    report = model.store.report(active) if active else None
    return views.ModelDetail(**_view(daemon, model), report=report, fit=daemon.context.fit())


@router.put("/models/{name}")
def put_model(
    daemon: TheDaemon, name: Name, upload: Annotated[Upload, validated(Upload), Body()]
) -> views.ModelView:
    return views.ModelView(**_view(daemon, daemon.commands.put(name, upload)))


@router.delete("/models/{name}", status_code=204)
def delete_model(daemon: TheDaemon, name: Name) -> None:
    daemon.commands.delete(name)


@router.get("/models/{name}/builds")
async def list_builds(
    daemon: TheDaemon, name: Name, limit: Annotated[int, Query(ge=1, le=1000)] = 20
) -> views.BuildList:
    builds = daemon.context.store.history.of(daemon.context.model(name).name)
    return views.BuildList(builds=tuple(builds[:limit]))


@router.get("/models/{name}/history")
def get_history(
    daemon: TheDaemon, name: Name, limit: Annotated[int, Query(ge=1, le=MAX_EVENTS)] = MAX_EVENTS
) -> EventList:
    logs = (daemon.context.model(name).store.events, daemon.context.store.events)
    # Merged and not sorted, so that each keeps its order even if the clock has been reset.
    events = heapq.merge(*(each.read() for each in logs), key=lambda event: -event.at)
    return EventList(events=tuple(events)[:limit])


@router.post("/models/{name}/builds", status_code=202)
def start_build(
    daemon: TheDaemon,
    name: Name,
    caller: Caller,
    response: Response,
    body: BuildBody = _USUAL_BUILD,
) -> Build:
    author = _author(daemon, caller, body.reason)
    build = daemon.commands.build(
        name, author, force=body.force, promote=body.promote, upload=body.spec
    )
    response.headers["Location"] = f"/v1/builds/{build.id}"
    return build


@router.post("/models/{name}/promote")
def promote(
    daemon: TheDaemon, name: Name, caller: Caller, body: EngineBody = _USUAL_ENGINE
) -> views.Switched:
    return _switch(daemon, name, "promote", caller, body)


@router.post("/models/{name}/rollback")
def roll_back(
    daemon: TheDaemon, name: Name, caller: Caller, body: EngineBody = _USUAL_ENGINE
) -> views.Switched:
    return _switch(daemon, name, "rollback", caller, body)


def _switch(
    daemon: Daemon,
    name: str,
    kind: Literal["promote", "rollback"],
    caller: str,
    body: views.EngineRequest,
) -> views.Switched:
    model, author = daemon.context.model(name), _author(daemon, caller, body.reason)
    switch, changed = daemon.commands.request_switch(model, kind, body.engine, author)
    daemon.commands.wait_for_switch(model, switch)
    return views.Switched(**_view(daemon, model), changed=changed)


@router.post("/models/{name}/check")
def check(daemon: TheDaemon, name: Name) -> views.Checked:
    model = daemon.context.model(name)
    result = daemon.commands.check(model)
    return views.Checked(**_view(daemon, model), result=result)


@router.get("/builds/{id}")
def get_build(daemon: TheDaemon, id: str) -> views.BuildDetail:
    build = daemon.queue.get(id)
    report = daemon.context.store.history.report(id) if build.finished else None
    if report is None and build.findings:
        report = Report(status="failed", findings=build.findings)
    return views.BuildDetail(**dict(build), report=report)


@router.delete("/builds/{id}")
def cancel_build(daemon: TheDaemon, id: str, caller: Caller) -> Build:
    return daemon.commands.cancel(id, _author(daemon, caller))


@router.get("/builds/{id}/log", response_class=StreamingResponse)
async def get_log(
    daemon: TheDaemon,
    id: str,
    follow: bool = False,
    offset: Annotated[int, Query(ge=0, le=1 << 40)] = 0,
) -> Response:
    history = daemon.context.store.history
    path = history.log_path(daemon.queue.get(id).id)

    async def chunks(position: int) -> AsyncIterator[bytes]:
        while True:
            # Asked first, so that the last lines are read after it.
            build = history.builds.get(id)
            ended = not follow or build is None or build.finished
            while chunk := await run_in_threadpool(_read, path, position):
                position += len(chunk)
                yield chunk
            if ended or daemon.context.stopping.is_set():
                return
            await asyncio.sleep(_FOLLOW_SECONDS)

    headers = {"X-Content-Type-Options": "nosniff"}
    return StreamingResponse(chunks(offset), headers=headers, media_type="text/plain")


def _read(path: Path, position: int) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(position)
            return file.read(CHUNK)
    except FileNotFoundError:
        return b""
