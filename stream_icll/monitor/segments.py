"""Where the traffic and its fraud are: by segment value, by amount band and by entity."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from stream_icll.columns import widen
from stream_icll.hashing import draws
from stream_icll.model.selection import stands_for
from stream_icll.monitor.cohorts import plausible_amounts
from stream_icll.monitor.observations import Scored, StatusChanges
from stream_icll.monitor.samples import Sample, Sampled
from stream_icll.monitor.series import EPSILON
from stream_icll.schema.labels import Status
from stream_icll.serialization import StateDict

MOST_NAMES = 50_000
SURE_SUSPECT = 0.25  # a score from which a new row is always in that sample
_SAMPLED = 10  # salt of the draw

# An amount band's key is its number, from 1, which no hash is likely to be.
BAND_EDGES = np.array([0, *(first * 10**power for power in range(10) for first in (1, 3))], float)


class Named(NamedTuple):
    """One value of a segment."""

    key: int
    column: str
    value: str


class Segments:
    """Samples of all transactions, of those that the scores suspect, and of confirmed frauds."""

    def __init__(self, state: StateDict | None = None) -> None:
        self.traffic = Sample(state=state and state["traffic"])
        self.suspects = Sample(SURE_SUSPECT, state and state["suspects"])
        self.frauds = Sample(state=state and state["frauds"])  # in the order of their labels
        self.names = {key: Named(key, *name) for key, *name in state["names"]} if state else {}
        self.entity_names: list[str] = list(state["entities"]) if state else []
        self.amount_name: str | None = state["amount"] if state else None

    def learn_names(self, names: Iterable[Named]) -> None:
        self.names.update((each.key, each) for each in names)
        if len(self.names) > MOST_NAMES:
            samples = (self.frauds, self.suspects, self.traffic)
            in_use = np.concatenate([sample.rows.segments[::-1].ravel() for sample in samples]).tolist()
            kept = [key for key in dict.fromkeys(in_use) if key in self.names][: MOST_NAMES // 2]
            self.names = {key: self.names[key] for key in kept}

    def count(self, scored: Scored, changes: StatusChanges) -> None:
        if len(scored):
            rows = _sampled(scored, np.ones(len(scored)))
            suspicion = np.where(scored.warming_up | ~np.isfinite(scored.score), 0, scored.score)
            self.suspects.offer(Sampled.of(rows, size=suspicion.astype(np.float32)))
            self.traffic.offer(Sampled.of(rows, entities=rows.entities[:, :0]))
        changes = changes[(changes.status == Status.FRAUD) != (changes.previous == Status.FRAUD)]
        if len(changes):
            self.frauds.remove(changes.key[changes.status != Status.FRAUD])
            _, last = np.unique(changes.key[::-1], return_index=True)
            latest = changes[np.sort(len(changes) - 1 - last)]
            frauds = latest[latest.status == Status.FRAUD]
            self.frauds.offer(_sampled(frauds, stands_for(frauds)))

    def values(self, rows: Sampled) -> np.ndarray:
        """By row: the keys of its segment values and of its amount band."""
        if not self.amount_name:
            return rows.segments
        band = np.where(rows.amount > 0, BAND_EDGES.searchsorted(rows.amount, "right"), 0)
        return np.column_stack([rows.segments, band.astype(np.uint64)])

    def name_of(self, key: int) -> Named | None:
        if not self.amount_name or not 0 < key <= len(BAND_EDGES):
            return self.names.get(key)
        low, high = np.append(BAND_EDGES, np.inf)[key - 1 : key + 1]
        if not low:
            band = f"under {high:,.0f}"
        elif high == np.inf:
            band = f"from {low:,.0f}"
        else:
            band = f"{low:,.0f} to {high:,.0f}"
        return Named(key, self.amount_name, band)

    def state(self) -> StateDict:
        return {
            "traffic": self.traffic.state(),
            "suspects": self.suspects.state(),
            "frauds": self.frauds.state(),
            "names": list(self.names.values()),
            "entities": list(self.entity_names),
            "amount": self.amount_name,
        }


def _sampled(rows: Scored | StatusChanges, size: np.ndarray) -> Sampled:
    return Sampled(
        key=rows.key,
        time=rows.time,
        amount=plausible_amounts(rows.amount).astype(np.float32),
        entities=rows.entities,
        segments=rows.segments,
        size=size.astype(np.float32),
        draw=draws(rows.key, _SAMPLED).astype(np.float32),
        position=np.zeros(len(rows)),
        weight=np.zeros(len(rows), np.float32),
    )


def totals(values: np.ndarray, weight: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each of these sorted keys, the weight of the rows that have it among their values."""
    if not len(keys):
        return np.zeros(0)
    at = keys.searchsorted(values).clip(max=len(keys) - 1)
    return np.bincount(at.ravel(), ((keys[at] == values) * weight[:, None]).ravel(), len(keys))


def shares_of(values: np.ndarray, rows: Sampled, keys: np.ndarray) -> np.ndarray:
    """Those `totals` as shares of all the rows' weight."""
    return totals(values, rows.weight, keys) / max(float(rows.weight.sum(dtype=float)), EPSILON)


def clump_size(rows: Sampled, usual: Sampled, kinds: Sequence[int]) -> float:
    """The weight that comes at once, as when one stolen card is used five times: Kish's design effect.

    It is the largest by any of these kinds of entity. An entity that is as common in `usual` is busy, and no clump.
    """
    if not len(rows):
        return 1.0
    weight = float(rows.weight.sum())
    largest = float(rows.weight @ rows.weight) / weight
    for kind in kinds:
        own, usual_own = (widen(each.entities, kind + 1)[:, kind : kind + 1] for each in (rows, usual))
        keys = np.unique(own[own != 0])
        sizes = totals(own, rows.weight, keys)
        excess = (sizes - weight * shares_of(usual_own, usual, keys)).clip(0)
        largest = max(largest, float(excess @ excess) / weight)
    return largest
