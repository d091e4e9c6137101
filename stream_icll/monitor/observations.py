"""What the monitor is shown of each step. Times are seconds on the stream's clock."""

from dataclasses import dataclass

import numpy as np

from stream_icll.columns import Columns


@dataclass
class Scored(Columns):
    """Transactions as they were scored."""

    time: np.ndarray
    score: np.ndarray
    alert: np.ndarray
    warming_up: np.ndarray
    amount: np.ndarray
    action: np.ndarray
    key: np.ndarray
    entities: np.ndarray  # hashes, by row and kind of entity
    segments: np.ndarray  # the keys of each row's segment values, in any order; 0 for none


@dataclass
class StatusChanges(Columns):
    """Transactions whose status changed, each once per change."""

    time: np.ndarray
    amount: np.ndarray  # 1 for every row of a stream that has no amount column
    alert: np.ndarray
    label_time: np.ndarray
    previous: np.ndarray
    status: np.ndarray
    score: np.ndarray
    action: np.ndarray
    source: np.ndarray
    key: np.ndarray
    entities: np.ndarray
    segments: np.ndarray  # only where the change is to or from fraud
    pass_probability: np.ndarray


@dataclass
class Probe:
    """A uniform sample of the inputs, to watch for shifts. A text value stands as its log share of traffic."""

    time: np.ndarray
    values: np.ndarray
    columns: list[str]
