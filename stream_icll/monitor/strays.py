"""Telling operators that some producer's clock is wrong."""

from dataclasses import dataclass, replace
from typing import Self

from stream_icll.durations import DAY
from stream_icll.monitor.incidents import Change
from stream_icll.serialization import StateDict

QUIET_TIME = DAY  # without a stray, after which it is over


@dataclass
class StrayWatch:
    """The signal `stray_times`."""

    change: Change | None = None  # the one under way, observed until its latest stray

    def check(self, strays: int, now: float) -> Change | None:
        """Count a step's rows that the clock did not believe. Returns a change that has just begun or ended.

        `now` is the time that has surely passed, so that a backfill which races through days ends nothing.
        """
        change = self.change
        if strays:
            self.change = Change("stray_times", start=change.start if change else now, observed_until=now)
            return None if change else self.change
        if change and now - change.observed_until >= QUIET_TIME:
            self.change = None
            return replace(change, end=change.observed_until)
        return None

    def state(self) -> StateDict:
        return {"change": self.change and self.change.state()}

    @classmethod
    def restore(cls, state: StateDict) -> Self:
        return cls(state["change"] and Change.restore(state["change"]))
