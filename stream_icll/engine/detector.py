"""The detector: micro-batches of transactions and labels in, scores out."""

from collections import Counter
from copy import copy
from dataclasses import dataclass

import numpy as np

from stream_icll.columns import widen
from stream_icll.engine.clock import Clock
from stream_icll.engine.journal_entry import JournalEntry, touches_fraud, verdicts
from stream_icll.engine.labelling import settle
from stream_icll.engine.records import Changes, Details, Entries, Examples
from stream_icll.engine.transaction_store import Ledger
from stream_icll.features.featurizer import Featurizer
from stream_icll.hashing import draws
from stream_icll.hashtable import locate
from stream_icll.model.model import Model
from stream_icll.model.window import as_examples
from stream_icll.monitor.observations import Probe
from stream_icll.schema.encoder import Transactions
from stream_icll.schema.labels import Labels, Status
from stream_icll.serialization import StateDict
from stream_icll.settings import AlertSettings, ModelSettings, Roles

SMALLEST_STEP, LARGEST_STEP = 32, 4_096
PROBED = 1 / 8
_PROBE = 8  # salt of the draw


@dataclass
class Step:
    answers: Entries  # one for each row of the batch; for a redelivered one, what it was given the first time
    fresh: np.ndarray  # the other rows
    features: np.ndarray  # of the fresh rows
    lesson: JournalEntry
    events: Counter[str]


class Detector:
    def __init__(self, roles: Roles, settings: ModelSettings, alerts: AlertSettings, ledger: Ledger) -> None:
        self.settings, self.ledger = settings, ledger
        self.clock, self.model = Clock(), Model(settings, alerts)
        self.featurizer = Featurizer(roles.entity if settings.histories else (), settings.max_entities)
        self.frozen = False

    def room(self, times: np.ndarray, *, wait: bool = True) -> int:
        """How many of the transactions at these times to take in one step.

        Entity histories see each label at its exact place, but the layers learn between steps, and a label
        finds its transaction only from the next step on. So a step is short beside the labels' delay.
        """
        rows, span = self.model.rows, self.model.window.delays.quantile(0.25) / 4
        span /= 4 if self.model.schedule.excess > 0.5 else 1  # something new may be beginning
        least = min(max(SMALLEST_STEP, rows // 500), LARGEST_STEP // 4)
        room = max(least, int((times[: min(LARGEST_STEP, rows // 16)] <= times[0] + span).sum()))
        return int(min(room, len(times), self.model.rows_until_swap() if wait else room))

    def step(self, batch: Transactions, labels: Labels, horizon: float = np.inf) -> Step:
        """Score a batch, each row knowing only the labels that are strictly earlier, and none from `horizon` on."""
        events: Counter[str] = Counter()
        stored = self.ledger.find(batch.key)
        fresh = self._fresh_rows(batch, stored, events)
        new = batch if len(fresh) == len(batch) else batch[fresh]
        unseen = self.featurizer.unseen(new.numbers, new.categories)
        if unseen:
            self.featurizer.extend(self.ledger.register(self.featurizer.columns, unseen))

        then = self.clock.now
        time, active, stray = self.clock.advance(new.time)
        events["stray_times"] += int(stray.sum())
        settled = -np.inf if self.frozen else min(self.clock.now, horizon)
        changes = self._changes(labels, then, settled, time, events)
        frauds, fraud_categories = self._frauds(changes)

        categories = self.featurizer.category_keys(new)
        past = verdicts(changes, fraud_categories)
        features = self.featurizer.advance(new.entities, categories, active, new.amount, past)
        self.featurizer.fill(features, new)

        def score() -> tuple[Entries, Examples]:
            entries = Entries(
                **vars(self.model.assess(new.key, features, new.amount)),
                key=new.key,
                digest=new.digest,
                time=time,
                active=active,
                amount=new.amount,
                entities=new.entities,
                deviation=self.featurizer.deviation(features),
                place=np.zeros(len(new), np.int64),
                status=np.full(len(new), Status.WAITING, np.int8),
                known=np.full(len(new), -np.inf),
            )
            return entries, self.model.window.sample(entries, features)

        entries, examples = self.model.around(score, changes, frauds, time, settled)
        self.ledger.add(entries, Details(categories, features))
        events["labels_unknown"] += self.ledger.prune(
            self.clock.now - self.settings.retention, self.clock.now
        )
        events.update(transactions=len(entries), alerts=int(entries.alert.sum()))

        lesson = JournalEntry(
            clock=copy(self.clock),
            columns=list(self.featurizer.columns) if unseen else [],
            entries=entries,
            categories=categories,
            examples=examples,
            probe=self._probe(entries, features),
            changes=changes,
            frauds=frauds,
            fraud_categories=fraud_categories,
            settled=settled,
        )
        if new is not batch:
            answers = Entries.concat([stored, entries])
            entries = answers[locate(batch.digest, answers.digest)]
        return Step(entries, fresh, features, lesson, events)

    def features_of(self, step: Step, rows: np.ndarray) -> np.ndarray:
        """What these rows of a step's batch were scored with."""
        answers, width = step.answers[rows], len(self.featurizer.features)
        at = locate(answers.digest, step.lesson.entries.digest)
        features = np.empty((len(rows), width), np.float32)
        features[at >= 0] = step.features[at[at >= 0]]
        if (at < 0).any():
            features[at < 0] = widen(self.ledger.details(answers[at < 0]).features, width)
        return features

    def apply(self, lesson: JournalEntry) -> None:
        """Learn what a step taught in an earlier life of this process, or in another worker."""
        if lesson.clock.now >= self.clock.now:
            self.clock = copy(lesson.clock)
        self.featurizer.extend(lesson.columns)
        entries, past = lesson.entries, verdicts(lesson.changes, lesson.fraud_categories)
        self.featurizer.advance(entries.entities, lesson.categories, entries.active, entries.amount, past)
        self.model.around(
            lambda: (entries, lesson.examples), lesson.changes, lesson.frauds, entries.time, lesson.settled
        )

    def refresh(self, *, wait: bool) -> bool:
        """Call between steps. Returns whether a new model was swapped in."""
        return not self.frozen and self.model.refresh(self.featurizer.features, wait=wait)

    def _fresh_rows(self, batch: Transactions, stored: Entries, events: Counter[str]) -> np.ndarray:
        keys = np.sort(batch.key)
        if not len(stored) and (keys[1:] != keys[:-1]).all():
            return np.arange(len(batch))
        first = np.sort(np.unique(batch.digest, return_index=True)[1])
        fresh = first[~np.isin(batch.digest[first], stored.digest)]
        events["redelivered"] += len(batch) - len(fresh)
        events["reused_ids"] += len(fresh) - len(np.setdiff1d(batch.key[fresh], stored.key))
        return fresh

    def _changes(
        self, labels: Labels, then: float, settled: float, time: np.ndarray, events: Counter[str]
    ) -> Changes:
        now = self.clock.now
        known = np.where(np.isnan(labels.known), now, labels.known + self.clock.offset)
        events["labels"] += len(labels)
        if self.model.rows:
            events["stray_times"] += int((np.abs(known - now) > self.settings.retention).sum())
        labels = Labels.of(labels, known=known)
        if not (due := known < settled).all():
            self.ledger.park(labels[~due], now, unmatched=False)
        changes = settle(self.ledger, labels[due], then, settled, self.settings.maturity, events)
        # Rows may be out of order, so a label waits until all that follow are later than it.
        changes.before = np.searchsorted(np.minimum.accumulate(time[::-1])[::-1], changes.known, "right")
        return changes

    def _frauds(self, changes: Changes) -> tuple[Examples, np.ndarray]:
        frauds = changes[touches_fraud(changes)]
        if not len(frauds):
            return Examples.empty(), np.empty((0, 0), np.uint64)
        details = self.ledger.details(frauds)
        return as_examples(frauds, details.features), details.categories

    def _probe(self, entries: Entries, features: np.ndarray) -> Probe:
        at = sorted([*self.featurizer.number_at.values(), *self.featurizer.category_at.values()])
        drawn = np.flatnonzero(draws(entries.key, _PROBE) < PROBED)
        return Probe(
            entries.time[drawn], features[drawn][:, at], [name for _, name in self.featurizer.columns]
        )

    def state(self) -> StateDict:
        parts = {"featurizer": self.featurizer.state(), "model": self.model.state()}
        return {"clock": copy(self.clock), **parts}

    def restore(self, state: StateDict) -> None:
        self.clock = Clock(**state["clock"])
        self.featurizer.restore(state["featurizer"])
        self.model.restore(state["model"], self.featurizer.features)
