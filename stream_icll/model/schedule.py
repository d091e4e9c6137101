"""When to refresh. Frauds that the model missed are what it has to learn from, so they set the pace."""

from dataclasses import dataclass
from math import inf

from stream_icll.durations import DAY

# A refresh is due when the window has gained this share of its surprise, as a fit would hardly change before that.
SURPRISE_SHARE = 0.06
LEAST_SURPRISE = 2.5  # so that no single fraud sets one off
MOST_SURPRISE = 150.0  # so that a large window does not wait for hundreds of missed frauds
BURST = 3.0  # surprise beyond twice the usual rate, which is due at once: a new pattern may have begun

# Without any surprise, a model is still refreshed after so long or so many rows, since the legitimate ones drift too.
STALE_AGE = 7 * DAY
STALE_ROWS = 500_000
NEW_EXAMPLE_IN = 20  # one in so many of the window must be new, or such a refresh would learn nothing

LONGEST_LAG = 32_768  # rows; scoring them takes about as long as a fit, so more would hide no more waiting


@dataclass
class Schedule:
    """What has happened since the last refresh began. A fraud's surprise is one less its score."""

    began: float = -inf
    window_surprise: float = 0.0
    usual_rate: float = 1.0  # of surprise, for each transaction
    bursts: int = 0  # in a row; each doubles what the next takes, in case the surprise cannot be learned away
    rows: int = 0
    examples: int = 0
    surprise: float = 0.0
    excess: float = 0.0  # a CUSUM of the surprise, against twice its usual rate

    def record(self, examples: int, transactions: float, surprise: float) -> None:
        self.examples += examples
        self.surprise += surprise
        self.excess = max(0.0, self.excess + surprise - 2 * self.usual_rate * transactions)

    def hurry(self) -> None:
        self.surprise = inf

    @property
    def in_burst(self) -> bool:
        return self.excess >= min(BURST * 2 ** min(self.bursts, 10), MOST_SURPRISE)

    @property
    def is_wary(self) -> bool:
        """Something new may be beginning, or has just set off a refresh."""
        return self.excess > 0.5 or self.bursts > 0

    def is_due(self, now: float, window: int, warming_up: bool) -> bool:
        enough = min(max(SURPRISE_SHARE * self.window_surprise, LEAST_SURPRISE), MOST_SURPRISE)
        if self.in_burst or self.surprise >= enough:
            return True
        stale = now - self.began >= STALE_AGE or self.rows >= STALE_ROWS
        return self.examples > window / NEW_EXAMPLE_IN and (stale or warming_up)

    def lag(self, now: float, label_delay: float) -> int:
        """Rows to score while the fit runs: few, beside the wait for labels or for the next refresh."""
        if self.in_burst:
            return 0
        share = min(label_delay / max(now - self.began, 1e-9), 0.75) / 4
        return min(int(self.rows * share), LONGEST_LAG)

    def restarted(self, now: float, window_surprise: float, transactions: float) -> "Schedule":
        return Schedule(
            began=now,
            window_surprise=window_surprise,
            usual_rate=window_surprise / (transactions + 1),
            bursts=self.bursts + 1 if self.in_burst else 0,
            excess=min(self.excess, 1.0),  # it stays wary, unless the transactions that follow show no cause
        )
