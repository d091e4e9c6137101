"""What a fraud team would run instead. Arguments: the peer, the stream's fields as JSON, and the file for its scores.

Each has the Handbook's features and amount ratios, computed in bulk, which flatters its speed. It learns from every
fraud and a tenth of the other rows, once their labels are due.
"""

import json
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.streams import DAY, HOUR, Stream

KEPT = 0.1
WINDOWS = (DAY, 7 * DAY, 30 * DAY)
ENTITIES_APART = 1e10  # seconds, so that one sorted array holds every entity's times

TRAINING_SPAN = 56 * DAY
TRAINING_FRAUDS = 500  # for which it reaches further back
LEAST_FRAUDS = 3
TREES = 150
BOOSTING = {
    "objective": "binary",
    "num_leaves": 15,
    "learning_rate": 0.06,
    "lambda_l2": 10,
    "num_threads": 1,
    "verbose": -1,
}


@dataclass
class Task:
    """A stream as a peer's model sees it."""

    features: np.ndarray
    fraud: np.ndarray
    seconds: np.ndarray
    is_learned: np.ndarray
    label_delay: float


def featurize(stream: Stream, rows: pd.DataFrame, seconds: np.ndarray) -> np.ndarray:
    roles = {stream.id, stream.time, stream.label, *stream.entities}
    columns = [
        values.fillna(-1) if pd.api.types.is_numeric_dtype(values) else values.factorize()[0]
        for name, values in rows.items()
        if name not in roles
    ]
    if stream.entities:
        columns += [seconds // HOUR % 24, seconds // DAY % 7]
    for entity in stream.entities:
        columns += _history(stream, rows, seconds, entity)
    return np.column_stack(columns).astype(np.float32)


def _history(stream: Stream, rows: pd.DataFrame, seconds: np.ndarray, entity: str) -> list[np.ndarray]:
    """In each window: the entity's payments, their mean, this amount over that, and its known fraud rate."""
    codes = rows[entity].factorize()[0]
    by_entity = np.argsort(codes, kind="stable")
    times = ENTITIES_APART * codes[by_entity] + seconds[by_entity]
    amounts = rows[stream.amount].to_numpy(float)[by_entity]
    spent_before = np.append(0, amounts.cumsum())
    frauds_before = np.append(0, rows[stream.label].to_numpy(float)[by_entity].cumsum())
    end = np.arange(len(rows)) + 1
    labelled_end = times.searchsorted(times - stream.label_delay)

    columns = []
    for window in WINDOWS:
        start = times.searchsorted(times - window, "right")
        payments = end - start
        mean = (spent_before[end] - spent_before[start]) / payments
        labelled_start = times.searchsorted(times - stream.label_delay - window)
        frauds = frauds_before[labelled_end] - frauds_before[labelled_start]
        columns += [payments, mean, amounts / (mean + 1e-6), frauds / (labelled_end - labelled_start).clip(1)]
    by_time = np.argsort(by_entity)
    return [column[by_time] for column in columns]


def retrained_lightgbm(task: Task, fits_per_delay: int) -> np.ndarray:
    import lightgbm

    period = task.label_delay / fits_per_delay
    fraud_times = task.seconds[task.fraud]
    score = np.zeros(len(task.fraud))
    for start in np.arange(0, task.seconds[-1] + 1, period):
        labelled_until = start - task.label_delay
        latest_frauds = fraud_times[fraud_times < labelled_until][-TRAINING_FRAUDS:]
        is_scored = (task.seconds >= start) & (task.seconds < start + period)
        if len(latest_frauds) < LEAST_FRAUDS or not is_scored.any():
            continue
        since = min(labelled_until - TRAINING_SPAN, latest_frauds[0])
        is_fitted = task.is_learned & (task.seconds >= since) & (task.seconds < labelled_until)
        examples = lightgbm.Dataset(task.features[is_fitted], task.fraud[is_fitted])
        score[is_scored] = lightgbm.train(BOOSTING, examples, TREES).predict(
            task.features[is_scored], num_threads=1
        )
    return score


def adaptive_forest(task: Task) -> np.ndarray:
    """With the best of the settings that were tried."""
    from river import forest

    model = forest.ARFClassifier(max_features=0.4, leaf_prediction="mc", seed=1)
    score = np.zeros(len(task.fraud))
    learned = 0
    for row, labelled in enumerate(task.seconds.searchsorted(task.seconds - task.label_delay).tolist()):
        for past in range(learned, labelled):
            if task.is_learned[past]:
                model.learn_one(dict(enumerate(task.features[past].tolist())), bool(task.fraud[past]))
        learned = labelled
        score[row] = model.predict_proba_one(dict(enumerate(task.features[row].tolist()))).get(True, 0.0)
    return score


PEERS = {
    "lightgbm": partial(retrained_lightgbm, fits_per_delay=1),
    "lightgbm-often": partial(retrained_lightgbm, fits_per_delay=7),
    "river": adaptive_forest,
}


def run(peer: str, stream: Stream) -> pd.DataFrame:
    rows, seconds = stream.read()
    fraud = rows[stream.label].to_numpy() == 1
    is_learned = fraud | (np.random.default_rng(0).random(len(rows)) < KEPT)
    task = Task(featurize(stream, rows, seconds), fraud, seconds, is_learned, stream.label_delay)
    among_learned = PEERS[peer](task).clip(0, 1)
    score = KEPT * among_learned / (KEPT * among_learned + 1 - among_learned)
    return pd.DataFrame({"id": stream.ids(rows), "score": score})


if __name__ == "__main__":
    peer, fields, path = sys.argv[1:]
    run(peer, Stream(**json.loads(fields))).to_csv(path, index=False)
