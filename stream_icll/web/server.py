"""The HTTP server, and its limits."""

import asyncio
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Thread

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from stream_icll.errors import UserError
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.service_metrics import ServiceMetrics
from stream_icll.web.access import Access
from stream_icll.web.api import DEADLINE, Api
from stream_icll.web.desk import Desk, Records
from stream_icll.web.pages import Pages

MAX_PORT = 65_535
MOST_CONNECTIONS = 512  # well under the usual limit of open files, which the state needs too
LARGEST_HEAD = 65_536  # bytes

# In seconds.
PATIENCE = 10.0  # for a request to arrive whole and be answered
KEEP_ALIVE = 75  # longer than load balancers keep an idle connection, so that it is they who close it


@contextmanager
def serve_http(
    address: str,
    monitor: Callable[[], Monitor],
    metrics: ServiceMetrics,
    records: Records,
    desk: Desk | None = None,
    token: str | None = None,
) -> Iterator[str]:
    """Serve from a background thread, and yield the URL. Port 0 takes any free port."""
    host, port = _parse_address(address)
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, TypeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(
            f"Cannot listen on {address}: {reason}. Give --http another address, or off."
        ) from error
    bound, port = listener.getsockname()[:2]
    access = Access(host.lower(), bound, token)
    api = Api(desk, records, access, monitor, metrics)
    pages = Pages(desk, records, access, monitor, metrics)
    routes = api.routes() + pages.routes()
    config = uvicorn.Config(
        Starlette(routes=routes, exception_handlers={HTTPException: _problem, Exception: _problem}),
        http=_Connection,
        ws="none",
        lifespan="off",
        proxy_headers=False,
        server_header=False,
        log_config=None,
        log_level="error",  # a bad client would otherwise fill the log
        access_log=False,
        limit_concurrency=MOST_CONNECTIONS + 1,
        timeout_keep_alive=KEEP_ALIVE,
        timeout_graceful_shutdown=int(DEADLINE) + 1,
    )
    server = uvicorn.Server(config)
    thread = Thread(target=server.run, args=([listener],), name="http", daemon=True)
    thread.start()
    try:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        yield f"http://{f'[{host}]' if ':' in host else host}:{port}"
    finally:
        server.should_exit = True
        thread.join()
        listener.close()


def _parse_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > MAX_PORT:
        raise UserError(
            f"--http {address!r} is not an address; write HOST:PORT, such as 127.0.0.1:8080, or off."
        )
    return host.strip("[]"), int(port)


async def _problem(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    return JSONResponse({"error": "The service has failed; its log says how"}, 500)


class _Connection(HttpToolsProtocol):
    """Uvicorn by itself waits for ever for a slow client, and reads headers of any size."""

    _watchdog: asyncio.TimerHandle | None = None
    _head_size: int | None = None  # None unless a head is being read

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._abort_after(PATIENCE)

    def data_received(self, data: bytes) -> None:
        was_in_head = self._head_size is not None
        super().data_received(data)
        if was_in_head and self._head_size is not None:
            self._head_size += len(data)
            if self._head_size > LARGEST_HEAD:
                self.send_400_response(f"The headers are larger than {LARGEST_HEAD:,} bytes")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_size = 0
        self._abort_after(PATIENCE)

    def on_headers_complete(self) -> None:
        self._head_size = None
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._abort_after(KEEP_ALIVE + PATIENCE)  # for a client that does not read it

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._watchdog:
            self._watchdog.cancel()

    def _abort_after(self, seconds: float) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        self._watchdog = self.loop.call_later(seconds, self.transport.abort)
