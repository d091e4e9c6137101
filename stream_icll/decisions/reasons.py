"""Why a transaction alerted: the features that would lower its score most if they were a legitimate row's."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import TypedDict

import numpy as np

from stream_icll.decisions.wording import describe, describe_code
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
    segments: Collection[str],
) -> list[list[Reason]]:
    """The reasons for each row, the weightiest first. Of categories, only `segments` are named by value."""
    top = np.argsort(-layers.contributions(features, amount), axis=1, kind="stable")[:, :REASONS]
    values = np.take_along_axis(features, top, axis=1)

    # Their numbers may be codes, such as postcodes or accounts.
    private = {feature.subject for feature in names if feature.kind == "category"}.difference(segments)

    def reason(row: int, at: int, value: float) -> Reason:
        feature = names[at]
        if feature.kind == "number" and feature.subject in private and not math.isnan(value):
            return {
                "feature": feature.name,
                "value": None,
                "text": describe_code(feature, value, layers.typical[at]),
            }
        is_shown = feature.kind == "category" and feature.subject in segments
        text = describe(feature, value, cell(row, feature.subject) if is_shown else None)
        return {
            "feature": feature.name,
            "value": float(f"{value:.7g}") if math.isfinite(value) else None,
            "text": text,
        }

    return [
        [reason(row, at, value) for at, value in zip(*picked, strict=True)]
        for row, picked in enumerate(zip(top.tolist(), values.tolist(), strict=True))
    ]
