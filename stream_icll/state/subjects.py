"""What an operator asks to have erased, as a state knows it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from stream_icll.errors import UserError
from stream_icll.schema.cells import fold
from stream_icll.schema.encoder import Encoder
from stream_icll.settings import Roles
from stream_icll.state.erasure import Erasure
from stream_icll.state.hash_key import agree_key
from stream_icll.state.storage import Storage


def erasure_of(storage: Storage, subjects: Sequence[str], hash_key: str | None) -> Erasure:
    """Each subject is written COL=VALUE, or as in card+zip=4111+1011 for a composite entity."""
    with storage.database.transaction():
        entities = (storage.metadata.read().roles or {}).get("entity", [])
    encoder = Encoder(Roles(), agree_key(storage, hash_key))
    hashes = []
    names = set()
    for subject in subjects:
        name, _, value = subject.partition("=")
        as_entity = _hash_as_entity(encoder, name, value)
        if name not in entities or not as_entity:
            # What was given is not repeated, since it may be a card number.
            known = ", ".join(entities) or "none"
            raise UserError(f"Write --entity COL=VALUE, with one of this state's entities: {known}")
        # Before its column became an entity, it may have been stored as a category.
        as_category = encoder.hash(name, [fold(value)]).item()
        hashes += [as_entity, as_category]
        names.add(name)
    composites = [at for at, name in enumerate(entities) if "+" in name and names & {*name.split("+")}]
    return Erasure(storage, np.array(hashes, np.uint64), composites)


def _hash_as_entity(encoder: Encoder, name: str, value: str) -> int:
    """0 if the value, or a part of it, is missing."""
    values = value.split("+") if "+" in name else [value]
    columns = {part: pa.array([each]) for part, each in zip(name.split("+"), values, strict=False)}
    return encoder.composite(name, columns, 1).item()
