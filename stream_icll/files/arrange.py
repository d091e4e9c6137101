"""Sorting by time, folding updates in and joining labels. DuckDB does all on disk when they outgrow memory."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from stream_icll.errors import UserError
from stream_icll.files.loader import RowLoader
from stream_icll.files.rejects import Notify, listed
from stream_icll.files.spill import Spill

_BATCH_ROWS = 8_192  # four of DuckDB's vectors: few calls, and little memory even for a wide table

# One gap in a column of ids is enough for pandas to write 17 as 17.0.
_LATEST = """
    CREATE MACRO bare(id) AS CASE WHEN ends_with(id, '.0') THEN id[:-3] ELSE id END;
    CREATE TABLE latest AS
    SELECT bare(id) AS key, fraud, known FROM labels
    QUALIFY row_number() OVER (PARTITION BY bare(id) ORDER BY isnan(known), known DESC, position DESC) = 1
"""
_UNKNOWN = """
    SELECT count(*), min(key, 3), (SELECT count(*) FROM latest)
    FROM latest WHERE key NOT IN (SELECT key FROM history JOIN latest ON key = bare(id))
"""
_LABELLED = """
    SELECT history.* REPLACE (
        coalesce(latest.fraud, -1)::TINYINT AS fraud, coalesce(latest.known, 'nan'::DOUBLE) AS known
    )
    FROM ({history}) AS history LEFT JOIN latest ON key = bare(id)
"""
# A payment keeps the fields that it was first seen with. Its label is the last one, known when that was first written.
_REVISED = """
    CREATE TABLE versions AS SELECT id, row, fraud, known, updated_at FROM history;
    CREATE TABLE revised AS
    SELECT
        id AS key, min(row) AS first_row, count(*) FILTER (NOT isnan(updated_at) AND number > 1) AS updates,
        any_value(last_fraud) AS fraud,
        arg_min(if(isnan(known) AND number > 1 AND isfinite(updated_at) AND $dated, updated_at, known), row)
            FILTER (fraud = last_fraud) AS known
    FROM (
        SELECT *, row_number() OVER (PARTITION BY id ORDER BY row) AS number,
            arg_max(fraud, row) OVER (PARTITION BY id) AS last_fraud
        FROM versions
    )
    GROUP BY id HAVING updates > 0
"""
_CURRENT = """
    SELECT history.* REPLACE (
        coalesce(revised.fraud, history.fraud) AS fraud, coalesce(revised.known, history.known) AS known
    )
    FROM history LEFT JOIN revised ON key = id
    WHERE key IS NULL OR row = first_row OR isnan(updated_at)
"""


def arrange(
    history: Spill, loader: RowLoader, labels: Spill | None, folder: Path, notify: Notify, *, dated: bool
) -> Iterator[pa.Table]:
    """The history in time order, with the labels from a labels file if there is one."""
    import duckdb

    width = next(iter(history)).num_columns
    # DuckDB spills beyond its limit, but a join needs more to work in than a sort, and so does each column.
    megabytes = (320 if labels or loader.has_updates else 128) + width // 4
    config: dict[str, str | bool | int | float | list[str]] = {
        "memory_limit": f"{megabytes}MB",
        "temp_directory": str(folder / "sort"),
        "threads": 1,
        # It takes a stream for a tiny table, and would build the join's hash table on the whole history.
        "disabled_optimizers": "join_order,build_side_probe_side",
        "autoinstall_known_extensions": False,
    }
    # In a file written newest first, the lower of two rows with one time is the earlier.
    mirrors = "".join(
        f"WHEN row BETWEEN {order.first_row} AND {order.last_row} THEN {order.first_row + order.last_row} - row "
        for order in loader.orders
        if order.falls and not order.rises
    )
    tie = f"CASE {mirrors} ELSE row END" if mirrors else "row"
    try:
        with duckdb.connect(config=config) as database:
            rows = "FROM history"
            if loader.has_updates:
                database.register("history", history.batches())
                database.execute(_REVISED, {"dated": dated})
                rows = _CURRENT
                if updates := database.execute("SELECT sum(updates) FROM revised").fetchall()[0][0]:
                    notify(f"{updates:,} updates to known payments are no new ones; only their labels count")
            if labels:
                rows = _LABELLED.format(history=rows)
                database.register("labels", labels.batches())
                database.execute(_LATEST)
                database.register("history", history.batches())
                _report_unknown(notify, *database.execute(_UNKNOWN).fetchall()[0])
            database.register("history", history.batches())
            query = f"SELECT * FROM ({rows}) ORDER BY time, {tie}"
            yield from map(pa.table, database.sql(query).to_arrow_reader(_BATCH_ROWS))
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"Cannot sort the history ({cause}); point TMPDIR at a larger disk") from None


def _report_unknown(notify: Notify, unknown: int, examples: list[str], total: int) -> None:
    if unknown == total:
        raise UserError(
            f"No id in the labels file, such as {listed(examples)}, is in the history; check --id"
        )
    if unknown:
        notify(f"{unknown:,} of {total:,} labelled ids are not in the history, such as {listed(examples)}")
