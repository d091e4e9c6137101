"""Opening a state of any released format.

Tables are altered when the state is opened, in one transaction, so a migration that is killed has not happened.
Blobs are left as they are, and each is upgraded when it is read. So opening takes a moment, whatever the state's size.
"""

from typing import Literal, Protocol

from stream_icll.errors import DamagedState, UserError
from stream_icll.serialization import StateDict
from stream_icll.state import format2
from stream_icll.state.database import Database
from stream_icll.state.formats import FORMAT, POSTGRES_TABLES, TABLES


class Migration(Protocol):
    """A module that takes each part of a state from one format to the next."""

    def tables(self, database: Database) -> None: ...

    def heads(self, columns: StateDict) -> StateDict: ...

    def bodies(self, columns: StateDict) -> StateDict: ...

    def journal_entry(self, old: StateDict) -> StateDict: ...

    def checkpoint(self, old: StateDict) -> StateDict: ...


# By the format that each starts from.
MIGRATIONS: dict[int, Migration] = {2: format2}


def upgraded(
    part: Literal["heads", "bodies", "journal_entry", "checkpoint"], stored: StateDict, version: int
) -> StateDict:
    for older in range(version, FORMAT):
        stored = getattr(MIGRATIONS[older], part)(stored)
    return stored


def ensure_tables(database: Database, *, may_create: bool) -> None:
    """Create or migrate them. A state that is up to date is only read."""
    with database.transaction():
        if _stored_format(database) == FORMAT:
            return
        database.take_turn()
        stored = _stored_format(database)  # another worker may have been the quicker
        if stored is None:
            if not may_create or database.columns("icll_journal"):
                raise DamagedState("The state's database has been emptied")
            _create(database)
            return
        if stored != FORMAT and stored not in MIGRATIONS:
            advice = "upgrade stream-icll" if stored > FORMAT else "start a new state"
            raise UserError(f"This state has format {stored}, and this release reads {FORMAT}; {advice}")
        for older in range(stored, FORMAT):
            MIGRATIONS[older].tables(database)
        database.run("UPDATE icll_metadata SET format = ?", FORMAT)


def _stored_format(database: Database) -> int | None:
    if database.columns("icll_metadata"):
        return database.one("SELECT format FROM icll_metadata")
    return format2.stored_format(database)


def _create(database: Database) -> None:
    statements = TABLES.split(";")
    if database.shared:
        statements += POSTGRES_TABLES.split(";")
    else:
        format2.keep_release_out(database)
    for statement in statements:
        database.run(statement)
    database.run("INSERT INTO icll_metadata VALUES (?, ?)", FORMAT, "{}")
