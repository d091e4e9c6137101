"""The HTTP API, as the commands call it."""

import time
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

import msgspec

from stream_icll.errors import Unavailable, UserError
from stream_icll.monitor.usual_day import UsualDay
from stream_icll.state.lookup import Explanation
from stream_icll.web.openapi import Accepted, Problem

TIMEOUT = 15.0  # seconds
ATTEMPTS = 60  # a second apart, which outlasts a service's first compiling


class ApiClient:
    """Tries again for as long as the service says that it is safe to."""

    def __init__(self, url: str, token: str | None) -> None:
        if not url.startswith(("http://", "https://")):
            raise UserError("--api-url is not a URL like http://127.0.0.1:8080")
        if not token:
            raise UserError("--api-url needs the service's token; set STREAM_ICLL_API_TOKEN")
        self._url = url.rstrip("/").removesuffix("/v1")
        self._token = token

    def send_labels(self, labels: list[dict[str, Any]]) -> None:
        self._call("labels", Accepted, msgspec.json.encode(labels))

    def explain(self, transaction_id: str) -> Explanation:
        return self._call(f"transactions/{quote(transaction_id, safe='')}", Explanation)

    def usual_day(self) -> UsualDay | None:
        return self._call("labels/usual-day", UsualDay | None)

    def _call(self, path: str, answer: Any, body: bytes | None = None) -> Any:
        request = Request(f"{self._url}/v1/{path}", body, {"Content-Type": "application/json"})
        request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        for _ in range(ATTEMPTS - 1):
            try:
                return self._ask(request, answer)
            except Unavailable:
                time.sleep(1)
        return self._ask(request, answer)

    def _ask(self, request: Request, answer: Any) -> Any:
        try:
            try:
                with urlopen(request, timeout=TIMEOUT) as response:
                    return msgspec.json.decode(response.read(), type=answer)
            except HTTPError as refusal:
                if refusal.code == HTTPStatus.SERVICE_UNAVAILABLE:
                    raise Unavailable(f"The service at {self._url} stays unavailable; see its log") from None
                raise UserError(msgspec.json.decode(refusal.read(), type=Problem).error) from None
        except msgspec.DecodeError:
            raise UserError(f"What answers at {self._url} is not stream-icll's API") from None
        except (OSError, HTTPException) as error:
            raise UserError(f"Cannot reach {self._url}: {getattr(error, 'reason', error)}") from None
