"""The sliding window: a bounded, weighted sample of recent transactions.

Legitimate rows are sampled when they are scored, before any label, and frauds when their label comes. A row that
is not known to be a fraud counts only as far as frauds of its age have been reported. So frauds that become known
sooner than clean rows bias nothing, and a feed of chargebacks alone has clean examples from its first day.
"""

import numpy as np
from scipy.special import expit

from stream_icll.columns import Buffer
from stream_icll.durations import DAY
from stream_icll.hashing import draws
from stream_icll.hashtable import NO_ROW, HashTable
from stream_icll.model.examples import Examples, Feedback
from stream_icll.model.reporting import Reporting
from stream_icll.model.selection import (
    HALF_TRUSTED,
    in_spans,
    is_unknowable,
    last_is_open,
    stands_for,
    with_blocked_shared_out,
)
from stream_icll.schema.actions import Action
from stream_icll.schema.labels import Status
from stream_icll.serialization import StateDict
from stream_icll.settings import ModelSettings

SPAN = 90 * DAY  # fraud patterns age, but a season's worth are still worth knowing
FEWEST_FRAUDS = 1_000  # on a quiet stream the span stretches to hold them, since fewer fit poorly
FRAUDS_SHARE = 1 / 3  # of the window at most, so that a wave leaves space for what it has to be told from
FILLED = 0.8  # share of the window that a slide leaves in use, so that the next is not due at once
FASTEST_RISE = 1.25  # of a sampling rate in one slide, so that a lull does not overfill the window afterwards
PRIOR_FRAUD_RATE = 0.005  # until labels say otherwise
PRIOR_ROWS = 100  # transactions that this guess counts for
LATEST_ALERTS = 200  # by which to judge whether alerts get outcomes

# A row's independent random draws. The first two also index `Window.sampling_rates`.
_LEGITIMATE, _FRAUD, _RELEASE = range(3)


class Window:
    """The examples that the layers learn from, and what weights them."""

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.reporting = Reporting(settings.maturity)
        self.unconfirmed = np.empty(0)  # periods in which alerts were declined unannounced
        # Periods whose rows have false features: for want of a role, or from labels that were rolled back.
        self.incomplete = np.empty(0)
        self.poisoned = np.empty(0)
        self.fraud_rate = PRIOR_FRAUD_RATE
        self.sampling_rates = np.ones(2)  # of legitimate rows, per unit of priority, and of frauds
        self._index = HashTable(blank=np.zeros(1, np.int8))
        self._buffer = Buffer(Examples.empty())

    @property
    def rows(self) -> Examples:
        return self._buffer.rows

    def sample(self, offered: Examples) -> Examples:
        """Half of the space goes to rows in proportion to their score: the hard ones teach the most."""
        # By the layers' own say, or a surge would push all else out.
        score = np.minimum(offered.score, 10 * expit(offered.margin))
        priority = np.where(np.isnan(score), 2.0, 1 + score / self.fraud_rate)
        rate = self.sampling_rates[_LEGITIMATE]
        drawn = np.flatnonzero(self._draws(offered.key, _LEGITIMATE) < rate * priority)
        examples = offered[drawn]
        examples.priority = priority[drawn]
        examples.inclusion_probability = np.minimum(1, rate * examples.priority)
        return examples

    def add(self, examples: Examples) -> None:
        if len(examples):
            self._put(Examples.of(examples, release_time=self._release_times(examples)))

    def poison(self, start: float, end: float) -> None:
        """Learn nothing from the rows of this period, which is later than any other that was given."""
        end = max(start, end)
        if len(self.poisoned) and start <= self.poisoned[-1]:
            self.poisoned[-1] = max(self.poisoned[-1], end)
        else:
            self.poisoned = np.append(self.poisoned, [start, end])

    def is_sound(self, rows: Examples) -> np.ndarray:
        return ~(in_spans(rows.time, self.incomplete) | in_spans(rows.time, self.poisoned))

    def teaches_at_once(self, rows: Examples, now: float) -> np.ndarray:
        """The rows that the layers may learn from as their labels come."""
        return self.is_sound(rows) & ~self.reporting.in_outage(rows, now)

    def update(self, feedback: Feedback) -> None:
        """Take in labels."""
        self.reporting.hear(feedback.updates)
        if len(feedback.frauds):
            self._put_frauds(feedback.frauds)
        updates = feedback.updates
        at = self._index.find(updates.key)
        others = (at != NO_ROW) & ~updates.touch_fraud
        at = at[others]
        status = updates.status[others]
        # An alert stays in the window even if it is voided, to show how many alerts get no outcome.
        voided_alert = (status == Status.VOID) & (self.rows.action[at] != Action.ALLOW)
        self.rows.status[at] = np.where(voided_alert, Status.DECLINED, status)
        # A labelled row need wait no longer, and one that has been released is not released again.
        at = at[status != Status.WAITING]
        self.rows.release_time[at] = np.where(self.rows.release_time[at] < np.inf, -np.inf, np.inf)

    def _put_frauds(self, frauds: Examples) -> None:
        """One that is not drawn is voided if it was sampled as legitimate, which it can no longer stand for."""
        rate = self.sampling_rates[_FRAUD]
        priority = stands_for(frauds)
        drawn = self._draws(frauds.key, _FRAUD) < rate * priority
        frauds = Examples.of(
            frauds,
            status=np.where(drawn, frauds.status, np.int8(Status.VOID)),
            priority=priority,
            inclusion_probability=np.minimum(1, rate * priority),
            release_time=np.where(frauds.status == Status.FRAUD, np.inf, -np.inf),
        )
        self._put(frauds[drawn | (self._index.find(frauds.key) != NO_ROW)])

    def release(self, now: float) -> tuple[Examples, np.ndarray]:
        """The rows that have just come to count as legitimate, and the weight of each."""
        at = np.flatnonzero(self.rows.release_time <= self.reporting.heard_until(now))
        if not len(at):
            return Examples.empty(), np.empty(0)
        self.rows.release_time[at] = np.inf
        released = self.rows[at]
        unknowable = is_unknowable(released, self.unconfirmed)
        if unknowable.any():
            released = released[~unknowable]
        reported = self.reporting.reported(released, now)
        weights = _probability_legitimate(released, reported) / released.inclusion_probability
        return released, weights * stands_for(released)

    def weights(self, now: float) -> np.ndarray:
        """How many transactions each row stands for, given the labels that are still to come."""
        rows = self.rows
        unknowable = is_unknowable(rows, self.unconfirmed)
        received = self.reporting.received(rows, ~unknowable / rows.inclusion_probability, now)
        weights = np.where(rows.status == Status.FRAUD, 1, received * _probability_legitimate(rows, received))
        return with_blocked_shared_out(rows, weights / rows.inclusion_probability, unknowable)

    def sees_its_alerts(self, now: float) -> bool:
        """Whether most of the latest alerts have outcomes, or enough of a hold-out to stand for them."""
        alerts = self.rows[self.rows.action != Action.ALLOW]
        alerts = alerts[self.reporting.reported(alerts, now) > 0.5]
        held_out = np.count_nonzero(alerts.action == Action.HOLD_OUT)
        alerts = alerts[np.argsort(alerts.time)[-LATEST_ALERTS:]]
        stood_for = (alerts.action == Action.BLOCK) & (held_out >= HALF_TRUSTED)
        unknowable = is_unknowable(alerts, self.unconfirmed) & ~stood_for
        return not last_is_open(self.unconfirmed) and bool(unknowable.sum() <= len(alerts) / 2)

    def slide(self, now: float) -> None:
        """Re-estimate the delays, drop the oldest rows, and thin each class to leave space for new ones."""
        self._keep(self.is_sound(self.rows))
        rows = self.rows
        fraud = rows.status == Status.FRAUD
        if fraud.any():
            self._estimate(fraud, now)
        start = self._start(fraud, self.reporting.heard_until(now))
        kept = (rows.status != Status.VOID) & (rows.time >= start)
        space = int(self.settings.window * FILLED)
        kept &= ~self._thin(kept & fraud, _FRAUD, int(space * FRAUDS_SHARE))
        kept &= ~self._thin(kept & ~fraud, _LEGITIMATE, space - (kept & fraud).sum())
        self._keep(kept)

    def _keep(self, kept: np.ndarray) -> None:
        if not kept.all():
            self._index.keep(kept)
            self._buffer.keep(kept)

    def _estimate(self, fraud: np.ndarray, now: float) -> None:
        """The label delays and the fraud rate."""
        rows = self.rows
        self.reporting.estimate(rows[fraud], now)
        unreleased = np.isfinite(rows.release_time)
        rows.release_time[unreleased] = self._release_times(rows)[unreleased]
        weights = self.weights(now)
        frauds = weights[fraud].sum() + PRIOR_FRAUD_RATE * PRIOR_ROWS
        self.fraud_rate = float(frauds / (weights.sum() + PRIOR_ROWS))

    def _start(self, fraud: np.ndarray, now: float) -> float:
        """Volumes run from a hundred a day to thousands a second, so the span goes by frauds as well as by time."""
        time = self.rows.time[fraud]
        if len(time) <= FEWEST_FRAUDS:
            return -np.inf
        delays = self.reporting.delays
        newest_first = np.argsort(-time)
        time = time[newest_first]
        frauds_since = (1 / self.rows.inclusion_probability[fraud][newest_first]).cumsum()
        start = time[frauds_since > self.settings.window].max(initial=now - SPAN - delays.quantile(0.5))
        # Rows must stay until well after their labels have come, or none would ever count as legitimate.
        return min(start, time[FEWEST_FRAUDS], now - 1.5 * delays.quantile(0.99))

    def _thin(self, members: np.ndarray, kind: int, space: int) -> np.ndarray:
        """Set a class's sampling rate so that it fills its space. Returns the members that no longer make it."""
        rows = self.rows
        count = members.sum()
        if count <= space:
            rise = min(FASTEST_RISE, space / max(count, 1))
            self.sampling_rates[kind] = min(1, self.sampling_rates[kind] * rise)
            return np.zeros(len(rows), bool)
        rate_needed = self._draws(rows.key, kind) / rows.priority
        rate = np.partition(rate_needed[members], space)[space]
        self.sampling_rates[kind] = rate
        thinned = np.minimum(rows.inclusion_probability, rate * rows.priority)
        rows.inclusion_probability[members] = thinned[members]
        return members & (rate_needed >= rate)

    def _release_times(self, rows: Examples) -> np.ndarray:
        """Each row waits as long as some fraud would have, so that both classes reach the layers in step."""
        return rows.time + self.reporting.delays.quantile(self._draws(rows.key, _RELEASE))

    def _draws(self, keys: np.ndarray, purpose: int) -> np.ndarray:
        # Salts under 16 are for the draws that do not depend on the seed.
        return draws(keys, 16 * (self.settings.seed + 1) + purpose)

    def _put(self, examples: Examples) -> None:
        """Add rows, or replace those of the same id."""
        self._buffer.put(examples, self._index.add(examples.key))

    def state(self) -> StateDict:
        return {
            "examples": self.rows.copy().flat(),
            "reporting": self.reporting.state(),
            "poisoned": self.poisoned.copy(),
            "fraud_rate": self.fraud_rate,
            "sampling_rates": self.sampling_rates.copy(),
        }

    def restore(self, state: StateDict) -> None:
        self._put(Examples.from_flat(state["examples"]))
        self.reporting.restore(state["reporting"])
        self.poisoned = state["poisoned"]
        self.fraud_rate = state["fraud_rate"]
        self.sampling_rates = state["sampling_rates"]


def _probability_legitimate(rows: Examples, reported: np.ndarray) -> np.ndarray:
    """That a waiting row is not a fraud yet to be reported, by its score. 1 for any other."""
    probability = (1 - rows.score) / (1 - rows.score * reported + 1e-12)
    return np.where(rows.status == Status.WAITING, probability, 1.0)
