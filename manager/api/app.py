"""Puts the routes together, and turns every refusal into `{"detail": "one line"}`."""

import importlib
import pkgutil
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy.exc import OperationalError
from starlette.requests import HTTPConnection

from manager.api import routes
from manager.api.limits import BodyLimit
from manager.errors import RidgeError, TooMany, Unauthenticated
from manager.problems import explain
from manager.service.manager import VERSION, Manager
from manager.store.database import unavailable
from manager.views import View

HEADERS: dict[type[RidgeError], dict[str, str]] = {
    Unauthenticated: {"WWW-Authenticate": "Bearer"},
    TooMany: {"Retry-After": "1"},
}


class Problem(View):
    detail: str
    """One line that names the cause and the fix."""


def create_app(manager: Manager) -> FastAPI:
    refused: dict[str, Any] = {"model": Problem, "description": "Refused"}
    app = FastAPI(
        title="Ridgeline",
        version=VERSION,
        summary="Submit, watch and steer jobs on a shared CPU and GPU cluster.",
        redoc_url=None,
        responses={"4XX": refused, 422: refused},
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={
            RidgeError: _refused,
            RequestValidationError: _malformed,
            OperationalError: _database_failed,
        },
    )
    app.state.manager = manager
    app.add_middleware(BodyLimit)
    # Routes are tried in order, and submissions are the most frequent request.
    names = [found.name for found in pkgutil.iter_modules(routes.__path__)]
    for name in sorted(names, key=lambda name: name != "jobs"):
        module = importlib.import_module(f"{routes.__name__}.{name}")
        if hasattr(module, "router"):
            app.include_router(module.router, prefix="/api/v1")
        if hasattr(module, "root_router"):
            app.include_router(module.root_router)
    return app


async def _refused(_: HTTPConnection, error: RidgeError) -> JSONResponse:
    line = str(error).encode(errors="backslashreplace").decode()
    return JSONResponse({"detail": line}, error.status, HEADERS.get(type(error)))


async def _database_failed(request: Request, error: OperationalError) -> JSONResponse:
    return await _refused(request, unavailable(error))


async def _malformed(request: Request, error: RequestValidationError) -> JSONResponse:
    errors = [found | {"loc": found["loc"][1:]} for found in error.errors()]
    if errors[0]["type"] == "json_invalid":
        line = f"the body is not valid JSON: {errors[0]['ctx']['error']}."
    elif isinstance(error.body, bytes):
        line = "the body was not sent as JSON. Add the header Content-Type: application/json."
    else:
        body = getattr(request.scope.get("route"), "body_field", None)
        line = explain(errors, body.field_info.annotation if body else None)
    return JSONResponse({"detail": line.encode(errors="backslashreplace").decode()}, 422)
