"""Whether the service is doing its work, in the dashboard's words."""

from typing import Literal, NamedTuple

import numpy as np

from stream_icll.durations import MINUTE, format_duration
from stream_icll.monitor.service_metrics import SAMPLE_COLUMNS, SAMPLE_SECONDS, ServiceMetrics

Tone = Literal["good", "warn", "bad", ""]

# A silence counts once it has lasted so long, and so many of the usual gaps between transactions.
QUIET = MINUTE
QUIET_GAPS = 20
SILENT = 15 * MINUTE
# A lag counts from so many messages, by the seconds that it would take to work off.
LEAST_LAG = 1_000
BEHIND = 5.0
FAR_BEHIND = 5 * MINUTE
RECENT_SAMPLES = 15
UNREADABLE_SHARE = 0.05  # of the latest messages; over half is worse

_UNHEALTHY: dict[str, tuple[str, Tone]] = {
    "starting": ("Starting", ""),
    "not_ready": ("Not ready", "warn"),
    "no_broker": ("Broker unreachable", "bad"),
    "stuck": ("Loop is stuck", "bad"),
}


class Verdict(NamedTuple):
    """While it is not `is_current`, the other verdicts and the figures say little about the present."""

    title: str
    tone: Tone
    detail: str
    is_current: bool


def service_verdict(metrics: ServiceMetrics) -> Verdict:
    age = metrics.last_transaction_age()
    last = "No transaction has been scored" if age is None else f"Last transaction {_ago(age)}"
    health = metrics.health()
    if health != "ok":
        return Verdict(*_UNHEALTHY[health], last, is_current=False)

    unreadable = metrics.unreadable_share()
    if unreadable > UNREADABLE_SHARE:
        cause = f"{unreadable:.0%} of the latest, such as: {metrics.last_refusal}. {last}"
        is_most = unreadable > 0.5
        return Verdict("Messages cannot be read", "bad" if is_most else "warn", cause, is_current=not is_most)

    throughput = metrics.history()[:, SAMPLE_COLUMNS.index("throughput")]
    speed = float(throughput[-RECENT_SAMPLES:].mean()) if len(throughput) else 0.0
    behind = metrics.lag / max(speed, 1e-9)
    if metrics.lag >= LEAST_LAG and behind > BEHIND:
        cause = f"{metrics.lag:,} messages wait, at {speed:,.0f} transactions a second. {last}"
        return Verdict("Falling behind", "bad" if behind > FAR_BEHIND else "warn", cause, is_current=False)

    if age is None:
        return Verdict("No transactions", "warn", last, is_current=False)
    if age > max(QUIET, QUIET_GAPS * _usual_gap(throughput)):
        return Verdict("No transactions", "bad" if age > SILENT else "warn", last, is_current=False)
    if metrics.values.get("settings_ok") == 0:
        return Verdict(
            "Rules or settings have a mistake", "warn", f"The log names it. {last}", is_current=True
        )
    return Verdict(
        "Healthy", "good", f"{speed:,.0f} transactions a second, lag {metrics.lag:,}. {last}", is_current=True
    )


def _ago(seconds: float) -> str:
    return "just now" if seconds < SAMPLE_SECONDS else f"{format_duration(round(seconds))} ago"


def _usual_gap(throughput: np.ndarray) -> float:
    """Between the samples that had any, so that one burst does not pass for a busy stream or for a slow one."""
    gaps = np.diff(np.flatnonzero(throughput))
    return float(gaps.mean()) * SAMPLE_SECONDS if len(gaps) else 0.0
