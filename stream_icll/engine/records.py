"""What flows through the detector. Times are seconds on the stream's clock."""

from dataclasses import dataclass

import numpy as np

from stream_icll.columns import Columns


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
