"""HTTP: checks each request, hands it to the learner's thread and reports the outcome."""

import asyncio
import secrets
import socket
import threading
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, Header, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from .learner import Learner
from .protocol import CompletionRequest, Refusal, SaveRequest, TrainRequest


def create_app(learner: Learner, token: str) -> FastAPI:
    async def authorize(authorization: Annotated[str, Header()] = "") -> None:
        if not secrets.compare_digest(authorization.encode(), f"Bearer {token}".encode()):
            raise Refusal(401, "the bearer token is missing or wrong")

    app = FastAPI(dependencies=[Depends(authorize)], openapi_url=None)

    @app.exception_handler(Refusal)
    async def refuse(_: Request, refusal: Refusal) -> JSONResponse:
        return JSONResponse({"error": {"message": str(refusal)}}, refusal.status)

    @app.exception_handler(RequestValidationError)
    async def refuse_malformed(connection: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        return await refuse(connection, Refusal(400, f"{'.'.join(map(str, first['loc']))}: {first['msg']}"))

    @app.post("/v1/completions")
    async def complete(request: CompletionRequest, connection: Request) -> dict[str, Any]:
        learner.policy.check(request.prompt, request.max_tokens)
        reply = asyncio.wrap_future(learner.complete(request))
        # After the body, only a disconnect can arrive.
        departure: asyncio.Future[Any] = asyncio.ensure_future(connection.receive())
        await asyncio.wait([reply, departure], return_when=asyncio.FIRST_COMPLETED)
        departure.cancel()
        if reply.cancel():
            raise Refusal(499, "the client left")
        return reply.result()

    @app.post("/train")
    async def train(request: TrainRequest) -> dict[str, Any]:
        for sequence in request.sequences:
            learner.policy.check(sequence.tokens)
        return await asyncio.wrap_future(learner.train(request))

    @app.post("/save")
    async def save(request: SaveRequest) -> dict[str, Any]:
        await asyncio.wrap_future(learner.save(request))
        return {}

    return app


def serve(learner: Learner, token: str) -> int:
    """Serves from a background thread, and returns the port."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    # Headers and body are written apart, and Nagle's algorithm would hold the body back.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Only the client closes an idle connection, so it never races a close.
    config = uvicorn.Config(create_app(learner, token), log_level="warning", timeout_keep_alive=10**9)
    threading.Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True).start()
    return int(listener.getsockname()[1])
