"""What a step destroys in the store, beyond the changes of status that its journal entry lists."""

from dataclasses import dataclass, field

import numpy as np

from stream_icll.columns import Columns, column
from stream_icll.engine.records import Outcomes
from stream_icll.schema.labels import Labels


@dataclass
class Unparked(Columns):
    """Labels that had been waiting, and when they were received."""

    labels: Labels = column(Labels)
    parked_at: np.ndarray = column(np.float64)
    after_step: np.ndarray = column(np.int64)


@dataclass
class Redated(Columns):
    """Transactions whose label was repeated with another time or source, and their outcomes before that."""

    row_id: np.ndarray = column(np.int64)
    outcomes: Outcomes = column(Outcomes)


@dataclass
class Undo:
    """Kept beside the step's journal entry, for a rollback alone."""

    unparked: Unparked = field(default_factory=Unparked.empty)
    redated: Redated = field(default_factory=Redated.empty)
