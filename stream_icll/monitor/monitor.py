"""The monitor: the stream's history, the signals that watch it, and the incidents that they raise."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from threading import Lock
from typing import Any, Self

import numpy as np

from stream_icll.durations import DAY, HOUR
from stream_icll.engine.clock import Clock
from stream_icll.engine.journal_entry import RoleCount
from stream_icll.model.delays import Delays
from stream_icll.monitor.cohorts import Cohorts
from stream_icll.monitor.currencies import CurrencyTotals
from stream_icll.monitor.drivers import with_drivers
from stream_icll.monitor.feed import LabelFeed
from stream_icll.monitor.incidents import RISES, Change, Incident, IncidentTracker
from stream_icll.monitor.inputs import InputShiftDetector
from stream_icll.monitor.marks import MarkKind, Marks
from stream_icll.monitor.observations import Probe, Scored, StatusChanges
from stream_icll.monitor.pending import PendingBatch
from stream_icll.monitor.rates import RateShiftDetector
from stream_icll.monitor.roles import RoleWatch
from stream_icll.monitor.rules import RuleRecords
from stream_icll.monitor.segments import Named, Segments
from stream_icll.monitor.series import RateSeries
from stream_icll.monitor.strays import StrayWatch
from stream_icll.monitor.surges import SurgeWatch
from stream_icll.monitor.unconfirmed import UnconfirmedAlerts
from stream_icll.monitor.unseen import Completed, complete
from stream_icll.rules.tally import Tally
from stream_icll.schema.labels import Source, feed_of
from stream_icll.schema.money import Money
from stream_icll.serialization import StateDict, pack, unpack

# A check costs the same however little is new, so batches wait until there are this many rows.
CHECK_ROWS = 1_000
CHECK_ROWS_NEAR_ALARM = 200  # when waiting would delay an alarm
CHECK_CALLS = 48  # or this many batches, so that a slow stream is checked too
MOST_ALERTS = 50  # the latest, for the dashboard's list; they are part of the state
MIN_REPORTED = 0.02  # a cohort with a smaller share of its frauds reported says next to nothing


class Monitor:
    """Watches scores, labels and inputs for drift, and keeps the history that the dashboard shows.

    It is deterministic: what it reports depends only on the calls made to it.
    One thread feeds it. Any other reads a `snapshot`.
    """

    def __init__(self) -> None:
        self.now: float | None = None
        self.shift = 0.0  # from the stream's clock to the times that people are shown
        self.roles = RoleWatch()
        self.strays = StrayWatch()
        self.rules = RuleRecords()
        self.currencies = CurrencyTotals()
        self.delays = Delays.fixed(np.inf)
        self.review_delays: Delays | None = None
        self.cohorts = Cohorts.starting_at([])  # as labels have shown them
        self.unconfirmed = UnconfirmedAlerts()
        self.feed = LabelFeed()
        self.inputs = InputShiftDetector()
        self.confirmed_rate = RateShiftDetector(["fraud_rise", "fraud_fall"])
        self.expected_rate = RateShiftDetector(["expected_rise"])
        self.precision = RateShiftDetector(["precision_fall"])
        self.segments = Segments()
        self.surges = SurgeWatch()
        self.marks = Marks()
        self.tracker = IncidentTracker()
        self.alerts: list[dict[str, Any]] = []
        self.model: dict[str, Any] | None = None
        self._pending: list[PendingBatch] = []
        self._pending_rows = 0
        self._pending_calls = 0  # not the list's length, since a state joins the batches into one
        self._lock = Lock()

    @property
    def incidents(self) -> list[Incident]:
        """Open and ended ones, oldest first."""
        return [group.incident(self.shift) for group in self.tracker.groups]

    def lapsed(self, incidents: list[Incident]) -> list[Incident]:
        """Those of an earlier monitor's open incidents that are not open in this one, as after a rollback, ended."""
        still_open = {group.id for group in self.tracker.groups if group.is_open}
        now = (self.now or 0.0) + self.shift
        return [
            replace(each, end=now, summary=f"{each.summary} (withdrawn)")
            for each in incidents
            if each.id not in still_open
        ]

    def observe_intake(self, roles: Mapping[str, RoleCount], strays: int, clock: Clock) -> list[Incident]:
        """Watch how a step's messages could be read. This waits for no check, and comes before `observe`."""
        now = clock.now if clock.rows else 0.0  # no message has been readable yet
        with self._lock:
            self.shift = clock.shift
            before = now if self.now is None else min(self.now, now)
            return self._record(
                [self.roles.check(roles, before, now), self.strays.check(strays, clock.passed)], now
            )

    def observe(
        self,
        scored: Scored,
        outcomes: StatusChanges,
        probe: Probe,
        delays: Delays,
        now: float,
        review_delays: Delays | None = None,
    ) -> list[Incident]:
        """Return the incidents that opened, ended, or were confirmed by labels (under the same id).

        The arrays are kept for a few calls, and must not be written to afterwards.
        """
        rows = max(len(scored.time), len(outcomes.time))
        if not rows or not -np.inf < now < np.inf:
            return []
        with self._lock:
            self.now = float(now)
            self.delays = delays
            self.review_delays = review_delays
            self._pending.append(PendingBatch(scored, outcomes, probe))
            self._pending_rows += rows
            self._pending_calls += 1
            if not self._check_is_due():
                return []
            batch = self._take_pending()
            self._count(batch, self.now)
            return self._check(batch.probe, self.now)

    def observe_rules(self, tallies: list[Tally], now: float) -> None:
        with self._lock:
            for tally in tallies:
                self.rules.add(tally, now)

    def observe_money(self, money: Money, alert: np.ndarray, fraud_change: np.ndarray) -> None:
        with self._lock:
            self.currencies.add(money, alert, fraud_change)

    def note_names(self, names: Sequence[Named]) -> None:
        if names:
            with self._lock:
                self.segments.learn_names(names)

    def note_operator(self, kind: MarkKind, now: float) -> None:
        """Call before `observe`, for a step whose labels were held back or withdrawn."""
        with self._lock:
            self.feed.excused_until = now
            if self.now is not None:
                self.marks.note(kind, min(self.now, now), now)

    def rule_figures(self) -> list[dict[str, Any]]:
        return self.rules.figures(self.delays, self.feed.watermark)

    def reported(self) -> np.ndarray:
        """The share of each cohort's frauds that chargebacks have shown by now."""
        return np.mean(self.feed.reported_bounds(self.cohorts, self.delays), axis=0)

    def reported_of_alerts(self) -> np.ndarray:
        """The same for its reviewed alerts, which have verdicts too."""
        if not self.review_delays or self.now is None:
            return self.reported()
        age = self.now - (self.cohorts.start + self.cohorts.end) / 2
        return np.maximum(self.reported(), self.review_delays.reported(age))

    def completed(self) -> Completed:
        reported = self.reported()
        review_lead = np.ones(len(reported))
        if self.review_delays:
            review_lead = np.maximum(self.reported_of_alerts() / np.maximum(reported, 1e-9), 1)
        return complete(self.cohorts, reported, review_lead, self.unconfirmed.spans)

    def note_alerts(self, alerts: list[dict[str, Any]]) -> None:
        """Keep the latest alerts, with their reasons, for the dashboard. They must not be changed afterwards."""
        self.alerts = (self.alerts + alerts)[-MOST_ALERTS:]

    def note_model(self, summary: dict[str, Any]) -> None:
        """Keep the summary of the model that is serving, for the dashboard and the metrics."""
        self.model = _plain_copy(summary)

    def snapshot(self) -> Self:
        """A copy whose cohorts include the batches that are still waiting for a check."""
        copy = self.restore(self.state())
        if copy._pending and copy.now is not None:
            copy._count(copy._take_pending(), copy.now)
        return copy

    def state(self) -> StateDict:
        """The keys, here and in each part's `state`, are the stored format: they outlive any name in the code."""
        with self._lock:
            return {
                "now": self.now,
                "shift": self.shift,
                "roles": self.roles.state(),
                "rules": self.rules.state(),
                "currencies": self.currencies.state(),
                "strays": self.strays.state(),
                "delays": self.delays.state(),
                "review_delays": self.review_delays and self.review_delays.state(),
                "unconfirmed": self.unconfirmed.state(),
                "cohorts": self.cohorts.state(),
                "feed": self.feed.state(),
                "inputs": self.inputs.state(),
                "rates": {
                    "confirmed": self.confirmed_rate.state(),
                    "expected": self.expected_rate.state(),
                    "precision": self.precision.state(),
                },
                "segments": self.segments.state(),
                "surges": self.surges.state(),
                "marks": self.marks.shifted(),
                "casebook": self.tracker.state(),
                "alerts": _plain_copy(self.alerts),
                "model": _plain_copy(self.model),
                "waiting": PendingBatch.concat(self._pending).state() if self._pending else None,
                "rows": self._pending_rows,
                "calls": self._pending_calls,
            }

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        """Keys that are not known are ignored, at any depth."""
        monitor = cls()
        monitor.now = state["now"]
        monitor.shift = state["shift"]
        monitor.roles = RoleWatch.restore(state["roles"])
        monitor.rules = RuleRecords.restore(state["rules"])
        monitor.currencies = CurrencyTotals(state["currencies"])
        monitor.strays = StrayWatch.restore(state["strays"])
        monitor.delays = Delays.restore(state["delays"])
        monitor.review_delays = state["review_delays"] and Delays.restore(state["review_delays"])
        monitor.unconfirmed = UnconfirmedAlerts.restore(state["unconfirmed"])
        monitor.cohorts = Cohorts.restore(state["cohorts"])
        monitor.feed = LabelFeed.restore(state["feed"])
        monitor.inputs = InputShiftDetector.restore(state["inputs"])
        monitor.confirmed_rate = RateShiftDetector.restore(state["rates"]["confirmed"])
        monitor.expected_rate = RateShiftDetector.restore(state["rates"]["expected"])
        monitor.precision = RateShiftDetector.restore(state["rates"]["precision"])
        monitor.segments = Segments(state["segments"])
        monitor.surges = SurgeWatch.restore(state["surges"])
        monitor.marks = Marks(state["marks"])
        monitor.tracker = IncidentTracker.restore(state["casebook"])
        monitor.alerts = state["alerts"]
        monitor.model = state["model"]
        if state["waiting"]:
            monitor._pending = [PendingBatch.restore(state["waiting"])]
        monitor._pending_rows = state["rows"]
        monitor._pending_calls = state["calls"]
        return monitor

    def _check_is_due(self) -> bool:
        enough_rows = CHECK_ROWS_NEAR_ALARM if self.confirmed_rate.near_alarm else CHECK_ROWS
        return self._pending_rows >= enough_rows or self._pending_calls >= CHECK_CALLS

    def _take_pending(self) -> PendingBatch:
        batch = PendingBatch.concat(self._pending)
        self._pending = []
        self._pending_rows = 0
        self._pending_calls = 0
        return batch

    def _count(self, batch: PendingBatch, now: float) -> None:
        """Add transactions and labels to the history."""
        self._forget_the_future(now)
        changes = batch.status_changes
        self.cohorts = self.cohorts.with_scored(batch.scored, now)
        self.cohorts.count_status_changes(changes)
        self.segments.count(batch.scored, changes)
        charged_back = feed_of(changes.status, changes.source, changes.alert) == Source.CHARGEBACK
        self.feed.update(changes.label_time[charged_back], self.cohorts, now)

    def _forget_the_future(self, now: float) -> None:
        """Drop what was counted while the clock was ahead of the truth."""
        if len(self.cohorts) and self.cohorts.end[-1] > now + DAY:
            self.cohorts = self.cohorts[self.cohorts.end <= now]
            self.feed.rewind(now)

    def _check(self, probe: Probe, now: float) -> list[Incident]:
        """Run every signal, and return the incidents that are worth a message."""
        min_reported, max_reported = self.feed.reported_bounds(self.cohorts, self.delays)
        unconfirmed = self.unconfirmed.check(self.cohorts, min_reported, now)
        confirmed, precision = self._series_from_labels(min_reported, max_reported)
        changes = [
            unconfirmed,
            self.feed.check(self.cohorts, self.delays, now),
            self._explained(self.confirmed_rate, self.confirmed_rate.check(confirmed)),
            # A young model whose scores climb towards the confirmed rate is learning, and that is no news.
            self._explained(
                self.expected_rate,
                self.expected_rate.check(self._series_from_scores(), floor=self.confirmed_rate.normal_rate),
            ),
            self.precision.check(precision),
            self.inputs.check(probe, now),
        ]
        is_rising = any(change and change.kind in RISES for change in changes)
        changes += self.surges.check(self.segments, self.confirmed_rate.normal_rate, is_rising=is_rising)
        return self._record(changes, now)

    def _explained(self, detector: RateShiftDetector, change: Change | None) -> Change | None:
        if change is None or change.kind not in RISES:
            return change
        change = with_drivers(change, self.segments)
        detector.change = detector.change and change
        return change

    def _record(self, changes: list[Change | None], now: float) -> list[Incident]:
        groups = self.tracker.record([change for change in changes if change], now)
        for group in groups:
            surge = group.changes.get("segment_rise")
            if surge and surge.end is None and group.primary.kind in RISES:
                group.update(self.surges.give_up(surge))
        return [group.incident(self.shift) for group in groups]

    def _series_from_labels(
        self, min_reported: np.ndarray, max_reported: np.ndarray
    ) -> tuple[RateSeries, RateSeries]:
        """The confirmed fraud rate and the precision, over the cohorts that labels can speak for."""
        cohorts = self.completed().cohorts
        confirmed = RateSeries(
            start=cohorts.start,
            end=cohorts.end,
            rows=cohorts.rows,
            events=cohorts.frauds,
            trials=cohorts.rows - cohorts.void,
            min_reported=min_reported,
            max_reported=max_reported,
        )
        precision = replace(confirmed, events=cohorts.caught, trials=cohorts.alerts - cohorts.void_alerts)
        # A feed's first labels may be one burst, which tells nothing yet of how far ahead it runs.
        median_delay = float(self.delays.quantile(0.5))
        feed_is_steady = self.feed.observed_time() >= min(HOUR, median_delay)
        labelled = np.count_nonzero(max_reported > MIN_REPORTED) if feed_is_steady else 0
        return confirmed[:labelled], precision[:labelled]

    def _series_from_scores(self) -> RateSeries:
        """The expected fraud rate, which is the mean score and so is fully known at once."""
        cohorts = self.cohorts
        fully_reported = np.ones(len(cohorts))
        return RateSeries(
            start=cohorts.start,
            end=cohorts.end,
            rows=cohorts.rows,
            events=cohorts.score_sum,
            trials=cohorts.warm_rows,
            min_reported=fully_reported,
            max_reported=fully_reported,
        )


def _plain_copy(value: Any) -> Any:
    """A deep copy as it would come back from storage, with Python's numbers in place of numpy's."""
    return unpack(pack(value))
