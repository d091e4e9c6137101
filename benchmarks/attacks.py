"""Planted attacks: whether the monitor finds them, and names the right segment. Arguments: the parts to run."""

import sys
from collections import Counter

import numpy as np

from tests.monitor.planted import ATTACKS, planted, rising_slowly

SEEDS = range(20)


def first_driver(incident):
    return next(((each["column"], each["value"]) for each in incident.drivers), None)


def named() -> None:
    """What the first incident after day 30 names first, when it opens and when it is last announced."""
    for attack in ATTACKS:
        tally = Counter()
        delays = []
        for seed in SEEDS:
            stream, truth = planted(attack, seed)
            messages = [each for each in stream.watch()[1] if each.kind.endswith("_rise")]
            own = [each for each in messages if each.detected > stream.attack_start]
            tally["raised before it"] += len({each.id for each in messages} - {each.id for each in own})
            tally["incidents"] += len({each.id for each in own})
            if own:
                delays.append((own[0].detected - stream.attack_start) / 86_400)
                story = [each for each in own if each.id == own[0].id]
                tally["found"] += 1
                tally["right at first"] += first_driver(story[0]) == truth
                tally["right at last"] += first_driver(story[-1]) == truth
        print(
            f"{attack}: {dict(tally)} of {len(SEEDS)}, after a median of {np.median(delays or [np.nan]):.1f} days"
        )


def slow() -> None:
    """The day of the first incident, in a doubling that runs from day 60 to day 150."""
    for rows_a_day in (2_000, 10_000):
        days = []
        for seed in SEEDS:
            incidents = rising_slowly(seed, rows_a_day).watch()[0].incidents
            days.append(
                min(
                    (each.detected / 86_400 for each in incidents if each.detected > 60 * 86_400),
                    default=np.inf,
                )
            )
        found = np.isfinite(days).sum()
        print(f"{rows_a_day:,} rows a day: found in {found} of {len(SEEDS)}, on day {np.median(days):.0f}")


def steady() -> None:
    """False alarms, by kind, on streams of two million rows that have segments, cards and clumps."""
    kinds = Counter()
    for seed in SEEDS:
        for incident in planted(None, seed, length=200)[0].watch()[0].incidents:
            kinds[incident.kind + " (gradual)" * ("gradually" in incident.summary)] += 1
    print({kind: count / (2 * len(SEEDS)) for kind, count in kinds.items()}, "a million rows")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (named, slow, steady)}
    for name in sys.argv[1:] or parts:
        parts[name]()
