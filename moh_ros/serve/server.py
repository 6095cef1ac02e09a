"""The WebSocket side of openpi's protocol: metadata first, then a reply to each request. A text reply is an error."""

import asyncio
import logging
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus

from websockets import ConnectionClosed
from websockets.asyncio.server import ServerConnection, serve
from websockets.http11 import Request, Response

from moh_ros.errors import MohError
from moh_ros.serve.service import PolicyService
from moh_ros.serve.wire import MAX_MESSAGE_BYTES, pack, unpack

MAX_CLIENTS = 128
MAX_ERROR_CHARACTERS = 2000  # A message may quote the request.

log = logging.getLogger(__name__)


def reserve(host: str, port: int) -> socket.socket:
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
                self._converse,
                sock=listener,
                process_request=self._screen,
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

    def _screen(self, connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        if self._clients >= MAX_CLIENTS:
            return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, f"{MAX_CLIENTS} clients are connected\n")
        return None

    async def _converse(self, connection: ServerConnection) -> None:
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
