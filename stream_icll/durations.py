"""Lengths of time, in seconds."""

import re
from datetime import UTC, datetime

MINUTE = 60.0
HOUR = 3_600.0
DAY = 86_400.0
UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": 1.0, "ms": 0.001}  # longest first

# Times from 1979 to 2286 are taken for dates. Plain numbers count from the stream's own start.
EARLIEST_DATE = 3e8
LATEST_DATE = 1e10


def is_date(time: float) -> bool:
    return EARLIEST_DATE < time < LATEST_DATE


def show_time(time: float) -> str | float:
    """A date as ISO 8601 in UTC, and any other time as it is.

    >>> show_time(1_767_225_600), show_time(90.0)
    ('2026-01-01T00:00:00Z', 90.0)
    """
    return datetime.fromtimestamp(time, UTC).isoformat().replace("+00:00", "Z") if is_date(time) else time


def parse_duration(text: str) -> float:
    """The seconds in a number with a unit. Only 0 needs no unit.

    >>> parse_duration("1.5h"), parse_duration("0")
    (5400.0, 0.0)
    """
    if text == "0":
        return 0.0
    match = re.fullmatch(r"(?P<number>\d+(?:\.\d+)?) ?(?P<unit>d|h|ms|m|s)", text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a duration; write a number and a unit, such as 7d, 12h, 30m or 5s")
    return float(match["number"]) * UNITS[match["unit"]]


def format_duration(seconds: float) -> str:
    """For people to read: rounded, in the longest unit that fits.

    >>> format_duration(7 * DAY), format_duration(5400)
    ('7d', '1.5h')
    """
    unit = next((unit for unit, size in UNITS.items() if seconds >= size), "s")
    return f"{round(seconds / UNITS[unit], 1):g}{unit}"


def exact_duration(seconds: float) -> str:
    """For a config file: in the longest unit that needs no rounding.

    >>> exact_duration(7 * DAY), exact_duration(5400)
    ('7d', '90m')
    """
    unit = next((unit for unit, size in UNITS.items() if seconds % size == 0), "s")
    return f"{seconds / UNITS[unit]:.15g}{unit}"
