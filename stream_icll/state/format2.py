"""From format 2 to format 3. The names here are those that were stored, and never follow the code's."""

import json
import re
from itertools import combinations
from typing import Any

import numpy as np

from stream_icll.serialization import StateDict
from stream_icll.state.database import Database

_TABLES = ("blocks", "contents", "keys", "parked_labels", "journal", "checkpoints", "partitions")
_COLUMNS = [
    ("icll_metadata", "record", "document"),
    ("icll_parked_labels", "place", "id"),
    ("icll_parked_labels", "known", "label_time"),
    ("icll_parked_labels", "since", "parked_at"),
    ("icll_journal", "lesson", "entry"),
    ("icll_partitions", "frontier", "watermark"),
]

_NEW_TABLES = """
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
CREATE INDEX icll_parked_labels_by_key ON icll_parked_labels (unmatched, key)
"""

# Format 2 stored these by position.
_HISTORY_FEATURES = """
    idle count_hour count_day count_week count_month surge usual spread ratio deviation clean_ratio spend_day
    spend_week peak spikes since_spike since_first_spike fraud_rate_day fraud_rate_week fraud_rate frauds_month
    fraud_run clean_run since_fraud since_run since_clean fraud_amount fraud_ratio fraud_deviation suspicion
    suspects_hour suspects exposure_day exposure
"""
_HISTORY_COUNTERS = """
    last_seen count_hour count_day count_week count_month count_long amounts usual variance spend_day spend_week peak
    spikes suspects_hour suspects_month exposure_day exposure_month frauds_day frauds_week frauds_month frauds_long
    labels_week fraud_run clean_run fraud_amount fraud_deviation cleans clean_amount last_spike first_spike last_label
    last_fraud last_clean run_start clean_before_run
"""
_CATEGORY_COUNTERS = "last_seen count frauds"

_NEW_COHORT_SUMS = (
    "promised blocked blocked_score blocked_amount held held_amount held_frauds held_fraud_amount"
)

_QUOTED_VALUE = re.compile(r"""^(.*?) (['"]).*\2 (has a fraud rate of|is new|makes up)""")

_RENAMED = {
    "known": "label_time",
    "active": "active_time",
    "place": "row_id",
    "chance": "inclusion_probability",
    "interest": "priority",
    "due": "release_time",
}


def stored_format(database: Database) -> int | None:
    """Where format 2 kept it. A table of that name may also be the user's own."""
    if database.columns("facts") != ["format", "record"]:
        return None
    return database.one("SELECT format FROM facts")


def keep_release_out(database: Database) -> None:
    """Finding no format, the release that wrote format 2 would start afresh and delete the checkpoints."""
    database.run("CREATE TABLE facts (format INTEGER NOT NULL, record TEXT NOT NULL)")
    database.run("INSERT INTO facts VALUES (3, '')")


def tables(database: Database) -> None:
    renamed = {name: f"icll_{name}" for name in _TABLES} | {"facts": "icll_metadata"}
    if database.shared:
        renamed["vault"] = "icll_checkpoint_files"
    for old, new in renamed.items():
        database.run(f"ALTER TABLE {old} RENAME TO {new}")
    for table, old, new in _COLUMNS:
        database.run(f"ALTER TABLE {table} RENAME COLUMN {old} TO {new}")
    keep_release_out(database)

    metadata = json.loads(database.one("SELECT document FROM icll_metadata"))
    roles = metadata.get("roles")
    metadata["features"] = _features(roles, metadata.pop("columns", [])) if roles else []
    database.run("UPDATE icll_metadata SET document = ?", json.dumps(metadata))

    # A constant default rewrites no row, in either database.
    for table in ("icll_blocks", "icll_contents", "icll_journal", "icll_checkpoints"):
        database.run(f"ALTER TABLE {table} ADD COLUMN format INTEGER NOT NULL DEFAULT 2")
    entities = len(roles["entity"]) if roles else 0
    database.run(f"ALTER TABLE icll_contents ADD COLUMN entities INTEGER NOT NULL DEFAULT {entities}")
    database.run("ALTER TABLE icll_parked_labels ADD COLUMN source SMALLINT NOT NULL DEFAULT 0")
    database.run("ALTER TABLE icll_parked_labels ADD COLUMN file BIGINT NOT NULL DEFAULT 0")
    database.run("ALTER TABLE icll_contents ADD COLUMN notes {bytes}")
    database.run("ALTER TABLE icll_blocks ADD COLUMN unquiet DOUBLE PRECISION")
    database.run("CREATE INDEX icll_blocks_unquiet ON icll_blocks (unquiet) WHERE unquiet IS NOT NULL")
    for column in ("shown_time DOUBLE PRECISION", "labels BIGINT", "frauds BIGINT"):
        database.run(f"ALTER TABLE icll_checkpoints ADD COLUMN {column} NOT NULL DEFAULT 0")
    database.run("UPDATE icll_checkpoints SET shown_time = time")
    for statement in _NEW_TABLES.split(";"):
        database.run(statement)


def _features(roles: dict[str, Any], columns: list[list[str]]) -> list[tuple[str, str, str]]:
    entities = roles["entity"] if roles["histories"] else []
    pairs = [["pair", f"{first} and {second}"] for first, second in combinations(entities, 2)]
    features = [("calendar", "hour", ""), ("calendar", "weekday", "")]
    features += [("history", entity, aspect) for entity in entities for aspect in _HISTORY_FEATURES.split()]
    for kind, subject in pairs + columns:
        aspects = [""] if kind == "number" else ["share", "fraud_rate"]
        features += [(kind, subject, aspect) for aspect in aspects]
    return features


def _renamed(table: StateDict) -> StateDict:
    return {_RENAMED.get(name, name): values for name, values in table.items()}


def heads(columns: StateDict) -> StateDict:
    """Every label was a chargeback."""
    count = len(columns["status"])
    return _renamed(columns) | {"source": np.zeros(count, np.int8), "is_quiet": np.zeros(count, bool)}


def bodies(columns: StateDict) -> StateDict:
    """Every alert was a review, and every amount was in one currency."""
    return _renamed(columns) | {
        "action": columns["alert"].astype(np.int8),
        "pass_probability": np.ones(len(columns["alert"]), np.float32),
        "ruling": np.zeros(len(columns["alert"]), np.int8),
        "written_amount": columns["amount"],
        "currency": np.zeros(len(columns["alert"]), np.uint64),
        "is_converted": np.ones(len(columns["alert"]), bool),
        "dissent": np.full(len(columns["alert"]), np.nan, np.float32),
    }


def _examples(old: StateDict) -> StateDict:
    """Which of them alerted was not kept."""
    count = len(old["key"])
    added: StateDict = {"source": np.zeros(count, np.int8), "action": np.zeros(count, np.int8)}
    added["dissent"] = np.full(count, np.nan, np.float32)
    return _renamed(old) | added | {"pass_probability": np.ones(count, np.float32)}


def _clock(old: StateDict) -> StateDict:
    """Its gap was the longest of late, and not the mean. The rows are just enough for it not to be young."""
    return {
        **dict.fromkeys(("vouched", "gap", "votes", "stale", "last_vote", "skipped", "turns"), 0.0),
        "now": old["now"],
        "settled": old["now"],
        "paused": old["paused"],
        "rows": 20.0 if old["now"] > -np.inf else 0.0,
        "stride": old["gap"] / 2,
        "offset": old["offset"],
        "home_offset": old["offset"],
        "jumped_at": -np.inf,
    }


def journal_entry(old: StateDict) -> StateDict:
    def unless_empty(table: StateDict) -> StateDict | None:
        return table if len(next(iter(table.values()))) else None

    changes = dict(old["changes"])
    previous = {"status": changes.pop("previous"), "known": changes.pop("previous_known")}
    first_row = changes.pop("before")
    return {
        "clock": _clock(old["clock"]),
        "transactions": unless_empty(bodies(heads(old["entries"]))),
        "categories": old["categories"],
        "respelled": np.empty((0, 2), np.uint64),
        "examples": unless_empty(_examples(old["examples"])),
        "inputs": unless_empty({"time": old["probe"]["time"], "values": old["probe"]["values"]}),
        "changed": unless_empty(bodies(heads(changes))),
        "previous": unless_empty(heads(previous)),
        "first_row": first_row.astype(np.int32),
        "frauds": unless_empty(_examples(old["frauds"])),
        "fraud_categories": old["fraud_categories"],
        "labels_until": old["settled"],
        "strays": 0,
        "rule_hits": {},
        "rule_frauds": {},
        "roles": {},
        "segment_names": [],
        "is_frozen": False,
        "unparked": None,
        "redated": None,
    }


def checkpoint(old: StateDict) -> StateDict:
    detector = old["pipeline"]["detector"]
    featurizer = detector["featurizer"]
    vitals = old["extras"].get("vitals")
    no_counters = {"keys": np.empty(0, np.uint64), "names": [], "values": np.empty((0, 0))}
    return {
        "format": 3,
        "retirements": 0,
        "detector": {
            "clock": _clock(detector["clock"]),
            "exchange": {"home": None, "sizes": []},
            "featurizer": {
                "histories": featurizer["histories"] | {"names": _HISTORY_COUNTERS.split()},
                "fraud_log": {"names": [], "entities": np.empty(0, np.uint64), "values": np.empty((0, 0))},
                "pairs": no_counters,
                "links": {"meetings": no_counters, "varieties": no_counters},
                "amounts": {"meetings": no_counters, "varieties": no_counters},
                "categories": featurizer["categories"] | {"names": _CATEGORY_COUNTERS.split()},
            },
            "model": _model(detector["model"], old["pipeline"]["monitor"]["feed"]),
            "policy": detector["model"]["policy"],
        },
        "monitor": _monitor(old["pipeline"]["monitor"]),
        "service": vitals and vitals | {"scored_at": None},
    }


def _layers(old: StateDict) -> StateDict:
    """Layer 2 was asked of every row, and still is until the next refresh."""
    adapter = {
        "feature": np.empty((0, 6), np.int32),
        "threshold": np.empty((0, 6), np.float32),
        "scales": np.empty((0, 64)),
        "weights": np.empty((0, 64)),
    }
    return old | {"layers": [layer | {"adapter": adapter} for layer in old["layers"]], "easy_margin": np.nan}


def _model(old: StateDict, feed: StateDict) -> StateDict:
    heard = feed["latest"] if feed["silence"] else old["now"]
    window = old["window"]
    fit = None
    if "fit" in old:
        fit = {
            "settings": old["recipe"],
            "layers": old["fit"]["layers"] and _layers(old["fit"]["layers"]),
            "blend": {"trees": None, "say": 0.0, "due_at": 0},
            "calibration": dict(
                zip(("low_slope", "high_slope", "shift"), old["fit"]["calibration"], strict=True)
            ),
            "frauds": old["fit"]["frauds"],
        }
    return {
        **{name: old[name] for name in ("rows", "now", "version", "schedule")},
        "labels": 0,
        "fraud_labels": 0,
        "window": {
            "examples": _examples(window["rows"]),
            "reporting": {
                "delays": window["delays"],
                "review_delays": None,
                "heard": np.array([heard, -np.inf]),
            },
            "poisoned": np.empty(0),
            "fraud_rate": window["fraud_rate"],
            "sampling_rates": window["rates"],
        },
        "fit": fit,
    }


def _change(old: StateDict | None) -> StateDict | None:
    added: StateDict = {
        "eased_at": None,
        "is_gradual": False,
        "drivers": [],
        "concentration": [],
        "explained_for": None,
    }
    return old and old | added


def _monitor(old: StateDict) -> StateDict:
    no_sample = {"rows": None, "total": 0.0, "thinned_to": 0}
    cases = [
        case | {"changes": {kind: _change(change) for kind, change in case["changes"].items()}}
        for case in old["casebook"]["cases"]
    ]
    count = len(old["cohorts"]["start"])
    silence = _change(old["feed"]["silence"])
    outages = [silence["start"]] if silence else []
    samples = dict.fromkeys(("traffic", "suspects", "frauds"), no_sample)
    return old | {
        "shift": 0.0,
        "rules": [],
        "currencies": [],
        "alerts": [alert | {"reasons": list(map(_unquoted, alert["reasons"]))} for alert in old["alerts"]],
        "roles": {"roles": [], "spans": [], "change": None},
        "strays": {"change": None},
        "feed": old["feed"] | {"outages": outages, "excused": -np.inf, "silence": silence},
        "inputs": old["inputs"] | {"change": _change(old["inputs"]["change"])},
        "rates": {name: rate | {"change": _change(rate["change"])} for name, rate in old["rates"].items()},
        "casebook": old["casebook"] | {"cases": cases},
        "segments": samples | {"names": [], "entities": [], "amount": None},
        "surges": {"surges": [], "checked_at": 0.0, "free_from": 0.0},
        "marks": [],
        "cohorts": old["cohorts"] | {name: np.zeros(count) for name in _NEW_COHORT_SUMS.split()},
        "review_delays": None,
        "unconfirmed": {"spans": []},
        "waiting": old["waiting"] and _waiting(*old["waiting"]),
    }


def _unquoted(reason: StateDict) -> StateDict:
    """Without the category's value."""
    return reason | {"text": _QUOTED_VALUE.sub(r"this \1 \3", reason["text"])}


def _waiting(scored: StateDict, changes: StateDict, probe: StateDict) -> list[StateDict]:
    scored = {name: scored[name] for name in ("time", "score", "alert", "warming_up")}
    scored |= {"amount": np.zeros(len(scored["time"])), "action": scored["alert"].astype(np.int8)}
    changes = {name: changes[name] for name in ("time", "amount", "alert", "known", "previous", "status")}
    changes |= {"score": np.zeros(len(changes["time"])), "action": changes["alert"].astype(np.int8)}
    changes |= {"pass_probability": np.ones(len(changes["time"]), np.float32)}
    return [
        scored | _anonymous(len(scored["time"])),
        heads(changes) | _anonymous(len(changes["time"])),
        probe,
    ]


def _anonymous(rows: int) -> StateDict:
    nothing = np.zeros((rows, 0), np.uint64)
    return {"key": np.arange(rows, dtype=np.uint64), "entities": nothing, "segments": nothing}
