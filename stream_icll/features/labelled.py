"""What labels add to an entity's history, and how a label that is reversed is taken out again.

`past` is what is remembered of an entity. Sums and means go by the transactions' own times, so a label is subtracted as
it was added. Runs of frauds cannot be, so each fraud logs the run that it found, and a reversal replays from there.
"""

from math import exp, isnan, log1p

import numpy as np

from stream_icll.durations import DAY
from stream_icll.jit import inner
from stream_icll.schema.encoder import LARGEST
from stream_icll.serialization import StateDict

WEEK = 7 * DAY
MONTH = 30 * DAY
HALF_YEAR = 180 * DAY
# A larger ratio to the usual amount counts as this, so that one absurd value spoils no average.
LARGEST_RATIO = 20
LARGEST_DEVIATION = 10  # standard deviations; more says nothing more, and would dominate an average
CLEAN_MEMORY = 300.0  # amounts, past which their mean is a moving average
NEGLIGIBLE = 1e-9  # share of a weight, which is all that rounding leaves when the whole is subtracted

MOST_LOGGED = 200_000  # frauds, once for each of their entities; 14 MB
_NAMES = (
    "time",
    "last_fraud",
    "fraud_run",
    "run_start",
    "clean_before_run",
    "clean_run",
    "last_clean",
    "clean_labels",
)
_LOGGED = np.dtype([(name, np.float64) for name in _NAMES])


class FraudLog:
    """The latest frauds in the order of their labels, each with its entity's run as it stood before."""

    def __init__(self) -> None:
        self.entities = np.empty(0, np.uint64)  # 0 for a fraud that was reversed
        self.records = np.empty(0, _LOGGED)
        self.size = 0

    def reserve(self, count: int) -> None:
        """Make room for so many more, dropping the oldest if need be."""
        if self.size + count > len(self.entities):
            kept = slice(max(0, self.size - MOST_LOGGED), self.size)
            self.size = kept.stop - kept.start
            spare = count + self.size // 4 + 64
            self.entities = np.append(self.entities[kept], np.zeros(spare, np.uint64))
            self.records = np.append(self.records[kept], np.zeros(spare, _LOGGED))

    def state(self) -> StateDict:
        values = self.records[: self.size].view(np.float64).reshape(self.size, len(_NAMES))
        return {
            "names": list(_NAMES),
            "entities": self.entities[: self.size].copy(),
            "values": values.copy(),
        }

    def restore(self, state: StateDict) -> None:
        self.entities = state["entities"]
        self.size = len(self.entities)
        self.records = np.zeros(self.size, _LOGGED)
        for name, values in zip(state["names"], state["values"].T, strict=True):
            self.records[name] = values


@inner
def learn(past: np.recarray, entity: np.uint64, label: tuple, log: tuple, logged: int) -> int:
    """Apply a change of status: first what it takes back, then what it adds. Returns the log's new size."""
    time, fraud, clean, amount, deviation = label
    entities, records = log
    _count_label(past, time, fraud, clean)
    if fraud and not isnan(amount):
        _average_fraud(past, time, fraud, amount, deviation)
    if clean and not isnan(amount):
        _average_clean(past, clean, amount)

    if fraud < 0:
        _take_back_fraud(past, entity, time, entities[:logged], records)
    if clean:
        _follow_cleans(past, time, clean)
    if fraud > 0:
        entities[logged] = entity
        records[logged].time = time
        _copy_run(past, records[logged])
        _follow_fraud(past, time)
        logged += 1
    return logged


@inner
def _count_label(past: np.recarray, time: float, fraud: int, clean: int) -> None:
    if time > past.last_label:
        passed = time - past.last_label
        past.last_label = time
        past.frauds_day *= exp(-passed / DAY)
        past.frauds_week *= exp(-passed / WEEK)
        past.labels_week *= exp(-passed / WEEK)
    age = past.last_label - time
    past.labels_week = max(0.0, past.labels_week + (fraud + clean) * exp(-age / WEEK))
    if fraud:
        past.frauds_day = max(0.0, past.frauds_day + fraud * exp(-age / DAY))
        past.frauds_week = max(0.0, past.frauds_week + fraud * exp(-age / WEEK))
        age = max(0.0, past.last_seen - time)
        past.frauds_month = max(0.0, past.frauds_month + fraud * exp(-age / MONTH))
        past.frauds_long = max(0.0, past.frauds_long + fraud * exp(-age / HALF_YEAR))


@inner
def _with_weight(mean: float, value: float, weight: float, total: float) -> float:
    """A mean to which a value has brought this weight, of this total. A negative one takes the value out."""
    if total <= NEGLIGIBLE * abs(weight):
        return 0.0
    return mean + min(weight / total, 1.0) * (value - mean)


@inner
def _average_fraud(past: np.recarray, time: float, fraud: int, amount: float, deviation: float) -> None:
    """Each weighs what it does in the count that it has just been added to, or taken from."""
    weight = fraud * exp(-max(0.0, past.last_seen - time) / MONTH)
    log_amount = _with_weight(past.fraud_amount, log1p(amount), weight, past.frauds_month)
    past.fraud_amount = min(max(log_amount, 0.0), log1p(LARGEST))
    weight = fraud * exp(-(past.last_label - time) / WEEK)
    deviation = _with_weight(past.fraud_deviation, deviation, weight, past.frauds_week)
    past.fraud_deviation = min(max(deviation, 0.0), LARGEST_DEVIATION)


@inner
def _average_clean(past: np.recarray, clean: int, amount: float) -> None:
    past.cleans = max(0.0, past.cleans + clean)
    amount = min(amount, LARGEST_RATIO * past.usual)
    past.clean_amount = max(
        0.0, _with_weight(past.clean_amount, amount, clean, min(past.cleans, CLEAN_MEMORY))
    )


@inner
def _follow_fraud(past: np.recarray, time: float) -> None:
    """Chargebacks overtake one another and the clean rows, so runs go by the transactions' own times."""
    if time >= past.last_clean and (past.clean_run > 0 or past.fraud_run == 0):
        past.fraud_run = 0
        past.clean_run = 0
        past.run_start = time
        past.clean_before_run = past.last_clean
    if time >= past.clean_before_run:
        past.fraud_run += 1
        past.run_start = min(past.run_start, time) if past.fraud_run > 1 else time
    past.last_fraud = max(past.last_fraud, time)


@inner
def _follow_cleans(past: np.recarray, time: float, count: float) -> None:
    """So many clean rows, the latest of them at this time; or so many fewer."""
    past.clean_labels += count
    if time >= past.last_fraud:
        past.clean_run = max(0.0, past.clean_run + count)
    if count <= 0:
        return
    past.last_clean = max(past.last_clean, time)
    if past.clean_before_run < time < past.last_fraud:
        past.clean_before_run = time
        if time > past.run_start:
            past.fraud_run = 1
            past.run_start = past.last_fraud


@inner
def _copy_run(source: np.recarray, target: np.recarray) -> None:
    target.last_fraud = source.last_fraud
    target.fraud_run = source.fraud_run
    target.run_start = source.run_start
    target.clean_before_run = source.clean_before_run
    target.clean_run = source.clean_run
    target.last_clean = source.last_clean
    target.clean_labels = source.clean_labels


@inner
def _take_back_fraud(
    past: np.recarray, entity: np.uint64, time: float, entities: np.ndarray, records: np.ndarray
) -> None:
    at = len(entities) - 1
    while at >= 0 and not (entities[at] == entity and records[at].time == time):
        at -= 1
    if at < 0:  # older than the log, so only the run's length can be put right
        past.fraud_run = max(0.0, past.fraud_run - (time >= past.run_start))
        return

    last_clean = past.last_clean
    clean_labels = past.clean_labels
    entities[at] = 0
    _copy_run(records[at], past)
    for later in range(at + 1, len(entities)):
        if entities[later] == entity:
            record = records[later]
            _follow_cleans(past, record.last_clean, record.clean_labels - past.clean_labels)
            _copy_run(past, record)
            _follow_fraud(past, record.time)
    _follow_cleans(past, last_clean, clean_labels - past.clean_labels)
