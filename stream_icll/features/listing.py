"""A state's list of features."""

from collections.abc import Sequence
from typing import NamedTuple

from stream_icll.schema.derived import AGE

_STEADY = {"idle", "count_hour", "count_day", "usual", "ratio", "deviation", "spend_day", "peak", "spikes"}


class Feature(NamedTuple):
    """A column of the feature matrix. The three texts identify it in a stored state."""

    kind: str  # calendar, cents, history, mirror, link, pair, number or category
    subject: str  # the column or columns that it is about
    aspect: str = ""  # for a link, its counterpart's column, a dot and the aspect

    @property
    def name(self) -> str:
        return f"{self.subject}.{self.aspect}" if self.aspect else self.subject

    @property
    def counterpart(self) -> str | None:
        return self.aspect.rpartition(".")[0] if self.kind == "link" else None

    @property
    def is_quantity(self) -> bool:
        return self.kind in ("history", "mirror", "link", "number")

    @property
    def is_steady(self) -> bool:
        """The calendar moves on, and ages and what comes from labels grow, so their present is always unusual."""
        if self.kind in ("history", "pair", "mirror"):
            return self.aspect in _STEADY
        return self.kind != "calendar" and not self.aspect.endswith(("fraud_rate", "distinct_month"))

    @property
    def is_input(self) -> bool:
        """Made of one of the user's columns alone."""
        return self.kind in ("number", "category")


def encoded_features(features: Sequence[Feature]) -> list[Feature]:
    """One for each pair and category, in the order of their keys."""
    return [each for each in features if each.aspect == "share" and each.kind in ("pair", "category")]


def key_columns(features: Sequence[Feature]) -> dict[str, int]:
    """By category: its place among the encoded features, which is its column in a matrix of keys."""
    return {each.subject: at for at, each in enumerate(encoded_features(features)) if each.kind == "category"}


def input_features(features: Sequence[Feature]) -> list[Feature]:
    """One for each of the user's columns; for a category, its share of traffic."""
    return [each for each in features if each.is_input and each.aspect in ("", "share")]


def computed_positions(features: Sequence[Feature]) -> dict[str, int]:
    """By name, of those that are not just a field. A field also hides a feature of its name, such as `hour`."""
    fields = {each.subject for each in features if each.is_input and not each.subject.endswith(f".{AGE}")}
    return {each.name: at for at, each in enumerate(features) if each.name not in fields}
