"""Why a transaction alerted: the features that do most to raise its score, each on another topic."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypedDict

import numpy as np

from stream_icll.decisions.wording import describe, describe_code, topic
from stream_icll.features.listing import Feature

REASONS = 3  # an analyst reads no more

# A cell as the user wrote it, by its row and its column's name.
CellLookup = Callable[[int, str], object]


class Reason(TypedDict):
    """One reason, as it is published."""

    feature: str
    value: float | None
    text: str


class Explainer:
    """Puts reasons into words, for one list of features. Of categories, only `segments` are named by value."""

    def __init__(self, names: Sequence[Feature], segments: Collection[str]) -> None:
        self.names = names
        self._segments = segments
        self._topics = list(map(topic, names))
        # Their numbers may be codes, such as postcodes or accounts.
        self._private = {each.subject for each in names if each.kind == "category"}.difference(segments)

    def explain(
        self, features: np.ndarray, contributions: np.ndarray, typical: np.ndarray, cell: CellLookup
    ) -> list[list[Reason]]:
        """The reasons for each row, the weightiest first."""
        rankings = np.argsort(-contributions, axis=1, kind="stable")
        return [
            [self._reason(at, float(features[row, at]), typical, row, cell) for at in self._distinct(ranking)]
            for row, ranking in enumerate(rankings.tolist())
        ]

    def _distinct(self, ranking: Iterable[int]) -> Iterable[int]:
        first_of_topic: dict[tuple[str, str], int] = {}
        for at in ranking:
            first_of_topic.setdefault(self._topics[at], at)
            if len(first_of_topic) == REASONS:
                break
        return first_of_topic.values()

    def _reason(self, at: int, value: float, typical: np.ndarray, row: int, cell: CellLookup) -> Reason:
        feature = self.names[at]
        if feature.kind == "number" and feature.subject in self._private and not math.isnan(value):
            text = describe_code(feature, value, typical[at] if at < len(typical) else math.nan)
            return {"feature": feature.name, "value": None, "text": text}
        is_shown = feature.kind == "category" and feature.subject in self._segments
        return {
            "feature": feature.name,
            "value": float(f"{value:.7g}") if math.isfinite(value) else None,
            "text": describe(feature, value, cell(row, feature.subject) if is_shown else None),
        }
