"""The fraud rate of each segment value and amount band, estimated from the samples."""

from typing import Any

import numpy as np

from stream_icll.monitor.estimates import MIN_REPORTED, poisson_interval
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.segments import totals

MOST_VALUES = 12  # of a column: those with the most fraud, confirmed or expected


def segment_rates(monitor: Monitor, since: float) -> list[dict[str, Any]]:
    """For each column, its values in the transactions from this time on."""
    segments = monitor.segments
    traffic, suspects, frauds = (
        sample.rows.between(since, np.inf)
        for sample in (segments.traffic, segments.suspects, segments.frauds)
    )
    values = segments.values(traffic)
    keys = np.union1d(values, segments.values(frauds))
    heard = monitor.feed.watermark
    reported = np.zeros(len(traffic)) if heard is None else monitor.delays.reported(heard - traffic.time)

    rows = totals(values, traffic.weight, keys)
    exposure = totals(values, traffic.weight * reported, keys)
    confirmed = totals(segments.values(frauds), frauds.weight, keys)
    expected = totals(segments.values(suspects), suspects.weight, keys)
    exposure = np.where(exposure > MIN_REPORTED * rows, np.maximum(exposure, confirmed), np.nan)
    rows = np.maximum(rows, confirmed)

    by_column: dict[str, list[dict[str, Any]]] = {}
    for at in np.lexsort([-rows, -np.maximum(confirmed, expected)]).tolist():
        name = segments.name_of(int(keys[at]))
        if name and len(shown := by_column.setdefault(name.column, [])) < MOST_VALUES:
            low, high = poisson_interval(confirmed[at : at + 1])
            shown.append(
                {
                    "value": name.value,
                    "rows": float(rows[at]),
                    "frauds": float(confirmed[at]),
                    "rate": float(confirmed[at] / exposure[at]),
                    "low": float(low[0] / exposure[at]),
                    "high": float(np.minimum(high[0] / exposure[at], 1)),
                }
            )
    return [{"column": column, "values": by_column[column]} for column in sorted(by_column)]
