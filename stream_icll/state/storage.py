"""Opening a state's tables, in a directory or in a shared database."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from stream_icll.errors import UserError
from stream_icll.settings import StateSettings
from stream_icll.state.checkpoint_stores import (
    CheckpointStore,
    DatabaseCheckpointStore,
    FolderCheckpointStore,
)
from stream_icll.state.checkpoints import Checkpoints
from stream_icll.state.database import Database
from stream_icll.state.journal import Journal
from stream_icll.state.metadata import MetadataTable
from stream_icll.state.migrations import ensure_tables
from stream_icll.state.offsets import Offsets
from stream_icll.state.postgres import PostgreSQL
from stream_icll.state.sqlite import SQLite

DATABASE = "state.sqlite"


@dataclass
class Storage:
    """One connection to a state, and its tables."""

    database: Database
    metadata: MetadataTable
    journal: Journal
    checkpoints: Checkpoints
    offsets: Offsets


@contextmanager
def open_storage(settings: StateSettings) -> Iterator[Storage]:
    database: Database
    store: CheckpointStore
    if folder := settings.state_dir:
        store = FolderCheckpointStore(folder)
        if store.names() and not (folder / DATABASE).exists():
            raise UserError(
                f"{folder} has checkpoints but no {DATABASE}; restore it, or start from an empty directory"
            )
        database = SQLite(folder / DATABASE)
    else:
        store = DatabaseCheckpointStore(settings.state_url or "")
        database = PostgreSQL(settings.state_url or "")
    with closing(database):
        ensure_tables(database)
        yield Storage(
            database=database,
            metadata=MetadataTable(database),
            journal=Journal(database),
            checkpoints=Checkpoints(database, store),
            offsets=Offsets(database),
        )


@contextmanager
def sole_use(folder: Path | None) -> Iterator[None]:
    """Create a state directory if need be, and keep other detectors out of it. The kernel frees a dead one's lock."""
    with ExitStack() as stack:
        if folder:
            import fcntl

            try:
                folder.mkdir(0o700, parents=True, exist_ok=True)
                (folder / "lock").touch(0o600)
                fcntl.flock(stack.enter_context((folder / "lock").open()), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(
                    f"Another process is using {folder}; stop it, or share state with --state-url"
                ) from None
            except OSError as error:
                raise UserError(f"Cannot use {folder} for state: {error.strerror}") from None
        yield
