"""Noticing that alerts are being declined without a word, so that none of them can ever be charged back."""

from dataclasses import dataclass, field
from math import log
from typing import Self

import numpy as np

from stream_icll.model.selection import last_is_open
from stream_icll.monitor.cohorts import Cohorts
from stream_icll.monitor.incidents import Change
from stream_icll.monitor.series import suffix_sums
from stream_icll.serialization import StateDict

# Two likelihood ratios must agree. The first sets alerts' chargebacks against what their scores promise: even a poor
# model keeps this much of it, and declined alerts next to none. It alone would be fooled by a flood of false alerts.
POOR_YIELD = 0.5
DECLINED_YIELD = 0.05
YIELD_EVIDENCE = 8.0  # which takes 18 promised frauds without one confirmed
# The second sets them against the other chargebacks. It alone would be fooled by a fraud that the model misses.
POOR_RECALL = 0.25
DECLINED_RECALL = 0.02
RECALL_EVIDENCE = 4.0  # which takes 15 chargebacks without one for an alert


@dataclass
class UnconfirmedAlerts:
    """The signal `alerts_unconfirmed`. `spans` has the start and the end of each such period, in transaction time."""

    spans: list[float] = field(default_factory=list)

    def check(self, cohorts: Cohorts, reported: np.ndarray, now: float) -> Change | None:
        """Return a period that has just begun or just ended. `reported` is the least share of each cohort's frauds."""
        first = int(cohorts.start.searchsorted(self.spans[-1], "right")) if self.spans else 0
        promised = (np.maximum(cohorts.promised, 0) * reported)[first:]
        caught = cohorts.caught[first:]
        if not len(caught):
            return None
        by_yield = suffix_sums(
            promised * (POOR_YIELD - DECLINED_YIELD) + caught * log(DECLINED_YIELD / POOR_YIELD)
        )
        if last_is_open(self.spans):
            # The verdicts on alerts that labels cannot speak for yet count too, since they are confirmations.
            # It ends at a confirmation. Alerts that matured meanwhile promise nothing, and so would tie.
            since = int(np.where(caught > 0, by_yield, np.inf).argmin())
            if by_yield[since] > -YIELD_EVIDENCE:
                return None
            self.spans.append(float(cohorts.start[first + since]))
            return Change("alerts_unconfirmed", start=self.spans[-2], observed_until=now, end=self.spans[-1])
        since = int(by_yield.argmax())
        if by_yield[since] < YIELD_EVIDENCE or _by_recall(cohorts[first + since :]) < RECALL_EVIDENCE:
            return None
        self.spans.append(float(cohorts.start[first + since]))
        return Change("alerts_unconfirmed", start=self.spans[-1], observed_until=now)

    def state(self) -> StateDict:
        return {"spans": list(self.spans)}

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        return cls(list(state["spans"]))


def _by_recall(cohorts: Cohorts) -> float:
    caught = cohorts.caught.sum()
    missed = cohorts.frauds.sum() - caught
    by_caught = caught * log(DECLINED_RECALL / POOR_RECALL)
    by_missed = missed * log((1 - DECLINED_RECALL) / (1 - POOR_RECALL))
    return by_caught + by_missed
