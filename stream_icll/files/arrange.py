"""Sorting by time and joining labels. DuckDB does both on disk when they outgrow memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from stream_icll.errors import UserError
from stream_icll.files.intake import Run
from stream_icll.files.rejects import Notify, listed
from stream_icll.files.spill import Spill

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
    history: Spill, runs: Sequence[Run], labels: Spill | None, folder: Path, notify: Notify
) -> Iterator[pa.Table]:
    import duckdb

    width = next(iter(history)).num_columns
    config: dict[str, str | bool | int | float | list[str]] = {
        "memory_limit": f"{(320 if labels else 128) + width // 4}MB",
        "temp_directory": str(folder / "sort"),
        "threads": 1,
        # It takes a stream for a tiny table, and would build the join's hash table on the whole history.
        "disabled_optimizers": "join_order,build_side_probe_side",
        "autoinstall_known_extensions": False,
    }
    # In a file written newest first, the lower of two rows with one time is the earlier.
    mirrors = "".join(
        f"WHEN row BETWEEN {run.first_row} AND {run.last_row} THEN {run.first_row + run.last_row} - row "
        for run in runs
        if run.falls and not run.rises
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
            yield from map(pa.table, database.sql(query).to_arrow_reader(8192))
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
