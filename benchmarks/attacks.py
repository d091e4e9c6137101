"""Planted attacks: whether the monitor finds them, and names the right segment. Arguments: the parts to run."""

from collections import Counter

import numpy as np

from benchmarks.parts import run_parts
from stream_icll.durations import DAY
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
                delays.append((own[0].detected - stream.attack_start) / DAY)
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
            detected = [each.detected / DAY for each in incidents]
            days.append(min((day for day in detected if day > 60), default=np.inf))
        found = np.isfinite(days).sum()
        print(f"{rows_a_day:,} rows a day: found in {found} of {len(SEEDS)}, on day {np.median(days):.0f}")


def steady() -> None:
    """False alarms, by kind, on streams of two million rows that have segments, cards and clumps."""
    kinds = Counter()
    for seed in SEEDS:
        for incident in planted(None, seed, length=200)[0].watch()[0].incidents:
            kinds["gradual rise" if "gradually" in incident.summary else incident.kind] += 1
    print({kind: count / (2 * len(SEEDS)) for kind, count in kinds.items()}, "a million rows")


if __name__ == "__main__":
    run_parts(named, slow, steady)
