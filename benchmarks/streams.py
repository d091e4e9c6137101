"""The reference streams: what each one's columns mean, how late its labels are, and which rows are judged."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

# Not imported from the product, so that a peer's time does not include loading that.
HOUR = 3_600
DAY = 86_400
DATA = Path(os.environ.get("BENCHMARK_DATA", Path(__file__).parents[1] / "data"))


@dataclass(frozen=True)
class Stream:
    """A CSV file in time order."""

    path: Path
    time: str
    label: str
    amount: str
    label_delay: int  # seconds
    judged_from: int  # seconds after the first row
    id: str | None = None  # without one, rows are numbered from 0
    entities: tuple[str, ...] = ()
    time_unit: str | None = None  # "s" or "d", unless times are dates

    def read(self) -> tuple[pd.DataFrame, np.ndarray]:
        """The rows, and each one's seconds after the first."""
        rows = pd.read_csv(self.path)
        times = pd.to_datetime(rows[self.time], unit={"d": "D"}.get(self.time_unit, self.time_unit))
        return rows, (times - times[0]).dt.total_seconds().to_numpy()

    def ids(self, rows: pd.DataFrame) -> pd.Series | pd.Index:
        return rows[self.id] if self.id else rows.index

    def flags(self) -> list[str]:
        """Its roles, for `stream-icll`."""
        roles = {"time": self.time, "label": self.label, "amount": self.amount, "id": self.id}
        given = [*roles.items(), ("time-unit", self.time_unit), *(("entity", name) for name in self.entities)]
        return [word for role, name in given if name for word in (f"--{role}", name)]


PUBLIC = {
    "handbook": Stream(
        DATA / "handbook.csv.gz",
        id="TRANSACTION_ID",
        time="TX_DATETIME",
        label="TX_FRAUD",
        amount="TX_AMOUNT",
        entities=("CUSTOMER_ID", "TERMINAL_ID"),
        label_delay=7 * DAY,
        judged_from=45 * DAY,
    ),
    "creditcard": Stream(
        DATA / "creditcard.csv.gz",
        time="Time",
        time_unit="s",
        label="Class",
        amount="Amount",
        label_delay=HOUR,
        judged_from=12 * HOUR,
    ),
    "banksim": Stream(
        DATA / "banksim.csv.gz",
        time="step",
        time_unit="d",
        label="fraud",
        amount="amount",
        entities=("customer", "merchant"),
        label_delay=7 * DAY,
        judged_from=45 * DAY,
    ),
    "trust": Stream(
        DATA / "trust.csv.gz",
        time="time",
        time_unit="s",
        label="fraud",
        amount="amount",
        entities=("rater", "trader"),
        label_delay=7 * DAY,
        judged_from=540 * DAY,
    ),
}
