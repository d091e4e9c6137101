"""Filling an empty state by a warm start or a copy. Until that is finished, nothing else will open it."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from stream_icll.errors import UserError
from stream_icll.settings import StateSettings
from stream_icll.state.formats import CONTENT_TABLES, Metadata
from stream_icll.state.storage import Storage, open_storage, sole_use


@contextmanager
def open_to_fill(settings: StateSettings, job: str) -> Iterator[Storage]:
    """Whatever an interrupted job has left is cleared away. Call `finish_filling` before leaving."""
    settings.require_one()
    with sole_use(settings.state_dir), open_storage(settings, to_fill=True) as storage:
        database = storage.database
        with database.transaction():
            database.take_turn()
            earlier = storage.metadata.read()
            if storage.journal.last() and not earlier.unfinished:
                where = settings.state_dir or "That database"
                raise UserError(f"{where} has already learned from a stream; a {job} needs an empty state")
            for table in (*CONTENT_TABLES, "icll_checkpoints"):
                database.run(f"DELETE FROM {table}")
            storage.metadata.replace(Metadata(unfinished=job, generation=earlier.generation + 1))
        storage.checkpoints.delete_unlisted([])
        yield storage


def finish_warm_start(storage: Storage) -> None:
    """Its last version is made to stand for the whole history, so that a rollback to it withdraws none of that."""
    with storage.database.transaction():
        storage.database.take_turn()
        listed = storage.checkpoints.listed()
        between = listed[1:-1]  # the first is the fallback, should the last be damaged
        storage.checkpoints.drop(each for each in between if each.version == listed[-1].version)
    finish_filling(storage)


def finish_filling(storage: Storage, metadata: Metadata | None = None) -> None:
    """With this metadata, if it is given."""
    with storage.database.transaction():
        storage.database.take_turn()
        storage.metadata.replace(
            msgspec.structs.replace(metadata or storage.metadata.read(), unfinished=None)
        )
