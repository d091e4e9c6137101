"""Lengths of time, in seconds."""

import re

MINUTE, HOUR, DAY = 60.0, 3_600.0, 86_400.0
UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": 1.0, "ms": 0.001}


def parse_duration(text: str) -> float:
    """
    >>> parse_duration("1.5h"), parse_duration("0")
    (5400.0, 0.0)
    """
    if text == "0":
        return 0.0
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(d|h|ms|m|s)", text.strip())):
        raise ValueError(f"{text!r} is not a duration; write a number and a unit, such as 7d, 12h, 30m or 5s")
    return float(match[1]) * UNITS[match[2]]


def format_duration(seconds: float) -> str:
    """
    >>> format_duration(7 * DAY), format_duration(5400)
    ('7d', '1.5h')
    """
    unit = next((unit for unit, size in UNITS.items() if seconds >= size), "s")
    return f"{round(seconds / UNITS[unit], 1):g}{unit}"


def exact_duration(seconds: float) -> str:
    """
    >>> exact_duration(7 * DAY), exact_duration(5400)
    ('7d', '90m')
    """
    unit = next((unit for unit, size in UNITS.items() if seconds % size == 0), "s")
    return f"{seconds / UNITS[unit]:.15g}{unit}"
