"""Times, as seconds. What only a whole file can settle, its unit and its day order, comes in `Roles`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from math import isfinite, nan

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_icll.durations import HOUR, MINUTE, UNITS
from stream_icll.schema.cells import FEW_CELLS, LONGEST_VALUE, read_each, spell_column, try_cast
from stream_icll.schema.numbers import PLAIN_NUMBER, plain_numbers
from stream_icll.schema.zones import without_zone
from stream_icll.settings import Roles

LATEST = 1e13  # seconds; no stream's clock gets there
# Epoch seconds stay under 1e11 until the year 5138, and milliseconds passed it in 1973. Likewise for finer units.
_FINER_UNITS_FROM = (1e11, 1e14, 1e17)
_LARGEST_COUNT = 1e20  # nanoseconds, in the year 5138
_EXACT_SECONDS = 2**53 / 1e6  # within this of 1970, a float holds every microsecond

_NUMERIC_DAY_AND_CLOCK = r"^(?P<day>\d\d?[-/.]\d\d?[-/.]\d{2,4}) (?P<clock>\d\d?:[^']{1,40})$"
_CLOCK = re.compile(
    r"(\d\d?):([0-5]?\d)(?::([0-5]?\d(?:\.\d+)?))? ?(?:([AP])\.?M\.?)? ?(?:Z|UTC|GMT)? ?"
    r"(?:([-+])(\d\d):?(\d\d)?)?",
    re.IGNORECASE,
)
_DAY_AND_CLOCK = re.compile(r"(.+?)(?:[ T]+(\d\d?:.*))?")
_DAY_OR_MONTH_FIRST = re.compile(r"(%d\W%m|%m\W%d)\W%[Yy]")
_CLEAR_DAYS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %b %d", "%Y %B %d")


def read_time(text: str, roles: Roles) -> float:
    """Seconds, or NaN if it is unreadable or ambiguous. ISO 8601 is understood beside any `time_format`.

    >>> [read_time(text, Roles()) for text in ("1970-01-02T01:00+01:00", "1/13/1970 1:00 AM", "1/2/1970", "60")]
    [86400.0, 1040400.0, nan, 60.0]
    """
    pattern = roles.time_format
    local, ahead = without_zone(text)
    if local != text:
        seconds = _read_time(local, pattern and re.sub(r" \(?%Z\)?", "", pattern), roles.time_unit) - ahead
        if isfinite(seconds):
            return seconds
    return _read_time(text, pattern, roles.time_unit)


def _read_time(text: str, pattern: str | None, unit: str | None) -> float:
    order = _day_order(pattern)
    if pattern and not order:
        seconds = _strptime(text, pattern)
        # Under a format such as %Y%m%d, digits that do not fit are a mistake rather than a count of seconds.
        if isfinite(seconds) or PLAIN_NUMBER.fullmatch(text):
            return seconds
    if PLAIN_NUMBER.fullmatch(text):
        return _read_count(float(text), unit)
    if len(text) > LONGEST_VALUE:
        return nan
    with suppress(ValueError):
        return _seconds(datetime.fromisoformat(text))
    parts = _DAY_AND_CLOCK.fullmatch(text)
    seconds = _read_day(parts[1], order) + _read_clock(parts[2] or "0:00") if parts else nan
    return _strptime(text, pattern) if pattern and not isfinite(seconds) else seconds


def parse_times(columns: Sequence[pa.Array], roles: Roles) -> np.ndarray:
    """`read_time` of each row, whose time may be split over several columns."""
    column = columns[0] if len(columns) == 1 else _join(columns, roles.time_format)
    seconds = _parse_column(column, roles)
    return np.where(np.abs(seconds) < LATEST, seconds, nan)


def _parse_column(column: pa.Array, roles: Roles) -> np.ndarray:
    if pa.types.is_timestamp(column.type):
        return _from_timestamps(column)
    if not roles.time_format and (numbers := plain_numbers(column)) is not None:
        return _from_numbers(numbers, roles.time_unit)
    read = partial(read_time, roles=roles)
    if len(column) <= FEW_CELLS:
        return read_each(column, read)
    text = column if pa.types.is_string(column.type) else spell_column(column)
    seconds = _common_forms(text, roles.time_format)
    rest = np.isnan(seconds)
    if rest.any():
        seconds[rest] = read_each(text.filter(rest), read)
    return seconds


def _common_forms(text: pa.Array, time_format: str | None) -> np.ndarray:
    """The times that can be read without a Python call for each; NaN for the others."""
    if not time_format:
        for zone in (None, "UTC"):
            if (stamps := try_cast(text, pa.timestamp("us", zone))) is not None:
                seconds = _from_timestamps(stamps)
                return np.where(np.abs(seconds) < _EXACT_SECONDS, seconds, nan)
    if order := _day_order(time_format):
        # Moments are nearly all distinct, but days and clocks repeat.
        days, clocks = pc.extract_regex(text, _NUMERIC_DAY_AND_CLOCK).flatten()
        return read_each(days, partial(_read_day, order=order)) + read_each(clocks, _read_clock)
    return np.full(len(text), nan)


def _join(columns: Sequence[pa.Array], time_format: str | None) -> pa.Array:
    """One text from a date and a time, or from year, month, day, and a time or its parts."""
    parts = [pc.replace_substring_regex(spell_column(column), r"^(\d+)\.0+$", r"\1") for column in columns]
    parts[0] = pc.replace_substring_regex(parts[0], r"[ T]00:00:00(\.0+)?$", "")  # a date kept as midnight
    in_day = 1 if len(parts) == 2 else 3
    if len(parts) > in_day and (not time_format or _DAY_OR_MONTH_FIRST.match(time_format)):
        clock = pc.binary_join_element_wise(*parts[in_day:], ":")
        parts[in_day:] = [pc.replace_substring_regex(clock, r"^(\d\d?)$", r"\1:00")]
    return pc.binary_join_element_wise(*parts, " ")


def _from_timestamps(stamps: pa.Array) -> np.ndarray:
    moments = stamps.to_numpy(zero_copy_only=False).astype("datetime64[us]", copy=False)
    return np.where(np.isnat(moments), nan, moments.view(np.int64) / 1e6)


def _from_numbers(numbers: np.ndarray, unit: str | None) -> np.ndarray:
    size = np.abs(numbers)
    numbers = np.where(size < _LARGEST_COUNT, numbers, nan)
    if unit:
        return numbers / 1000 if unit == "ms" else numbers * UNITS[unit]
    return numbers / 1000.0 ** np.searchsorted(_FINER_UNITS_FROM, size, side="right")


def _read_count(number: float, unit: str | None) -> float:
    """`_from_numbers` of one number, without numpy for epoch seconds and milliseconds."""
    milliseconds_from, microseconds_from, _ = _FINER_UNITS_FROM
    if unit is None and abs(number) < microseconds_from:
        return number if abs(number) < milliseconds_from else number / 1000
    return _from_numbers(np.array(number), unit).item()


@lru_cache
def _day_order(pattern: str | None) -> str | None:
    """Either "%d %m" or "%m %d", if the format starts with a day and a month."""
    match = _DAY_OR_MONTH_FIRST.match(pattern or "")
    return f"{match[1][:2]} {match[1][3:]}" if match else None


@lru_cache(4096)  # eleven years of days
def _read_day(text: str, order: str | None) -> float:
    words = " ".join(re.findall(r"\w+", text))
    orders = [order] if order else ["%d %m", "%m %d"]
    patterns = [*_CLEAR_DAYS, *(f"{order} {year}" for order in orders for year in ("%Y", "%y"))]
    readings = set(filter(isfinite, (_strptime(words, pattern) for pattern in patterns)))
    return readings.pop() if len(readings) == 1 else nan


@lru_cache(1 << 17)  # every second of a day
def _read_clock(text: str) -> float:
    match = _CLOCK.fullmatch(text.replace("\u202f", " "))
    if not match:
        return nan
    hour, minute, second, half, sign, zone_hours, zone_minutes = match.groups("")
    hours = int(hour)
    if hours > (12 if half else 23):
        return nan
    if half:
        hours = hours % 12 + (12 if half in "Pp" else 0)
    zone = int(zone_hours or 0) * HOUR + int(zone_minutes or 0) * MINUTE
    if sign == "-":
        zone = -zone
    return hours * HOUR + int(minute) * MINUTE + float(second or 0) - zone


def _strptime(text: str, pattern: str) -> float:
    try:
        return _seconds(datetime.strptime(text, pattern))
    except (ValueError, re.error):
        return nan


def _seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
