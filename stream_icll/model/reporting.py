"""How much of each transaction's outcome the label feeds have told. Silence counts only as far as that goes."""

from math import sqrt

import numpy as np

from stream_icll.durations import DAY
from stream_icll.model.delays import Delays
from stream_icll.model.examples import Examples, StatusUpdates
from stream_icll.model.selection import last_is_open
from stream_icll.schema.actions import Action
from stream_icll.schema.labels import Source, Status
from stream_icll.serialization import StateDict

CATCH_UP = DAY  # after an outage, in which its backlog may still be coming
AFFECTED = 0.05  # a row is, by an outage in which this share of its frauds fell due
SHORTFALL = 2.5  # standard deviations, beyond which an outage's frauds are not just few, but missing


class Reporting:
    """The labels' delays, how far each feed has been heard from, and the chargeback feed's outages."""

    def __init__(self, maturity: float) -> None:
        self.delays = Delays.fixed(maturity)
        self.review_delays: Delays | None = None  # of reviewed alerts, once any has had a verdict
        self.heard = np.full(len(Source), -np.inf)  # by source: every label from before this time has come
        self.outages = np.empty(0)  # their starts and ends; the last may have no end

    def hear(self, updates: StatusUpdates) -> None:
        for source in Source:
            times = updates.label_time[updates.feed == source.value]
            if len(times):
                self.heard[source] = max(self.heard[source], np.nextafter(times.max(), np.inf))

    def heard_until(self, now: float) -> float:
        """Of chargebacks."""
        return min(now, self.heard[Source.CHARGEBACK])

    def complete_until(self, now: float) -> float:
        """The same, but not past an outage that the feed has only just come back from."""
        heard = self.heard_until(now)
        for start, end in reversed(self._periods(heard)):
            if heard - end >= CATCH_UP:
                break
            heard = min(heard, start)
        return heard

    def reported(self, rows: Examples, now: float) -> np.ndarray:
        """The share of frauds that have fallen due by each row's age, among rows that were treated as it was."""
        reported = self.delays.reported(self.heard_until(now) - rows.time)
        if self.review_delays:
            reviewed = rows.action == Action.REVIEW
            age = min(now, self.heard[Source.REVIEW]) - rows.time[reviewed]
            reported[reviewed] = np.maximum(reported[reviewed], self.review_delays.reported(age))
        return reported

    def received(self, rows: Examples, weight: np.ndarray, now: float) -> np.ndarray:
        """`reported`, less the share that fell due in an outage and has not been made up since.

        How much has been made up shows in the frauds of the rows that it affected, beside those of the others.
        So `rows` must be the whole window, and `weight` how many transactions each stands for.
        """
        reported = self.reported(rows, now)
        by_outage = [share for share in self._due_in_outages(rows, now) if share.any()]
        if not by_outage:
            return reported
        frauds = weight * (rows.status == Status.FRAUD)
        exposure = weight * reported
        spared = np.sum(by_outage, axis=0) < AFFECTED
        rate = (frauds[spared].sum() + 1) / (exposure[spared].sum() + 1)
        for share in by_outage:
            affected = share >= AFFECTED
            expected = rate * exposure[affected].sum()
            shortfall = expected - frauds[affected].sum()
            if shortfall > SHORTFALL * sqrt(expected):
                missing = min(1.0, shortfall / (rate * (weight * share)[affected].sum()))
                reported = reported - missing * share
        return reported.clip(0)

    def in_outage(self, rows: Examples, now: float) -> np.ndarray:
        """The rows whose frauds mostly fell due in one, and so do not come in step with the legitimate rows."""
        return sum(self._due_in_outages(rows, now), np.zeros(len(rows))) > 0.5

    def estimate(self, frauds: Examples, now: float) -> None:
        """The delays. A fraud is observed only up to the next outage, since the wait for that to end is no delay."""
        starts = np.append(self.outages[::2], np.inf)
        interrupted = starts[np.searchsorted(self.outages[1::2], frauds.time, "right")]
        by_verdict = (frauds.action == Action.REVIEW) & (frauds.source == Source.REVIEW)
        observed = by_verdict | (frauds.label_time <= interrupted)
        delay = frauds.label_time - frauds.time
        chargeback_age = np.minimum(interrupted, self.heard_until(now)) - frauds.time
        # Only alerts get verdicts, and their speed says nothing of how soon a missed fraud is charged back.
        reviewed = observed & (frauds.action == Action.REVIEW)
        others = observed & ~reviewed
        if others.any() and by_verdict.any():
            self.delays = Delays.estimate(delay[others], chargeback_age[others])
            self.review_delays = Delays.estimate(delay[reviewed], now - frauds.time[reviewed])
        elif observed.any():
            self.delays = Delays.estimate(delay[observed], chargeback_age[observed])
            self.review_delays = None

    def _periods(self, heard: float) -> list[list[float]]:
        ends = [heard] if last_is_open(self.outages) else []
        return np.append(self.outages, ends).reshape(-1, 2).tolist()

    def _due_in_outages(self, rows: Examples, now: float) -> list[np.ndarray]:
        """For each recent outage, the share of each row's frauds that fell due in it."""
        heard = self.heard_until(now)
        oldest = rows.time.min(initial=np.inf)
        charged_back = (rows.action != Action.REVIEW) | (self.review_delays is None)
        reported = self.delays.reported
        return [
            charged_back * (reported(min(end, heard) - rows.time) - reported(start - rows.time))
            for start, end in self._periods(heard)
            if end > oldest and start < heard
        ]

    def state(self) -> StateDict:
        return {
            "delays": self.delays.state(),
            "review_delays": self.review_delays and self.review_delays.state(),
            "heard": self.heard.copy(),
        }

    def restore(self, state: StateDict) -> None:
        self.delays = Delays.restore(state["delays"])
        self.review_delays = state["review_delays"] and Delays.restore(state["review_delays"])
        self.heard = state["heard"]
