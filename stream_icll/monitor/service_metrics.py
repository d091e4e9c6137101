"""This process's health, by the wall clock."""

import time
from collections import deque
from collections.abc import Callable
from threading import Lock
from typing import Literal

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from stream_icll.serialization import StateDict

EVENTS = {
    "transactions": "Transactions scored.",
    "alerts": "Transactions that raised an alert.",
    "redelivered": "Transactions seen again and answered with their stored score.",
    "reused_ids": "Transactions that reused an id with other content.",
    "stray_times": "Transactions and labels dated far from the rest of the stream.",
    "labels": "Labels received.",
    "labels_learned": "Labels that changed what is known of a transaction.",
    "labels_duplicate": "Labels that repeated what was known.",
    "labels_early": "Labels that had to wait for their transaction.",
    "labels_late": "Labels that came after their transaction had matured.",
    "labels_reversed": "Labels that contradicted an earlier one.",
    "labels_null": "Labels saying that the outcome will never be known.",
    "labels_unknown": "Labels given up on because their transaction never came.",
    "matured": "Transactions that counted as legitimate for want of a label.",
    "dead_letters": "Messages that could not be read.",
    "refreshes": "Refreshes swapped in.",
    "refresh_failures": "Refreshes that failed, leaving the old model serving.",
    "recoveries": "Times that the service went back to its last commit.",
}
GAUGES = {
    "threshold": "Lowest score that alerts now.",
    "entities": "Entities remembered.",
    "frozen": "1 while learning is frozen.",
    "warming_up": "1 until the model has learned enough to raise alerts.",
}

Health = Literal["starting", "stuck", "no_broker", "not_ready", "ok"]
STUCK_AFTER = 60.0
STALLED_AFTER = 5.0  # seconds in one turn of the loop, which scores nothing new meanwhile
SAMPLE_SECONDS, MOST_SAMPLES = 2.0, 1_800
SAMPLE = ("time", "throughput", "lag", "latency", "worst_latency")
LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class ServiceMetrics:
    """The service loop writes; any thread may read."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._clock = clock
        self._counters = {
            name: Counter(f"stream_icll_{name}", text, registry=self.registry)
            for name, text in EVENTS.items()
        }
        self._gauges = {name: self._gauge(name, text) for name, text in GAUGES.items()}
        self._latency = Histogram(
            "stream_icll_latency_seconds",
            "From receiving a batch to sending its scores.",
            buckets=LATENCY_BUCKETS,
            registry=self.registry,
        )
        self._beaten: float | None = None
        self._broker_ok = self._ready = False
        self._lag = 0
        for name, text, read in [
            ("lag", "Messages waiting to be read.", lambda: self._lag),
            ("broker_up", "1 while the broker answers.", lambda: self._broker_ok),
            ("ready", "1 while /readyz succeeds.", lambda: self.health() == "ok"),
            ("loop_age_seconds", "Time since the service loop last turned.", self._loop_age),
        ]:
            self._gauge(name, text).set_function(read)
        self.counts = dict.fromkeys(EVENTS, 0)
        self.values: dict[str, float] = {}
        self._lock = Lock()
        self._history: deque[list[float]] = deque(maxlen=MOST_SAMPLES)
        self._sampled = clock()
        self._rows, self._waited, self._worst = 0, 0.0, 0.0

    def count(self, name: str, n: int = 1) -> None:
        self._counters[name].inc(n)
        self.counts[name] += int(n)

    def gauge(self, name: str, value: float) -> None:
        self._gauges[name].set(value)
        self.values[name] = float(value)

    def step(self, rows: int, latency_seconds: float) -> None:
        if rows:
            self._latency.observe(latency_seconds)
            self._rows += rows
            self._waited += rows * latency_seconds
            self._worst = max(self._worst, latency_seconds)

    def beat(self, *, broker_ok: bool, ready: bool, lag: int) -> None:
        self._broker_ok, self._ready, self._lag = broker_ok, ready, lag
        self._beaten = now = self._clock()
        if now - self._sampled >= SAMPLE_SECONDS:
            latency = [self._waited / self._rows, self._worst] if self._rows else [np.nan, np.nan]
            with self._lock:
                self._history.append([time.time(), self._rows / (now - self._sampled), lag, *latency])
            self._sampled, self._rows, self._waited, self._worst = now, 0, 0.0, 0.0

    def health(self) -> Health:
        if self._beaten is None:
            return "starting"
        if self._loop_age() > STUCK_AFTER:
            return "stuck"
        if not self._broker_ok:
            return "no_broker"
        return "ok" if self._ready and self._loop_age() <= STALLED_AFTER else "not_ready"

    def history(self) -> np.ndarray:
        """One row per sample, with the columns named in `SAMPLE`."""
        with self._lock:
            return np.array(self._history, float).reshape(-1, len(SAMPLE))

    def state(self) -> StateDict:
        """Counters are left out: Prometheus expects them to restart from zero."""
        return {"history": self.history()}

    def resume(self, state: StateDict) -> None:
        """Take up an earlier process's history, for vitals that are already being served."""
        with self._lock:
            first = self._history[0][0] if self._history else np.inf
            earlier = [sample for sample in state["history"].tolist() if sample[0] < first]
            self._history = deque([*earlier, *self._history], MOST_SAMPLES)

    def _gauge(self, name: str, text: str) -> Gauge:
        return Gauge(f"stream_icll_{name}", text, registry=self.registry)

    def _loop_age(self) -> float:
        return 0.0 if self._beaten is None else self._clock() - self._beaten
