"""This process's health, by the wall clock."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from math import exp
from threading import Lock
from typing import Literal

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from stream_icll.serialization import StateDict

EVENTS = {
    "transactions": "Transactions scored.",
    "alerts": "Transactions that raised an alert.",
    "blocked": "Alerts that were blocked.",
    "held_out": "Alerts that would have been blocked, and were let through to learn from.",
    "declined": "Payments that the user said, or is presumed, to have stopped.",
    "redelivered": "Transactions seen again and answered with their stored score.",
    "updates": "Change events for a known payment, which are among the redelivered.",
    "deletes": "Delete events and tombstones, which are passed over.",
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
    "labels_undone": "Labels taken back with their file.",
    "undos_unmatched": "Requests to take back a label that their file had not given.",
    "matured": "Transactions that counted as legitimate for want of a label.",
    "dead_letters": "Messages that could not be read.",
    "api_requests": "Requests to the HTTP API.",
    "api_refused": "Those that got a 4xx status.",
    "api_unavailable": "Those that got a 503.",
    "refreshes": "Refreshes swapped in.",
    "refresh_failures": "Refreshes that failed, leaving the old model serving.",
    "reloads": "Times that the rules and alert settings were read again.",
    "recoveries": "Times that the service went back to its last commit.",
}
GAUGES = {
    "threshold": "Lowest score that alerts now.",
    "entities": "Entities remembered.",
    "settings_ok": "0 while the rules or alert settings on disk have a mistake.",
    "frozen": "1 while learning is frozen.",
    "warming_up": "1 until the model has learned enough to raise alerts.",
}

Health = Literal["starting", "stuck", "no_broker", "not_ready", "ok"]
# Seconds in one turn of the loop, which scores nothing new meanwhile.
STALLED_AFTER = 5.0  # not ready: far longer than a step should take
STUCK_AFTER = 60.0  # not alive: long, since a failed liveness probe gets the process restarted

MESSAGE_MEMORY = 60.0  # seconds

# The dashboard's history of speed.
SAMPLE_SECONDS = 2.0  # short enough for the charts to look live
MAX_SAMPLES = 1_800  # an hour's worth
SAMPLE_COLUMNS = ("time", "throughput", "lag", "latency", "worst_latency")

# In seconds. The rule ScoringSlow in deploy/alerts.yml is exact only with a bound at 1.
LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


@dataclass
class _SampleInterval:
    """The steps since the last sample of speed."""

    start: float
    rows: int = 0
    latency_sum: float = 0.0  # over rows
    worst_latency: float = 0.0

    def add(self, rows: int, latency: float) -> None:
        self.rows += rows
        self.latency_sum += rows * latency
        self.worst_latency = max(self.worst_latency, latency)

    def sample(self, end: float, lag: int) -> list[float]:
        """The values of `SAMPLE_COLUMNS`."""
        throughput = self.rows / (end - self.start)
        mean_latency = self.latency_sum / self.rows if self.rows else np.nan
        worst_latency = self.worst_latency if self.rows else np.nan
        return [time.time(), throughput, lag, mean_latency, worst_latency]


class ServiceMetrics:
    """Counters, gauges, speed and health, for Prometheus, the probes and the dashboard.

    Any thread may write or read.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.counts = dict.fromkeys(EVENTS, 0)
        self.values: dict[str, float] = {}  # of the gauges that have been set
        self._clock = clock
        self._last_beat: float | None = None
        self._broker_ok = False
        self._ready = False
        self.lag = 0
        self.last_refusal = ""  # why the latest unreadable message was so
        self._messages = np.zeros(2)  # the readable and the unreadable, with the older ones faded
        self._faded_at = clock()
        self._scored_at: float | None = None
        self._interval = _SampleInterval(start=clock())
        self._history: deque[list[float]] = deque(maxlen=MAX_SAMPLES)
        self._lock = Lock()

        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._counters = {name: self._new_counter(name, help_text) for name, help_text in EVENTS.items()}
        self._gauges = {name: self._new_gauge(name, help_text) for name, help_text in GAUGES.items()}
        self._latency = Histogram(
            "stream_icll_latency_seconds",
            "From receiving a batch to sending its scores.",
            buckets=LATENCY_BUCKETS,
            registry=self.registry,
        )
        self._register_loop_gauges()
        self.gauge("settings_ok", 1)

    def count(self, name: str, n: int = 1) -> None:
        """Count events of one of the kinds in `EVENTS`."""
        self._counters[name].inc(n)
        with self._lock:
            self.counts[name] += int(n)

    def gauge(self, name: str, value: float) -> None:
        """Set one of `GAUGES`."""
        self._gauges[name].set(value)
        self.values[name] = float(value)

    def step(self, rows: int, latency_seconds: float) -> None:
        """Record a step that scored this many transactions."""
        if rows:
            self._latency.observe(latency_seconds)
            with self._lock:
                self._interval.add(rows, latency_seconds)
                self._scored_at = self._clock()
                self._fade()[0] += rows

    def refuse(self, messages: int, reason: str) -> None:
        """Record messages that could not be read."""
        with self._lock:
            self._fade()[1] += messages
            self.last_refusal = reason

    def unreadable_share(self) -> float:
        """Of the last minutes' transactions and unreadable messages."""
        with self._lock:
            readable, unreadable = self._fade().tolist()
        return unreadable / (readable + unreadable + 1)

    def _fade(self) -> np.ndarray:
        now = self._clock()
        self._messages *= exp((self._faded_at - now) / MESSAGE_MEMORY)
        self._faded_at = now
        return self._messages

    def last_transaction_age(self) -> float | None:
        return None if self._scored_at is None else self._clock() - self._scored_at

    def beat(self, *, broker_ok: bool, ready: bool, lag: int) -> None:
        """The loop's heartbeat, due at every turn. It also takes the samples of speed."""
        now = self._clock()
        self._broker_ok = broker_ok
        self._ready = ready
        self.lag = lag
        self._last_beat = now
        if now - self._interval.start >= SAMPLE_SECONDS:
            with self._lock:
                self._history.append(self._interval.sample(now, lag))
                self._interval = _SampleInterval(start=now)

    def health(self) -> Health:
        if self._last_beat is None:
            return "starting"
        if self._loop_age() > STUCK_AFTER:
            return "stuck"
        if not self._broker_ok:
            return "no_broker"
        return "ok" if self._ready and self._loop_age() <= STALLED_AFTER else "not_ready"

    def history(self) -> np.ndarray:
        """One row per sample, with the columns named in `SAMPLE_COLUMNS`."""
        with self._lock:
            return np.array(self._history, float).reshape(-1, len(SAMPLE_COLUMNS))

    def state(self) -> StateDict:
        """Counters are left out: Prometheus expects them to restart from zero."""
        age = self.last_transaction_age()
        return {"history": self.history(), "scored_at": None if age is None else time.time() - age}

    def resume(self, state: StateDict) -> None:
        """Put an earlier process's history before this one's, which may already have begun."""
        with self._lock:
            if self._scored_at is None and state["scored_at"] is not None:
                self._scored_at = self._clock() - (time.time() - state["scored_at"])
            first_time = self._history[0][0] if self._history else np.inf
            earlier = [sample for sample in state["history"].tolist() if sample[0] < first_time]
            self._history = deque([*earlier, *self._history], MAX_SAMPLES)

    def _register_loop_gauges(self) -> None:
        """These are read at each scrape, so that they stay true while the loop is stuck."""
        for name, help_text, read in [
            ("lag", "Messages waiting to be read.", lambda: self.lag),
            ("broker_up", "1 while the broker answers.", lambda: self._broker_ok),
            ("ready", "1 while /readyz succeeds.", lambda: self.health() == "ok"),
            ("last_transaction_age_seconds", "Time since a transaction was scored.", self._age_or_nan),
            ("loop_age_seconds", "Time since the service loop last turned.", self._loop_age),
        ]:
            self._new_gauge(name, help_text).set_function(read)

    def _new_counter(self, name: str, help_text: str) -> Counter:
        return Counter(f"stream_icll_{name}", help_text, registry=self.registry)

    def _new_gauge(self, name: str, help_text: str) -> Gauge:
        return Gauge(f"stream_icll_{name}", help_text, registry=self.registry)

    def _age_or_nan(self) -> float:
        age = self.last_transaction_age()
        return np.nan if age is None else age

    def _loop_age(self) -> float:
        return 0.0 if self._last_beat is None else self._clock() - self._last_beat
