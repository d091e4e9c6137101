"""The batches that the monitor has been shown since its last check."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stream_icll.columns import widen
from stream_icll.monitor.observations import Probe, Scored, StatusChanges
from stream_icll.serialization import StateDict


@dataclass
class PendingBatch:
    """What one step, or several joined, showed the monitor."""

    scored: Scored
    status_changes: StatusChanges
    probe: Probe

    @classmethod
    def concat(cls, batches: list[Self]) -> Self:
        return cls(
            scored=Scored.concat([batch.scored for batch in batches]),
            status_changes=StatusChanges.concat([batch.status_changes for batch in batches]),
            probe=_concat_probes([batch.probe for batch in batches]),
        )

    def state(self) -> list[StateDict]:
        scored = {
            "time": self.scored.time.copy(),
            "score": self.scored.score.copy(),
            "alert": self.scored.alert.copy(),
            "warming_up": self.scored.warming_up.copy(),
            "amount": self.scored.amount.copy(),
            "action": self.scored.action.copy(),
        }
        changes = {
            "time": self.status_changes.time.copy(),
            "amount": self.status_changes.amount.copy(),
            "alert": self.status_changes.alert.copy(),
            "label_time": self.status_changes.label_time.copy(),
            "previous": self.status_changes.previous.copy(),
            "status": self.status_changes.status.copy(),
            "score": self.status_changes.score.copy(),
            "action": self.status_changes.action.copy(),
            "source": self.status_changes.source.copy(),
        }
        probe = {
            "time": self.probe.time.copy(),
            "values": self.probe.values.copy(),
            "columns": list(self.probe.columns),
        }
        return [scored, changes, probe]

    @classmethod
    def restore(cls, state: list[StateDict]) -> Self:
        scored, changes, probe = state
        return cls(
            scored=Scored(
                time=scored["time"],
                score=scored["score"],
                alert=scored["alert"],
                warming_up=scored["warming_up"],
                amount=scored["amount"],
                action=scored["action"],
            ),
            status_changes=StatusChanges(
                time=changes["time"],
                amount=changes["amount"],
                alert=changes["alert"],
                label_time=changes["label_time"],
                previous=changes["previous"],
                status=changes["status"],
                score=changes["score"],
                action=changes["action"],
                source=changes["source"],
            ),
            probe=Probe(time=probe["time"], values=probe["values"], columns=probe["columns"]),
        )


def _concat_probes(probes: list[Probe]) -> Probe:
    """Columns are only ever appended, so the widest probe names them all."""
    probes = [probe for probe in probes if len(probe.time)] or probes[-1:]
    columns = max((probe.columns for probe in probes), key=len)
    return Probe(
        time=np.concatenate([probe.time for probe in probes]),
        values=np.concatenate([widen(probe.values, len(columns)) for probe in probes]),
        columns=list(columns),
    )
