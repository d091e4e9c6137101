"""What flows through the detector. Times are seconds on the stream's clock."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from stream_icll.columns import Columns


class Status(IntEnum):
    """What is known of a transaction's outcome."""

    WAITING = -1
    LEGITIMATE = 0
    FRAUD = 1
    MATURED = 2  # no label came in time, so it counts as legitimate
    VOID = 3  # the outcome will never be known


@dataclass
class Labels(Columns):
    key: np.ndarray  # hash of the transaction's id
    known: np.ndarray  # when the label became known; NaN for the stream's present
    status: np.ndarray


@dataclass
class Scored(Columns):
    """Transactions as they were scored."""

    key: np.ndarray
    time: np.ndarray
    amount: np.ndarray  # 1 for every row of a stream that has no amount column
    score: np.ndarray
    alert: np.ndarray
    warming_up: np.ndarray


@dataclass
class Outcomes(Scored):
    """Transactions whose status changed, each once per change."""

    known: np.ndarray
    previous: np.ndarray
    status: np.ndarray


@dataclass
class Assessments(Columns):
    """What a model makes of transactions."""

    score: np.ndarray
    alert: np.ndarray
    warming_up: np.ndarray
    margin: np.ndarray  # log-odds before calibration; NaN while the model is too rough to calibrate others by
    layer1: np.ndarray
    layer2: np.ndarray
    version: np.ndarray


@dataclass
class Judged(Assessments, Scored):
    """Transactions with the model's word on them, and the labels'."""

    status: np.ndarray
    known: np.ndarray  # the time on its latest label


@dataclass
class Entries(Judged):
    """What the ledger keeps of a transaction, to answer it again and to make use of its label."""

    digest: np.ndarray  # of its id and content
    active: np.ndarray  # its time on a clock that stands still while the stream pauses
    entities: np.ndarray
    deviation: np.ndarray  # of its amount, for the entity to which it is most unusual
    place: np.ndarray  # in the ledger


@dataclass
class Changes(Entries, Outcomes):
    """Outcomes, with all that it takes to learn from them, or to undo them."""

    previous_known: np.ndarray
    before: np.ndarray  # the first row of the batch that may know of it


@dataclass
class Details(Columns):
    """The bulk of a ledger entry, read only if it turns out to be a fraud."""

    categories: np.ndarray
    features: np.ndarray


@dataclass
class Examples(Columns):
    """Transactions to learn from, with the features that they were scored with."""

    key: np.ndarray
    time: np.ndarray
    amount: np.ndarray
    score: np.ndarray
    margin: np.ndarray
    features: np.ndarray
    status: np.ndarray
    known: np.ndarray
    chance: np.ndarray  # of having been sampled
    interest: np.ndarray  # to which that chance is proportional
    due: np.ndarray  # when the layers should learn from it; infinite once they have


@dataclass
class Probe:
    """A uniform sample of the inputs, to watch for shifts. A text value stands as its log share of traffic."""

    time: np.ndarray
    values: np.ndarray
    columns: list[str]


EVENTS = {
    "transactions": "Transactions scored.",
    "alerts": "Transactions that raised an alert.",
    "redelivered": "Transactions seen again and answered with their stored score.",
    "reused_ids": "Transactions that reused an id with other content.",
    "stray_times": "Transactions and labels dated far from the rest of the stream.",
    "labels": "Labels received.",
    "labels_learned": "Labels that changed what is known of a transaction.",
    "labels_duplicate": "Labels that repeated what was known.",
    "labels_early": "Labels that had to wait for their transaction.",
    "labels_late": "Labels that came after their transaction had matured.",
    "labels_reversed": "Labels that contradicted an earlier one.",
    "labels_null": "Labels saying that the outcome will never be known.",
    "labels_unknown": "Labels given up on because their transaction never came.",
    "matured": "Transactions that counted as legitimate for want of a label.",
    "dead_letters": "Messages that could not be read.",
    "refreshes": "Refreshes swapped in.",
    "refresh_failures": "Refreshes that failed, leaving the old model serving.",
    "recoveries": "Times that the service went back to its last commit.",
}
GAUGES = {
    "threshold": "Lowest score that alerts now.",
    "entities": "Entities remembered.",
    "frozen": "1 while learning is frozen.",
    "warming_up": "1 until the model has learned enough to raise alerts.",
}
