"""The detector: batches of transactions and labels in, scores and decisions out."""

from collections import Counter
from copy import copy
from dataclasses import asdict, dataclass, replace

import numpy as np
import pyarrow as pa

from stream_icll.decisions.blocking import Blocker
from stream_icll.decisions.policy import Policy
from stream_icll.decisions.reasons import CellLookup
from stream_icll.engine.clock import Clock, Witness
from stream_icll.engine.exchange import Exchange
from stream_icll.engine.explaining import AlertReasons, Notes
from stream_icll.engine.journal_entry import InputSample, JournalEntry
from stream_icll.engine.labelling import Labeller, Silence
from stream_icll.engine.records import Details, Outcomes, ScoredTransactions
from stream_icll.engine.transaction_store import TransactionStore
from stream_icll.features.featurizer import Featurizer
from stream_icll.hashing import draws
from stream_icll.hashtable import NO_ROW, locate
from stream_icll.icll.layers import Classifiers
from stream_icll.model.model import Model
from stream_icll.model.selection import last_is_open
from stream_icll.rules.book import RuleBook
from stream_icll.rules.facts import ColumnLookup, Facts
from stream_icll.rules.tally import tally_hits
from stream_icll.schema.actions import Action
from stream_icll.schema.encoder import Encoder, Transactions
from stream_icll.schema.labels import Labels, Status
from stream_icll.serialization import StateDict
from stream_icll.settings import AlertSettings, ModelSettings

# In transactions. A step has a fixed cost, which fewer than the first do not repay and more than the second hide.
SMALLEST_BATCH = 32
LARGEST_BATCH = 4_096

SAMPLED_INPUTS = 1 / 8  # share of the rows; it shows a shift soon enough, and keeps the journal small
_INPUTS = 8  # salt of that draw


@dataclass
class Step:
    """What came of one batch."""

    answers: ScoredTransactions  # one for each row; for a redelivered one, what it was given the first time
    new_rows: np.ndarray  # the rows that were not redelivered
    features: np.ndarray  # of those
    rule_hits: np.ndarray  # of those, as `RuleBook.apply` gives them
    notes: Notes
    entry: JournalEntry
    counts: Counter[str]


class Detector:
    """All that decides a score. It knows nothing of where its batches come from, or of how it is stored."""

    def __init__(
        self,
        encoder: Encoder,
        settings: ModelSettings,
        alerts: AlertSettings,
        store: TransactionStore,
        classifiers: Classifiers = (None, None),
    ) -> None:
        self.settings = settings
        self.store = store
        self._roles = encoder.roles
        self.clock = Clock()
        self.featurizer = Featurizer(
            encoder.roles.entity if settings.histories else (), encoder.roles.amount, settings.max_entities
        )
        self.exchange = Exchange(has_currency=bool(encoder.roles.currency))
        self.model = Model(settings, classifiers)
        self._reasons = AlertReasons(self.model, self.featurizer, encoder.roles.segment)
        self.policy = Policy(alerts, Blocker(alerts, encoder, settings.seed))
        self.rules = RuleBook()
        self.frozen = False  # labels wait, and nothing is refreshed

    def batch_size(self, times: np.ndarray, *, catching_up: bool) -> int:
        """How many of the transactions at these times to take in one step.

        Entity histories see each label at its exact place, but the layers learn between steps, and a label
        finds its transaction only from the next step on. So a step is short beside the labels' delay, and beside
        what a young model has seen.
        """
        seen = self.model.rows
        least = min(max(SMALLEST_BATCH, seen // 500), LARGEST_BATCH // 4)
        span = self.model.window.reporting.delays.quantile(0.25) / 4
        if self.model.schedule.is_wary:
            span /= 8
            least = max(SMALLEST_BATCH, least // 4)
        within_span = int(np.count_nonzero(times[: min(LARGEST_BATCH, seen // 16)] <= times[0] + span))
        size = min(max(least, within_span), len(times))
        return int(min(size, self.model.rows_until_swap()) if catching_up else size)

    def labels_until(self, watermark: float) -> float:
        """Labels that became known before this time are due."""
        return -np.inf if self.frozen else min(self.clock.now, watermark + self.clock.offset)

    def mature_before(self, watermark: float) -> float:
        """Transactions from before this time have had their chance of a label, and count as legitimate."""
        return self._mature_by(self.model.window.reporting.complete_until(self.labels_until(watermark)))

    def _mature_by(self, heard: float) -> float:
        return self.clock.older_than(self.settings.maturity, at=heard)

    def _silence(self, watermark: float) -> Silence:
        reporting = self.model.window.reporting
        until = self.labels_until(watermark)
        heard = reporting.complete_until(until)
        is_steady = heard == reporting.heard_until(until) and not last_is_open(reporting.outages)
        # On a feed of full labels, nearly every row that a step finds overdue gets its label in that step.
        lacks_clean_labels = 10 * self.model.fraud_labels > self.model.labels
        return Silence(
            mature_before=self._mature_by(heard),
            quiet_age=float(reporting.delays.quantile(1.0)),
            heard=heard,
            is_read_ahead=is_steady and lacks_clean_labels,
            unconfirmed=self.model.window.unconfirmed,
        )

    @property
    def expiry(self) -> float:
        """Transactions from before this time are past their retention."""
        return self.clock.passed - self.settings.retention

    def step(
        self,
        batch: Transactions,
        labels: Labels,
        witness: Witness,
        watermark: float = np.inf,
        cell: CellLookup | None = None,
        column: ColumnLookup = lambda name: None,
    ) -> Step:
        """Score a batch, each row knowing only the labels that are strictly earlier, and none from `watermark` on.

        Without `cell`, answers get no notes. `column` gives rules the fields.
        """
        counts: Counter[str] = Counter()

        # 1. Set the redelivered rows aside.
        stored = self.store.find(batch.key, self.expiry)
        if batch.is_update.any():
            batch = _with_updates_as_repeats(batch, stored, counts)
        new_rows = _new_rows(batch, stored, counts)
        new = batch if len(new_rows) == len(batch) else batch[new_rows]
        if unlisted := self.featurizer.unlisted(new.numbers, new.categories, self.model.rows):
            self.featurizer.extend(self.store.register(unlisted))

        # 2. Advance the clock.
        clock_before = copy(self.clock)
        time, active_time, stray = self.clock.advance(new.time, witness)
        if self.clock.turns != clock_before.turns:
            self.model.rewind(self.clock.now)
        strays = int(np.count_nonzero(stray))
        counts["stray_times"] += strays
        if len(labels) and clock_before.now > -np.inf:
            label_leads = np.abs(labels.time + self.clock.offset - self.clock.now)
            counts["stray_times"] += int(np.count_nonzero(label_leads > self.settings.retention))
        if len(labels):
            labels = Labels.of(labels, time=self.clock.label_times(labels.time, witness))

        # 3. Join the labels that are due to their transactions.
        labeller = Labeller(self.store, self.settings, clock_before, self.clock, counts)
        applied = labeller.apply(labels, self.labels_until(watermark), time, self._silence(watermark))
        earlier_labels, later_labels = applied.for_model().split(len(new))

        # 4. Compute the features.
        amount, money = self.exchange.convert(new.amount, new.currency)
        respelled = self.featurizer.respell(new)
        categories = self.featurizer.category_keys(new)
        features = self.featurizer.featurize(
            new, categories, active_time, amount, applied.for_histories(), applied.for_categories()
        )

        # 5. Score, knowing the labels that came before the whole batch.
        self.model.learn_before(earlier_labels, time, applied.until)
        scores = self.model.assess(features, amount)

        # 6. Decide: allow, review or block; and say why.
        decisions = self.policy.decide(new.key, scores, amount)
        rule_hits = np.full(len(new), None)
        if self.rules.rules and len(new):
            rulings, rule_hits = self.rules.apply(self._facts(column, new_rows, features, scores.score))
            decisions = decisions.overruled(rulings)
        self.policy.record(new.key, scores, decisions)
        action = decisions.published_action
        scored = ScoredTransactions(
            row_id=np.zeros(len(new), np.int64),
            key=new.key,
            digest=new.digest,
            time=time,
            active_time=active_time,
            amount=amount,
            money=money,
            entities=new.entities,
            deviation=self.featurizer.deviation(features),
            scores=scores,
            decisions=decisions,
            outcomes=Outcomes.after(action),
        )
        _, reviewed, blocked, held_out = np.bincount(action, minlength=len(Action)).tolist()
        counts.update(
            transactions=len(scored), alerts=reviewed + blocked + held_out, blocked=blocked, held_out=held_out
        )

        details = Details(categories, features, np.full(len(new), None), rule_hits)
        if cell:
            self._reasons.fill_in(scored, details, new_rows, cell)

        # 7. Learn from the batch, and from the labels that came during it.
        examples = self.model.window.sample(scored.as_examples(features))
        self.model.learn_after(later_labels, len(scored), examples, applied.until)

        # 8. Keep the transactions until their labels come.
        self.store.add(scored, details)
        counts["labels_unknown"] += self.store.prune(self.expiry, self.clock.now)

        inputs = self._sample_inputs(scored, features)
        tally = {}
        if self.rules.rules:
            tally = tally_hits(rule_hits, scored.countable_amount, action == Action.BLOCK.value)
        entry = JournalEntry(
            copy(self.clock), scored, categories, respelled, examples, inputs, applied, strays, tally
        )
        entry.is_frozen = self.frozen
        answers = scored if new is batch else _answers(batch, stored, scored)
        notes = self._reasons.by_row(answers, scored, details, self.store, cell) if cell else Notes()
        return Step(answers, new_rows, features, rule_hits, notes, entry, counts)

    def apply(self, entry: JournalEntry) -> None:
        """Learn what a step taught in an earlier life of this process, or in another worker."""
        scored = entry.transactions
        applied = entry.labels
        if entry.is_withdrawn and len(scored):
            self.model.window.poison(
                min(self.clock.now, entry.clock.now), np.nextafter(scored.time.max(), np.inf)
            )
        if entry.clock.supersedes(self.clock):
            if entry.clock.turns != self.clock.turns:
                self.model.rewind(entry.clock.now)
            self.clock = copy(entry.clock)
        self.exchange.record(scored.amount, scored.money)
        self.featurizer.categories.merge(entry.respelled)
        self.featurizer.remember(
            scored.entities,
            entry.categories,
            scored.active_time,
            scored.amount,
            applied.for_histories(),
            applied.for_categories(),
        )
        earlier_labels, later_labels = applied.for_model().split(len(scored))
        self.model.learn_before(earlier_labels, scored.time, applied.until)
        if not entry.is_withdrawn:
            self.policy.record(scored.key, scored.scores, scored.decisions)
        self.model.learn_after(later_labels, len(scored), entry.examples, applied.until)

    def stopped_columns(self) -> set[str]:
        """The user's columns that are features, but have stopped coming."""
        rows = self.model.window.rows
        rows = rows[rows.status != Status.FRAUD]
        stopped = self.featurizer.stopped(
            rows.features, rows.time, 1 / rows.inclusion_probability, self.clock.now
        )
        return stopped - {self._roles.amount, *self._roles.entity}

    def _facts(
        self, column: ColumnLookup, rows: np.ndarray, features: np.ndarray, score: np.ndarray
    ) -> Facts:
        """Of these rows of the batch."""

        def cells(name: str) -> pa.Array | None:
            whole = column(name)
            return whole if whole is None or len(whole) == len(rows) else whole.take(rows)

        return Facts(cells, features, self.featurizer.computed_at, score)

    def _sample_inputs(self, scored: ScoredTransactions, features: np.ndarray) -> InputSample:
        drawn = np.flatnonzero(draws(scored.key, _INPUTS) < SAMPLED_INPUTS)
        return InputSample(scored.time[drawn], features[drawn][:, self.featurizer.inputs_at])

    def state(self) -> StateDict:
        return {
            "clock": asdict(self.clock),
            "exchange": self.exchange.state(),
            "featurizer": self.featurizer.state(),
            "model": self.model.state(),
            "policy": self.policy.state(),
        }

    def restore(self, state: StateDict) -> None:
        """The featurizer must have been given the state's list of features."""
        self.clock = Clock(**state["clock"])
        self.exchange.restore(state["exchange"])
        self.featurizer.restore(state["featurizer"])
        self.model.restore(state["model"], self.featurizer.features)
        self.policy.restore(state["policy"])
        self.policy.tune(self.model.curve)  # there is one if the layers had to be relearned


def _with_updates_as_repeats(
    batch: Transactions, stored: ScoredTransactions, counts: Counter[str]
) -> Transactions:
    """An update to a payment that is stored, or earlier in the batch, takes its digest."""
    first = len(batch) - 1 - locate(batch.key, batch.key[::-1])
    at = locate(batch.key, stored.key)
    known = batch.digest[first]
    known[at != NO_ROW] = stored.digest[at[at != NO_ROW]]
    is_known = batch.is_update & ((at != NO_ROW) | (first < np.arange(len(batch))))
    counts["updates"] += int(np.count_nonzero(is_known))
    return replace(batch, digest=np.where(is_known, known, batch.digest))


def _new_rows(batch: Transactions, stored: ScoredTransactions, counts: Counter[str]) -> np.ndarray:
    """The first row of each content that has not been stored."""
    keys = np.sort(batch.key)
    if not len(stored) and (keys[1:] != keys[:-1]).all():
        return np.arange(len(batch))
    firsts = np.sort(np.unique(batch.digest, return_index=True)[1])
    new = firsts[~np.isin(batch.digest[firsts], stored.digest)]
    counts["redelivered"] += len(batch) - len(new)
    counts["reused_ids"] += len(new) - len(np.setdiff1d(batch.key[new], stored.key))
    return new


def _answers(
    batch: Transactions, stored: ScoredTransactions, scored: ScoredTransactions
) -> ScoredTransactions:
    known = ScoredTransactions.concat([stored, scored])
    return known[locate(batch.digest, known.digest)]
