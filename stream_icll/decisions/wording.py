"""Features in an analyst's words."""

import math
import re

from stream_icll.durations import format_duration
from stream_icll.features.categories import NEVER_SEEN
from stream_icll.features.featurizer import Feature
from stream_icll.features.histories import FEATURES

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_CARD_LIKE = re.compile(r"\d[\d -]{10,}\d")


def describe(feature: Feature, value: float, cell: object = None) -> str:
    """One line on a feature's value. `cell` is a category's own text, if that may be shown.

    >>> describe(Feature("history", "card", "ratio"), 5.21)
    'this card has an amount 5.2 times its usual one'
    >>> describe(Feature("category", "memo", "fraud_rate"), 0.3, "for 4111 1111 1111 1111")
    "memo 'for ****' has a fraud rate of 30.0%"
    """
    kind, subject, aspect = feature
    if math.isnan(value):
        return (
            f"this {subject} has no history of that kind ({aspect})"
            if kind == "history"
            else f"{subject} is missing"
        )
    if kind == "number":
        return f"{subject} is {value:,.7g}"
    if kind == "calendar":
        at_hour = f"it happened at {int(value):02d}:{int(value % 1 * 60):02d}"
        return at_hour if subject == "hour" else f"it happened on a {_WEEKDAYS[int(value)]}"
    if kind == "history":
        span = "at no time on record" if math.isinf(value) else f"{format_duration(value)} ago"
        if math.isinf(value) and aspect == "clean_run":
            return f"this {subject} has had no fraud"
        return f"this {subject} {FEATURES[aspect].format(value=value, span=span)}"
    if kind == "pair":
        subject = f"this pairing of {subject}"
    elif cell is not None:
        subject = f"{subject} {_CARD_LIKE.sub('****', str(cell))[:60]!r}"
    else:
        subject = f"this {subject}"
    if aspect == "fraud_rate":
        return f"{subject} has a fraud rate of {value:.1%}"
    return (
        f"{subject} is new"
        if value < NEVER_SEEN + 1
        else f"{subject} makes up {100 * math.exp(value):.2g}% of traffic"
    )


def describe_code(feature: Feature, value: float, typical: float) -> str:
    """For a number that is not to be shown."""
    if math.isnan(typical) or value == typical:
        return f"{feature.subject} is given"
    return f"{feature.subject} is {'higher' if value > typical else 'lower'} than is typical"
