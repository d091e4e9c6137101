"""The tables, and the version of everything that is stored."""

FORMAT = 1

TABLES = """
CREATE TABLE transactions (
    place {serial}, key BIGINT NOT NULL, time DOUBLE PRECISION NOT NULL, status SMALLINT NOT NULL,
    known DOUBLE PRECISION NOT NULL, entry {bytes} NOT NULL, details {bytes} NOT NULL
);
CREATE INDEX transactions_by_key ON transactions (key);
CREATE INDEX transactions_waiting ON transactions (time) WHERE status = -1;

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
    written DOUBLE PRECISION NOT NULL, transactions BIGINT NOT NULL, content {bytes}
);

CREATE TABLE partitions (
    topic TEXT, number INTEGER, next_offset BIGINT, owner TEXT NOT NULL, frontier DOUBLE PRECISION,
    PRIMARY KEY (topic, number)
)
"""
