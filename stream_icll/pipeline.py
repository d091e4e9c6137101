"""The detector together with the monitor that watches it. `serve`, `backtest` and `demo` all drive this."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from stream_icll.decisions.reasons import Reason, explain
from stream_icll.engine.detector import Detector, Step
from stream_icll.engine.journal_entry import JournalEntry
from stream_icll.monitor.incidents import Incident
from stream_icll.monitor.monitor import MOST_ALERTS, Monitor
from stream_icll.monitor.observations import Scored, StatusChanges
from stream_icll.serialization import StateDict


@dataclass
class Pipeline:
    detector: Detector
    monitor: Monitor

    def explain(
        self, step: Step, ids: Sequence[str], cell: Callable[[int, str], object]
    ) -> dict[int, list[Reason]]:
        """The reasons for a step's alerts, by row of its batch."""
        detector, rows = self.detector, np.flatnonzero(step.answers.alert)
        if not (len(rows) and detector.model.fit):
            return {}
        alerts, features = step.answers[rows], detector.features_of(step, rows)
        layers, names = detector.model.fit.layers, detector.featurizer.features
        reasons = explain(layers, names, features, alerts.amount, lambda i, column: cell(rows[i], column))
        shown = ("time", "score", "amount", "layer1", "layer2")
        self.monitor.note_alerts(
            [
                {
                    "id": ids[rows[i]],
                    **{name: getattr(alerts, name)[i] for name in shown},
                    "reasons": reasons[i],
                }
                for i in np.flatnonzero(np.isin(rows, step.fresh))[-MOST_ALERTS:]
            ]
        )
        return dict(zip(rows.tolist(), reasons, strict=True))

    def watch(self, lesson: JournalEntry) -> list[Incident]:
        """Show the monitor what a step taught. Returns the incidents that began or ended."""
        model, now = self.detector.model, self.detector.clock.now
        scored, outcomes = (
            Scored.of(lesson.entries),
            StatusChanges.of(lesson.changes, label_time=lesson.changes.known),
        )
        incidents = self.monitor.observe(scored, outcomes, lesson.probe, model.window.delays, now)
        if any(incident.about_fraud for incident in incidents):
            model.schedule.hurry()
        return incidents

    def apply(self, lesson: JournalEntry) -> list[Incident]:
        self.detector.apply(lesson)
        return self.watch(lesson)

    def refresh(self, *, wait: bool) -> Counter[str]:
        """Call between steps. Counts the refreshes and failures."""
        model = self.detector.model
        failures, swapped = model.failures, self.detector.refresh(wait=wait)
        if swapped:
            self.monitor.note_model(model.summary() | {"time": self.detector.clock.now})
        return Counter(refreshes=swapped, refresh_failures=model.failures - failures)

    def state(self) -> StateDict:
        return {"detector": self.detector.state(), "monitor": self.monitor.state()}

    def restore(self, state: StateDict) -> None:
        self.detector.restore(state["detector"])
        self.monitor = Monitor.restore(state["monitor"])
