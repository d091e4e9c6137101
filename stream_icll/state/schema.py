"""The tables, and the version of everything that is stored."""

FORMAT = 2

TABLES = """
CREATE TABLE blocks (number {number}, latest DOUBLE PRECISION NOT NULL, waiting DOUBLE PRECISION, heads {bytes});
CREATE INDEX blocks_waiting ON blocks (waiting) WHERE waiting IS NOT NULL;
CREATE TABLE contents (number {number}, categories INTEGER, features INTEGER, bodies {bytes}, details {bytes});
CREATE TABLE keys (key BIGINT, block BIGINT, PRIMARY KEY (key, block)) {clustered};

CREATE TABLE parked_labels (
    place {serial}, key BIGINT NOT NULL, known DOUBLE PRECISION NOT NULL, status SMALLINT NOT NULL,
    unmatched SMALLINT NOT NULL, since DOUBLE PRECISION NOT NULL, after_step BIGINT NOT NULL
);
CREATE INDEX parked_labels_due ON parked_labels (known) WHERE unmatched = 0;
CREATE INDEX parked_labels_by_key ON parked_labels (key) WHERE unmatched = 1;
CREATE INDEX parked_labels_by_age ON parked_labels (since);

CREATE TABLE journal (step BIGINT PRIMARY KEY, lesson {bytes} NOT NULL);

CREATE TABLE checkpoints (
    step BIGINT PRIMARY KEY, version BIGINT NOT NULL, time DOUBLE PRECISION NOT NULL,
    written DOUBLE PRECISION NOT NULL, transactions BIGINT NOT NULL
);

CREATE TABLE partitions (
    topic TEXT, number INTEGER, next_offset BIGINT, owner TEXT NOT NULL, frontier DOUBLE PRECISION,
    PRIMARY KEY (topic, number)
)
"""

# Left to itself, PostgreSQL would spend more on compressing the blobs than on all else together.
SHARED = """
CREATE TABLE vault (name TEXT PRIMARY KEY, written TIMESTAMPTZ NOT NULL, content BYTEA NOT NULL);
ALTER TABLE vault ALTER content SET STORAGE EXTERNAL;
ALTER TABLE journal ALTER lesson SET STORAGE EXTERNAL;
ALTER TABLE contents ALTER bodies SET STORAGE EXTERNAL, ALTER details SET STORAGE EXTERNAL
"""
