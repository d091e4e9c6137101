"""What a detector's steps show its monitor, and what the monitor's findings tell the detector."""

from collections.abc import Sequence

import numpy as np

from stream_icll.columns import widen
from stream_icll.engine.detector import Detector, Step
from stream_icll.engine.journal_entry import JournalEntry
from stream_icll.engine.records import LabelChanges, Outcomes, ScoredTransactions
from stream_icll.monitor.incidents import Incident
from stream_icll.monitor.monitor import MOST_ALERTS, Monitor
from stream_icll.monitor.observations import Probe, Scored, StatusChanges
from stream_icll.monitor.segments import Named
from stream_icll.rules.facts import ColumnLookup
from stream_icll.schema.actions import DECISIONS, Ruling
from stream_icll.schema.cells import read_name, spell_all
from stream_icll.schema.labels import Status
from stream_icll.schema.money import currency_name
from stream_icll.settings import Roles

LONGEST_NAME = 60  # characters of a segment value


class Observer:
    """Joins one detector to one monitor."""

    def __init__(self, detector: Detector, monitor: Monitor, roles: Roles) -> None:
        self.detector = detector
        self.monitor = monitor
        self._roles = roles
        monitor.segments.entity_names = list(roles.entity)
        monitor.segments.amount_name = roles.amount
        self._heed_monitor()

    def new_names(self, step: Step, column: ColumnLookup) -> list[tuple[int, str, str]]:
        """Of a step's segment values that the monitor has no name for."""
        entry = step.entry
        keys = self._segments(entry.transactions.entities, entry.categories)
        found = []
        for name, own_keys in zip(self._roles.segment, keys.T, strict=True):
            unnamed = set(own_keys.tolist()).difference(self.monitor.segments.names, [0])
            if unnamed and (cells := column(name)) is not None:
                rows = {key: row for row, key in enumerate(own_keys.tolist()) if key in unnamed}
                texts = spell_all(cells.take(step.new_rows[list(rows.values())]).to_pylist())
                found += [
                    (key, name, read_name(text)[:LONGEST_NAME]) for key, text in zip(rows, texts, strict=True)
                ]
        return found

    def _segments(self, entities: np.ndarray, categories: np.ndarray) -> np.ndarray:
        """By row and segment: the key of its value."""
        roles = self._roles
        key_columns = self.detector.featurizer.key_columns
        keys = np.zeros((len(entities), len(roles.segment)), np.uint64)
        for at, name in enumerate(roles.segment if len(entities) else ()):
            if name in roles.entity:
                keys[:, at] = widen(entities, len(roles.entity))[:, roles.entity.index(name)]
            elif key_columns.get(name, np.inf) < categories.shape[1]:
                keys[:, at] = categories[:, key_columns[name]]
        return keys

    def show_alerts(self, step: Step, ids: Sequence[str]) -> None:
        """Give the monitor the latest of a step's alerts."""
        reasons = step.notes.reasons
        if not reasons:
            return
        is_new = np.zeros(len(step.answers), bool)
        is_new[step.new_rows] = True
        rows = [row for row in sorted(reasons) if is_new[row]][-MOST_ALERTS:]
        alerts = step.answers[np.array(rows, np.intp)]
        columns = {
            "id": [ids[row] for row in rows],
            "time": (alerts.time + self.detector.clock.shift).tolist(),
            "score": alerts.scores.score.tolist(),
            "amount": alerts.money.written_amount.tolist(),
            "currency": [currency_name(key) if key else None for key in alerts.money.currency.tolist()],
            "decision": [DECISIONS[action] for action in alerts.decisions.published_action.tolist()],
            "rule": [step.notes.rules.get(row) for row in rows],
            "layer1": alerts.scores.layer1.tolist(),
            "layer2": alerts.scores.layer2.tolist(),
            "reasons": [reasons[row] for row in rows],
        }
        by_alert = zip(*columns.values(), strict=True)
        self.monitor.note_alerts([dict(zip(columns, values, strict=True)) for values in by_alert])

    def observe(self, entry: JournalEntry) -> list[Incident]:
        """Show the monitor what a step did. Returns the incidents that began or ended."""
        detector = self.detector
        new = entry.transactions
        changes = LabelChanges.concat([_declines_by_rule(new), entry.labels.changes])
        changed = changes.transactions
        changed_segments = np.zeros((len(changes), len(self._roles.segment)), np.uint64)
        if len(entry.labels.frauds):
            frauds = np.flatnonzero(
                (changes.status == Status.FRAUD) | (changes.previous.status == Status.FRAUD)
            )
            changed_segments[frauds] = self._segments(changed.entities[frauds], entry.labels.fraud_categories)
        inputs = entry.inputs
        reporting = detector.model.window.reporting
        if entry.is_withdrawn:
            self.monitor.note_operator("rollback", detector.clock.now)
        if entry.is_frozen:
            self.monitor.note_operator("freeze", detector.clock.now)
        self.monitor.note_names([Named(*each) for each in entry.segment_names])
        incidents = self.monitor.observe_intake(entry.roles, entry.strays, detector.clock)
        self.monitor.observe_rules([entry.rule_hits, entry.labels.rule_frauds], detector.clock.now)
        if self._roles.currency:
            labelled = entry.labels.changes.transactions
            self.monitor.observe_money(
                labelled.money, labelled.decisions.alert, entry.labels.change_in(Status.FRAUD)
            )
        incidents += self.monitor.observe(
            Scored(
                new.time,
                new.scores.score,
                new.decisions.alert,
                new.scores.warming_up,
                new.countable_amount,
                new.decisions.action,
                new.key,
                new.entities,
                self._segments(new.entities, entry.categories),
            ),
            StatusChanges(
                time=changed.time,
                amount=changed.countable_amount,
                score=changed.scores.score,
                alert=changed.decisions.alert,
                action=changed.decisions.action,
                source=changed.outcomes.source,
                label_time=changed.outcomes.label_time,
                previous=changes.previous.status,
                status=changes.status,
                key=changed.key,
                entities=changed.entities,
                segments=changed_segments,
                pass_probability=changed.decisions.pass_probability,
            ),
            Probe(inputs.time, inputs.values, detector.featurizer.input_names[: inputs.values.shape[1]]),
            reporting.delays,
            detector.clock.now,
            reporting.review_delays,
        )
        self._heed_monitor()
        if any(incident.about_fraud for incident in incidents):
            detector.model.schedule.hurry()
        return incidents

    def _heed_monitor(self) -> None:
        """Tell the window of the periods in which, as the monitor has found, rows or their silence mislead."""
        window = self.detector.model.window
        window.unconfirmed = np.array(self.monitor.unconfirmed.spans)
        window.incomplete = np.array(self.monitor.roles.spans)
        window.reporting.outages = np.array(self.monitor.feed.outages)


def _declines_by_rule(new: ScoredTransactions) -> LabelChanges:
    """The monitor takes a rule's block as it does the user's word that a payment was declined."""
    is_blocked = new.decisions.ruling == Ruling.BLOCK.value
    if not is_blocked.any():
        return LabelChanges.empty()
    blocked = new[is_blocked]
    return LabelChanges(blocked, Outcomes.after(blocked.decisions.action), np.zeros(len(blocked), np.int32))
