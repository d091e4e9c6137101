"""The tables, the version of everything that is stored, and the way from each released format to the next."""

from collections.abc import Callable

from stream_icll.errors import UserError
from stream_icll.state.database import Database

FORMAT = 3

# The prefix lets them share a schema with the user's own tables.
TABLES = """
CREATE TABLE icll_metadata (format INTEGER NOT NULL, record TEXT NOT NULL);

CREATE TABLE icll_blocks (number {number}, latest DOUBLE PRECISION NOT NULL, waiting DOUBLE PRECISION, heads {bytes});
CREATE INDEX icll_blocks_waiting ON icll_blocks (waiting) WHERE waiting IS NOT NULL;
CREATE TABLE icll_contents (number {number}, categories INTEGER, features INTEGER, bodies {bytes}, details {bytes});
CREATE TABLE icll_keys (key BIGINT, block BIGINT, PRIMARY KEY (key, block)) {clustered};

CREATE TABLE icll_parked_labels (
    place {serial}, key BIGINT NOT NULL, known DOUBLE PRECISION NOT NULL, status SMALLINT NOT NULL,
    unmatched SMALLINT NOT NULL, since DOUBLE PRECISION NOT NULL, after_step BIGINT NOT NULL
);
CREATE INDEX icll_parked_labels_due ON icll_parked_labels (known) WHERE unmatched = 0;
CREATE INDEX icll_parked_labels_by_key ON icll_parked_labels (key) WHERE unmatched = 1;
CREATE INDEX icll_parked_labels_by_age ON icll_parked_labels (since);

CREATE TABLE icll_journal (step BIGINT PRIMARY KEY, lesson {bytes} NOT NULL);

CREATE TABLE icll_checkpoints (
    step BIGINT PRIMARY KEY, version BIGINT NOT NULL, time DOUBLE PRECISION NOT NULL,
    written DOUBLE PRECISION NOT NULL, transactions BIGINT NOT NULL
);

CREATE TABLE icll_partitions (
    topic TEXT, number INTEGER, next_offset BIGINT, owner TEXT NOT NULL, frontier DOUBLE PRECISION,
    PRIMARY KEY (topic, number)
)
"""

# Left to itself, PostgreSQL would spend more on compressing the blobs than on all else together.
SHARED = """
CREATE TABLE icll_checkpoint_files (name TEXT PRIMARY KEY, written TIMESTAMPTZ NOT NULL, content BYTEA NOT NULL);
ALTER TABLE icll_checkpoint_files ALTER content SET STORAGE EXTERNAL;
ALTER TABLE icll_journal ALTER lesson SET STORAGE EXTERNAL;
ALTER TABLE icll_contents ALTER bodies SET STORAGE EXTERNAL, ALTER details SET STORAGE EXTERNAL
"""


def ensure_schema(database: Database) -> None:
    """Create or migrate the tables, in one transaction. A state that is up to date is only read."""
    with database.transaction():
        if _stored_format(database) == FORMAT:
            return
        database.take_turn()
        stored = _stored_format(database)  # another worker may have been the quicker
        if stored is None:
            _create(database)
            return
        if stored != FORMAT and stored not in MIGRATIONS:
            advice = "upgrade stream-icll" if stored > FORMAT else "start a new state"
            raise UserError(f"This state has format {stored}, and this release reads {FORMAT}; {advice}")
        for older in range(stored, FORMAT):
            MIGRATIONS[older](database)
        database.run("UPDATE icll_metadata SET format = ?", FORMAT)


def _stored_format(database: Database) -> int | None:
    for table in ("icll_metadata", "facts"):  # the second is format 2's, unless it is the user's own
        if database.columns(table) == ["format", "record"]:
            return database.one(f"SELECT format FROM {table}")
    return None


def _create(database: Database) -> None:
    statements = TABLES.split(";")
    if database.shared:
        statements += SHARED.split(";")
    else:
        _keep_format_2_out(database)
    for statement in statements:
        database.run(statement)
    database.run("INSERT INTO icll_metadata VALUES (?, ?)", FORMAT, "{}")


def _keep_format_2_out(database: Database) -> None:
    """Its release looks here for the format. Finding nothing, it would start afresh and delete the checkpoints."""
    database.run("CREATE TABLE facts (format INTEGER NOT NULL, record TEXT NOT NULL)")
    database.run("INSERT INTO facts VALUES (3, '')")


def _from_format_2(database: Database) -> None:
    names = ("blocks", "contents", "keys", "parked_labels", "journal", "checkpoints", "partitions")
    renamed = {name: f"icll_{name}" for name in names} | {"facts": "icll_metadata"}
    if database.shared:
        renamed["vault"] = "icll_checkpoint_files"
    for old, new in renamed.items():
        database.run(f"ALTER TABLE {old} RENAME TO {new}")
    _keep_format_2_out(database)


# From each released format to the one after it.
MIGRATIONS: dict[int, Callable[[Database], None]] = {2: _from_format_2}
