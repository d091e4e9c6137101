"""The drift alarm: its delay on a doubling, its false alarms, and its incidents on handbook."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from river.drift import ADWIN

from benchmarks.parts import run_parts
from benchmarks.reference import backtest, reference
from stream_icll.durations import DAY
from stream_icll.model.delays import Delays
from stream_icll.monitor.incidents import Incident
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.observations import Probe, Scored, StatusChanges
from stream_icll.schema.labels import Status

RATE = 0.002
ROWS_BEFORE = 200_000  # at this rate, which then doubles
ROWS_AFTER = 100_000
STEADY_ROWS = 1_000_000  # so that a count of false alarms is one per million rows
SEEDS = 200  # delays vary so much that a median of few can be off by thousands of rows
FIRST_SEEDS = 20  # reported apart, to show that
STEADY_EVERY = 4  # seeds, since a steady stream is the slow part
BATCH_ROWS = 250
PROBE_EVERY = 8  # rows
HANDBOOK_LABEL_DELAY = 7 * DAY
HANDBOOK_STEADY_DAY = 45  # its fraud rate is still climbing earlier on


def anonymous(rows: int) -> dict[str, np.ndarray]:
    nothing = np.zeros((rows, 0), np.uint64)
    return {"key": np.arange(1, rows + 1, dtype=np.uint64), "entities": nothing, "segments": nothing}


def opened_incidents(
    scored: Scored, fraud: np.ndarray, delay: float = 0.0, inputs: pd.DataFrame | None = None
) -> Iterator[tuple[int, Incident]]:
    """Each incident as it opens, with the number of rows scored by then."""
    if inputs is None:
        inputs = pd.DataFrame(index=range(len(fraud)))
    values = inputs.to_numpy(np.float32)
    columns = list(inputs)
    labels = StatusChanges.of(
        scored,
        source=np.zeros(len(fraud)),
        label_time=scored.time + delay,
        previous=np.full(len(fraud), Status.WAITING),
        status=fraud.astype(int),
        pass_probability=np.ones(len(fraud)),
    )
    monitor = Monitor()
    delays = Delays.fixed(delay)
    opened_ids = set()
    delivered = 0
    for first in range(0, len(fraud), BATCH_ROWS):
        batch = scored[first : first + BATCH_ROWS]
        now = batch.time[-1]
        due = labels.label_time.searchsorted(now, "right")
        sample = slice(first + -first % PROBE_EVERY, first + BATCH_ROWS, PROBE_EVERY)
        probe = Probe(scored.time[sample], values[sample], columns)
        for incident in monitor.observe(batch, labels[delivered:due], probe, delays, now):
            if incident.id not in opened_ids:
                opened_ids.add(incident.id)
                yield first + len(batch), incident
        delivered = due


def monitor_alarms(fraud: np.ndarray, rows_a_day: float) -> Iterator[int]:
    """The scores are constant, so that only the labels can raise the alarm."""
    rows = len(fraud)
    scored = Scored(
        time=np.arange(rows) * DAY / rows_a_day,
        score=np.full(rows, RATE),
        alert=np.zeros(rows, bool),
        warming_up=np.zeros(rows, bool),
        amount=np.ones(rows),
        action=np.zeros(rows, np.int8),
        **anonymous(rows),
    )
    return (row for row, _ in opened_incidents(scored, fraud))


def adwin_alarms(fraud: np.ndarray) -> Iterator[int]:
    detector = ADWIN()
    for row, label in enumerate(fraud.tolist(), 1):
        detector.update(label)
        if detector.drift_detected:
            yield row


def simulated() -> None:
    """Print each detector's delay on a doubling, and its false alarms on steady streams."""
    detectors = {
        "monitor, 10,000 rows a day": lambda fraud: monitor_alarms(fraud, 10_000),
        "monitor, 1 row a second": lambda fraud: monitor_alarms(fraud, DAY),
        "monitor, 100 rows a second": lambda fraud: monitor_alarms(fraud, 100 * DAY),
        "ADWIN": adwin_alarms,
    }
    print(f"{'':28}{'median delay':>14}{f'first {FIRST_SEEDS} seeds':>16}{'false alarms a million':>24}")
    rates = np.repeat([RATE, 2 * RATE], [ROWS_BEFORE, ROWS_AFTER])
    for name, alarms in detectors.items():
        delays = []
        false_alarms = []
        for seed in range(SEEDS):
            rng = np.random.default_rng(seed)
            doubling = rng.random(len(rates)) < rates
            delays.append(next((row - ROWS_BEFORE for row in alarms(doubling) if row > ROWS_BEFORE), np.inf))
            if seed % STEADY_EVERY == 0:
                steady = rng.random(STEADY_ROWS) < RATE
                false_alarms.append(len(list(alarms(steady))))
        print(
            f"{name:28}{np.median(delays):14,.0f}{np.median(delays[:FIRST_SEEDS]):16,.0f}"
            f"{np.mean(false_alarms):24.2f}"
        )


def handbook() -> None:
    """Print the incidents raised on handbook, with the detector's own scores."""
    rows, time = reference("handbook").read()
    scores = backtest(reference("handbook")).scores
    scored = Scored(
        time=time,
        score=scores.score.to_numpy(),
        alert=scores.alert.to_numpy(bool),
        warming_up=scores.warming_up.to_numpy(bool),
        amount=np.ones(len(time)),
        action=scores.alert.to_numpy(np.int8),
        **anonymous(len(time)),
    )
    opened = opened_incidents(scored, rows.TX_FRAUD.to_numpy(), HANDBOOK_LABEL_DELAY, rows[["TX_AMOUNT"]])
    incidents = [incident for _, incident in opened]
    for incident in incidents:
        print(
            f"day {incident.detected / DAY:5.1f}, since day {incident.start / DAY:5.1f}: {incident.summary}"
        )
    while_steady = sum(incident.detected > HANDBOOK_STEADY_DAY * DAY for incident in incidents)
    print(f"handbook: {while_steady} incidents raised after day {HANDBOOK_STEADY_DAY}")


if __name__ == "__main__":
    run_parts(simulated, handbook)
