"""The read-only HTTP server: dashboard, metrics and probes."""

import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from ipaddress import ip_address
from socketserver import ThreadingTCPServer
from threading import Thread
from typing import Any
from urllib.parse import parse_qs, urlsplit

import msgspec
from prometheus_client import generate_latest

from stream_icll.durations import parse_duration
from stream_icll.errors import UserError
from stream_icll.monitor.metrics import MonitorCollector
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.service_metrics import ServiceMetrics
from stream_icll.monitor.view import process_view, stream_view

log = logging.getLogger(__name__)

STATIC = files("stream_icll.web") / "static"
ASSETS = {
    "/": ("dashboard.html", "text/html"),
    "/style.css": ("style.css", "text/css"),
    "/charts.js": ("charts.js", "text/javascript"),
    "/panels.js": ("panels.js", "text/javascript"),
    "/dashboard.js": ("dashboard.js", "text/javascript"),
    "/uplot.js": ("uplot/uPlot.iife.min.js", "text/javascript"),
    "/uplot.css": ("uplot/uPlot.min.css", "text/css"),
}
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
MAX_PORT = 65_535
SHUTDOWN_POLL_SECONDS = 0.05  # the longest that stopping waits for the server's thread

Reply = tuple[HTTPStatus, str, bytes]  # status, content type and body


@contextmanager
def serve_http(
    address: str, monitor: Callable[[], Monitor], service_metrics: ServiceMetrics
) -> Iterator[str]:
    """Serve from a background thread, and yield the URL. Port 0 takes any free port."""
    host, port = _parse_address(address)
    try:
        server = _Server(host, port, monitor, service_metrics)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(
            f"Cannot listen on {address}: {reason}. Give --http another address, or off."
        ) from error
    thread = Thread(target=server.serve_forever, args=(SHUTDOWN_POLL_SECONDS,), name="http", daemon=True)
    thread.start()
    try:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}"
    finally:
        server.shutdown()
        server.server_close()


def _parse_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > MAX_PORT:
        raise UserError(
            f"--http {address!r} is not an address; write HOST:PORT, such as 127.0.0.1:8080, or off."
        )
    return host.strip("[]"), int(port)


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _text_reply(status: HTTPStatus, text: str) -> Reply:
    return status, "text/plain", f"{text}\n".encode()


class _Server(ThreadingTCPServer):
    """Listens with a thread for each connection, and knows the reply for each path."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 32  # a page asks for more files at once than the default of 5

    def __init__(
        self, host: str, port: int, monitor: Callable[[], Monitor], service_metrics: ServiceMetrics
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self.host = host.lower()
        self.monitor = monitor
        self.service_metrics = service_metrics

    def accepts_host(self, header: str) -> bool:
        """On loopback, a foreign name means that some web page has pointed its own domain at this port."""
        name = urlsplit(f"//{header}").hostname or self.host
        return not _is_loopback(str(self.server_address[0])) or name == self.host or _is_loopback(name)

    def reply(self, path: str, query: dict[str, list[str]]) -> Reply:
        if path in ASSETS:
            name, content_type = ASSETS[path]
            return HTTPStatus.OK, content_type, (STATIC / name).read_bytes()
        if path in ("/healthz", "/readyz"):
            health = self.service_metrics.health()
            passes = health == "ok" if path == "/readyz" else health != "stuck"
            return _text_reply(HTTPStatus.OK if passes else HTTPStatus.SERVICE_UNAVAILABLE, health)
        if path == "/metrics":
            body = generate_latest(self.service_metrics.registry) + generate_latest(
                MonitorCollector(self.monitor)
            )
            return HTTPStatus.OK, "text/plain; version=0.0.4", body
        if path == "/api/dashboard":
            try:
                span = parse_duration(query["span"][0]) if "span" in query else float("inf")
            except ValueError as error:
                return _text_reply(HTTPStatus.BAD_REQUEST, str(error))
            view = {
                "stream": stream_view(self.monitor().snapshot(), span),
                "process": process_view(self.service_metrics),
            }
            return HTTPStatus.OK, "application/json", msgspec.json.encode(view)
        return _text_reply(HTTPStatus.NOT_FOUND, "not found")

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("An HTTP connection was dropped", exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    """Speaks HTTP for one connection, and turns any failure into an error reply."""

    server: _Server
    timeout = 10  # seconds, so that a silent client does not keep its thread

    def do_GET(self) -> None:
        status, content_type, body = self._reply()
        self.send_response_only(status)
        content = {"Content-Type": f"{content_type}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (SECURITY_HEADERS | content).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def _reply(self) -> Reply:
        try:
            url = urlsplit(self.path)
            accepted = self.server.accepts_host(self.headers.get("Host", ""))
        except ValueError:
            return _text_reply(HTTPStatus.BAD_REQUEST, "bad request")
        if not accepted:
            return _text_reply(
                HTTPStatus.FORBIDDEN, "This server listens on loopback and answers only to local names."
            )
        try:
            return self.server.reply(url.path, parse_qs(url.query))
        except Exception:
            log.exception("Could not answer a request for %r", url.path)
            return _text_reply(HTTPStatus.INTERNAL_SERVER_ERROR, "internal error; see the log")

    def log_message(self, format: str, *args: Any) -> None:
        """Polls and scrapes would drown the log."""
