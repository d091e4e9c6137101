"""In SQL, the labels of the transactions that a labels file has labelled."""

import numpy as np

from stream_icll.engine.records import LoggedLabels
from stream_icll.state.database import Database


class LabelLog:
    """Labels are only appended, so a rollback drops the end. Whatever writes must be called in this writer's turn."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def read(self, row_ids: np.ndarray) -> LoggedLabels:
        query = "SELECT id, row_id, file, status, label_time, source FROM icll_label_log WHERE row_id {among}"
        rows = sorted(self._db.all(query, self._db.listed(row_ids)))
        if not rows:
            return LoggedLabels.empty()
        _, row_id, file, status, label_time, source = zip(*rows, strict=True)
        return LoggedLabels(
            row_id=np.array(row_id, np.int64),
            file=np.array(file, np.int64),
            status=np.array(status, np.int8),
            label_time=np.array(label_time, float),
            source=np.array(source, np.int8),
        )

    def append(self, labels: LoggedLabels, step: int) -> None:
        columns = {name: values.tolist() for name, values in labels.flat().items()}
        self._db.insert("icll_label_log", step=[step] * len(labels), **columns)

    def prune(self, first_row_id: int) -> None:
        self._db.run("DELETE FROM icll_label_log WHERE row_id < ?", first_row_id)

    def withdraw(self, last_good_step: int) -> None:
        self._db.run("DELETE FROM icll_label_log WHERE step > ?", last_good_step)
