"""The routes under /v1 that export, import and pull packages."""

from typing import Annotated

from fastapi import Body, Response
from fastapi.responses import FileResponse
from pydantic import Field

from trt_agent.daemon.commands import choose_engine
from trt_agent.daemon.http import views
from trt_agent.daemon.http.routes import Caller, Name, Sha256, TheDaemon, make_router, validated
from trt_agent.daemon.releases.exporter import Export
from trt_agent.findings import Failure, Frozen, error
from trt_agent.hashing import CHUNK, Digest
from trt_agent.release.package import LABEL
from trt_agent.spec.validation import Strict
from trt_agent.store.records import AS_BODY, Build
from trt_agent.store.state import Author

router = make_router()


class ExportOptions(Strict):
    model_config = AS_BODY

    engine: str | None = None
    samples: bool = True
    label: str = Field("", pattern=LABEL)


class ImportRequest(Strict):
    model_config = AS_BODY

    manifest: Digest
    force: bool = False
    promote: bool = True
    reason: views.Reason = ""
    dry_run: bool = False
    """Only say what is missing."""


class PullOptions(Strict):
    model_config = AS_BODY

    again: bool = False


class Taken(Frozen):
    model: str
    missing: tuple[Digest, ...] = ()
    """The blobs to upload before asking again."""
    build: Build | None


class _BlobResponse(FileResponse):
    chunk_size = CHUNK


_USUAL_EXPORT, _USUAL_PULL = ExportOptions(), PullOptions()


@router.post("/models/{name}/export")
def export(
    daemon: TheDaemon,
    name: Name,
    body: Annotated[ExportOptions, validated(ExportOptions), Body()] = _USUAL_EXPORT,
) -> Export:
    model = daemon.context.model(name)
    engine = choose_engine(model, body.engine, model.store.active, "to export")
    return daemon.exporter.export(model, engine, samples=body.samples, label=body.label)


@router.get("/blobs/{sha256}", response_class=Response)
def get_blob(daemon: TheDaemon, sha256: Sha256) -> Response:
    store = daemon.context.store
    engines = (
        model.path(engine.id)
        for model in store.models.values()
        for engine in model.engines.values()
        if engine.sha256 == sha256
    )
    for path in (*engines, store.blobs.path(sha256)):
        if path.exists():
            return _BlobResponse(path, media_type="application/octet-stream")
    raise Failure(error("not-found", f"there is no blob {sha256}"))


@router.post("/imports")
def import_package(
    daemon: TheDaemon,
    caller: Caller,
    body: Annotated[ImportRequest, validated(ImportRequest), Body()],
) -> Taken:
    author = Author(by=caller, reason=body.reason, at=daemon.context.now().wall)
    importer, verified = daemon.importer, daemon.importer.verify(body.manifest)
    model, needs = verified.statement.model, importer.needs(verified)
    missing, build = importer.missing(needs), None
    if needs.package and not missing and not body.dry_run:
        build = daemon.commands.import_package(
            model, needs.package, author, force=body.force, promote=body.promote
        )
    return Taken(model=model, missing=tuple(missing), build=build)


@router.post("/models/{name}/pull")
def pull(
    daemon: TheDaemon,
    name: Name,
    caller: Caller,
    body: Annotated[PullOptions, validated(PullOptions), Body()] = _USUAL_PULL,
) -> Taken:
    build = daemon.puller.pull_now(daemon.context.model(name), caller, again=body.again)
    return Taken(model=name, build=build)
