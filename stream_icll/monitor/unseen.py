"""The history as it would read had nobody acted on the alerts. Every rate and every signal starts from this."""

from dataclasses import dataclass

import numpy as np

from stream_icll.model.selection import in_spans
from stream_icll.monitor.cohorts import Cohorts
from stream_icll.monitor.series import prefix_sums

POOLED_HOLD_OUT = 50  # rows on either side of a cohort that speak for its blocked ones: good to about a tenth
# That the blocked rows' own scores count for, so that the first held-out label does not decide all.
PRIOR_ROWS = 2
Z = 1.96  # for 95%


@dataclass
class Completed:
    """Cohorts with the frauds that blocking hid. `doubt` is the 95% margin of error of those, by cohort."""

    cohorts: Cohorts
    doubt: np.ndarray


def complete(
    seen: Cohorts, reported: np.ndarray, review_lead: np.ndarray, unconfirmed: list[float]
) -> Completed:
    """`reported` is the share of each cohort's frauds that chargebacks have shown.

    Of those among reviewed alerts, `review_lead` times as many have been shown.
    """
    doubt = np.zeros(len(seen))
    if not (seen.blocked.any() or unconfirmed or (review_lead > 1).any()):
        return Completed(seen, doubt)
    cohorts = seen.copy()

    # Verdicts run ahead of chargebacks, so the two are counted at one pace.
    ahead = (seen.caught - seen.held_frauds) * (1 - 1 / review_lead)
    cohorts.frauds -= ahead
    cohorts.caught -= ahead

    silent = in_spans(seen.start, np.array(unconfirmed))
    silent_alerts = silent * np.maximum(seen.alerts - seen.blocked - seen.void_alerts - seen.caught, 0)
    _leave_out(cohorts, silent_alerts)

    held = _HoldOut(seen, reported * ~silent)
    spoken_for = held.pooled(seen.held) > 0
    spoken_for &= ~silent
    _leave_out(cohorts, seen.blocked * ~spoken_for)
    exposure = reported * spoken_for
    precision, margin = held.precision()
    hidden = exposure * seen.blocked * precision
    hidden_amount = exposure * seen.blocked_amount * held.money_share()
    cohorts.frauds += hidden
    cohorts.caught += hidden
    cohorts.fraud_amount += hidden_amount
    cohorts.caught_amount += hidden_amount
    # A stray confirmation among declined alerts would otherwise read as a precision of 100%.
    cohorts.void_alerts[silent] = seen.alerts[silent]
    return Completed(cohorts, exposure * seen.blocked * margin)


def _leave_out(cohorts: Cohorts, alerts: np.ndarray) -> None:
    cohorts.void += alerts
    cohorts.void_alerts += alerts


def margin_of_share(successes: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Agresti and Coull's, which stays honest when trials are few or all alike."""
    share = (np.minimum(successes, trials) + 2) / (trials + 4)
    return Z * np.sqrt(share * (1 - share) / (trials + 4))


class _HoldOut:
    """What the held-out rows that are nearest to each cohort say of its blocked ones."""

    def __init__(self, cohorts: Cohorts, reported: np.ndarray) -> None:
        self._cohorts = cohorts
        self._reported = reported
        before = prefix_sums(cohorts.held * reported)
        centre = np.clip(before[:-1], POOLED_HOLD_OUT, max(before[-1] - POOLED_HOLD_OUT, POOLED_HOLD_OUT))
        self._first = before.searchsorted(centre - POOLED_HOLD_OUT)
        self._stop = np.minimum(before.searchsorted(centre + POOLED_HOLD_OUT + 1), len(cohorts))
        blocked = np.maximum(self.pooled(cohorts.blocked), 1)
        self._mean_score = self.pooled(cohorts.blocked_score) / blocked
        self._mean_amount = self.pooled(cohorts.blocked_amount) / blocked

    def pooled(self, column: np.ndarray) -> np.ndarray:
        before = prefix_sums(column)
        return before[self._stop] - before[self._first]

    def precision(self) -> tuple[np.ndarray, np.ndarray]:
        """The share that is fraud, and its margin of error."""
        frauds = self.pooled(self._cohorts.held_frauds)
        rows = self.pooled(self._cohorts.held * self._reported)
        share = (frauds + PRIOR_ROWS * self._mean_score) / (rows + PRIOR_ROWS)
        return share.clip(0, 1), margin_of_share(frauds, rows)

    def money_share(self) -> np.ndarray:
        prior = PRIOR_ROWS * self._mean_amount
        fraud = self.pooled(self._cohorts.held_fraud_amount) + prior * self._mean_score
        whole = self.pooled(self._cohorts.held_amount * self._reported) + prior
        return (fraud / np.where(whole > 0, whole, np.inf)).clip(0, 1)
