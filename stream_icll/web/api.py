"""The HTTP API: transactions, labels and explanations. `docs/http.md` describes it."""

import asyncio
import time
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from stream_icll.errors import Unavailable
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.service_metrics import ServiceMetrics
from stream_icll.monitor.usual_day import usual_day
from stream_icll.schema.payloads import Unreadable, parse_json
from stream_icll.state.lookup import NOT_STORED
from stream_icll.web.access import Access
from stream_icll.web.batching import Batcher
from stream_icll.web.desk import Desk, Kind, Records, Refusal, Submission

LARGEST_BODY = 2 * 2**20  # bytes
MOST_MESSAGES = 1_000  # in a request
DEADLINE = 2.0  # seconds, after which a caller is better off knowing that there is no answer yet

_encode = msgspec.json.encode


@dataclass
class Api:
    """Its routes. Without a desk, each says that the API is off."""

    desk: Desk | None
    records: Records
    access: Access
    monitor: Callable[[], Monitor]
    metrics: ServiceMetrics

    def routes(self) -> list[Route]:
        if self.desk is None:
            return [Route("/v1/{path:path}", _is_off, methods=["GET", "POST"])]
        self._batcher = Batcher(self.desk)
        return [
            Route("/v1/transactions", self._endpoint(self._score), methods=["POST"]),
            Route("/v1/labels", self._endpoint(self._learn), methods=["POST"]),
            Route("/v1/transactions/{id:path}", self._endpoint(self._explain)),
            Route("/v1/labels/usual-day", self._endpoint(self._usual_day)),
        ]

    def _endpoint(
        self, answer: Callable[[Request], Awaitable[bytes]]
    ) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            self.metrics.count("api_requests")
            try:
                self.access.require_token(request)
                return Response(await answer(request), media_type="application/json")
            except HTTPException:
                self.metrics.count("api_refused")
                raise
            except (Unavailable, TimeoutError) as cause:
                self.metrics.count("api_unavailable")
                why = str(cause) or f"No answer within {DEADLINE:g} s"
                raise HTTPException(503, f"{why}. It is safe to try again", {"Retry-After": "1"}) from None

        return endpoint

    async def _score(self, request: Request) -> bytes:
        messages, is_array = _split(await _body(request))
        scores = await self._submit("transactions", messages, is_array)
        return b"[%b]" % b",".join(scores) if is_array else scores[0]

    async def _learn(self, request: Request) -> bytes:
        messages, is_array = _split(await _body(request))
        await self._submit("labels", messages, is_array)
        return _encode({"accepted": len(messages)})

    async def _submit(self, kind: Kind, messages: list[bytes], is_array: bool) -> list[bytes]:
        if not messages:
            return []
        async with asyncio.timeout(DEADLINE):
            reply = await self._batcher.submit(Submission(kind, messages, time.monotonic()))
        if not isinstance(reply, Refusal):
            return reply
        if is_array:
            raise HTTPException(400, f"Item {reply.item} cannot be used, so none was taken: {reply.reason}")
        raise HTTPException(400, f"The body cannot be used: {reply.reason}")

    async def _explain(self, request: Request) -> bytes:
        async with asyncio.timeout(DEADLINE):
            explanation = await asyncio.to_thread(self.records.explain, request.path_params["id"])
        if explanation is None:
            raise HTTPException(404, NOT_STORED)
        return _encode(explanation)

    async def _usual_day(self, request: Request) -> bytes:
        return _encode(await asyncio.to_thread(lambda: usual_day(self.monitor().snapshot())))


async def _is_off(request: Request) -> Response:
    raise HTTPException(404, "The API is off. Set STREAM_ICLL_API_TOKEN, and start `stream-icll serve` again")


async def _body(request: Request) -> bytes:
    if request.headers.get("content-encoding", "identity") != "identity":
        raise HTTPException(415, "Send the body as plain JSON, without a Content-Encoding")
    too_large = f"The body is larger than {LARGEST_BODY:,} bytes; send fewer messages at a time"
    if int(request.headers.get("content-length", 0)) > LARGEST_BODY:
        raise HTTPException(413, too_large)
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > LARGEST_BODY:
                raise HTTPException(413, too_large)
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short") from None
    return bytes(body)


def _split(body: bytes) -> tuple[list[bytes], bool]:
    """A body's messages, and whether it is an array of them."""
    start = body.removeprefix(BOM_UTF8).lstrip()[:1]
    if start == b"{":
        return [body], False
    if start != b"[":
        raise HTTPException(400, "The body must be a JSON object, or an array of them")
    try:
        items = parse_json(body)
    except Unreadable as reason:
        raise HTTPException(400, f"The body cannot be used: {reason}") from None
    if len(items) > MOST_MESSAGES:
        raise HTTPException(413, f"The array has more than {MOST_MESSAGES:,} items; send fewer at a time")
    return list(map(_encode, items)), True
