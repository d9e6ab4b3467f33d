"""Refuses a request that is too large before it is parsed, or even read."""

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 16 * 2**20
REFUSAL = "the request is larger than 16 MiB. Put the data in a file that the job reads."


class BodyLimit:
    """An upload is let through: those routes stream their body, and set limits of their own."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] == "GET" or _is_upload(scope):
            return await self.app(scope, receive, send)
        if int(Headers(scope=scope).get("content-length", 0)) > MAX_BODY_BYTES:
            return await JSONResponse({"detail": REFUSAL}, 413)(scope, receive, send)
        received = 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:
                raise HTTPException(413, REFUSAL)
            return message

        return await self.app(scope, counting, send)


def _is_upload(scope: Scope) -> bool:
    path: str = scope["path"]
    return scope["method"] == "PUT" and path.startswith(("/api/v1/files", "/api/v1/apps"))
