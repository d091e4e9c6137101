"""What each card, merchant or device has done before, and what its labels have shown."""

from dataclasses import dataclass
from math import exp, inf, isnan, log1p, nan, sqrt

import numpy as np

from stream_icll.durations import DAY, HOUR
from stream_icll.hashtable import NO_ROW, Table
from stream_icll.jit import jit

WEEK, MONTH, HALF_YEAR = 7 * DAY, 30 * DAY, 180 * DAY
SPIKE = 3.5  # standard deviations over the usual amount

# Each feature, as an analyst would say it. A `span` is a length of time, infinite for "never".
FEATURES = {
    "idle": "was last seen {span}",
    "count_hour": "had about {value:.0f} payments in the last hour",
    "count_day": "had about {value:.0f} payments in the last day",
    "count_week": "had about {value:.0f} payments in the last week",
    "count_month": "had about {value:.0f} payments in the last month",
    "surge": "had {value:.0%} of its month's payments in the last day",
    "usual": "has a usual amount of {value:,.2f}",
    "spread": "has amounts that vary by {value:.0%}",
    "ratio": "has an amount {value:.1f} times its usual one",
    "deviation": "has an amount {value:+.1f} standard deviations from its usual one",
    "clean_ratio": "has an amount {value:.1f} times its usual legitimate one",
    "spend_day": "averaged {value:.1f} times its usual amount in the last day",
    "spend_week": "averaged {value:.1f} times its usual amount in the last week",
    "peak": "recently had an amount {value:.1f} times its usual one",
    "spikes": "had about {value:.0f} unusually large payments in the last week",
    "since_spike": "last had an unusually large payment {span}",
    "since_first_spike": "began a series of unusually large payments {span}",
    "fraud_rate_day": "has a fraud rate of {value:.0%} among its very latest labels",
    "fraud_rate_week": "has a fraud rate of {value:.0%} over its last labelled week",
    "fraud_rate": "has a long-run fraud rate of {value:.1%}",
    "frauds_month": "had about {value:.0f} frauds in the last month",
    "fraud_run": "had {value:.0f} frauds in a row",
    "clean_run": "had {value:.0f} legitimate payments since its last fraud",
    "since_fraud": "last had a fraud {span}",
    "since_run": "began its last run of frauds {span}",
    "since_clean": "was last clean, before that run of frauds, {span}",
    "fraud_amount": "had frauds of about {value:,.2f}",
    "fraud_ratio": "has an amount {value:.1f} times that of its frauds",
    "fraud_deviation": "had frauds {value:+.1f} standard deviations from the usual amounts",
    "suspicion": "has a past in which {value:.0%} of such amounts were fraud",
    "suspects_hour": "had about {value:.1f} payments like its frauds in the last hour",
    "suspects": "has {value:.0%} of recent payments that look like its frauds",
    "exposure_day": "had about {value:.1f} payments in the last day that look like its counterparts' frauds",
    "exposure": "has {value:.0%} of recent payments that look like its counterparts' frauds",
}
_FEATURES = np.dtype([(name, np.float32) for name in FEATURES])

# What is remembered of an entity, with its value for a new one. Sums decay at the scale in their name.
_BLANK = {
    "last_seen": -inf,
    **dict.fromkeys(["count_hour", "count_day", "count_week", "count_month", "count_long"], 0.0),
    **dict.fromkeys(["amounts", "usual", "variance", "spend_day", "spend_week", "peak", "spikes"], 0.0),
    **dict.fromkeys(["suspects_hour", "suspects_month", "exposure_day", "exposure_month"], 0.0),
    **dict.fromkeys(["frauds_day", "frauds_week", "frauds_month", "frauds_long", "labels_week"], 0.0),
    **dict.fromkeys(
        ["fraud_run", "clean_run", "fraud_amount", "fraud_deviation", "cleans", "clean_amount"], 0.0
    ),
    **dict.fromkeys(["last_spike", "first_spike", "last_label", "last_fraud", "last_clean"], -inf),
    **dict.fromkeys(["run_start", "clean_before_run"], -inf),
}
MEMORY = np.dtype([(name, np.float64) for name in _BLANK])


@dataclass
class Verdicts:
    """Changes to what is known of past transactions: +1 for a new fraud or clean one, -1 to take it back."""

    before: np.ndarray  # the first row of the batch that may know of it
    fraud: np.ndarray
    clean: np.ndarray
    time: np.ndarray
    amount: np.ndarray
    deviation: np.ndarray
    entities: np.ndarray
    categories: np.ndarray  # one row for each verdict on a fraud, and none for the others

    @classmethod
    def of_categories(cls, before: np.ndarray, categories: np.ndarray) -> "Verdicts":
        """New frauds, on a stream that has no entities."""
        none = np.empty(0)
        return cls(
            before.astype(np.int32), np.ones(len(before), np.int8), none, none, none, none, none, categories
        )


@jit
def _count_label(e: np.recarray, time: float, fraud: int, clean: int) -> None:
    if time > e.last_label:
        passed, e.last_label = time - e.last_label, time
        e.frauds_day *= exp(-passed / DAY)
        e.frauds_week *= exp(-passed / WEEK)
        e.labels_week *= exp(-passed / WEEK)
    age = e.last_label - time
    e.labels_week = max(0.0, e.labels_week + (fraud + clean) * exp(-age / WEEK))
    if fraud:
        e.frauds_day = max(0.0, e.frauds_day + fraud * exp(-age / DAY))
        e.frauds_week = max(0.0, e.frauds_week + fraud * exp(-age / WEEK))
        age = max(0.0, e.last_seen - time)
        e.frauds_month = max(0.0, e.frauds_month + fraud * exp(-age / MONTH))
        e.frauds_long = max(0.0, e.frauds_long + fraud * exp(-age / HALF_YEAR))


@jit
def _follow_runs(e: np.recarray, time: float, fraud: int, clean: int) -> None:
    """Chargebacks overtake one another and the clean rows, so runs go by the transactions' own times."""
    if fraud > 0:
        if time >= e.last_clean and (e.clean_run > 0 or e.fraud_run == 0):
            e.fraud_run, e.clean_run, e.run_start, e.clean_before_run = 0, 0, time, e.last_clean
        if time >= e.clean_before_run:
            e.fraud_run += 1
            e.run_start = min(e.run_start, time) if e.fraud_run > 1 else time
        e.last_fraud = max(e.last_fraud, time)
    elif fraud < 0 and time >= e.run_start:
        e.fraud_run = max(0.0, e.fraud_run - 1)
        if e.fraud_run == 0:
            e.last_fraud, e.run_start, e.clean_before_run = -inf, -inf, -inf
    if clean > 0:
        e.last_clean = max(e.last_clean, time)
        if time >= e.last_fraud:
            e.clean_run += 1
        elif time > e.clean_before_run:
            e.clean_before_run = time
            if time > e.run_start:
                e.fraud_run, e.run_start = 1, e.last_fraud


@jit
def _learn(e: np.recarray, time: float, fraud: int, clean: int, amount: float, deviation: float) -> None:
    _count_label(e, time, fraud, clean)
    _follow_runs(e, time, fraud, clean)
    if isnan(amount):
        return
    if fraud > 0:
        share = 1 / max(1.0, min(e.frauds_month, 100.0))
        e.fraud_amount += share * (log1p(amount) - e.fraud_amount)
        e.fraud_deviation += (deviation - e.fraud_deviation) / max(1.0, e.frauds_week)
    if clean > 0:
        e.cleans += 1
        e.clean_amount += (min(amount, 20 * e.usual) - e.clean_amount) / min(e.cleans, 300.0)


@jit
def _pass_time(e: np.recarray, f: np.recarray, time: float) -> None:
    f.idle = idle = max(0.0, time - e.last_seen)
    e.last_seen = max(e.last_seen, time)
    hour, day, week = exp(-idle / HOUR), exp(-idle / DAY), exp(-idle / WEEK)
    month, long = exp(-idle / MONTH), exp(-idle / HALF_YEAR)
    f.count_hour = e.count_hour = e.count_hour * hour + 1
    f.count_day = e.count_day = e.count_day * day + 1
    f.count_week = e.count_week = e.count_week * week + 1
    f.count_month = e.count_month = e.count_month * month + 1
    f.surge = e.count_day / e.count_month
    e.count_long = e.count_long * long + 1
    e.peak *= week * week
    e.spikes *= week
    e.suspects_hour *= hour
    e.suspects_month *= month
    e.exposure_day *= day
    e.exposure_month *= month
    e.frauds_month *= month
    e.frauds_long *= long


@jit
def _spend(e: np.recarray, f: np.recarray, time: float, amount: float) -> None:
    f.peak, f.spikes = e.peak, e.spikes
    f.since_spike, f.since_first_spike = time - e.last_spike, time - e.first_spike
    if isnan(amount):
        return
    counted = amount
    if e.usual > 0:
        # A short history says little of the spread, so it starts out wide.
        spread = sqrt(e.variance + e.usual**2 / (4 * e.amounts))
        f.usual, f.spread = e.usual, spread / e.usual
        f.ratio, f.deviation = amount / e.usual, (amount - e.usual) / spread
        e.peak = max(e.peak, min(f.ratio, 10.0))
        if f.deviation > SPIKE:
            e.first_spike = time if f.since_spike > 10 * DAY else e.first_spike
            e.spikes, e.last_spike = e.spikes + 1, time
        # Clipped, so that neither a spree nor one absurd value becomes the new normal.
        amount = min(amount, 20 * e.usual)
        counted = min(amount, e.usual + 2.5 * spread) if e.amounts >= 3 else amount
    e.spend_day += (amount - e.spend_day) / e.count_day
    e.spend_week += (amount - e.spend_week) / e.count_week
    f.spend_day, f.spend_week = e.spend_day / f.usual, e.spend_week / f.usual
    e.amounts += 1
    share, step = 1 / min(e.amounts, 100.0), counted - e.usual
    e.usual += share * step
    e.variance = (1 - share) * (e.variance + share * step * step)


@jit
def _recall_labels(e: np.recarray, f: np.recarray, time: float, amount: float) -> None:
    f.fraud_rate_day = e.frauds_day / (e.labels_week + 0.1)
    f.fraud_rate_week = e.frauds_week / (e.labels_week + 0.1)
    f.fraud_rate, f.frauds_month = e.frauds_long / e.count_long, e.frauds_month
    f.fraud_run, f.clean_run = e.fraud_run, e.clean_run if e.last_fraud > -inf else inf
    f.since_fraud, f.since_run = time - e.last_fraud, time - e.run_start
    f.since_clean = time - e.clean_before_run
    clean_amount = (e.clean_amount if e.cleans else e.usual) + 1e-9
    f.clean_ratio = amount / clean_amount
    odds = e.frauds_long / (max(0.0, e.count_long - e.frauds_long) + 3)
    if odds > 0:
        f.fraud_amount, f.fraud_deviation = exp(e.fraud_amount), e.fraud_deviation
        f.fraud_ratio = amount / f.fraud_amount
        if not isnan(amount):
            # Bayes' rule, with exponentially distributed amounts. It guesses at labels still to come.
            odds *= clean_amount / f.fraud_amount * exp(min(max(f.clean_ratio - f.fraud_ratio, -30), 30))
    f.suspicion = odds / (1 + odds)


@jit
def _advance(
    memory: np.ndarray,
    rows: np.ndarray,
    time: np.ndarray,
    amount: np.ndarray,
    verdicts: tuple,
    out: np.ndarray,
) -> None:
    before, fraud, clean, past_time, past_amount, deviation, past_rows = verdicts
    v = 0
    for i in range(len(rows) + 1):
        while v < len(before) and before[v] <= i:
            for row in past_rows[v]:
                if row != NO_ROW:
                    _learn(memory[row], past_time[v], fraud[v], clean[v], abs(past_amount[v]), deviation[v])
            v += 1
        if i == len(rows):
            break
        suspicion = 0.0
        for j, row in enumerate(rows[i]):
            if row != NO_ROW:
                _pass_time(memory[row], out[i, j], time[i])
                _spend(memory[row], out[i, j], time[i], abs(amount[i]))
                _recall_labels(memory[row], out[i, j], time[i], abs(amount[i]))
                suspicion += out[i, j].suspicion
        for j, row in enumerate(rows[i]):
            if row != NO_ROW:
                e, f = memory[row], out[i, j]
                f.suspects_hour, f.suspects = e.suspects_hour, e.suspects_month / e.count_month
                f.exposure_day, f.exposure = e.exposure_day, e.exposure_month / e.count_month
                e.suspects_hour += f.suspicion
                e.suspects_month += f.suspicion
                e.exposure_day += suspicion - f.suspicion
                e.exposure_month += suspicion - f.suspicion


class Histories:
    """Entities of every kind share one table, and so one limit."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.table = Table(blank=np.array(list(_BLANK.values())))

    def advance(
        self, entities: np.ndarray, time: np.ndarray, amount: np.ndarray, verdicts: Verdicts
    ) -> np.ndarray:
        """Take in a batch, with verdicts between its rows. Returns features by row, entity and name."""
        rows = self.table.add(entities)
        features = np.full((*entities.shape, len(FEATURES)), nan, np.float32)
        v = verdicts
        past = (v.before, v.fraud, v.clean, v.time, v.amount, v.deviation, self.table.find(v.entities))
        _advance(
            self.table.values.view(MEMORY).ravel(),
            rows,
            time,
            amount,
            past,
            features.view(_FEATURES)[..., 0],
        )
        self.table.evict(self.limit)
        return features
