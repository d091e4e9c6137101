"""Sorting by time and joining labels. DuckDB does both on disk when they outgrow memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from stream_icll.errors import UserError
from stream_icll.files.loader import FileOrder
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
    FROM history LEFT JOIN latest ON key = bare(id)
"""


def arrange(
    history: Spill, orders: Sequence[FileOrder], labels: Spill | None, folder: Path, notify: Notify
) -> Iterator[pa.Table]:
    """The history in time order, with the labels from a labels file if there is one."""
    import duckdb

    width = next(iter(history)).num_columns
    # DuckDB spills beyond its limit, but a join needs more to work in than a sort, and so does each column.
    megabytes = (320 if labels else 128) + width // 4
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
        for order in orders
        if order.falls and not order.rises
    )
    tie = f"CASE {mirrors} ELSE row END" if mirrors else "row"
    try:
        with duckdb.connect(config=config) as database:
            if labels:
                database.register("labels", labels.batches())
                database.execute(_LATEST)
                database.register("history", history.batches())
                _report_unknown(notify, *database.execute(_UNKNOWN).fetchall()[0])
            database.register("history", history.batches())
            query = f"SELECT * FROM ({_LABELLED if labels else 'FROM history'}) ORDER BY time, {tie}"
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
