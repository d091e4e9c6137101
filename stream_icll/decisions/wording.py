"""Features in an analyst's words."""

import math
import re

from stream_icll.durations import format_duration
from stream_icll.features import histories, links, pairs
from stream_icll.features.categories import NEVER_SEEN
from stream_icll.features.listing import Feature

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_CARD_LIKE = re.compile(r"\d[\d -]{10,}\d")
_OF_ENTITIES = histories.FEATURES | histories.MIRROR_FEATURES

# An entity's or a pair's features by what they tell an analyst, for which their names' beginnings are enough.
_TOPICS = {
    "amount": (
        "usual",
        "spread",
        "ratio",
        "deviation",
        "clean_ratio",
        "spend",
        "peak",
        "spikes",
        "since_spike",
        "since_first",
    ),
    "pace": ("idle", "count", "surge"),
    "age": ("age",),
    "other role": ("other_role", "reverse"),
    "exposure": ("exposure",),
}


def _count(value: float) -> str:
    if value < 0.95:
        return "no" if value < 0.05 else "hardly any"
    return f"about {value:,.0f}"


def _share(value: float) -> str:
    if value < 0.001:
        return "under 0.1%" if value > 0 else "0%"
    return f"{value:.1%}" if value < 0.1 else f"{value:,.0%}"


def _times(value: float) -> str:
    if value < 0.95:
        return "under a tenth of" if value < 0.1 else f"{value:.0%} of"
    return "close to" if value < 1.05 else f"{value:,.1f} times"


def _deviations(value: float) -> str:
    if abs(value) < 0.5:
        return "close to"
    return f"{abs(value):,.1f} standard deviations {'above' if value > 0 else 'below'}"


def _ago(value: float) -> str:
    if math.isinf(value):
        return "at no time on record"
    return f"{format_duration(value)} ago" if value >= 1 else "just now"


_SAYINGS = {"count": _count, "share": _share, "times": _times, "deviations": _deviations, "ago": _ago}
_ONE_PLURAL = re.compile(r"about 1 ((?:\S+ )*?(?:payment|fraud|value))s\b")


class _Spoken(float):
    """A number that a template formats by one of `_SAYINGS`, or else as money."""

    def __format__(self, kind: str) -> str:
        return _SAYINGS[kind](float(self)) if kind in _SAYINGS else f"{float(self):,.2f}"


def _fill(template: str, value: float, other: str | None = None) -> str:
    return _ONE_PLURAL.sub(r"about one \1", template.format(value=_Spoken(value), other=other))


def topic(feature: Feature) -> tuple[str, str]:
    """Features of one topic say much the same."""
    if feature.kind == "link":
        return feature.subject, str(feature.counterpart)
    if feature.kind in ("history", "mirror", "pair") and feature.aspect != "share":
        return feature.subject, next(
            (name for name, starts in _TOPICS.items() if feature.aspect.startswith(starts)), "fraud"
        )
    return feature.subject, "pace" if feature.kind == "pair" else ""


def describe(feature: Feature, value: float, cell: object = None) -> str:
    """One line on a feature's value. `cell` is a category's own text, if that may be shown.

    >>> describe(Feature("history", "card", "ratio"), 5.21)
    'this card has an amount 5.2 times its usual one'
    >>> describe(Feature("category", "memo", "fraud_rate"), 0.3, "for 4111 1111 1111 1111")
    "memo 'for ****' has a fraud rate of 30%"
    """
    kind, subject, aspect = feature
    if math.isnan(value):
        return _describe_missing(feature)
    match kind:
        case "number":
            return f"{subject} is {value:,.7g}"
        case "cents":
            return f"{subject} ends in .{int(value) % 100:02d}" if value else f"{subject} is a whole number"
        case "calendar" if subject == "hour":
            return f"it happened at {int(value):02d}:{int(value % 1 * 60):02d}"
        case "calendar":
            return f"it happened on a {_WEEKDAYS[int(value)]}"
        case "history" if math.isinf(value) and aspect == "clean_run":
            return f"this {subject} has had no fraud"
        case "history" | "mirror":
            return f"this {subject} {_fill(_OF_ENTITIES[aspect], value)}"
        case "link" if aspect.endswith(".share") and not value:
            return f"this {feature.counterpart} is new to this {subject}"
        case "link":
            template = links.FEATURES[aspect.rpartition(".")[2]]
            return f"this {subject} {_fill(template, value, feature.counterpart)}"
        case "pair" if aspect in pairs.FEATURES:
            return f"this pairing of {subject} {_fill(pairs.FEATURES[aspect], value)}"
        case "pair":
            subject = f"this pairing of {subject}"
        case _:
            subject = (
                f"this {subject}" if cell is None else f"{subject} {_CARD_LIKE.sub('****', str(cell))[:60]!r}"
            )
    if aspect == "fraud_rate":
        return f"{subject} has a fraud rate of {_share(value)}"
    return (
        f"{subject} is new"
        if value < NEVER_SEEN + 1
        else f"{subject} makes up {_share(math.exp(value))} of traffic"
    )


def _describe_missing(feature: Feature) -> str:
    if feature.kind == "link":
        return f"this {feature.subject} has no {feature.counterpart} to compare"
    if feature.kind in ("history", "mirror", "pair"):
        subject = f"pairing of {feature.subject}" if feature.kind == "pair" else feature.subject
        return f"this {subject} has no {topic(feature)[1]} history to compare"
    return f"{feature.subject} is missing"


def describe_code(feature: Feature, value: float, typical: float) -> str:
    """For a number that is not to be shown."""
    if math.isnan(typical) or value == typical:
        return f"{feature.subject} is unusual"
    return f"{feature.subject} is {'higher' if value > typical else 'lower'} than is typical"
