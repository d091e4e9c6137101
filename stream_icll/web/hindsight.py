"""A backtest's charts over time, from the same rows and labels as its figures.

The monitor's own lack the labels that had not come when the history ended.
"""

from typing import Any

import numpy as np

from stream_icll.monitor.cohorts import Cohorts
from stream_icll.monitor.estimates import RateCounts, dispersion_of
from stream_icll.monitor.observations import Scored, StatusChanges
from stream_icll.monitor.unseen import Completed
from stream_icll.monitor.view import timeline
from stream_icll.offline.metrics import Results
from stream_icll.schema.actions import Action, unblocked_action
from stream_icll.schema.labels import Source, Status


def timeline_in_hindsight(results: Results) -> dict[str, Any] | None:
    """Of rows that have been judged. As in the figures, what was held out is neither caught nor missed money."""
    nobody = np.zeros((len(results), 0), np.uint64)
    scored = Scored.of(
        results,
        amount=np.where((results.amount > 0) & (results.action != Action.HOLD_OUT), results.amount, 0),
        action=unblocked_action(results.alert),
        key=np.zeros(len(results), np.uint64),
        entities=nobody,
        segments=nobody,
    )
    frauds = scored[results.fraud]
    cohorts = Cohorts.starting_at([]).with_scored(scored, np.inf)
    cohorts.count_status_changes(
        StatusChanges.of(
            frauds,
            label_time=frauds.time,
            previous=np.full(len(frauds), Status.WAITING),
            status=np.full(len(frauds), Status.FRAUD),
            source=np.full(len(frauds), Source.CHARGEBACK),
            pass_probability=np.ones(len(frauds)),
        )
    )
    whole = np.ones(len(cohorts))
    counts = RateCounts.within_bounds(Completed(cohorts, doubt=np.zeros(len(cohorts))), whole, whole)
    return timeline(cohorts, counts, dispersion_of(counts, cohorts), shift=0.0)
