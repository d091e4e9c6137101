"""The few things that are true of a state as a whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from stream_icll.state.database import Database


class Record(msgspec.Struct):
    roles: dict[str, Any] | None = None
    key: str | None = None  # that entities are hashed with, unless the user holds it
    key_check: str | None = None
    columns: list[tuple[str, str]] = []
    frozen: bool = False
    # Steps after the first, up to the second, whose labels were rolled back.
    withdrawn: list[tuple[int, int]] = []
    last_version: int = 0  # so that a rollback never reuses a number
    cluster_id: str | None = None
    topic_ids: dict[str, str] = {}

    def is_withdrawn(self, step: int) -> bool:
        return any(start < step <= end for start, end in self.withdrawn)


class Facts:
    """One JSON document, and the step that this process has reached."""

    def __init__(self, database: Database) -> None:
        self._db, self.step = database, 0
        self._text, self._record = "", Record()

    def read(self) -> Record:
        text = self._db.one("SELECT record FROM icll_metadata")
        if text != self._text:
            self._text, self._record = text, msgspec.json.decode(text, type=Record)
        return self._record

    @contextmanager
    def amended(self) -> Iterator[Record]:
        self._db.take_turn()
        self._text = ""
        yield (record := self.read())
        self._text = ""
        self._db.run("UPDATE icll_metadata SET record = ?", msgspec.json.encode(record).decode())
