"""Why a transaction alerted: the features that would lower its score most if they were a legitimate row's."""

import math
from collections.abc import Callable, Sequence
from typing import TypedDict

import numpy as np

from stream_icll.decisions.wording import describe
from stream_icll.features.featurizer import Feature
from stream_icll.icll.layers import Layers

REASONS = 3  # an analyst reads no more

# A cell as the user wrote it, by its row and its column's name.
CellLookup = Callable[[int, str], object]


class Reason(TypedDict):
    """One reason, as it is published."""

    feature: str
    value: float | None
    text: str


def explain(
    layers: Layers,
    names: Sequence[Feature],
    features: np.ndarray,
    amount: np.ndarray,
    cell: CellLookup,
) -> list[list[Reason]]:
    """The reasons for each row, the weightiest first."""
    top = np.argsort(-layers.contributions(features, amount), axis=1, kind="stable")[:, :REASONS]
    values = np.take_along_axis(features, top, axis=1)

    def reason(row: int, feature: Feature, value: float) -> Reason:
        text = describe(feature, value, cell(row, feature.subject) if feature.kind == "category" else None)
        return {
            "feature": feature.name,
            "value": float(f"{value:.7g}") if math.isfinite(value) else None,
            "text": text,
        }

    return [
        [reason(row, names[at], value) for at, value in zip(*picked, strict=True)]
        for row, picked in enumerate(zip(top.tolist(), values.tolist(), strict=True))
    ]
