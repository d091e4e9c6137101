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
        scored = self.scored.copy().flat()
        changes = self.status_changes.copy().flat()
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
            scored=Scored.from_flat(scored),
            status_changes=StatusChanges.from_flat(changes),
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
