"""The labels that a history would have had, if its alerts had been acted on."""

import numpy as np

from stream_icll.engine.records import ScoredTransactions
from stream_icll.schema.actions import Action
from stream_icll.schema.history import has_label
from stream_icll.schema.labels import Labels, Source
from stream_icll.schema.outcomes import UNKNOWN


class ClosedLoop:
    """Withholds the labels of blocked payments, and gives verdicts on reviewed ones after `review_delay`.

    Without legitimate labels in the history, a row that has no label is taken to have been legitimate.
    """

    def __init__(self, review_delay: float | None, *, labels_cover: bool) -> None:
        self._review_delay = review_delay
        self._labels_cover = labels_cover
        self._stopped: set[int] = set()
        self._held_back = Labels.empty()

    def labels(self, due: Labels, undecided: np.ndarray) -> Labels:
        """Those to give the detector beside a batch with these keys, whose own must wait for its decisions."""
        labels = Labels.concat([self._held_back, due])
        waiting = np.isin(labels.key, undecided)
        self._held_back = labels[waiting]
        stopped = np.fromiter(map(self._stopped.__contains__, labels.key.tolist()), bool, len(labels))
        return labels[~waiting & ~stopped]

    def stop(self, keys: np.ndarray) -> None:
        """These payments do not go through, and so get no labels."""
        self._stopped.update(keys.tolist())

    def follow(self, answers: ScoredTransactions, fraud: np.ndarray, time: np.ndarray) -> None:
        """Act on a batch's decisions. `fraud` and `time` are the history's."""
        self.stop(answers.key[answers.decisions.published_action == Action.BLOCK])
        if self._review_delay is None:
            return
        reviewed = answers.decisions.published_action == Action.REVIEW
        reviewed &= has_label(fraud) if self._labels_cover else fraud != UNKNOWN
        verdicts = Labels.by(Source.REVIEW, answers.key, time + self._review_delay, fraud == 1)
        # The detector parks each until its time.
        self._held_back = Labels.concat([self._held_back, verdicts[reviewed]])
