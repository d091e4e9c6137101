"""What the monitor makes of the whole history, allowing for blocked payments and for labels still to come."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from stream_icll.monitor.estimates import MAX_VOID_ALERTS
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.unseen import Z, margin_of_share

# The mean square of frauds' amounts over their squared mean, as for an exponential distribution.
AMOUNT_SPREAD = 2.0


class Estimate(NamedTuple):
    """With its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, margin: float, most: float = np.inf) -> "Estimate":
        return cls(float(value), float(max(value - margin, 0)), float(min(value + margin, most)))

    def less(self, cost: float) -> "Estimate":
        return Estimate(self.value - cost, self.low - cost, self.high - cost)


def estimated_totals(monitor: Monitor) -> dict[str, Estimate | None]:
    """The fraud rate, the recall, and the money in frauds that alerted and were not held out. None where unknown."""
    totals: dict[str, Estimate | None] = dict.fromkeys(("fraud_rate", "recall", "money_caught"))
    seen = monitor.cohorts
    cohorts = monitor.completed().cohorts
    reported = monitor.reported()
    frauds = cohorts.frauds.sum()
    rows = (reported * (cohorts.rows - cohorts.void)).sum()
    # Alerts with no outcome are where most frauds are, so the others cannot stand for them.
    if frauds <= 0 or rows <= 0 or cohorts.void_alerts.sum() > MAX_VOID_ALERTS * seen.alerts.sum():
        return totals

    held = (reported * seen.held).sum()
    hidden_margin = (reported * seen.blocked).sum() * float(margin_of_share(seen.held_frauds.sum(), held))
    totals["fraud_rate"] = Estimate.around(frauds / rows, (Z * sqrt(frauds) + hidden_margin) / rows, most=1)

    caught = cohorts.caught.sum()
    recall = caught / frauds
    margin = float(margin_of_share(caught, frauds)) + hidden_margin * (1 - recall) / frauds
    totals["recall"] = Estimate.around(recall, margin, most=1)

    acted_on = seen.alerts - seen.held - cohorts.void_alerts
    money_reported = (
        monitor.reported_of_alerts() * (acted_on - seen.blocked) + reported * seen.blocked
    ).sum()
    if caught > 0 and money_reported > 0:
        money = (cohorts.caught_amount - seen.held_fraud_amount).sum() * acted_on.sum() / money_reported
        relative_margin = sqrt(AMOUNT_SPREAD) * (Z / sqrt(caught) + hidden_margin / caught)
        totals["money_caught"] = Estimate.around(money, abs(money) * relative_margin)
    return totals
