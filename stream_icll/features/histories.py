"""What each card, merchant or device has done before, and what its labels have shown."""

from dataclasses import dataclass
from math import exp, inf, isnan, nan, sqrt

import numpy as np

from stream_icll.columns import Columns, column
from stream_icll.durations import DAY, HOUR
from stream_icll.features.counters import KeyedCounters
from stream_icll.features.labelled import HALF_YEAR, LARGEST_RATIO, MONTH, WEEK, FraudLog, learn
from stream_icll.hashtable import NO_ROW
from stream_icll.jit import inner, jit

SPIKE = 3.5  # standard deviations over the usual amount, which ordinary spending seldom reaches
SPIKE_SERIES_GAP = 10 * DAY  # after so long without one, a spike begins a new series

# Each feature, as an analyst would say it.
# They are stored by name, so one may be added anywhere.
FEATURES = {
    "age": "was first seen {value:ago}",
    "idle": "was last seen {value:ago}",
    "count_hour": "had {value:count} payments in the last hour",
    "count_day": "had {value:count} payments in the last day",
    "count_week": "had {value:count} payments in the last week",
    "count_month": "had {value:count} payments in the last month",
    "surge": "had {value:share} of its month's payments in the last day",
    "usual": "has a usual amount of {value:money}",
    "spread": "has amounts that vary by {value:share}",
    "ratio": "has an amount {value:times} its usual one",
    "deviation": "has an amount {value:deviations} its usual one",
    "clean_ratio": "has an amount {value:times} its usual legitimate one",
    "spend_day": "averaged {value:times} its usual amount in the last day",
    "spend_week": "averaged {value:times} its usual amount in the last week",
    "peak": "recently had an amount {value:times} its usual one",
    "spikes": "had {value:count} unusually large payments in the last week",
    "since_spike": "last had an unusually large payment {value:ago}",
    "since_first_spike": "began a series of unusually large payments {value:ago}",
    "fraud_rate_day": "has a fraud rate of {value:share} among its very latest labels",
    "fraud_rate_week": "has a fraud rate of {value:share} over its last labelled week",
    "fraud_rate": "has a long-run fraud rate of {value:share}",
    "frauds_month": "had {value:count} frauds in the last month",
    "fraud_run": "had {value:count} frauds in a row",
    "clean_run": "had {value:count} legitimate payments since its last fraud",
    "since_fraud": "last had a fraud {value:ago}",
    "since_run": "began its last run of frauds {value:ago}",
    "since_clean": "was last clean, before that run of frauds, {value:ago}",
    "fraud_amount": "had frauds of about {value:money}",
    "fraud_ratio": "has an amount {value:times} that of its frauds",
    "fraud_deviation": "had frauds {value:deviations} the usual amounts",
    "suspicion": "has a past in which {value:share} of such amounts were fraud",
    "suspects_hour": "had {value:count} payments like its frauds in the last hour",
    "suspects": "has {value:share} of recent payments that look like its frauds",
    "exposure_day": "had {value:count} payments in the last day that look like its counterparts' frauds",
    "exposure": "has {value:share} of recent payments that look like its counterparts' frauds",
}
# The first two entities may be the same people in two roles, as senders and receivers are. Each of them has these of
# its history in the other's role.
MIRROR_FEATURES = {
    "other_role_idle": "was last seen in its other role {value:ago}",
    "other_role_count": "had {value:count} payments in its other role",
    "other_role_fraud_rate": "has a fraud rate of {value:share} in its other role",
    "other_role_since_fraud": "last had a fraud in its other role {value:ago}",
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
    "clean_labels": 0.0,
    "first_seen": inf,
}


@dataclass
class EntityLabels(Columns):
    """Changes to what is known of past transactions: +1 for a new fraud or clean one, -1 to take it back."""

    first_row: np.ndarray = column(np.int32)  # of the batch, that may know of it
    fraud: np.ndarray = column(np.int8)
    clean: np.ndarray = column(np.int8)
    time: np.ndarray = column(np.float64)  # the transaction's
    amount: np.ndarray = column(np.float64)
    deviation: np.ndarray = column(np.float32)
    entities: np.ndarray = column(np.uint64, matrix=True)


# In the functions that follow, `past` is what is remembered of an entity, and `out` is its features for one row.


@inner
def _pass_time(past: np.recarray, out: np.recarray, time: float) -> None:
    idle = max(0.0, time - past.last_seen)
    past.last_seen = max(past.last_seen, time)
    past.first_seen = min(past.first_seen, time)
    hour = exp(-idle / HOUR)
    day = exp(-idle / DAY)
    week = exp(-idle / WEEK)
    month = exp(-idle / MONTH)
    long = exp(-idle / HALF_YEAR)

    past.count_hour = past.count_hour * hour + 1
    past.count_day = past.count_day * day + 1
    past.count_week = past.count_week * week + 1
    past.count_month = past.count_month * month + 1
    past.count_long = past.count_long * long + 1
    past.peak *= week * week
    past.spikes *= week
    past.suspects_hour *= hour
    past.suspects_month *= month
    past.exposure_day *= day
    past.exposure_month *= month
    past.frauds_month *= month
    past.frauds_long *= long

    out.age = time - past.first_seen
    out.idle = idle
    out.count_hour = past.count_hour
    out.count_day = past.count_day
    out.count_week = past.count_week
    out.count_month = past.count_month
    out.surge = past.count_day / past.count_month


@inner
def _spend(past: np.recarray, out: np.recarray, time: float, amount: float) -> None:
    out.peak = past.peak
    out.spikes = past.spikes
    out.since_spike = time - past.last_spike
    out.since_first_spike = time - past.first_spike
    if isnan(amount):
        return
    counted = amount
    if past.usual > 0:
        # A short history says little of the spread, so it starts out wide.
        spread = sqrt(past.variance + past.usual**2 / (4 * past.amounts))
        out.usual = past.usual
        out.spread = spread / past.usual
        out.ratio = amount / past.usual
        out.deviation = (amount - past.usual) / spread
        past.peak = max(past.peak, min(out.ratio, 10.0))
        if out.deviation > SPIKE:
            past.first_spike = time if out.since_spike > SPIKE_SERIES_GAP else past.first_spike
            past.spikes = past.spikes + 1
            past.last_spike = time
        # Clipped, so that neither a spree nor one absurd value becomes the new normal.
        amount = min(amount, LARGEST_RATIO * past.usual)
        counted = min(amount, past.usual + 2.5 * spread) if past.amounts >= 3 else amount
    past.spend_day += (amount - past.spend_day) / past.count_day
    past.spend_week += (amount - past.spend_week) / past.count_week
    out.spend_day = past.spend_day / out.usual
    out.spend_week = past.spend_week / out.usual
    past.amounts += 1
    share = 1 / min(past.amounts, 100.0)
    step = counted - past.usual
    past.usual += share * step
    past.variance = (1 - share) * (past.variance + share * step * step)


@inner
def _recall_labels(past: np.recarray, out: np.recarray, time: float, amount: float) -> None:
    out.fraud_rate_day = past.frauds_day / (past.labels_week + 0.1)
    out.fraud_rate_week = past.frauds_week / (past.labels_week + 0.1)
    out.fraud_rate = past.frauds_long / past.count_long
    out.frauds_month = past.frauds_month
    out.fraud_run = past.fraud_run
    out.clean_run = past.clean_run if past.last_fraud > -inf else inf
    out.since_fraud = time - past.last_fraud
    out.since_run = time - past.run_start
    out.since_clean = time - past.clean_before_run
    clean_amount = (past.clean_amount if past.cleans else past.usual) + 1e-9
    out.clean_ratio = amount / clean_amount
    odds = past.frauds_long / (max(0.0, past.count_long - past.frauds_long) + 3)
    if odds > 0:
        out.fraud_amount = exp(past.fraud_amount)
        out.fraud_deviation = past.fraud_deviation
        out.fraud_ratio = amount / out.fraud_amount
        if not isnan(amount):
            # Bayes' rule, with exponentially distributed amounts. It guesses at labels still to come.
            odds *= (
                clean_amount / out.fraud_amount * exp(min(max(out.clean_ratio - out.fraud_ratio, -30), 30))
            )
    out.suspicion = odds / (1 + odds)


@inner
def _share_suspicion(past: np.recarray, out: np.recarray, of_all_entities: float) -> None:
    """Remember how like its own frauds this row is, and how like those of the row's other entities."""
    out.suspects_hour = past.suspects_hour
    out.suspects = past.suspects_month / past.count_month
    out.exposure_day = past.exposure_day
    out.exposure = past.exposure_month / past.count_month
    past.suspects_hour += out.suspicion
    past.suspects_month += out.suspicion
    past.exposure_day += of_all_entities - out.suspicion
    past.exposure_month += of_all_entities - out.suspicion


@inner
def _mirror(past: np.recarray, out: np.ndarray, time: float) -> None:
    if past.count_long:  # else it is only later in this batch
        out[0] = max(0.0, time - past.last_seen)
        out[1] = past.count_long
        out[2] = past.frauds_long / past.count_long
        out[3] = time - past.last_fraud


@jit
def _advance(
    memory: np.ndarray,
    rows: np.ndarray,
    mirror_rows: np.ndarray,
    time: np.ndarray,
    amount: np.ndarray,
    labels: tuple,
    log: tuple,
    logged: int,
    out: np.ndarray,
    mirrored: np.ndarray,
) -> int:
    """Returns the new size of the log of frauds."""
    first_row, fraud, clean, past_time, past_amount, deviation, entities, labelled_rows = labels
    n = 0
    for i in range(len(rows) + 1):
        while n < len(first_row) and first_row[n] <= i:
            label = (past_time[n], fraud[n], clean[n], abs(past_amount[n]), deviation[n])
            for j, row in enumerate(labelled_rows[n]):
                if row != NO_ROW:
                    logged = learn(memory[row], entities[n, j], label, log, logged)
            n += 1
        if i == len(rows):
            break
        for j, row in enumerate(mirror_rows[i]):
            if row != NO_ROW:
                _mirror(memory[row], mirrored[i, j], time[i])
        suspicion = 0.0
        for j, row in enumerate(rows[i]):
            if row != NO_ROW:
                _pass_time(memory[row], out[i, j], time[i])
                _spend(memory[row], out[i, j], time[i], abs(amount[i]))
                _recall_labels(memory[row], out[i, j], time[i], abs(amount[i]))
                suspicion += out[i, j].suspicion
        for j, row in enumerate(rows[i]):
            if row != NO_ROW:
                _share_suspicion(memory[row], out[i, j], suspicion)
    return logged


class Histories:
    """What is remembered of entities. Those of every kind share one table, and so one limit."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.table = KeyedCounters(_BLANK)
        self.fraud_log = FraudLog()

    def advance(
        self,
        entities: np.ndarray,
        mirrors: np.ndarray,
        time: np.ndarray,
        amount: np.ndarray,
        labels: EntityLabels,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take in a batch, with labels between its rows. Returns its own features and its mirrors', by row, entity
        and name."""
        rows = self.table.add(entities)
        features = np.full((*entities.shape, len(FEATURES)), nan, np.float32)
        mirrored = np.full((*mirrors.shape, len(MIRROR_FEATURES)), nan, np.float32)
        labelled = (
            labels.first_row,
            labels.fraud,
            labels.clean,
            labels.time,
            labels.amount,
            labels.deviation,
            labels.entities,
            self.table.find(labels.entities),
        )
        log = self.fraud_log
        log.reserve(np.count_nonzero(labels.fraud) * labels.entities.shape[1])
        out = features.view(_FEATURES)[..., 0]
        log.size = _advance(
            self.table.records,
            rows,
            self.table.find(mirrors),
            time,
            amount,
            labelled,
            (log.entities, log.records),
            log.size,
            out,
            mirrored,
        )
        self.table.evict(self.limit)
        return features, mirrored
