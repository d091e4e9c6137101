"""Messages that were committed with a step, and wait until Kafka has acknowledged them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from msgspec import msgpack

from stream_icll.state.database import Database

Kind = Literal["scores", "drift"]
Message = tuple[bytes, bytes]  # key and value

_decode = msgpack.Decoder(list[Message]).decode


class Parcel(NamedTuple):
    """One step's messages for one topic."""

    id: int
    kind: Kind
    messages: list[Message]


class Outbox:
    """A queue that any worker adds to, and one relays."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, kind: Kind, messages: Sequence[Message]) -> None:
        if messages:
            self._db.take_turn()
            self._db.run(
                "INSERT INTO icll_outbox (kind, messages) VALUES (?, ?)", kind, msgpack.encode(messages)
            )

    def oldest(self, most: int) -> list[Parcel]:
        query = "SELECT id, kind, messages FROM icll_outbox ORDER BY id LIMIT ?"
        return [Parcel(id_, kind, _decode(blob)) for id_, kind, blob in self._db.all(query, most)]

    def remove(self, parcels: Sequence[Parcel]) -> None:
        if parcels:
            self._db.take_turn()
            ids = np.array([each.id for each in parcels])
            self._db.run("DELETE FROM icll_outbox WHERE id {among}", self._db.listed(ids))
