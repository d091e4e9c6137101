"""Rows that cannot be used. A few are set aside and reported; more mean that the file is misunderstood."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from stream_icll.errors import UserError

Notify = Callable[[str], None]
# Up to ten rows, or one in a thousand, are accidents.
FEW = 10
FEW_SHARE = 0.001
MOST = 10_000  # beyond which the rest of the file is not worth reading


class Reject(NamedTuple):
    """A row that was set aside, and why."""

    file: str
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}"


class Rejects(list[Reject]):
    """The rows set aside. Too many mean that the file is being misread, and stop the reading."""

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
