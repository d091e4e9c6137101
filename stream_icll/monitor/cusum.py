"""The tests for a doubling or a halving of a rate, and for its return to normal.

They are CUSUM's: the log likelihood ratio of a change at the best cohort. It is worked out afresh from the
cohorts at every check, since late labels keep rewriting them, and the rate before is estimated with it.
"""

import numpy as np
from scipy.special import xlogy

from stream_icll.durations import DAY
from stream_icll.monitor.incidents import Change, Kind
from stream_icll.monitor.series import EPSILON, FALL, RISE, WEEK, RateSeries, suffix_sums

DIRECTIONS: dict[Kind, int] = {
    "fraud_rise": RISE,
    "fraud_fall": FALL,
    "expected_rise": RISE,
    "precision_fall": FALL,
}
CHANGE_RATIO = 2.0  # the size of change that is tested for; `_threshold` assumes it

# The average run length: chance gets at most one false rise in this many rows or this much time, whichever is
# longer. It was chosen on simulations like those of benchmarks/drift.py.
RUN_LENGTH_ROWS = 750_000
RUN_LENGTH_TIME = 7 * DAY
MIN_LIKELIHOOD_RATIO = 200  # where events are so rare that the run length would ask for next to no evidence
SECONDARY_PENALTY = 3.0  # on the threshold of all but `fraud_rise`, for a twentieth as many false alarms each
MIN_EVENTS = 30  # before a change, which then know the earlier rate to about a fifth
DISPERSION_POWER = 1.15  # clumps have a heavier tail than their variance alone would give them
SEASONALITY_KNOWN_AFTER = WEEK + DAY  # by then the latest day has its like a week before

# A return to normal is tested against less than the change, so that one that has merely eased does not flap.
EASED_POWER = 0.6
MIN_EASED_RATIO = 1.4  # a rate any nearer to normal would take too long to tell from it
NEAR_NORMAL_RATIO = 1.15  # allows for noise in a rate that is back to normal
NEAR_NORMAL_POWER = 0.25  # of a wave's size, for the same
SURE_SIZE_ERRORS = 2.0  # standard errors that are taken off a rise's size, for it to be tested against
MAX_TESTED_RATIO = 4.0  # against a larger one, a lull of a few events would end it
EASING_EVIDENCE = 4.0  # less than ends a change, since nobody is paged or stood down by it
MIN_CHANGE_RATIO = 0.01  # keeps the size of a fall to zero finite


class ChangePointTest:
    """Tests the start of each cohort of a baseline as the moment of one kind of change.

    Given the total of events, each falls after that moment or before it, at odds that a change multiplies.
    So the test needs no known rate.
    """

    def __init__(self, kind: Kind, baseline: RateSeries, earliest_start: float) -> None:
        self._kind = kind
        self._direction = DIRECTIONS[kind]
        self._baseline = baseline.usable_for(self._direction)
        self._threshold = _threshold(self._baseline)
        if kind != "fraud_rise":
            self._threshold += SECONDARY_PENALTY

        self._events_after = suffix_sums(self._baseline.events)
        self._events_before = self._events_after[0] - self._events_after
        exposure_after = suffix_sums(self._baseline.conservative_exposure(self._direction))
        self._exposure_before = exposure_after[0] - exposure_after
        self._null_odds = exposure_after / np.maximum(self._exposure_before, EPSILON)

        eligible = (
            (self._events_before >= MIN_EVENTS)
            & (self._null_odds <= 1)  # most of the baseline lies before the change
            & (self._baseline.start >= earliest_start)
        )
        self._evidence = eligible * self._log_likelihood_ratio(self._events_after, self._null_odds)

    def is_near_alarm(self) -> bool:
        """Whether the evidence is over halfway to the threshold, and has not passed it."""
        return bool(self._threshold / 2 < self._evidence.max() <= self._threshold)

    def find_change(self, history: RateSeries, normal_rate: float, floor: float) -> Change | None:
        """The change, unless seasonality in `history`, the `floor` or overdispersion can explain it."""
        candidates = np.flatnonzero(self._evidence > self._threshold)
        if not len(candidates):
            return None
        # What follows can only excuse a change, so a steady stream never pays for it.
        odds = self._ordinary_odds(candidates, history.usable_for(self._direction), normal_rate, floor)
        evidence = self._log_likelihood_ratio(self._events_after[candidates], odds)
        fit = np.where(evidence > self._threshold, self._profile_likelihood(candidates, odds), -np.inf)
        first = candidates[np.argmax(fit)]

        before = self._baseline[:first]
        after = self._baseline[first:]
        expected_events = self._events_before[first] * self._null_odds[first]
        if evidence.max() <= self._threshold * before.dispersion(expected_events) ** DISPERSION_POWER:
            return None
        return Change(
            self._kind,
            start=float(after.start[0]),
            observed_until=self._baseline.observed_until(),
            before=min(before.rate(), 1.0),
            after=min(after.rate(), 1.0),
        )

    def _log_likelihood_ratio(self, events_after: np.ndarray, odds: np.ndarray) -> np.ndarray:
        """Of a doubling or a halving against no change, in which an event falls after at these odds."""
        all_events = self._events_after[0]
        changed_odds = CHANGE_RATIO**self._direction * odds
        gain = events_after * self._direction * np.log(CHANGE_RATIO)
        return gain - all_events * np.log((1 + changed_odds) / (1 + odds))

    def _profile_likelihood(self, candidates: np.ndarray, odds: np.ndarray) -> np.ndarray:
        """Left free, the size of the change dates it better than an assumed doubling does."""
        before = self._events_before[candidates]
        after = self._events_after[candidates]
        fit_after = xlogy(after, after * (1 + 1 / np.maximum(odds, EPSILON)))
        fit_before = xlogy(before, before * (1 + odds))
        return fit_after + fit_before

    def _ordinary_odds(
        self, candidates: np.ndarray, history: RateSeries, normal_rate: float, floor: float
    ) -> np.ndarray:
        """The odds of no change, moved as far towards the change as is ordinary."""
        starts = self._baseline.start[candidates]
        odds = self._null_odds[candidates] * history.seasonal_factor(starts, self._direction, normal_rate)
        if self._direction == RISE:
            events_at_floor = floor * self._exposure_before[candidates]
            odds *= np.maximum(events_at_floor / self._events_before[candidates], 1)
        if history.end[-1] - history.start[0] < SEASONALITY_KNOWN_AFTER:
            # Seasonality's commonest form is fraud going on while customers sleep, so until it is known,
            # events per hour must have moved as well as events per transaction.
            by_time = self._odds_by_time(candidates)
            odds = np.maximum(odds, by_time) if self._direction == RISE else np.minimum(odds, by_time)
        return odds

    def _odds_by_time(self, candidates: np.ndarray) -> np.ndarray:
        baseline = self._baseline
        # No cohort is filled for more than a day, so anything longer was a pause.
        durations = np.diff(baseline.start, append=baseline.end[-1]).clip(max=DAY)
        time_after = suffix_sums(durations * baseline.max_reported)
        time_before = time_after[0] - time_after[candidates]
        return time_after[candidates] / np.maximum(time_before, EPSILON)


def find_easing(change: Change, series: RateSeries) -> float | None:
    """When the rate turned back, if it has since been nearer to normal than to where it had gone."""
    direction = DIRECTIONS[change.kind]
    first_changed = int(series.end.searchsorted(change.start))
    since = series.usable_for(-direction)[first_changed:]
    if len(since) < 2 or not change.before:
        return None
    events = suffix_sums(since.events)
    exposure = suffix_sums(since.conservative_exposure(-direction))
    later_rate = events / np.maximum(exposure, EPSILON)
    earlier_rate = (events[0] - events) / np.maximum(exposure[0] - exposure, EPSILON)
    fit = xlogy(events, later_rate) + xlogy(events[0] - events, earlier_rate)
    fit -= xlogy(events[0], later_rate[0])
    has_turned = direction * ((earlier_rate + change.before) / 2 - later_rate) > 0
    has_turned &= direction * (earlier_rate - later_rate) > 0
    # A rate that has plainly levelled off short of normal is not on its way back.
    near_normal = change.before * exposure * (earlier_rate.clip(0) / change.before) ** NEAR_NORMAL_POWER
    has_turned &= direction * (events - near_normal) < SURE_SIZE_ERRORS * np.sqrt(near_normal)
    evidence = np.nan_to_num(fit * has_turned)[1:]
    best = int(evidence.argmax()) + 1
    if evidence.max() <= EASING_EVIDENCE:
        return None
    dispersion = series[: first_changed + 1].dispersion(change.before * exposure[best])
    return float(since.start[best]) if evidence.max() > EASING_EVIDENCE * np.sqrt(dispersion) else None


def find_recovery(change: Change, series: RateSeries) -> float | None:
    """When the rate went back to what it was before the change, if it has."""
    way_back = -DIRECTIONS[change.kind]
    first_changed = int(series.end.searchsorted(change.start))
    series = series.usable_for(way_back)
    since = series[first_changed + 1 :]
    if not len(since) or not change.before or change.after is None:
        return None
    events = suffix_sums(since.events)
    expected = change.before * suffix_sums(since.conservative_exposure(way_back))
    threshold = _threshold(series)
    if _recovery_evidence(change, events, expected).max() <= threshold:
        return None

    # As at the start of a change, seasonality and overdispersion can only excuse it.
    expected *= series.seasonal_factor(since.start, way_back)
    evidence = _recovery_evidence(change, events, expected)
    best = evidence.argmax()
    dispersion = series[: first_changed + 1].dispersion(expected[best])
    return float(since.start[best]) if evidence[best] > threshold * dispersion else None


def _recovery_evidence(change: Change, events: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """For a return to normal at each cohort, given the events from there on and those of the normal rate."""
    assert change.before and change.after is not None
    direction = DIRECTIONS[change.kind]
    size = max(change.after / change.before, MIN_CHANGE_RATIO) ** direction
    eased = np.clip(size**EASED_POWER, MIN_EASED_RATIO, CHANGE_RATIO)
    # A blip, back to normal for most of its life, is dismissed as quickly as it was raised.
    most_of_its_life = expected > expected[0] / 2
    near_normal = direction * (events - NEAR_NORMAL_RATIO**direction * expected) < 0
    ratio = np.where(most_of_its_life & near_normal, CHANGE_RATIO, eased) ** direction
    evidence = _against(ratio, events, expected)
    if direction == FALL:
        return evidence

    # A wave whose size is well known is also tested against that, which takes days less, at a higher threshold.
    during = events[0] - events
    expected_during = np.maximum(expected[0] - expected, EPSILON)
    sure_size = (during - SURE_SIZE_ERRORS * np.sqrt(during.clip(0))) / expected_during
    against_the_wave = _against(sure_size.clip(1, MAX_TESTED_RATIO), events, expected) - SECONDARY_PENALTY
    is_back = events < size**NEAR_NORMAL_POWER * expected
    return np.where(is_back, np.maximum(evidence, against_the_wave), evidence)


def _against(ratio: np.ndarray, events: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The Poisson log likelihood ratio of the normal rate against `ratio` times it."""
    return (ratio - 1) * expected - events * np.log(ratio)


def _threshold(series: RateSeries) -> float:
    """By chance, a CUSUM for a doubling passes h about once in exp(h) / (1 - log 2) events."""
    reported_rows = max(float(series.rows @ series.max_reported), 1.0)
    elapsed = max(series.end[-1] - series.start[0], 1.0)
    run_length_rows = max(RUN_LENGTH_ROWS, RUN_LENGTH_TIME * series.rows.sum() / elapsed)
    likelihood_ratio = (1 - np.log(2)) * run_length_rows * series.events.sum() / reported_rows
    return float(np.log(max(likelihood_ratio, MIN_LIKELIHOOD_RATIO)))
