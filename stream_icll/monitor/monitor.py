"""The monitor: the stream's history, the signals that watch it, and the incidents that they raise."""

from threading import Lock
from typing import Any, Self

import msgspec
import numpy as np

from stream_icll.columns import widen
from stream_icll.durations import DAY, HOUR
from stream_icll.model.delays import Delays
from stream_icll.monitor.cohorts import Cohorts
from stream_icll.monitor.feed import FeedWatch
from stream_icll.monitor.incidents import Casebook, Incident
from stream_icll.monitor.inputs import InputWatch
from stream_icll.monitor.observations import Probe, Scored, StatusChanges
from stream_icll.monitor.rates import RateWatch
from stream_icll.monitor.series import Series
from stream_icll.schema.labels import Status
from stream_icll.serialization import StateDict, pack, unpack

# A check costs the same however little is new, so batches wait until there are this many rows or calls.
CHECK_ROWS, CHECK_CALLS = 1_000, 48
HURRIED_ROWS = 200  # while an alarm is near
MOST_ALERTS = 50
BARELY_REPORTED = 0.02


class Monitor:
    """Deterministic: what it reports depends only on the calls made to it.

    One thread feeds it. Any other reads a `snapshot`.
    """

    def __init__(self) -> None:
        self.now: float | None = None
        self.delays = Delays.fixed(np.inf)
        self.cohorts = Cohorts.starting([])
        self.feed = FeedWatch()
        self.inputs = InputWatch()
        self.rates = {
            "confirmed": RateWatch(["fraud_rise", "fraud_fall"]),
            "expected": RateWatch(["expected_rise"]),
            "precision": RateWatch(["precision_fall"]),
        }
        self.casebook = Casebook()
        self.alerts: list[dict[str, Any]] = []
        self.model: dict[str, Any] | None = None
        self._waiting: list[tuple[Scored, StatusChanges, Probe]] = []
        self._rows = self._calls = 0
        self._lock = Lock()

    @property
    def incidents(self) -> list[Incident]:
        return [case.incident() for case in self.casebook.cases]

    def observe(
        self, scored: Scored, outcomes: StatusChanges, probe: Probe, delays: Delays, now: float
    ) -> list[Incident]:
        """Return the incidents that opened, ended, or were confirmed by labels (under the same id).

        The arrays are kept for a few calls, and must not be written to afterwards.
        """
        rows = max(len(scored.time), len(outcomes.time))
        if not rows or not -np.inf < now < np.inf:
            return []
        with self._lock:
            self.now, self.delays = float(now), delays
            self._waiting.append((scored, outcomes, probe))
            self._rows += rows
            self._calls += 1
            wanted = HURRIED_ROWS if self.rates["confirmed"].suspicious else CHECK_ROWS
            if self._rows < wanted and self._calls < CHECK_CALLS:
                return []
            return self._check(self._absorb(self.now), self.now)

    def note_alerts(self, alerts: list[dict[str, Any]]) -> None:
        if alerts:
            self.alerts = (self.alerts + unpack(pack(alerts[-MOST_ALERTS:])))[-MOST_ALERTS:]

    def note_model(self, summary: dict[str, Any]) -> None:
        self.model = unpack(pack(summary))

    def snapshot(self) -> Self:
        """A copy whose cohorts include the batches that are still waiting for a check."""
        copy = self.restore(self.state())
        if copy._waiting and copy.now is not None:
            copy._absorb(copy.now)
        return copy

    def state(self) -> StateDict:
        with self._lock:
            waiting = [_copied(part) for part in self._joined()] if self._waiting else None
            return {
                "now": self.now,
                "delays": _copied(self.delays),
                "cohorts": _copied(self.cohorts),
                "feed": msgspec.to_builtins(self.feed),
                "inputs": self.inputs.state(),
                "rates": msgspec.to_builtins(self.rates),
                "casebook": msgspec.to_builtins(self.casebook),
                "alerts": msgspec.to_builtins(self.alerts),
                "model": msgspec.to_builtins(self.model),
                "waiting": waiting,
                "rows": self._rows,
                "calls": self._calls,
            }

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        monitor = cls()
        monitor.now, monitor.alerts, monitor.model = state["now"], state["alerts"], state["model"]
        monitor.delays = Delays(**state["delays"])
        monitor.cohorts = Cohorts(**_copied(Cohorts(**state["cohorts"])))
        monitor.feed = msgspec.convert(state["feed"], FeedWatch)
        monitor.inputs = InputWatch.restore(state["inputs"])
        monitor.rates = msgspec.convert(state["rates"], dict[str, RateWatch])
        monitor.casebook = msgspec.convert(state["casebook"], Casebook)
        if state["waiting"]:
            scored, outcomes, probe = state["waiting"]
            monitor._waiting = [(Scored(**scored), StatusChanges(**outcomes), Probe(**probe))]
        monitor._rows, monitor._calls = state["rows"], state["calls"]
        return monitor

    def _joined(self) -> tuple[Scored, StatusChanges, Probe]:
        scored, outcomes, probes = zip(*self._waiting, strict=True)
        probes = tuple(probe for probe in probes if len(probe.time)) or probes[-1:]
        columns = max((probe.columns for probe in probes), key=len)
        values = np.concatenate([widen(probe.values, len(columns)) for probe in probes])
        probe = Probe(np.concatenate([probe.time for probe in probes]), values, list(columns))
        return Scored.concat(scored), StatusChanges.concat(outcomes), probe

    def _absorb(self, now: float) -> Probe:
        scored, outcomes, probe = self._joined()
        self._waiting, self._rows, self._calls = [], 0, 0
        if len(self.cohorts) and self.cohorts.end[-1] > now + DAY:  # the clock had believed a stray date
            self.cohorts, self.feed = self.cohorts[self.cohorts.end <= now], FeedWatch()
        self.cohorts = self.cohorts.with_scored(scored, now)
        self.cohorts.settle(outcomes)
        self.feed.arrived(outcomes.label_time[outcomes.status != Status.MATURED], self.cohorts, now)
        return probe

    def _check(self, probe: Probe, now: float) -> list[Incident]:
        cohorts = self.cohorts
        least, most = self.feed.reported(cohorts, self.delays)
        when = cohorts.start, cohorts.end, cohorts.rows
        # A feed's first labels may be one burst, which tells nothing yet of how far ahead it runs.
        steady = self.feed.running() >= min(HOUR, float(self.delays.quantile(0.5)))
        labelled = slice(np.count_nonzero(most > BARELY_REPORTED) if steady else 0)
        confirmed = Series(*when, cohorts.frauds, cohorts.rows - cohorts.void, least, most)[labelled]
        precision = Series(*when, cohorts.caught, cohorts.alerts - cohorts.void_alerts, least, most)[labelled]
        expected = Series(*when, cohorts.score, cohorts.trusted, *np.ones((2, len(cohorts))))
        changes = [
            self.feed.check(cohorts, self.delays, now),
            self.rates["confirmed"].check(confirmed),
            # A young model whose scores climb towards the confirmed rate is learning, and that is no news.
            self.rates["expected"].check(expected, floor=self.rates["confirmed"].normal),
            self.rates["precision"].check(precision),
            self.inputs.check(probe, now),
        ]
        return self.casebook.record([change for change in changes if change], now)


def _copied(table: Any) -> StateDict:
    return {name: column.copy() for name, column in vars(table).items()}
