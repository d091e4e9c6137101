"""The service with its HTTP API, in this process, and a caller for any such service."""

import json
from contextlib import contextmanager
from http.client import HTTPConnection
from types import SimpleNamespace

from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.service_metrics import ServiceMetrics
from stream_icll.service.records import StoredRecords
from stream_icll.web.server import serve_http
from tests import streams
from tests.streams import InProcess

TOKEN = "a-token-for-tests"


def call(address, path, body=None, token=TOKEN, **headers):
    """A POST if there is a body, which is JSON unless it is bytes."""
    if token:
        headers["Authorization"] = f"Bearer {token}"
    if body is not None and not isinstance(body, bytes):
        body = json.dumps(body)
    connection = HTTPConnection(address, timeout=20)
    try:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        text = response.read().decode()
    finally:
        connection.close()
    content = json.loads(text) if "json" in response.headers["Content-Type"] else text
    return SimpleNamespace(status=response.status, headers=response.headers, content=content)


def dashboard(monitor=Monitor, metrics=None, address="127.0.0.1:0", token=None):
    """The pages alone, as they are served before a state is open."""
    return serve_http(address, monitor, metrics or ServiceMetrics(), StoredRecords(lambda: None), token=token)


class Caller:
    """Of the API at `address`. What is unavailable for now is asked for again, as the manual says."""

    def __init__(self, address):
        self.address = address

    def call(self, path, body=None, **options):
        return call(self.address, path, body, **options)

    def ok(self, path, body=None):
        response = streams.until(lambda: (got := self.call(path, body)).status != 503 and got)
        assert response.status == 200, response.content
        return response.content

    def score(self, transactions):
        return self.ok("/v1/transactions", transactions)

    def label(self, labels):
        return self.ok("/v1/labels", labels)

    def explain(self, transaction_id):
        return self.ok(f"/v1/transactions/{transaction_id}")


class Checkout(InProcess, Caller):
    """The whole service in this process, with its API on a real port."""

    def __init__(self, state, kafka=False, **options):
        super().__init__(state, has_api=True, has_kafka=bool(kafka), **options)

    @contextmanager
    def running(self, host="127.0.0.1"):
        service = self.service
        with (
            serve_http(
                f"{host}:0", service.monitor, service.metrics, service.records, service.checkout, TOKEN
            ) as self.url,
            super().running(),
        ):
            self.address = self.url.removeprefix("http://")
            self.until(service.checkout.is_ready)
            yield self

    def learn(self, rows, told, size=250):
        """Send payments, and those of the labels that come due meanwhile. Returns the scores."""
        scores = []
        sent_until = -1
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            self.label([each for each in told if sent_until < each["time"] <= part.time.min()])
            self._refresh()
            sent_until = part.time.min()
            scores += self.score(streams.transactions(part))
            self._refresh()
        return scores

    def _refresh(self):
        """See any refresh that is due through, so that the machine's speed changes no score."""
        self.service.checkout.settle()
        while self._await_refresh():
            self.service.checkout.settle()
