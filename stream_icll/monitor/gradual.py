"""The test for a rise that is spread over months, which a moving baseline follows without a word."""

import numpy as np

from stream_icll.monitor.incidents import Change
from stream_icll.monitor.series import RISE, WEEK, RateSeries, divergence

# Whole weeks, so that every weekday weighs the same. The longer is for streams with few frauds.
LATEST = (4 * WEEK, 8 * WEEK)
LONGEST_BASELINE = 26 * WEEK
LEAST_RATIO = 1.35  # which a doubling over three months reaches in its second
ORDINARY_RATIO = 1.1  # that it must be shown to exceed
EVIDENCE = 7.0  # as a log likelihood ratio; it leaves false alarms to the test for a sudden rise


def find_gradual_rise(baseline: RateSeries, earliest_start: float) -> Change | None:
    """The latest weeks against at least as many before them. `baseline` is without any change that was reported."""
    observed_until = baseline.observed_until()
    for length in LATEST:
        start = observed_until - length
        if start < earliest_start or baseline.start[0] > start - length:
            break
        first = int(baseline.start.searchsorted(start))
        earlier = baseline[:first]
        latest = baseline[first:]
        frauds = baseline.events.sum()
        exposure = latest.conservative_exposure(RISE).sum()
        usual_events = earlier.rate() * exposure
        if not usual_events or latest.events.sum() < LEAST_RATIO * usual_events:
            continue
        share = latest.events.sum() / frauds
        ordinary = 1 / (1 + earlier.exposure().sum() / (ORDINARY_RATIO * exposure))
        evidence = frauds * divergence(share, ordinary)
        if evidence > EVIDENCE * earlier.dispersion(np.inf):
            return Change(
                "fraud_rise",
                start=float(latest.start[0]),
                observed_until=observed_until,
                before=min(earlier.rate(), 1.0),
                after=min(latest.rate(), 1.0),
                is_gradual=True,
            )
    return None
