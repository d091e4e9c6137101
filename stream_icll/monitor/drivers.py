"""What accounts for a rise."""

from dataclasses import replace

import numpy as np

from stream_icll.durations import DAY
from stream_icll.monitor.incidents import Change, Concentration, Driver
from stream_icll.monitor.samples import Sampled
from stream_icll.monitor.segments import Segments, clump_size, shares_of
from stream_icll.monitor.series import divergence

BEFORE = 35 * DAY  # that a rise is compared with
LEAST_SHARE = 0.2  # of the rise, for a value to be named
ORDINARY_ODDS = 1.5  # times its ordinary part in a rise, which a value must be shown to exceed
EVIDENCE = 3.0  # as a log likelihood ratio, besides the log of the number of values that were looked at
MOST_DRIVERS = 5
GROWTH = 1.15  # of a rise's length, after which it is looked at again


def with_drivers(change: Change, segments: Segments) -> Change:
    """Of a confirmed or an expected rise. It is returned as it is if it has hardly grown since it last got them."""
    length = change.observed_until - change.start
    is_current = change.explained_for is not None and length <= GROWTH * change.explained_for
    if (is_current and change.end is None) or not change.after or change.before is None:
        return change
    sample = segments.suspects if change.kind == "expected_rise" else segments.frauds
    during = sample.rows.between(change.start, change.end or change.eased_at or np.inf)
    before = sample.rows.between(change.start - BEFORE, change.start)
    usual_part = change.before / change.after
    if not len(during) or usual_part >= 1:
        return change
    traffic = segments.traffic.rows.between(change.start - BEFORE, change.start)
    drivers = _drivers(segments, during, before, traffic, usual_part)
    if drivers:  # the ordinary frauds elsewhere have cards of their own, which would pass for the rise's
        during = during[(segments.values(during) == next(iter(drivers))).any(axis=1)]
    return replace(
        change,
        drivers=tuple(drivers.values()),
        concentration=_concentration(segments, during, before, 0 if drivers else usual_part),
        explained_for=length,
    )


def _drivers(
    segments: Segments, during: Sampled, before: Sampled, traffic: Sampled, usual_part: float
) -> dict[np.uint64, Driver]:
    """By their keys, the most telling first: a merchant comes before its whole category.

    A general rise falls on each value as the earlier frauds did, or else as the traffic does.
    """
    values = segments.values(during)
    keys = np.unique(values[values != 0])
    observed = shares_of(values, during, keys)
    usual = shares_of(segments.values(before), before, keys)
    busy = shares_of(segments.values(traffic), traffic, keys)
    share = (observed - usual_part * usual) / (1 - usual_part)
    ordinary = np.maximum(usual, busy)
    ordinary *= ORDINARY_ODDS / (1 + (ORDINARY_ODDS - 1) * ordinary)
    expected = (usual_part * usual + (1 - usual_part) * ordinary).clip(1 / (len(traffic) + 2), 1 - 1e-6)
    surprise = divergence(observed, expected)

    found = []
    for at in np.flatnonzero((share >= LEAST_SHARE) & (observed > expected)).tolist():
        name = segments.name_of(int(keys[at]))
        if name is None:
            continue
        kinds = [kind for kind, entity in enumerate(segments.entity_names[:1]) if entity != name.column]
        own = during[(values == keys[at]).any(axis=1)]
        evidence = during.weight.sum() * surprise[at] / clump_size(own, before, kinds)
        if evidence > EVIDENCE + np.log(len(keys)):
            found.append(
                (surprise[at], keys[at], Driver(name.column, name.value, min(float(share[at]), 1.0)))
            )
    return {key: driver for _, key, driver in sorted(found, reverse=True)[:MOST_DRIVERS]}


def _concentration(
    segments: Segments, during: Sampled, before: Sampled, usual_part: float
) -> tuple[Concentration, ...]:
    """A row counts once at most: those that a held-out or sampled one stands for were not on its card."""
    during = Sampled.of(during, weight=np.minimum(during.weight, 1))
    found = []
    for kind, name in enumerate(segments.entity_names[: during.entities.shape[1]]):
        entities = during.entities[:, kind : kind + 1]
        keys = np.unique(entities[entities != 0])
        if len(keys):
            usual = shares_of(before.entities[:, kind : kind + 1], before, keys)
            excess = np.sort(shares_of(entities, during, keys) - usual_part * usual)[::-1].clip(0)
            shares = excess / max(excess.sum(), 1 - usual_part)
            for_half = min(int(np.count_nonzero(shares.cumsum() < 0.5)) + 1, len(keys))
            found.append(Concentration(name, float(shares[0]), for_half))
    return tuple(found)
