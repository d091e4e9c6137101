"""A state copied as of one commit, whether or not a service is running on it. A backup is a state directory."""

from contextlib import suppress

import msgspec

from stream_icll.errors import UserError
from stream_icll.state.checkpoints import Checkpoint, DamagedCheckpoint
from stream_icll.state.filling import finish_filling
from stream_icll.state.formats import CONTENT_TABLES
from stream_icll.state.storage import Storage

# Rows that are held at once. A journal entry can be megabytes, and a block of transactions tens of kilobytes.
PAGES = {"icll_journal": 32, "icll_contents": 256}
PAGE = 20_000


def copy_state(source: Storage, target: Storage) -> Checkpoint | None:
    """Into a state that is open to fill, and without the hash key. Returns the newest checkpoint that was copied."""
    with source.database.snapshot():
        metadata = source.metadata.read()
        first_step = source.journal.first()
        # These first, since a running service may delete one.
        copied = _copy_checkpoints(source, target)
        if first_step > 1 and not copied:
            raise UserError(
                "No checkpoint of that state could be read; if a service is running on it, try again"
            )
        for table in CONTENT_TABLES:
            _copy_table(source, target, table)
    finish_filling(target, msgspec.structs.replace(metadata, key=None))
    return copied[-1] if copied else None


def _copy_checkpoints(source: Storage, target: Storage) -> list[Checkpoint]:
    copied: list[Checkpoint] = []
    for checkpoint in source.checkpoints.listed():
        with suppress(DamagedCheckpoint):
            target.checkpoints.write(checkpoint, source.checkpoints.read(checkpoint))
            with target.database.transaction():
                target.database.take_turn()
                target.checkpoints.register(checkpoint)
            copied.append(checkpoint)
    return copied


def _copy_table(source: Storage, target: Storage, table: str) -> None:
    with target.database.transaction():
        names = target.database.columns(table)
    # The target numbers the parked labels anew, in the same order.
    order = " ORDER BY id" if "id" in names else ""
    names = [name for name in names if name != "id"]
    for rows in source.database.pages(
        f"SELECT {', '.join(names)} FROM {table}{order}", PAGES.get(table, PAGE)
    ):
        with target.database.transaction():
            target.database.take_turn()
            target.database.insert(table, **dict(zip(names, zip(*rows, strict=True), strict=True)))
