"""Time zones that are written by their abbreviations."""

import re

from stream_icll.durations import HOUR

# Those that mean one thing in practice, by their hours ahead of UTC.
_NAMES = {
    -10: "HST",
    -9: "AKST",
    -8: "PST AKDT",
    -7: "PDT MST",
    -6: "MDT",
    -5: "EST CDT",
    -4: "EDT",
    -3: "BRT ART",
    0: "UTC GMT WET",
    1: "CET MEZ WEST WAT",
    2: "CEST MESZ EET SAST CAT",
    3: "EEST MSK EAT",
    5: "PKT",
    7: "ICT WIB",
    8: "SGT HKT AWST MYT PHT",
    9: "JST KST",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
_OFFSETS = {name: hours * HOUR for hours, names in _NAMES.items() for name in names.split()}
_AMBIGUOUS = ("CST", "IST", "BST", "AST", "GST", "SST")
_ZONE = re.compile(rf" \(?({'|'.join([*_OFFSETS, *_AMBIGUOUS])})\)?(?= |$)")


def without_zone(text: str) -> tuple[str, float]:
    """The text without a zone's name, and that zone's seconds ahead of UTC.

    >>> without_zone("2025-03-01 01:56 CET"), without_zone("2025-03-01 01:56 IST")
    (('2025-03-01 01:56', 3600.0), ('2025-03-01 01:56 IST', 0.0))
    """
    match = _ZONE.search(text)
    if not match or match[1] in _AMBIGUOUS:
        return text, 0.0
    return text[: match.start()] + text[match.end() :], _OFFSETS[match[1]]


def ambiguous_zone(text: str) -> str | None:
    match = _ZONE.search(text)
    return match[1] if match and match[1] in _AMBIGUOUS else None
