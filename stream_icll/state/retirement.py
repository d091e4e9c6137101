"""Taking columns out of a state's list of features.

Nothing is rewritten. A `Retirement` says which positions went, and whatever is older loses them when it is read.
"""

from collections.abc import Sequence, Set

import numpy as np

from stream_icll.engine.journal_entry import JournalEntry
from stream_icll.engine.records import Details
from stream_icll.features.listing import Feature, encoded_features, input_features
from stream_icll.serialization import StateDict
from stream_icll.state.formats import Metadata, Retirement


def retire(metadata: Metadata, columns: Set[str], last_step: int, last_block: int) -> None:
    def is_retired(feature: Feature) -> bool:
        return (feature.is_input and feature.subject in columns) or feature.counterpart in columns

    def positions(features: Sequence[Feature]) -> list[int]:
        return [at for at, feature in enumerate(features) if is_retired(feature)]

    listed = metadata.features
    metadata.retirements.append(
        Retirement(
            step=last_step,
            block=last_block,
            features=positions(listed),
            categories=positions(encoded_features(listed)),
            inputs=positions(input_features(listed)),
        )
    )
    metadata.features = [feature for feature in listed if not is_retired(feature)]
    metadata.generation += 1


def narrow_details(details: Details, retirement: Retirement) -> None:
    details.features = _without(details.features, retirement.features)
    details.categories = _without(details.categories, retirement.categories)


def narrow_entry(entry: JournalEntry, retirement: Retirement) -> None:
    labels = entry.labels
    entry.examples.features = _without(entry.examples.features, retirement.features)
    labels.frauds.features = _without(labels.frauds.features, retirement.features)
    entry.categories = _without(entry.categories, retirement.categories)
    labels.fraud_categories = _without(labels.fraud_categories, retirement.categories)
    entry.inputs.values = _without(entry.inputs.values, retirement.inputs)


def narrow_checkpoint(state: StateDict, retirement: Retirement) -> None:
    """Its trees know features by position, so they are relearned from the window."""
    model = state["detector"]["model"]
    examples = model["window"]["examples"]
    examples["features"] = _without(examples["features"], retirement.features)
    if model["fit"]:
        model["fit"]["layers"] = None

    monitor = state["monitor"]
    inputs = monitor["inputs"]
    inputs["sums"] = _without(inputs["sums"], retirement.inputs)
    inputs["suspects"] = []
    for name in ("level", "spread", "present"):
        inputs["blocks"][name] = _without(inputs["blocks"][name], retirement.inputs)
    if monitor["waiting"]:
        probe = monitor["waiting"][-1]
        probe["values"] = _without(probe["values"], retirement.inputs)
        probe["columns"] = [name for at, name in enumerate(probe["columns"]) if at not in retirement.inputs]


def _without(matrix: np.ndarray, positions: list[int]) -> np.ndarray:
    """An older row may be too short to have them all."""
    return np.ascontiguousarray(np.delete(matrix, [at for at in positions if at < matrix.shape[1]], axis=1))
