"""Opening a state, in a directory or in a shared database."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from stream_icll.errors import UserError
from stream_icll.settings import StateSettings
from stream_icll.state.checkpoint_stores import DatabaseVault, FolderVault
from stream_icll.state.checkpoints import Checkpoints
from stream_icll.state.database import Database
from stream_icll.state.journal import Journal
from stream_icll.state.metadata import Facts
from stream_icll.state.offsets import Offsets
from stream_icll.state.postgres import PostgreSQL
from stream_icll.state.schema import ensure_schema
from stream_icll.state.sqlite import SQLite

DATABASE = "state.sqlite"


@dataclass
class Store:
    database: Database
    facts: Facts
    journal: Journal
    checkpoints: Checkpoints
    offsets: Offsets


@contextmanager
def open_store(settings: StateSettings) -> Iterator[Store]:
    folder, url = settings.state_dir, settings.state_url or ""
    if folder and not (folder / DATABASE).exists() and FolderVault(folder).names():
        raise UserError(
            f"{folder} has checkpoints but no {DATABASE}; restore it, or start from an empty directory"
        )
    vault = FolderVault(folder) if folder else DatabaseVault(url)
    with closing(SQLite(folder / DATABASE) if folder else PostgreSQL(url)) as db:
        ensure_schema(db)
        yield Store(db, Facts(db), Journal(db), Checkpoints(db, vault), Offsets(db))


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
