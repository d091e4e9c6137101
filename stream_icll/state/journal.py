"""Every step's lesson, in the order of the commits. It rebuilds a process, and it tells workers of each other's."""

from collections.abc import Iterator

from stream_icll.engine.journal_entry import JournalEntry
from stream_icll.serialization import pack, unpack
from stream_icll.state.database import Database

PAGE = 32  # lessons read at once
MOST_PRUNED = 8


class Journal:
    def __init__(self, database: Database) -> None:
        self._db = database

    def first(self) -> int:
        return self._db.one("SELECT min(step) FROM icll_journal") or 1

    def last(self) -> int:
        return self._db.one("SELECT max(step) FROM icll_journal") or 0

    def append(self, lesson: JournalEntry) -> int:
        """Call in this writer's turn. Returns the step's number."""
        step = self.last() + 1
        self._db.run("INSERT INTO icll_journal VALUES (?, ?)", step, pack(lesson))
        return step

    def after(self, step: int) -> Iterator[tuple[int, JournalEntry]]:
        last = self.last()
        while step < last:
            rows = self._db.all(
                "SELECT step, lesson FROM icll_journal WHERE step > ? ORDER BY step LIMIT ?", step, PAGE
            )
            for step, lesson in rows:
                yield step, JournalEntry.restore(unpack(lesson))

    def lesson(self, step: int) -> JournalEntry:
        return JournalEntry.restore(
            unpack(self._db.one("SELECT lesson FROM icll_journal WHERE step = ?", step))
        )

    def prune(self, before: int) -> None:
        """A few at a time: days of lessons expire together, and deleting them at once would stall the scoring."""
        self._db.run("DELETE FROM icll_journal WHERE step < ?", min(before, self.first() + MOST_PRUNED))
