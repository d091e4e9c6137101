"""Rows that cannot be used. A few are set aside and reported; more mean that the file is misunderstood."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from stream_icll.errors import UserError

Notify = Callable[[str], None]
FEW = 10  # rows; titles, totals and a cut-off end come to no more
FEW_SHARE = 0.001  # of a long file; about the rate of fraud, so losing more could change the result
MOST = 10_000  # each is kept and reported, so stop early


class Reject(NamedTuple):
    """A row that was set aside, and why."""

    file: str
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}"


class Rejects(list[Reject]):
    """The rows set aside so far. Too many of them stop the command."""

    def add(self, rejects: Iterable[Reject]) -> None:
        self.extend(sorted(rejects))
        if len(self) > MOST:
            raise UserError(f"Over {MOST:,} rows cannot be read. The first is in {self[0]}")

    def report(self, kept: int, notify: Notify) -> None:
        if len(self) > min(kept, max(FEW, FEW_SHARE * kept)):
            total = kept + len(self)
            raise UserError(f"{len(self):,} of {total:,} rows cannot be read. The first is in {self[0]}")
        for reject in self:
            notify(f"Set aside {reject}")


def quoted(cell: object) -> str:
    """A cell as a message shows it: short, and on one line."""
    text = str(cell)
    return repr(text if len(text) <= 40 else text[:40] + "...")


def listed(names: Iterable[object], most: int = 12) -> str:
    shown = [quoted(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")
