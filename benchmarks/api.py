"""The HTTP API beside its peer, on simulated payments whose labels all come a day later."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import uvloop
from sklearn.metrics import average_precision_score

from tests import rig, streams
from tests.checkout import TOKEN
from tests.rig.waiting import free_port, is_listening

PER_DAY = 5_000
# Transactions in each phase.
WARM_UP = 60_000
PACED = 15_000
FLAT_OUT = 40_000
ARRAYS = 40_000
RATE = 500
CONNECTIONS = 32
LABELS_EVERY = 100  # transactions, in one request


@dataclass
class Call:
    """A request, and what came of it."""

    request: bytes
    transactions: int
    seconds: float = 0.0
    answer: bytes = b""


class Connection(asyncio.Protocol):
    """As little of HTTP as these servers need, so that the load leaves them the machine."""

    def connection_made(self, transport):
        self.transport = transport

    def send(self, call, then):
        self.call = call
        self.then = then
        self.received = b""
        self.began = time.perf_counter()
        self.transport.write(call.request)

    def data_received(self, data):
        self.received += data
        head, _, body = self.received.partition(b"\r\n\r\n")
        if body and len(body) == int(head.partition(b"content-length: ")[2].partition(b"\r")[0]):
            assert head.startswith(b"HTTP/1.1 200"), self.received
            self.call.seconds = time.perf_counter() - self.began
            self.call.answer = body
            self.then(self)


def calls(rows, told, size):
    """The rows, so many to a request, with those of the labels that come due among them."""

    def post(path, body, transactions):
        content = json.dumps(body)
        head = f"POST /v1/{path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
        return Call(f"{head}Content-Length: {len(content)}\r\n\r\n{content}".encode(), transactions)

    messages = streams.transactions(rows)
    made = []
    for start in range(0, len(messages), size):
        due = []
        while start % LABELS_EVERY == 0 and len(due) < 1_000 and told[0]["time"] < messages[start]["time"]:
            due.append(told.popleft())
        if due:
            made.append(post("labels", due, 0))
        part = messages[start : start + size]
        made.append(post("transactions", part if size > 1 else part[0], len(part)))
    return made


async def send(port, planned, connections, rate=None):
    """At a rate, no request waits for an earlier one's answer. Returns the seconds that all took."""
    loop = asyncio.get_running_loop()
    idle = asyncio.Queue()
    for _ in range(connections):
        idle.put_nowait((await loop.create_connection(Connection, "127.0.0.1", port))[1])
    began = time.perf_counter()
    sent = 0
    for call in planned:
        if rate:
            await asyncio.sleep(began + sent / rate - time.perf_counter())
        (await idle.get()).send(call, idle.put_nowait)
        sent += call.transactions
    for _ in range(connections):
        (await idle.get()).transport.close()
    return time.perf_counter() - began


@contextmanager
def started(name):
    """Yields its port, and the service if it is ours."""
    if name == "peer":
        port = free_port()
        with subprocess.Popen(
            [sys.executable, Path(__file__).with_name("starlette_peer.py"), str(port)]
        ) as peer:
            try:
                rig.until(lambda: is_listening(port))
                yield port, None
            finally:
                peer.kill()
        return
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--bootstrap", "off", "--state-dir", folder, "--api-token", TOKEN, *streams.FLAGS]
        with rig.Serving(*flags) as service:
            rig.until(service.is_ready)
            yield service.port, service


def measure(name, payments):
    """Returns the transactions a second, one to a request and a hundred."""
    told = deque(streams.labels(payments))
    ends = np.cumsum([0, WARM_UP, PACED, FLAT_OUT, ARRAYS])
    warm_up, paced, flat_out, arrays = (
        calls(payments[start:end], told, size)
        for start, end, size in zip(ends[:-1], ends[1:], (100, 1, 1, 100), strict=True)
    )
    with started(name) as (port, service):
        uvloop.run(send(port, warm_up, 1))
        refreshes = service and service.metrics()["refreshes"]
        uvloop.run(send(port, paced, 400, RATE))
        refreshes = service and service.metrics()["refreshes"] - refreshes
        single = FLAT_OUT / uvloop.run(send(port, flat_out, CONNECTIONS))
        hundreds = ARRAYS / uvloop.run(send(port, arrays, 4))

    waits = np.percentile([call.seconds * 1e3 for call in paced if call.transactions], [50, 90, 99, 100])
    scores = [json.loads(call.answer)["score"] for call in paced + flat_out if call.transactions]
    precision = average_precision_score(payments.fraud[ends[1] : ends[3]], scores)
    print(f"{name}: average precision {precision:.3f}")
    print(f"  at {RATE} a second: p50, p90, p99 and worst {waits.round(1)} ms", end="")
    print(f", with {refreshes:.0f} refreshes" if service else "")
    print(f"  {single:,.0f} a second on {CONNECTIONS} connections; {hundreds:,.0f} in arrays of 100, on 4")
    return np.array([single, hundreds])


def main():
    payments = streams.payments(days=36, per_day=PER_DAY, seed=5, wave=(13, 20))
    speeds = {name: measure(name, payments) for name in os.environ.get("ONLY", "peer stream-icll").split()}
    if len(speeds) == 2:
        print(
            "Times the peer's throughput, singly and in arrays:",
            (speeds["stream-icll"] / speeds["peer"]).round(2),
        )


if __name__ == "__main__":
    main()
