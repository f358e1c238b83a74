"""The web application: the open routes, /v1, and errors in one shape."""

import asyncio
from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from trt_agent import __version__
from trt_agent.daemon.daemon import Daemon
from trt_agent.daemon.exposition import CONTENT_TYPE
from trt_agent.daemon.http import package_routes, routes
from trt_agent.daemon.http.middleware import BodyRefused, RequestMiddleware, refusal
from trt_agent.daemon.metrics import Metrics
from trt_agent.findings import error
from trt_agent.page import dashboard
from trt_agent.spec.validation import dotted


def make_app(daemon: Daemon, token: Callable[[], bytes]) -> FastAPI:
    # The interactive docs would load scripts from another site.
    # A recent FastAPI would export traces if the environment asked it to.
    options: dict[str, Any] = {"docs_url": None, "redoc_url": None}
    options["telemetry"] = {"auto_configure": False}
    app = FastAPI(title="trt-agent", version=__version__, **options)
    app.state.daemon = daemon
    # `include_router` would keep a second copy of each route, with all its validators.
    app.router.routes += [*routes.router.routes, *package_routes.router.routes]
    app.add_middleware(
        RequestMiddleware, token=token, upload_limit=lambda: daemon.context.config.limits.upload
    )
    app.exception_handler(HTTPException)(_http_error)
    app.exception_handler(RequestValidationError)(_bad_request)
    readings, page = Metrics(daemon), dashboard()

    @app.get("/", include_in_schema=False)
    async def index() -> Response:
        return Response(page.content, headers=page.headers, media_type="text/html")

    @app.get("/healthz")
    async def healthz() -> Response:
        stuck = daemon.context.liveness.overdue()
        return JSONResponse({"alive": not stuck}, 503 if stuck else 200)

    @app.get("/readyz")
    async def readyz(model: str | None = None) -> Response:
        models = [daemon.context.model(model)] if model else daemon.context.models.values()
        waiting = [each.name for each in models if not each.ready]
        return JSONResponse({"ready": not waiting, "waiting": waiting}, 503 if waiting else 200)

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        # Not on the routes' own threads, all of which may be waiting for a worker.
        text = await asyncio.to_thread(readings.text)
        return Response(text, media_type=CONTENT_TYPE)

    return app


async def _http_error(request: Request, problem: HTTPException) -> Response:
    if isinstance(problem, BodyRefused):
        return refusal([problem.finding])
    code = "not-found" if problem.status_code == 404 else "bad-spec"
    message = f"{request.method} {request.scope['path']!r:.200}: {problem.detail}"
    finding = error(code, message, "/openapi.json lists the routes.")
    return refusal([finding], problem.status_code, problem.headers)


async def _bad_request(_: Request, problem: RequestValidationError) -> Response:
    return refusal(
        error("bad-spec", f"{dotted(detail['loc'])}: {detail['msg']}")
        for detail in problem.errors()
    )
