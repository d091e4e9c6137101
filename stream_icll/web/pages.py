"""What is read over HTTP without the API: the dashboard, metrics and probes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from math import inf
from typing import Annotated

import msgspec
from prometheus_client import generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from stream_icll.durations import parse_duration
from stream_icll.errors import Unavailable
from stream_icll.monitor.metrics import MonitorCollector
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.service_metrics import ServiceMetrics
from stream_icll.monitor.view import process_view, stream_view
from stream_icll.web.access import Access
from stream_icll.web.desk import Desk, Records
from stream_icll.web.openapi import describe_api

STATIC = files("stream_icll.web") / "static"
SCRIPTS = (
    "elements",
    "formats",
    "charts",
    "tables",
    "panels",
    "verdicts",
    "requests",
    "reviews",
    "dashboard",
)
ASSETS = {
    "/": ("dashboard.html", "text/html"),
    "/style.css": ("style.css", "text/css"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in SCRIPTS},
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

Place = tuple[float, Annotated[int, msgspec.Meta(ge=0, le=2**62)]]  # in the queue of reviews
Page = Callable[[Request], Response]


@dataclass
class Pages:
    """Their routes, each of which is served from a pool of threads."""

    desk: Desk | None
    records: Records
    access: Access
    monitor: Callable[[], Monitor]
    metrics: ServiceMetrics

    def routes(self) -> list[Route]:
        pages: dict[str, Page] = {
            "/healthz": self._liveness,
            "/readyz": self._readiness,
            "/metrics": self._metrics,
            "/api/dashboard": self._dashboard,
            "/api/reviews": self._reviews,
            "/api/transaction": self._transaction,
            "/openapi.json": lambda request: _json(describe_api()),
        }
        pages |= {path: partial(_asset, *asset) for path, asset in ASSETS.items()}
        return [Route(path, partial(self._guarded, page)) for path, page in pages.items()]

    def _guarded(self, page: Page, request: Request) -> Response:
        self.access.check_host(request)
        try:
            response = page(request)
        except Unavailable as cause:
            raise HTTPException(503, str(cause)) from None
        response.headers.update(SECURITY_HEADERS)
        return response

    def _liveness(self, request: Request) -> Response:
        health = self.metrics.health()
        return PlainTextResponse(f"{health}\n", 503 if health == "stuck" else 200)

    def _readiness(self, request: Request) -> Response:
        """With the API, it says whether to send requests here, which does not depend on Kafka."""
        health = self.metrics.health()
        is_ready = self.desk.is_ready() if self.desk else health == "ok"
        return PlainTextResponse(f"{health}\n", 200 if is_ready else 503)

    def _metrics(self, request: Request) -> Response:
        body = generate_latest(self.metrics.registry) + generate_latest(MonitorCollector(self.monitor))
        return Response(body, media_type="text/plain; version=0.0.4")

    def _dashboard(self, request: Request) -> Response:
        query = request.query_params
        try:
            span = parse_duration(query["span"]) if query.get("span") else inf
        except ValueError as error:
            raise HTTPException(400, str(error)) from None
        stream = stream_view(self.monitor().snapshot(), span)
        is_locked = not self.access.may_see_transactions(request)
        if is_locked:
            stream["alerts"] = []
        access = {
            "locked": is_locked,
            "has_token": bool(self.access.token),
            "has_api": self.desk is not None,
            "takes_verdicts": self.desk is not None and self.access.has_token(request),
        }
        return _json({"stream": stream, "process": process_view(self.metrics), "access": access})

    def _reviews(self, request: Request) -> Response:
        records = self._records(request)
        try:
            after = msgspec.json.decode(request.query_params.get("after", "null"), type=Place | None)
        except msgspec.DecodeError:
            raise HTTPException(400, "`after` must be the `next` of an earlier page") from None
        return _json(records.reviews(after or (inf, 0)))

    def _transaction(self, request: Request) -> Response:
        """Null if there is none."""
        return _json(self._records(request).explain(request.query_params.get("id", "")))

    def _records(self, request: Request) -> Records:
        if not self.access.may_see_transactions(request):
            self.access.require_token(request)
        return self.records


def _asset(name: str, content_type: str, request: Request) -> Response:
    return Response((STATIC / name).read_bytes(), media_type=content_type)


def _json(content: object) -> Response:
    return Response(msgspec.json.encode(content), media_type="application/json")
