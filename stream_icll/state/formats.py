"""The layout of everything that is stored. Nothing here follows from a class elsewhere.

To change a released layout: raise `FORMAT`, keep the old layout here for reading, and add a step to `migrations`.
The hashes in `stream_icll.hashing` are part of every format.

Features need no new format. They are listed by name in the metadata, a new one goes at the end of that list, and a
stored row of features is a prefix of it. An entity's counters are stored by name too.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from stream_icll.features.listing import Feature

FORMAT = 3

# Tables. The prefix lets them share a schema with the user's own. A row with a blob says in which format it is.

TABLES = """
CREATE TABLE icll_metadata (format INTEGER NOT NULL, document TEXT NOT NULL);

CREATE TABLE icll_blocks (
    number {number}, latest DOUBLE PRECISION NOT NULL, waiting DOUBLE PRECISION, heads {bytes},
    format INTEGER NOT NULL, unquiet DOUBLE PRECISION
);
CREATE INDEX icll_blocks_waiting ON icll_blocks (waiting) WHERE waiting IS NOT NULL;
CREATE INDEX icll_blocks_unquiet ON icll_blocks (unquiet) WHERE unquiet IS NOT NULL;
CREATE TABLE icll_contents (
    number {number}, format INTEGER NOT NULL, entities INTEGER NOT NULL, categories INTEGER, features INTEGER,
    bodies {bytes}, details {bytes}, notes {bytes}
);
CREATE TABLE icll_keys (key BIGINT, block BIGINT, PRIMARY KEY (key, block)) {clustered};

CREATE TABLE icll_parked_labels (
    id {serial}, key BIGINT NOT NULL, label_time DOUBLE PRECISION NOT NULL, status SMALLINT NOT NULL,
    unmatched SMALLINT NOT NULL, parked_at DOUBLE PRECISION NOT NULL, after_step BIGINT NOT NULL,
    source SMALLINT NOT NULL, file BIGINT NOT NULL
);
CREATE INDEX icll_parked_labels_due ON icll_parked_labels (label_time) WHERE unmatched = 0;
CREATE INDEX icll_parked_labels_by_key ON icll_parked_labels (unmatched, key);
CREATE INDEX icll_parked_labels_by_age ON icll_parked_labels (parked_at);

CREATE TABLE icll_label_log (
    id {serial}, row_id BIGINT NOT NULL, step BIGINT NOT NULL, file BIGINT NOT NULL, status SMALLINT NOT NULL,
    label_time DOUBLE PRECISION NOT NULL, source SMALLINT NOT NULL
);
CREATE INDEX icll_label_log_by_row ON icll_label_log (row_id);

CREATE TABLE icll_reviews (
    row_id {number}, key BIGINT NOT NULL, transaction_id {bytes} NOT NULL, expected_loss DOUBLE PRECISION NOT NULL,
    is_open SMALLINT NOT NULL
);
CREATE INDEX icll_reviews_open ON icll_reviews (expected_loss, row_id) WHERE is_open = 1;

CREATE TABLE icll_outbox (id {serial}, kind TEXT NOT NULL, messages {bytes} NOT NULL);

CREATE TABLE icll_journal (step {number}, format INTEGER NOT NULL, entry {bytes} NOT NULL);

CREATE TABLE icll_checkpoints (
    step BIGINT PRIMARY KEY, version BIGINT NOT NULL, time DOUBLE PRECISION NOT NULL,
    written DOUBLE PRECISION NOT NULL, transactions BIGINT NOT NULL, format INTEGER NOT NULL,
    shown_time DOUBLE PRECISION NOT NULL, labels BIGINT NOT NULL, frauds BIGINT NOT NULL
);

CREATE TABLE icll_partitions (
    topic TEXT, number INTEGER, next_offset BIGINT, owner TEXT NOT NULL, watermark DOUBLE PRECISION,
    PRIMARY KEY (topic, number)
)
"""

# Left to itself, PostgreSQL would spend more on compressing the blobs than on all else together.
POSTGRES_TABLES = """
CREATE TABLE icll_checkpoint_files (name TEXT PRIMARY KEY, written TIMESTAMPTZ NOT NULL, content BYTEA NOT NULL);
ALTER TABLE icll_checkpoint_files ALTER content SET STORAGE EXTERNAL;
ALTER TABLE icll_journal ALTER entry SET STORAGE EXTERNAL;
ALTER TABLE icll_contents ALTER bodies SET STORAGE EXTERNAL, ALTER details SET STORAGE EXTERNAL
"""


# Those with a state's content, besides its metadata and its checkpoints.
CONTENT_TABLES = (
    "icll_blocks",
    "icll_contents",
    "icll_keys",
    "icll_parked_labels",
    "icll_label_log",
    "icll_reviews",
    "icll_outbox",
    "icll_journal",
    "icll_partitions",
)


class Retirement(msgspec.Struct):
    """Columns that left the list of features, by their positions in each kind of row that had them."""

    step: int  # the last journal entry that has them
    block: int  # and the last block
    features: list[int]
    categories: list[int]
    inputs: list[int]


class Metadata(msgspec.Struct):
    """The few things that are true of a state as a whole: one JSON document."""

    roles: dict[str, Any] | None = None
    key: str | None = None  # that entities are hashed with; only format 2 put it here
    key_check: str | None = None
    features: list[Feature] = []
    retirements: list[Retirement] = []
    generation: int = 0  # rises when what is stored changes so that every worker has to reload
    unfinished: str | None = None  # the job that is filling this state, or was interrupted
    frozen: bool = False
    # Steps after the first, up to the second, whose labels were rolled back.
    withdrawn: list[tuple[int, int]] = []
    last_version: int = 0  # so that a rollback never reuses a number
    cluster_id: str | None = None
    topic_ids: dict[str, str] = {}

    def is_withdrawn(self, step: int) -> bool:
        return any(start < step <= end for start, end in self.withdrawn)


# A stored transaction is three packed records, by format. The head has what finds it and what a label changes,
# and is small because it is rewritten. The body has the rest of its answer, and the details have its features.
# A block's details are compressed.
# Beside those, a block's notes are a MessagePack map from a position to its reasons and its rules.

_HEADS = {
    2: [("key", "<u8"), ("time", "<f8"), ("known", "<f8"), ("status", "i1")],
    3: [
        ("key", "<u8"),
        ("time", "<f8"),
        ("label_time", "<f8"),
        ("status", "i1"),
        ("source", "i1"),
        ("is_quiet", "?"),
    ],
}
_SCORED = [
    *[("amount", "<f8"), ("score", "<f8"), ("margin", "<f8")],
    *[("deviation", "<f4"), ("layer1", "<f4"), ("layer2", "<f4"), ("version", "<i4")],
]
_BODIES = {
    2: [("digest", "<u8"), ("active", "<f8"), *_SCORED, ("alert", "?"), ("warming_up", "?")],
    3: [
        *[("digest", "<u8"), ("active_time", "<f8"), *_SCORED],
        *[
            ("warming_up", "?"),
            ("action", "i1"),
            ("pass_probability", "<f4"),
            ("dissent", "<f4"),
            ("ruling", "i1"),
        ],
        *[("written_amount", "<f8"), ("currency", "<u8"), ("is_converted", "?")],
    ],
}


def head_layout(version: int = FORMAT) -> np.dtype:
    return np.dtype(_HEADS[version])


def body_layout(entities: int, version: int = FORMAT) -> np.dtype:
    return np.dtype([*_BODIES[version], ("entities", "<u8", (entities,))])


def details_layout(categories: int, features: int) -> np.dtype:
    return np.dtype([("categories", "<u8", (categories,)), ("features", "<f4", (features,))])


# Journal entries and checkpoints are state dicts, packed by `stream_icll.serialization`. In their outlines, a tuple
# lists the keys of a dict, a dict does so and outlines each value, and None stands for any value.

_CLOCK = (
    *("now", "settled", "vouched", "paused", "rows", "gap", "stride", "votes", "stale", "last_vote"),
    *("offset", "home_offset", "jumped_at", "skipped", "turns"),
)
_OUTCOMES = ("status", "label_time", "source", "is_quiet")
_TRANSACTIONS = (
    *("row_id", "key", "digest", "time", "active_time", "amount", "entities", "deviation"),
    *("score", "margin", "dissent", "layer1", "layer2", "version", "warming_up"),
    *("action", "pass_probability", "ruling"),
    *("written_amount", "currency", "is_converted"),
    *_OUTCOMES,
)
_EXAMPLES = (
    *("key", "time", "amount", "score", "margin", "dissent", "features", "status", "label_time"),
    *("source", "action", "pass_probability"),
    *("inclusion_probability", "priority", "release_time"),
)

# An entry is compressed, and has lists in this order in place of its dicts, since the names would be most of a small
# one. A table without rows is stored as None.
JOURNAL_ENTRY: dict[str, tuple[str, ...] | None] = {
    "clock": _CLOCK,
    "transactions": _TRANSACTIONS,
    "categories": None,
    "respelled": None,
    "examples": _EXAMPLES,
    "inputs": ("time", "values"),
    "changed": _TRANSACTIONS,
    "previous": _OUTCOMES,
    "first_row": None,
    "frauds": _EXAMPLES,
    "fraud_categories": None,
    "labels_until": None,
    "strays": None,
    "rule_hits": None,
    "rule_frauds": None,
    "roles": None,
    "segment_names": None,
    "is_frozen": None,
    "unparked": ("key", "time", "status", "source", "file", "parked_at", "after_step"),
    "redated": ("row_id", *_OUTCOMES),
}

_COUNTERS = ("keys", "names", "values")
_LINKS = {"meetings": _COUNTERS, "varieties": _COUNTERS}
_DELAYS = ("steps", "shares")
_LAYER = {
    "learner": {"trees": ("feature", "threshold", "value", "mass"), "intercept": None},
    "adapter": ("feature", "threshold", "scales", "weights"),
    "gain": None,
    "recent": None,
    "costs": ("weight", "usual_amount"),
}
_MODEL = {
    "rows": None,
    "labels": None,
    "fraud_labels": None,
    "now": None,
    "version": None,
    "window": {
        "examples": _EXAMPLES,
        "reporting": {"delays": _DELAYS, "review_delays": _DELAYS, "heard": None},
        "poisoned": None,
        "fraud_rate": None,
        "sampling_rates": None,
    },
    "schedule": (
        "began",
        "window_surprise",
        "usual_rate",
        "bursts",
        "rows",
        "examples",
        "surprise",
        "excess",
    ),
    "fit": {
        "settings": None,
        "layers": {
            "layers": _LAYER,
            "space": ("columns", "edges", "scale"),
            "clusters": ("centroids", "mixed"),
            "typical": None,
            "easy_margin": None,
        },
        "calibration": ("low_slope", "high_slope", "shift"),
        "frauds": None,
        "blend": {
            "trees": {
                "nodes": ("feature", "threshold", "lower", "value"),
                "roots": None,
                "intercept": None,
            },
            "say": None,
            "due_at": None,
        },
    },
}
_CHANGE = (
    "kind",
    "start",
    "seen",
    "end",
    "before",
    "after",
    "columns",
    "settled",
    "eased_at",
    "is_gradual",
    "drivers",
    "concentration",
    "explained_for",
)
_RATE = {
    **dict.fromkeys(("kinds", "normal", "suspicious", "normal_since", "past", "free_from")),
    "change": _CHANGE,
}
_SAMPLE = {
    "rows": ("key", "time", "amount", "entities", "segments", "size", "draw", "position", "weight"),
    "total": None,
    "thinned_to": None,
}
_MONITOR = {
    **dict.fromkeys(("now", "shift", "alerts", "model", "waiting", "rows", "calls", "currencies")),
    "delays": _DELAYS,
    "review_delays": _DELAYS,
    "unconfirmed": ("spans",),
    "roles": {
        "roles": ("name", "usual", "present", "rows", "began", "previous_began", "is_missing"),
        "spans": None,
        "change": _CHANGE,
    },
    "strays": {"change": _CHANGE},
    "rules": {
        **dict.fromkeys(("name", "times", "knowable")),
        "totals": ("hits", "amount", "knowable", "frauds", "fraud_amount"),
    },
    "cohorts": (
        *("start", "end", "rows", "trusted", "score", "alerts", "void", "void_alerts"),
        *("frauds", "caught", "fraud_amount", "caught_amount"),
        *("promised", "blocked", "blocked_score", "blocked_amount"),
        *("held", "held_amount", "held_frauds", "held_fraud_amount"),
    ),
    "feed": {
        "latest": None,
        "checked": None,
        "weeks": ("start", "labels", "longest_gap"),
        "outages": None,
        "excused": None,
        "silence": _CHANGE,
    },
    "inputs": {
        **dict.fromkeys(("sums", "samples", "began", "suspects")),
        "blocks": ("start", "end", "calm", "level", "spread", "present"),
        "change": _CHANGE,
    },
    "rates": dict.fromkeys(("confirmed", "expected", "precision"), _RATE),
    "segments": {
        **dict.fromkeys(("traffic", "suspects", "frauds"), _SAMPLE),
        **dict.fromkeys(("names", "entities", "amount")),
    },
    "surges": {
        "surges": {"key": None, "change": _CHANGE, "usual_share": None, "share": None},
        "checked_at": None,
        "free_from": None,
    },
    "marks": ("kind", "start", "end"),
    "casebook": {"cases": ("id", "detected", "changes", "end"), "opened": None},
}
CHECKPOINT = {
    "format": None,
    "retirements": None,  # how many its features have been through
    "detector": {
        "clock": _CLOCK,
        "exchange": ("home", "sizes"),
        "featurizer": {
            "histories": _COUNTERS,
            "fraud_log": ("names", "entities", "values"),
            "pairs": _COUNTERS,
            "links": _LINKS,
            "amounts": _LINKS,
            "categories": _COUNTERS,
        },
        "model": _MODEL,
        "policy": ("tuned", "recent", "overspent"),
    },
    "monitor": _MONITOR,
    "service": ("history", "scored_at"),
}


def check_outline(value: Any, outline: Mapping[str, Any] | tuple[str, ...] | None, path: str = "") -> None:
    """Refuse to store what its format does not describe. An outline holds for each item of a list, and allows None."""
    if outline is None or value is None:
        return
    if isinstance(value, list):
        for item in value:
            check_outline(item, outline, path)
        return
    if differing := value.keys() ^ set(outline):
        raise AssertionError(
            f"Format {FORMAT} and the code differ in {sorted(differing)} at {path or 'the top'}"
        )
    if isinstance(outline, Mapping):
        for key, inner in outline.items():
            check_outline(value[key], inner, f"{path}/{key}")
