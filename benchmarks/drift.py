"""The drift alarm: its delay on a doubling, its false alarms, and its incidents on handbook."""

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd
from river.drift import ADWIN

from stream_icll.durations import DAY
from stream_icll.model.delays import Delays
from stream_icll.monitor.incidents import Incident
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.observations import Probe, Scored, StatusChanges
from stream_icll.schema.labels import Status

RATE, BEFORE, AFTER = 0.002, 200_000, 100_000
BATCH = 250
SEEDS = 200


def opened(
    scored: Scored, fraud: np.ndarray, delay: float = 0.0, inputs: pd.DataFrame | None = None
) -> Iterator[tuple[int, Incident]]:
    """Each incident as it opens, with the number of rows scored by then."""
    monitor, delays, ids, told = Monitor(), Delays.fixed(delay), set(), 0
    inputs = pd.DataFrame(index=range(len(fraud))) if inputs is None else inputs
    values, columns = inputs.to_numpy(np.float32), list(inputs)
    previous = np.full(len(fraud), Status.WAITING)
    outcomes = StatusChanges.of(
        scored,
        amount=np.ones(len(fraud)),
        label_time=scored.time + delay,
        previous=previous,
        status=fraud.astype(int),
    )
    for first in range(0, len(fraud), BATCH):
        batch, sample = scored[first : first + BATCH], slice(first + -first % 8, first + BATCH, 8)
        now = batch.time[-1]
        labelled = outcomes[told : (told := outcomes.label_time.searchsorted(now, "right"))]
        probe = Probe(scored.time[sample], values[sample], columns)
        for incident in monitor.observe(batch, labelled, probe, delays, now):
            if incident.id not in ids:
                ids.add(incident.id)
                yield first + len(batch), incident


def monitor_alarms(fraud: np.ndarray, rows_a_day: float) -> Iterator[int]:
    """The scores are constant, so that only the labels can raise the alarm."""
    rows, no = np.arange(len(fraud)), np.zeros(len(fraud), bool)
    scored = Scored(rows * DAY / rows_a_day, np.full(len(rows), RATE), no, no)
    return (row for row, _ in opened(scored, fraud))


def adwin_alarms(fraud: np.ndarray) -> Iterator[int]:
    detector = ADWIN()
    for row, label in enumerate(fraud.tolist(), 1):
        detector.update(label)
        if detector.drift_detected:
            yield row


def simulated() -> None:
    detectors = {
        "monitor, 10,000 rows a day": lambda fraud: monitor_alarms(fraud, 10_000),
        "monitor, 1 row a second": lambda fraud: monitor_alarms(fraud, DAY),
        "monitor, 100 rows a second": lambda fraud: monitor_alarms(fraud, 100 * DAY),
        "ADWIN": adwin_alarms,
    }
    print(f"{'':28}{'median delay':>14}{'first 20 seeds':>16}{'false alarms a million':>24}")
    for name, alarms in detectors.items():
        delays, false = [], []
        for seed in range(SEEDS):
            rng = np.random.default_rng(seed)
            doubling = rng.random(BEFORE + AFTER) < np.repeat([RATE, 2 * RATE], [BEFORE, AFTER])
            delays.append(next((row - BEFORE for row in alarms(doubling) if row > BEFORE), np.inf))
            if seed % 4 == 0:  # a steady stream is the slow part
                false.append(len(list(alarms(rng.random(1_000_000) < RATE))))
        print(f"{name:28}{np.median(delays):14,.0f}{np.median(delays[:20]):16,.0f}{np.mean(false):24.2f}")


def handbook() -> None:
    from benchmarks.reference import STREAMS, backtest

    rows, time = STREAMS["handbook"].read()
    scores = backtest(STREAMS["handbook"]).scores
    columns = (scores.score, scores.alert.astype(bool), scores.warming_up.astype(bool))
    scored = Scored(time, *(c.to_numpy() for c in columns))
    incidents = [each for _, each in opened(scored, rows.TX_FRAUD.to_numpy(), 7 * DAY, rows[["TX_AMOUNT"]])]
    for incident in incidents:
        print(
            f"day {incident.detected / DAY:5.1f}, since day {incident.start / DAY:5.1f}: {incident.summary}"
        )
    print(f"handbook: {sum(each.detected > 45 * DAY for each in incidents)} incidents raised after day 45")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (simulated, handbook)}
    for name in sys.argv[1:] or parts:
        parts[name]()
