"""HTTP: checks each request, hands it to the learner's thread and reports the outcome."""

import asyncio
import socket
import threading
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from .guard import Guard
from .learner import Learner
from .protocol import BatchFile, CompletionRequest, Refusal, SaveRequest, TrainRequest, describe


def create_app(learner: Learner) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.add_middleware(Guard)

    @app.exception_handler(Refusal)
    async def refuse(_: Request, refusal: Refusal) -> JSONResponse:
        return JSONResponse({"error": {"message": str(refusal)}}, refusal.status)

    @app.exception_handler(RequestValidationError)
    async def refuse_malformed(connection: Request, error: RequestValidationError) -> JSONResponse:
        return await refuse(connection, Refusal(400, describe(error.errors()[0])))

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
        return await asyncio.wrap_future(learner.submit(Learner.train, request))

    @app.post("/values")
    async def values(request: BatchFile) -> dict[str, Any]:
        return await asyncio.wrap_future(learner.submit(Learner.values, request))

    @app.post("/save")
    async def save(request: SaveRequest) -> dict[str, Any]:
        return await asyncio.wrap_future(learner.submit(Learner.save, request))

    @app.post("/status")
    async def status() -> dict[str, Any]:
        return await asyncio.wrap_future(learner.submit(Learner.status))

    return app


def serve(learner: Learner, host: str) -> int:
    """Serves from a background thread, and returns the port."""
    listener = socket.create_server((host, 0), backlog=2048)
    # Headers and body are written apart, and Nagle's algorithm would hold the body back.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Only the client closes an idle connection, so it never races a close.
    config = uvicorn.Config(create_app(learner), log_level="warning", timeout_keep_alive=10**9)
    threading.Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True).start()
    return int(listener.getsockname()[1])
