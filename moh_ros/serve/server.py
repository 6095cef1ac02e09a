"""The WebSocket side of openpi's protocol: metadata first, then a reply to each request. A text reply is an error.

Messages are msgpack maps, with NumPy's arrays and scalars as tagged maps within them.
"""

import asyncio
import logging
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import msgpack
import numpy as np
from websockets import ConnectionClosed
from websockets.asyncio.server import ServerConnection, serve
from websockets.http11 import Request, Response

from moh_ros.errors import MohError
from moh_ros.serve.service import PolicyService

MAX_CLIENTS = 128
MAX_ERROR_CHARACTERS = 2000  # A message may quote the request.
MAX_MESSAGE_BYTES = 64 << 20
# An item takes one byte in a message and dozens in memory, so these bound what a message can grow to.
MAX_CONTAINERS = MAX_ITEMS = 1024

log = logging.getLogger(__name__)


def bind_socket(host: str, port: int) -> socket.socket:
    """Binds without listening: a port in use shows before the model loads, and clients that come early try again."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host or "localhost", port))
    except OSError as error:
        listener.close()
        raise MohError(f"cannot listen on {host} port {port}: {error.strerror}") from None
    return listener


class Server:
    """Requests take turns on one thread, so the event loop stays free for pings and health checks."""

    def __init__(self, service: PolicyService) -> None:
        self._service = service
        self._worker = ThreadPoolExecutor(1)
        self._clients = 0

    async def run(self, listener: socket.socket, stop: asyncio.Event) -> None:
        with self._worker:
            async with serve(
                self._handle_client,
                sock=listener,
                process_request=self._process_request,
                origins=[None],  # Or any page in a browser on this host could connect.
                compression=None,
                max_size=MAX_MESSAGE_BYTES,
                max_queue=1,
                ping_timeout=None,  # A client may be busy in its simulator for minutes.
                close_timeout=1,
            ):
                host, port = listener.getsockname()[:2]
                log.info("Serving on ws://%s:%d", f"[{host}]" if ":" in host else host, port)
                await stop.wait()

    def _process_request(self, connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        if self._clients >= MAX_CLIENTS:
            return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, f"{MAX_CLIENTS} clients are connected\n")
        return None

    async def _handle_client(self, connection: ServerConnection) -> None:
        self._clients += 1
        timing: dict[str, float] = {}
        try:
            with suppress(ConnectionClosed):
                await connection.send(pack(self._service.metadata()))
                async for data in connection:
                    start = time.perf_counter()
                    reply = await asyncio.get_running_loop().run_in_executor(self._worker, self._reply, data, timing)
                    await connection.send(reply)
                    timing = {"prev_total_ms": 1000 * (time.perf_counter() - start)}
        finally:
            self._clients -= 1

    def _reply(self, data: bytes | str, timing: dict[str, float]) -> bytes | str:
        try:
            request, start = unpack(data), time.perf_counter()
            answer = self._service.answer(request)
            return pack(answer | {"server_timing": {"infer_ms": 1000 * (time.perf_counter() - start), **timing}})
        except MohError as error:
            reason = str(error)[:MAX_ERROR_CHARACTERS]
            log.warning("Refused a request: %s", reason)
            return reason
        except Exception as error:  # One request must not end the others' runs.
            log.exception("A request failed")
            return f"the server failed with {type(error).__name__}; its log has the rest"


def pack(message: dict[str, Any]) -> bytes:
    return msgpack.packb(message, default=_encode_array)


def unpack(data: bytes | str) -> dict[Any, Any]:
    if isinstance(data, str):
        raise MohError("a request must be a binary msgpack message, not text")
    containers = 0

    def build(container: Any) -> Any:
        nonlocal containers
        containers += 1
        if containers > MAX_CONTAINERS:
            raise ValueError(f"it has over {MAX_CONTAINERS} lists and maps; send pictures as NumPy arrays")
        return _decode_array(container) if isinstance(container, dict) else container

    try:
        message = msgpack.unpackb(
            data, object_hook=build, list_hook=build, max_array_len=MAX_ITEMS, max_map_len=MAX_ITEMS
        )
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise MohError(f"the request is malformed: {type(error).__name__}: {str(error)[:200]}") from None
    if not isinstance(message, dict):
        raise MohError(f"a request must be a map, not {type(message).__name__}")
    return message


def _encode_array(array: np.ndarray) -> dict[bytes, object]:
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def _decode_array(fields: dict[Any, Any]) -> object:
    if b"__npgeneric__" in fields:
        return fields[b"data"]
    if b"__ndarray__" not in fields:
        return fields
    name = fields[b"dtype"]
    if not isinstance(name, str) or len(name) > 8 or name[1:2] not in tuple("biufSU") or not name[2:].isdigit():
        raise ValueError(f"an array must hold numbers or text, not {name!r}")
    return np.frombuffer(fields[b"data"], name).reshape(fields[b"shape"])
