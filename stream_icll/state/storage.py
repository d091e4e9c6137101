"""Opening a state's tables, in a directory or in a shared database."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from stream_icll.errors import DamagedState, UserError
from stream_icll.settings import StateSettings
from stream_icll.state.checkpoint_stores import (
    CheckpointStore,
    DatabaseCheckpointStore,
    FolderCheckpointStore,
)
from stream_icll.state.checkpoints import Checkpoints
from stream_icll.state.database import Database
from stream_icll.state.formats import Metadata
from stream_icll.state.journal import Journal
from stream_icll.state.metadata import MetadataTable
from stream_icll.state.migrations import ensure_tables
from stream_icll.state.offsets import Offsets
from stream_icll.state.outbox import Outbox
from stream_icll.state.postgres import PostgreSQL
from stream_icll.state.sqlite import SQLite

DATABASE = "state.sqlite"
KEY_FILE = "hash.key"


@dataclass
class Storage:
    """One connection to a state, and its tables."""

    folder: Path | None  # None for a shared database
    database: Database
    metadata: MetadataTable
    journal: Journal
    checkpoints: Checkpoints
    offsets: Offsets
    outbox: Outbox


@contextmanager
def open_storage(
    settings: StateSettings, *, to_fill: bool = False, durable: bool = False
) -> Iterator[Storage]:
    """Its tables are created if there is no trace of any. A `durable` one's commits survive a power cut."""
    database: Database
    store: CheckpointStore
    has_checkpoints = False
    if folder := settings.state_dir:
        store = FolderCheckpointStore(folder)
        has_checkpoints = bool(store.names())
        _check_not_emptied(folder, has_checkpoints)
        database = SQLite(folder / DATABASE, durable=durable)
    else:
        store = DatabaseCheckpointStore(settings.state_url or "")
        database = PostgreSQL(settings.state_url or "")
    with closing(database):
        ensure_tables(database, may_create=not has_checkpoints)
        storage = Storage(
            folder=folder,
            database=database,
            metadata=MetadataTable(database),
            journal=Journal(database),
            checkpoints=Checkpoints(database, store),
            offsets=Offsets(database),
            outbox=Outbox(database),
        )
        if not to_fill:
            with database.transaction():
                refuse_unfinished(storage.metadata.read())
        yield storage


def open_existing(settings: StateSettings) -> AbstractContextManager[Storage]:
    """For an operator's commands, to which a directory without a state is a slip of the hand."""
    settings.require_one()
    folder = settings.state_dir
    if folder and not (folder / DATABASE).exists():
        raise UserError(f"There is no state in {folder}; check the directory's name")
    return open_storage(settings)


def refuse_unfinished(metadata: Metadata) -> None:
    if job := metadata.unfinished:
        raise UserError(f"This state is from a {job} that has not finished; wait for it, or run it again")


def _check_not_emptied(folder: Path, has_checkpoints: bool) -> None:
    """Before SQLite sees it, which would take it for a new one and delete its write-ahead log."""

    def has_content(name: str) -> bool:
        return (folder / name).exists() and (folder / name).stat().st_size > 0

    if has_content(DATABASE):
        return
    exists = (folder / DATABASE).exists()
    if has_checkpoints or has_content(f"{DATABASE}-wal") or (exists and has_content(KEY_FILE)):
        raise DamagedState(f"{folder} has been in use, but has {'an empty' if exists else 'no'} {DATABASE}")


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
