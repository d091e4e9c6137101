"""The sliding window: a bounded, weighted sample of recent transactions.

Legitimate rows are sampled when they are scored, before any label, and frauds when their label comes. A row that
is not known to be a fraud counts only as far as frauds of its age have been reported. So frauds that become known
sooner than clean rows bias nothing, and a feed of chargebacks alone has clean examples from its first day.
"""

import numpy as np

from stream_icll.columns import Buffer
from stream_icll.durations import DAY
from stream_icll.engine.records import Changes, Examples, Judged
from stream_icll.hashing import draws
from stream_icll.hashtable import NO_ROW, Table
from stream_icll.model.delays import Delays
from stream_icll.schema.labels import Status
from stream_icll.serialization import StateDict
from stream_icll.settings import ModelSettings

SPAN = 90 * DAY
FEWEST_FRAUDS = 1_000  # the span stretches to hold them
FRAUDS_ROOM = 1 / 3  # of the window
_LEGITIMATE, _FRAUD, _RIPENING = range(3)  # salts of a row's independent draws


def as_examples(rows: Judged, features: np.ndarray) -> Examples:
    return Examples.of(
        rows, features=features, **{name: np.ones(len(rows)) for name in ("chance", "interest", "due")}
    )


class Window:
    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.delays = Delays.fixed(settings.maturity)
        self.fraud_rate = 0.005  # until labels say otherwise
        self.rates = np.ones(2)  # of sampling legitimate rows, per unit of interest, and frauds
        self._index = Table(blank=np.zeros(1, np.int8))
        self._buffer = Buffer(Examples.empty())

    @property
    def rows(self) -> Examples:
        return self._buffer.rows

    def sample(self, scored: Judged, features: np.ndarray) -> Examples:
        """Half of the room goes to rows in proportion to their score: the hard ones teach the most."""
        interest = 1 + scored.score / self.fraud_rate
        drawn = np.flatnonzero(self._draws(scored.key, _LEGITIMATE) < self.rates[0] * interest)
        examples = as_examples(scored[drawn], features[drawn])
        examples.interest = interest[drawn]
        examples.chance = np.minimum(1, self.rates[0] * examples.interest)
        return examples

    def add(self, examples: Examples) -> None:
        self._put(Examples.of(examples, due=self._ripe_at(examples)))

    def update(self, changes: Changes, frauds: Examples) -> None:
        """Take in labels. `frauds` has an example for each change to or from fraud."""
        if len(frauds):
            drawn = self._draws(frauds.key, _FRAUD) < self.rates[1]
            frauds = Examples.of(
                frauds,
                status=np.where(drawn, frauds.status, np.int8(Status.VOID)),
                chance=np.full(len(frauds), self.rates[1]),
                due=np.where(frauds.status == Status.FRAUD, np.inf, -np.inf),
            )
            self._put(frauds[drawn | (self._index.find(frauds.key) != NO_ROW)])
        at = self._index.find(changes.key)
        other = (at != NO_ROW) & (changes.status != Status.FRAUD) & (changes.previous != Status.FRAUD)
        at, rows = at[other], self.rows
        rows.status[at] = changes.status[other]
        rows.due[at] = np.where(rows.due[at] < np.inf, -np.inf, np.inf)

    def ripen(self, now: float) -> tuple[Examples, np.ndarray]:
        """The rows that have just come to count as legitimate, and the weight of each."""
        at = np.flatnonzero(self.rows.due < now)
        self.rows.due[at] = np.inf
        ripe = self.rows[at[self.rows.status[at] != Status.VOID]]
        return ripe, self._unsuspected(ripe, now) / ripe.chance

    def weights(self, now: float) -> np.ndarray:
        """How many transactions each row stands for, given the labels that are still to come."""
        rows = self.rows
        share = np.where(rows.status == Status.FRAUD, 1, self.delays.reported(now - rows.time))
        return share * self._unsuspected(rows, now) * (rows.status != Status.VOID) / rows.chance

    def _unsuspected(self, rows: Examples, now: float) -> np.ndarray:
        """The chance that a row is not a fraud yet to be reported, by its score and its age."""
        chance = (1 - rows.score) / (1 - rows.score * self.delays.reported(now - rows.time) + 1e-12)
        return np.where(rows.status == Status.WAITING, chance, 1.0)

    def slide(self, now: float) -> None:
        """Re-estimate the delays, drop the oldest rows, and thin each class to leave room for new ones."""
        rows = self.rows
        fraud = rows.status == Status.FRAUD
        if fraud.any():
            self.delays = Delays.estimate(rows.known[fraud] - rows.time[fraud], now - rows.time[fraud])
            waiting = np.isfinite(rows.due)
            rows.due[waiting] = self._ripe_at(rows)[waiting]
            weights = self.weights(now)
            self.fraud_rate = float((weights[fraud].sum() + 0.5) / (weights.sum() + 100))
        kept = (rows.status != Status.VOID) & (
            rows.time >= self._start(rows.time[fraud], rows.chance[fraud], now)
        )
        room = int(self.settings.window * 0.8)
        kept &= ~self._thin(kept & fraud, _FRAUD, int(room * FRAUDS_ROOM))
        kept &= ~self._thin(kept & ~fraud, _LEGITIMATE, room - (kept & fraud).sum())
        if not kept.all():
            self._index.keep(kept)
            self._buffer.keep(kept)

    def _start(self, time: np.ndarray, chance: np.ndarray, now: float) -> float:
        """Volumes run from a hundred a day to thousands a second, so the span goes by frauds as well as by time."""
        if len(time) <= FEWEST_FRAUDS:
            return -np.inf
        newest_first = np.argsort(-time)
        time, frauds = time[newest_first], (1 / chance[newest_first]).cumsum()
        start = time[frauds > self.settings.window].max(initial=now - SPAN - self.delays.quantile(0.5))
        return min(start, time[FEWEST_FRAUDS], now - 1.5 * self.delays.quantile(0.99))

    def _thin(self, members: np.ndarray, kind: int, room: int) -> np.ndarray:
        """Set a class's sampling rate so that it fills its room. Returns the members that no longer make it."""
        rows, count = self.rows, members.sum()
        if count <= room:
            self.rates[kind] = min(1, self.rates[kind] * min(1.25, room / max(count, 1)))
            return np.zeros(len(rows), bool)
        need = self._draws(rows.key, kind) / rows.interest
        self.rates[kind] = rate = np.partition(need[members], room)[room]
        rows.chance[members] = np.minimum(rows.chance, rate * rows.interest)[members]
        return members & (need >= rate)

    def _ripe_at(self, rows: Examples) -> np.ndarray:
        """Each row waits as long as some fraud would have, so that both classes reach the layers in step."""
        return rows.time + self.delays.quantile(self._draws(rows.key, _RIPENING))

    def _draws(self, keys: np.ndarray, salt: int) -> np.ndarray:
        return draws(keys, 16 * (self.settings.seed + 1) + salt)

    def _put(self, examples: Examples) -> None:
        """Add rows, or replace those of the same id."""
        self._buffer.put(examples, self._index.add(examples.key))

    def state(self) -> StateDict:
        rows = self.rows[np.arange(len(self.rows))]
        return {
            "rows": rows,
            "delays": self.delays,
            "fraud_rate": self.fraud_rate,
            "rates": self.rates.copy(),
        }

    def restore(self, state: StateDict) -> None:
        self._put(Examples(**state["rows"]))
        self.delays = Delays(**state["delays"])
        self.fraud_rate = state["fraud_rate"]
        self.rates = state["rates"]
