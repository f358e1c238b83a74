"""What every request passes first: the token, the limit on its body, and errors as findings."""

import asyncio
import hmac
import json
import logging
from collections.abc import Callable, Iterable, Mapping

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trt_agent.daemon.http.views import Problem
from trt_agent.findings import Failure, Finding, error, findings_of
from trt_agent.spec.advice import rewrite_fixes
from trt_agent.spec.sizes import MiB, format_size

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 1 * MiB
_STALL_SECONDS = 60
_STATUSES = {
    "unauthorized": 401,
    "not-found": 404,
    "timeout": 408,
    "too-large": 413,
    "bad-spec": 422,
    "bad-size": 422,
    "hash-mismatch": 422,
    "queue-full": 429,
    "internal-error": 500,
    "disk-full": 507,
    "disk-read-only": 507,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "60"}}


def refusal(
    findings: Iterable[Finding], status: int | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    """Return findings as a response. A code with no status of its own is a conflict: 409."""
    problem = Problem(findings=tuple(findings))
    status = status or _STATUSES.get(problem.findings[0].code, 409)
    body = json.dumps(rewrite_fixes(problem.model_dump(mode="json"), None))
    return Response(body, status, headers or _HEADERS.get(status), "application/json")


class BodyRefused(HTTPException):
    """Raised while a body is read. FastAPI would turn any other exception into a 400."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(_STATUSES[finding.code])
        self.finding = finding


class RequestMiddleware:
    def __init__(
        self, app: ASGIApp, token: Callable[[], bytes], upload_limit: Callable[[], int]
    ) -> None:
        self._app = app
        self._token = token
        self._upload_limit = upload_limit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path = Headers(scope=scope), scope["path"]
        limit = self._upload_limit() if path.startswith("/v1/blobs/") else MAX_BODY_BYTES
        answered = False

        async def watched(message: Message) -> None:
            nonlocal answered
            answered = True
            await send(message)

        try:
            if path.startswith("/v1"):
                self._authorize(headers.get("authorization", ""))
            if int(headers.get("content-length", 0)) > limit:
                raise Failure(_too_large(limit))
            await self._app(scope, _limited(receive, limit), watched)
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:  # The server does this to requests that outlast a stop.
            if not answered:
                stop = error("interrupted", "The daemon was stopped.", "Ask again once it runs.")
                await refusal((stop,), 503)(scope, receive, send)
        except Exception as problem:
            findings = findings_of(problem)
            if findings[0].code == "internal-error":
                log.exception("%s %r failed", scope["method"], path)
            if not answered:
                await refusal(findings)(scope, receive, send)

    def _authorize(self, header: str) -> None:
        scheme, _, given = header.partition(" ")
        right = hmac.compare_digest(given.strip().encode("latin-1"), self._token())
        if not right or scheme.lower() != "bearer":
            fix = "Send `Authorization: Bearer TOKEN`, with the text of the daemon's token_file."
            raise Failure(error("unauthorized", "the token is missing or wrong", fix))


def _limited(receive: Receive, limit: int) -> Receive:
    """Count a body's bytes as they arrive, because a chunked one doesn't state its size."""
    size, more = 0, True

    async def limited() -> Message:
        nonlocal size, more
        try:
            message = await asyncio.wait_for(receive(), _STALL_SECONDS if more else None)
        except asyncio.TimeoutError:
            stall = error("timeout", f"no more of the body came for {_STALL_SECONDS} s")
            raise BodyRefused(stall) from None
        size, more = size + len(message.get("body", b"")), message.get("more_body", False)
        if size > limit:
            raise BodyRefused(_too_large(limit))
        return message

    return limited


def _too_large(limit: int) -> Finding:
    fix = "Files go to /v1/blobs, where limits.upload sets the limit."
    return error("too-large", f"the body is above the limit of {format_size(limit)}", fix)
