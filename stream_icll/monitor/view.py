"""What the dashboard, the report and the metrics show, as data ready for JSON."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from scipy.special import gammaincinv

from stream_icll.durations import DAY, HOUR, MINUTE
from stream_icll.monitor.cohorts import Cohorts
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.series import tails
from stream_icll.monitor.service_metrics import SAMPLE, SAMPLE_SECONDS, ServiceMetrics

MOST_POINTS = 120
WIDTHS = [1, 5, 15, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR]
WIDTHS += [days * DAY for days in (1, 2, 7, 14, 30, 91, 365)]
RECENT_FRAUDS = 100  # behind each headline rate, which is then good to about a fifth
TOO_EARLY = 0.1  # with a smaller share of frauds reported, a rate is mostly guesswork


@dataclass
class Labelled(Cohorts):
    """Cohorts with their denominators scaled down to the share of frauds reported so far."""

    shown_rows: np.ndarray
    shown_alerts: np.ndarray

    def rates(self) -> dict[str, np.ndarray]:
        shown = np.where(self.shown_rows > TOO_EARLY * (self.rows - self.void), self.shown_rows, 0)
        frauds, judged = np.maximum(self.frauds, 0), (shown > 0) & (self.trusted > 0)
        return {
            "confirmed": _share(frauds, shown),
            # The 95% Jeffreys interval of a Poisson count.
            "low": _share(gammaincinv(frauds + 0.5, 0.025) * (frauds > 0), shown),
            "high": _share(gammaincinv(frauds + 0.5, 0.975), shown),
            "expected": _share(self.score, self.trusted),
            "alert_rate": _share(self.alerts, self.rows),
            "precision": _share(self.caught, self.shown_alerts * judged),
            "recall": _share(self.caught, frauds * judged),
        }


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.clip(part / np.where(whole > 0, whole, np.nan), 0, 1)


def _labelled(monitor: Monitor) -> Labelled:
    cohorts = monitor.cohorts
    share = np.mean(monitor.feed.reported(cohorts, monitor.delays), axis=0)
    return Labelled.of(
        cohorts,
        shown_rows=share * (cohorts.rows - cohorts.void),
        shown_alerts=share * (cohorts.alerts - cohorts.void_alerts),
    )


def recent_rates(monitor: Monitor) -> dict[str, float]:
    """The rates over the latest transactions that hold enough frauds to tell; NaN where unknown."""
    cohorts = _labelled(monitor)

    def latest(frauds: np.ndarray, *names: str) -> dict[str, float]:
        if not len(cohorts):
            return dict.fromkeys(names, np.nan)
        first = max(np.count_nonzero(tails(frauds) >= RECENT_FRAUDS) - 1, 0)
        part = cohorts[first:]
        if frauds is cohorts.frauds:  # leave out the rows that labels cannot speak for yet
            part = part[: max(np.count_nonzero(part.shown_rows > TOO_EARLY * part.rows), 1)]
        rates = part.merged(np.array([0])).rates()
        return {name: float(rates[name][0]) for name in names}

    by_labels = latest(cohorts.frauds, "confirmed", "low", "high", "precision", "recall")
    return by_labels | latest(cohorts.score, "expected", "alert_rate")


def stream_view(monitor: Monitor, span: float = np.inf) -> dict[str, Any]:
    """Describe a snapshot, with charts of the last `span` seconds."""
    cohorts = _labelled(monitor)
    sums = ("rows", "alerts", "frauds", "caught", "fraud_amount", "caught_amount")
    return {
        "now": monitor.now,
        # Plain numbers count from the stream's own start; dates are decades after 1970.
        "dated": monitor.now is not None and 3e8 < monitor.now < 1e10,
        "totals": {name: float(getattr(cohorts, name).sum()) for name in sums},
        "recent": recent_rates(monitor),
        "timeline": _timeline(cohorts, span) if len(cohorts) else None,
        "incidents": msgspec.to_builtins(monitor.incidents[::-1]),
        "alerts": monitor.alerts[::-1],
        "model": monitor.model,
    }


def _timeline(cohorts: Labelled, span: float) -> dict[str, Any]:
    # A few stray dates must not stretch the axis.
    cohorts = cohorts[cohorts.rows.cumsum() >= min(cohorts.rows.sum() / 100, 20)]
    cohorts = cohorts[cohorts.end >= cohorts.end[-1] - span]
    # Fewer, steadier points where frauds are few.
    points = np.clip(max(cohorts.frauds.sum(), cohorts.score.sum()) / 15, 24, MOST_POINTS)
    finest = max((cohorts.end[-1] - cohorts.start[0]) / points, np.median(cohorts.end - cohorts.start))
    width = next((width for width in WIDTHS if width >= finest), finest)
    slots = (cohorts.start + cohorts.end) / 2 // width
    firsts = np.flatnonzero(np.diff(slots, prepend=-np.inf))
    shown = cohorts.merged(firsts)
    pooled = _pooled(shown).rates()
    lines = shown.rates()
    lines |= {
        name: np.where(np.isnan(lines["confirmed"]), np.nan, pooled[name]) for name in ("precision", "recall")
    }
    lines |= {
        "caught_amount": shown.caught_amount.cumsum(),
        "missed_amount": (shown.fraud_amount - shown.caught_amount).cumsum(),
    }
    pauses = np.flatnonzero(shown.start[1:] - shown.end[:-1] > 3 * width) + 1
    return _with_gaps((shown.start + shown.end) / 2, lines, pauses) | {"width": float(width)}


def _pooled(points: Labelled) -> Labelled:
    """Add up to four earlier points to each that has few frauds, whose ratios would be mostly noise."""
    sums = {name: np.append(0, column.cumsum()) for name, column in vars(points).items()}
    last = np.arange(1, len(points) + 1)
    first = np.clip(sums["frauds"].searchsorted(sums["frauds"][1:] - RECENT_FRAUDS) - 1, last - 5, last - 1)
    return Labelled(**{name: total[last] - total[first.clip(0)] for name, total in sums.items()})


def process_view(vitals: ServiceMetrics) -> dict[str, Any]:
    time, *lines = vitals.history().T
    outages = np.flatnonzero(np.diff(time) > 10 * SAMPLE_SECONDS) + 1
    return {
        "health": vitals.health(),
        "counts": dict(vitals.counts),
        "gauges": dict(vitals.values),
        "timeline": _with_gaps(time, dict(zip(SAMPLE[1:], lines, strict=True)), outages),
    }


def _with_gaps(time: np.ndarray, lines: dict[str, np.ndarray], gaps: np.ndarray) -> dict[str, Any]:
    """Break the lines before each of `gaps` with a NaN, which JSON carries as null."""
    broken = {name: np.insert(line, gaps, np.nan).round(7).tolist() for name, line in lines.items()}
    return broken | {"time": np.insert(time, gaps, (time[gaps - 1] + time[gaps]) / 2).tolist()}
