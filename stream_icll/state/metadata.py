"""Reading and changing a state's metadata."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from stream_icll.errors import DamagedState, StaleStateError
from stream_icll.state.database import Database
from stream_icll.state.formats import Metadata


class MetadataTable:
    """The one document. It is read at every step, and decoded only when it has changed."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self._text = ""
        self._metadata = Metadata()

    def read(self) -> Metadata:
        text = self._db.one("SELECT document FROM icll_metadata")
        if text is None:
            raise DamagedState("The state's metadata is gone")
        if text != self._text:
            self._metadata = msgspec.json.decode(text, type=Metadata)
            self._text = text
        return self._metadata

    @contextmanager
    def amended(self) -> Iterator[Metadata]:
        """A copy to change, which is then stored. It takes this writer's turn."""
        self._db.take_turn()
        self.read()
        metadata = msgspec.json.decode(self._text, type=Metadata)
        yield metadata
        self.replace(metadata)

    def replace(self, metadata: Metadata) -> None:
        """Call in this writer's turn."""
        self._db.run("UPDATE icll_metadata SET document = ?", msgspec.json.encode(metadata).decode())


def check_current(loaded: Metadata, stored: Metadata) -> None:
    """Raise if what was built by the one no longer holds under the other."""
    if stored.withdrawn != loaded.withdrawn:
        raise StaleStateError("The model was rolled back")
    if stored.generation != loaded.generation:
        raise StaleStateError("Entities or columns have changed")
