"""The figures of a run, from its scores alone. The product and its peers get the same judge."""

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from benchmarks.streams import PUBLIC, Stream

# The Handbook's split, in days after its training week begins.
TRAINING_BEGINS = pd.Timestamp("2018-07-25")
TEST_WEEK = (14, 20)
KNOWN_AFTER = 8
TEST_SET_SIZE = (58_264, 385)  # rows and frauds, as published


def judge(stream: Stream, scores: pd.DataFrame) -> dict[str, float]:
    """`scores` has the columns `id` and `score`."""
    rows, seconds = stream.read()
    score = scores.set_index("id").score.reindex(stream.ids(rows))
    if len(scores) != len(rows) or not score.between(0, 1).all():
        raise ValueError(f"Each of the {len(rows):,} rows needs one score from 0 to 1")
    score = score.to_numpy()
    fraud = rows[stream.label].to_numpy()
    judged = seconds >= stream.judged_from
    figures = {
        "average_precision": average_precision_score(fraud[judged], score[judged]),
        "roc_auc": roc_auc_score(fraud[judged], score[judged]),
        "log_loss_per_thousand": 1_000 * log_loss(fraud[judged], score[judged]),
        "predicted_over_actual": score[judged].sum() / fraud[judged].sum(),
    }
    if stream == PUBLIC["handbook"]:
        tested = _in_published_test_set(rows)
        figures["week_average_precision"] = average_precision_score(fraud[tested], score[tested])
    return figures


def _in_published_test_set(rows: pd.DataFrame) -> np.ndarray:
    """The Handbook leaves out of its test week the cards whose frauds were known by then."""
    day = (pd.to_datetime(rows.TX_DATETIME) - TRAINING_BEGINS).dt.days
    fraud_day = day.where((rows.TX_FRAUD == 1) & (day >= 0))
    is_known = fraud_day.groupby(rows.CUSTOMER_ID).transform("min") + KNOWN_AFTER <= day
    tested = day.between(*TEST_WEEK) & ~is_known
    if (tested.sum(), rows.TX_FRAUD[tested].sum()) != TEST_SET_SIZE:
        raise ValueError("These are not the Handbook's rows")
    return tested.to_numpy()
