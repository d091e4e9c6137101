"""Simulated streams for the monitor's tests: scored transactions, and their labels some time later."""

from dataclasses import dataclass, field

import numpy as np

from stream_icll.durations import DAY
from stream_icll.model.delays import Delays
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.observations import Probe, Scored, StatusChanges
from stream_icll.schema.labels import Status

PROBE_EVERY = 8  # rows


def days(count, rows_a_day=10_000):
    return np.arange(int(count * rows_a_day)) * (DAY / rows_a_day)


def between(time, first, last=np.inf):
    return (time >= first * DAY) & (time < last * DAY)


@dataclass
class Stream:
    """Scored transactions with their truth, to be fed to a monitor in batches."""

    scored: Scored
    amount: np.ndarray
    fraud: np.ndarray
    label_time: np.ndarray  # infinite for a label that never comes
    delays: Delays
    inputs: dict = field(default_factory=dict)
    names: list = field(default_factory=list)  # of the segments' values

    @classmethod
    def of(cls, time, rate, *, seed=0, delay=0.0, fraud_only=False, recall=0.0, fraud=None):
        """The model recognises `recall` of the frauds, and is blind to the rest."""
        rng = np.random.default_rng(seed + 1_000)
        rows = len(time)
        fraud = rng.random(rows) < rate if fraud is None else fraud
        alert = rng.random(rows) < np.where(fraud, recall, 0.001 * (recall > 0))
        amount = rng.lognormal(3.5, 1, rows)
        scored = Scored(
            time,
            np.where(alert, 0.85, 0.002),
            alert,
            np.zeros(rows, bool),
            amount,
            alert.astype(np.int8),
            np.arange(1, rows + 1, dtype=np.uint64),
            *np.zeros((2, rows, 0), np.uint64),
        )
        delay = np.broadcast_to(delay, rows)
        steps = np.quantile(delay, np.linspace(0.0025, 0.9975, 200))
        label_time = np.where(fraud | (not fraud_only), time + delay, np.inf)
        return cls(scored, amount, fraud, label_time, Delays(steps - 1e-3, np.linspace(0.005, 1, 200)))

    def batches(self, size=1_000):
        """The arguments of each call to `Monitor.observe`."""
        time = self.scored.time
        order = np.argsort(self.label_time, kind="stable")
        label_times = self.label_time[order]
        delivered = 0
        values = np.array(list(self.inputs.values()), np.float32).reshape(len(self.inputs), len(time)).T
        for first in range(0, len(time), size):
            scored = self.scored[first : first + size]
            now = scored.time[-1]
            due = max(delivered, label_times.searchsorted(now, "right"))
            rows = order[delivered:due]
            delivered = due
            waiting = np.full(len(rows), Status.WAITING, np.int8)
            outcomes = StatusChanges.of(
                self.scored[rows],
                amount=self.amount[rows],
                source=np.zeros(len(rows), np.int8),
                label_time=self.label_time[rows],
                previous=waiting,
                pass_probability=np.ones(len(rows)),
                status=self.fraud[rows].astype(np.int8),
            )
            sample = slice(first + -first % PROBE_EVERY, first + size, PROBE_EVERY)
            yield scored, outcomes, Probe(time[sample], values[sample], list(self.inputs)), self.delays, now

    def monitor(self):
        """A new one, which knows this stream's roles."""
        monitor = Monitor()
        monitor.note_names(self.names)
        monitor.segments.amount_name = "amount"
        monitor.segments.entity_names = ["card", "merchant"][: self.scored.entities.shape[1]]
        return monitor

    def watch(self, size=1_000):
        """The monitor after the whole stream, and the messages that it sent."""
        monitor = self.monitor()
        return monitor, [message for batch in self.batches(size) for message in monitor.observe(*batch)]


def alert(id="t-1", text="Amount is 12 times this card's usual", time=0.0):
    reasons = [{"feature": "amount", "value": 412.5, "text": text}]
    return {"id": id, "time": time, "score": 0.93, "amount": 412.5, "layer1": 0.98, "layer2": 0.95} | {
        "reasons": reasons
    }


def model(time=0.0):
    layers = [
        {"name": "layer 1", "rare_share": 0.11, "sampled_share": 0.3},
        {"name": "layer 2", "rare_share": 0.06, "sampled_share": 0.2},
    ]
    sizes = {"window": 30_000, "frauds": 1_840, "clusters": 212, "mixed_clusters": 31}
    return {"version": 14, "time": time, "borderline_share": 0.11, "layers": layers} | sizes
