"""What the dashboard and the report show, as data ready for JSON. The pages' scripts read these keys."""

from typing import Any

import msgspec
import numpy as np

from stream_icll.durations import DAY, HOUR, MINUTE, is_date
from stream_icll.monitor.cohorts import Cohorts
from stream_icll.monitor.estimates import FRAUDS_PER_POINT, MIN_CHARTED, RateCounts, dispersion_of, headlines
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.segment_rates import segment_rates
from stream_icll.monitor.service_metrics import SAMPLE_COLUMNS, SAMPLE_SECONDS, ServiceMetrics
from stream_icll.monitor.totals import estimated_totals
from stream_icll.monitor.verdict import service_verdict

# A chart has fewer, steadier points where frauds are few.
MIN_POINTS = 24  # fewer would show no shape
MAX_POINTS = 120  # keeps the JSON small, since the page polls for it
# Round lengths of time for a point to cover.
POINT_WIDTHS = [
    *(1, 5, 15),
    *(minutes * MINUTE for minutes in (1, 5, 15)),
    *(hours * HOUR for hours in (1, 3, 6, 12)),
    *(days * DAY for days in (1, 2, 7, 14, 30, 91, 365)),
]
DECIMALS = 7  # keeps the JSON small, and a rate of one in 100,000 still has three digits

# The earliest rows are left off a chart, so that a few stray dates do not stretch its axis.
STRAY_ROWS = 20
STRAY_PERCENT = 1  # where that is fewer, so that a short stream is still drawn

# A line is broken where nothing was recorded for well over the usual spacing.
PAUSE_IN_POINTS = 3
OUTAGE_IN_SAMPLES = 10


def stream_view(monitor: Monitor, span: float = np.inf) -> dict[str, Any]:
    """Describe a snapshot's last `span` seconds. Estimates, rules and currencies are of its whole history."""
    completed = monitor.completed()
    counts = RateCounts.by_cohort(monitor, completed)
    dispersion = dispersion_of(counts, completed.cohorts)
    since = completed.cohorts.end[-1] - span if len(counts) else -np.inf
    shown = completed.cohorts.end >= since
    cohorts = completed.cohorts[shown]
    recent = headlines(counts[shown], cohorts, dispersion, recent=span == np.inf)
    estimates = estimated_totals(monitor)
    shift = monitor.shift
    now = None if monitor.now is None else monitor.now + shift
    incidents = [each for each in monitor.incidents if each.end is None or each.end >= since + shift]
    return {
        "now": now,
        "dated": now is not None and is_date(now),
        "has_amount": monitor.segments.amount_name is not None,
        "totals": {
            "rows": float(cohorts.rows.sum()),
            "alerts": float(cohorts.alerts.sum()),
            "frauds": float(cohorts.frauds.sum()),
            "caught": float(cohorts.caught.sum()),
            "fraud_amount": float(cohorts.fraud_amount.sum()),
            "caught_amount": float(cohorts.caught_amount.sum()),
            "blocked": float(cohorts.blocked.sum()),
            "held_out": float(cohorts.held.sum()),
            "holdout_cost": float(cohorts.held_fraud_amount.sum()),
        },
        "estimates": {name: estimate and estimate._asdict() for name, estimate in estimates.items()},
        "recent": recent.rates,
        "periods": {
            "totals": [float(cohorts.start[0]) + shift if len(cohorts) else None, now],
            "labels": [float(recent.labels_from) + shift, float(recent.labels_until) + shift],
            "scores": [float(recent.scores_from) + shift, now],
        },
        "timeline": timeline(cohorts, counts[shown], dispersion, shift),
        "incidents": msgspec.to_builtins(incidents[::-1]),
        "marks": monitor.marks.shifted(shift),
        "segments": segment_rates(monitor, cohorts.start[0] if span < np.inf and len(cohorts) else -np.inf),
        "alerts": monitor.alerts[::-1],
        "rules": monitor.rule_figures(),
        "currencies": monitor.currencies.figures(),
        "model": monitor.model,
    }


def process_view(service_metrics: ServiceMetrics) -> dict[str, Any]:
    """Describe this process: its health, its counts, and its speed over time."""
    lines = dict(zip(SAMPLE_COLUMNS, service_metrics.history().T, strict=True))
    time = lines.pop("time")
    outages = np.flatnonzero(np.diff(time) > OUTAGE_IN_SAMPLES * SAMPLE_SECONDS) + 1
    return {
        "health": service_metrics.health(),
        "verdict": service_verdict(service_metrics)._asdict(),
        "counts": dict(service_metrics.counts),
        "gauges": dict(service_metrics.values),
        "timeline": _with_gaps(time, lines, outages),
    }


def timeline(cohorts: Cohorts, counts: RateCounts, dispersion: float, shift: float) -> dict[str, Any] | None:
    """The rates and the money over time, with cohorts merged into points of one width."""
    if not len(cohorts):
        return None
    # The first few rows' stray dates are left off, but their money is not.
    charted = cohorts.rows.cumsum() >= min(cohorts.rows.sum() * STRAY_PERCENT / 100, STRAY_ROWS)
    earlier = cohorts[~charted]
    cohorts = cohorts[charted]
    width = _point_width(cohorts)
    point_of_cohort = (cohorts.start + cohorts.end) / 2 // width
    firsts = np.flatnonzero(np.diff(point_of_cohort, prepend=-np.inf))
    points = cohorts.merged(firsts)

    lines = _rate_lines(counts[charted].summed(firsts), dispersion)
    lines["caught_amount"] = earlier.caught_amount.sum() + points.caught_amount.cumsum()
    fraud_amount = earlier.fraud_amount.sum() + points.fraud_amount.cumsum()
    lines["missed_amount"] = fraud_amount - lines["caught_amount"]
    pauses = np.flatnonzero(points.start[1:] - points.end[:-1] > PAUSE_IN_POINTS * width) + 1
    return _with_gaps((points.start + points.end) / 2 + shift, lines, pauses) | {"width": float(width)}


def _point_width(cohorts: Cohorts) -> float:
    """The shortest round width that gives steady points and is no finer than the cohorts."""
    frauds = max(cohorts.frauds.sum(), cohorts.score_sum.sum())
    points = np.clip(frauds / FRAUDS_PER_POINT, MIN_POINTS, MAX_POINTS)
    finest = max((cohorts.end[-1] - cohorts.start[0]) / points, np.median(cohorts.end - cohorts.start))
    return next((width for width in POINT_WIDTHS if width >= finest), finest)


def _rate_lines(counts: RateCounts, dispersion: float) -> dict[str, np.ndarray]:
    """Precision and recall are pooled with earlier points, but only where a point has labels of its own."""
    lines = counts.rates(dispersion, MIN_CHARTED)
    pooled = counts.pooled().rates()
    unlabelled = np.isnan(lines["confirmed"])
    for name in ("precision", "recall"):
        lines[name] = np.where(unlabelled, np.nan, pooled[name])
    return lines


def _with_gaps(time: np.ndarray, lines: dict[str, np.ndarray], gaps: np.ndarray) -> dict[str, Any]:
    """Break the lines before each of `gaps` with a NaN, which JSON carries as null."""
    broken = {name: np.insert(line, gaps, np.nan).round(DECIMALS).tolist() for name, line in lines.items()}
    gap_times = (time[gaps - 1] + time[gaps]) / 2
    return broken | {"time": np.insert(time, gaps, gap_times).tolist()}
