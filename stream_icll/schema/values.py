"""Times, amounts and labels, as files and messages spell them. A bad cell never raises."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from math import isfinite, nan
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_icll.durations import HOUR, MINUTE, UNITS
from stream_icll.settings import Roles

MISSING = ["", "?", "-", "NA", "N/A", "n/a", "NaN", "nan", "NaT", "null", "NULL", "None", "\\N"]
MISSING += ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!"]  # a spreadsheet's
BLANK, UNREADABLE = -1, -2
LABELS = {
    **dict.fromkeys(["1", "true", "yes", "y", "fraud", "fraudulent"], 1),
    **dict.fromkeys(["0", "false", "no", "n", "legit", "legitimate", "genuine", "not fraud", "non-fraud"], 0),
}
_LONGEST = 100  # characters; a longer cell is no value, and would only bloat the caches
_FEW = 64  # up to this many cells, Python is quicker than setting up Arrow's kernels

_PLAIN = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_GROUPED = {
    ".": re.compile(r"[1-9]\d{0,2}(?:(?:,\d\d)*,\d{3}|(?:[,' ]\d{3})+)(?:\.\d*)?"),
    ",": re.compile(r"[1-9]\d{0,2}(?:[.' ]\d{3})+(?:,\d*)?"),
}
_SIGNS = str.maketrans("\u2212\u2019\xa0\u202f", "-'  ", "$€£¥₹₩₽₺₦₱฿")
_CURRENCY_CODE = re.compile(r"^(?:[A-Z]{3}|[A-Z]{1,2}(?=\$))|(?:[A-Z]{3}|kr\.?|zł|Kč)$")
_CLOCK = re.compile(
    r"(\d\d?):([0-5]?\d)(?::([0-5]?\d(?:\.\d+)?))? ?(?:([AP])\.?M\.?)? ?(?:Z|UTC|GMT)? ?"
    r"(?:([-+])(\d\d):?(\d\d)?)?",
    re.IGNORECASE,
)
_DAY_AND_CLOCK = re.compile(r"(.+?)(?:[ T]+(\d\d?:.*))?")
_DAY_OR_MONTH_FIRST = re.compile(r"(%d\W%m|%m\W%d)\W%[Yy]")
_CLEAR_DAYS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %b %d", "%Y %B %d")


def parse_times(columns: Sequence[pa.Array], roles: Roles) -> np.ndarray:
    """Seconds, or NaN where unreadable or ambiguous. ISO 8601 is understood beside any `time_format`.

    >>> cells = pa.array(["1970-01-02T01:00+01:00", "1/13/1970 1:00 AM", "1/2/1970", "60"])
    >>> parse_times([cells], Roles()).tolist()
    [86400.0, 1040400.0, nan, 60.0]
    """
    column = columns[0] if len(columns) == 1 else _join(columns, roles.time_format)
    if pa.types.is_timestamp(column.type):
        return _from_timestamps(column)
    if not roles.time_format and (numbers := as_numbers(column)) is not None:
        return _from_numbers(numbers, roles.time_unit)
    text = as_text(column)
    if not roles.time_format and len(text) > _FEW:
        for zone in (None, "UTC"):
            if (stamps := _cast(text, pa.timestamp("us", zone))) is not None:
                return _from_timestamps(stamps)
    if len(text) > _FEW and (order := _day_order(roles.time_format)):
        # Moments are nearly all distinct, but days and clocks repeat.
        days, clocks = pc.extract_regex(text, r"^(?P<day>[^ ]+) (?P<clock>\d.*)$").flatten()
        seconds = _each(days, lambda day: _read_day(day, order), nan) + _each(clocks, _read_clock, nan)
        rest = np.isnan(seconds)
        seconds[rest] = _each(text.filter(rest), lambda cell: _read_time(cell, roles), nan)
        return seconds
    return _each(text, lambda cell: _read_time(cell, roles), nan)


def parse_amounts(column: pa.Array, decimal: str | None = None) -> np.ndarray:
    """Amounts, or NaN where missing, unreadable or, like 1,234 without a `decimal` mark, ambiguous.

    >>> parse_amounts(pa.array(["$134.09", "1.234,50", "(5.00)", "1,234", "?"])).tolist()
    [134.09, 1234.5, -5.0, nan, nan]
    """
    numbers = as_numbers(column) if decimal != "," or is_numeric(column) else None
    if numbers is None:
        numbers = _each(as_text(column), lambda cell: _read_amount(cell, decimal), nan)
    return np.where(np.isfinite(numbers), numbers, nan)


def parse_labels(column: pa.Array, fraud_value: str | None) -> np.ndarray:
    """1, 0, BLANK or UNREADABLE. Given a `fraud_value`, every other value is legitimate.

    >>> parse_labels(pa.array(["Yes", "0.0", "", "maybe"]), None).tolist()
    [1, 0, -1, -2]
    """
    fraud = None if fraud_value is None else label_word(fraud_value)
    if pa.types.is_boolean(column.type) and fraud != "false":
        fraud = None

    def read(cell: str) -> int:
        word = label_word(cell)
        return LABELS.get(word, UNREADABLE) if fraud is None else word == fraud

    return _each(as_text(column), read, BLANK).astype(np.int8)


@lru_cache(256)
def label_word(cell: str) -> str:
    """One spelling for Yes and YES, and for 1 and 1.0."""
    number = cell.strip().replace(",", ".")
    return f"{float(number):.15g}" if _PLAIN.fullmatch(number) else cell.strip().casefold()


@lru_cache(1 << 16)
def read_number(cell: str, decimal: str) -> float:
    """A number as people write it, given its decimal mark; NaN if it is none."""
    text, sign = cell.translate(_SIGNS).strip(), 1
    if text[:1] + text[-1:] == "()" or "-" in (text[:1], text[-1:]):
        text, sign = text.strip("()- "), -1
    if _GROUPED[decimal].fullmatch(text):
        text = re.sub(rf"[^\d{decimal}]", "", text)
    elif decimal == "," and "." in text:
        return nan
    text = text.replace(decimal, ".")
    return sign * float(text) if _PLAIN.fullmatch(text) else nan


def without_currency(cell: str) -> str:
    return _CURRENCY_CODE.sub("", cell)


def is_numeric(column: pa.Array) -> bool:
    kind = column.type
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def as_numbers(column: pa.Array) -> np.ndarray | None:
    """The column as float64, if it holds nothing but plain numbers and nulls."""
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
    numbers = _cast(as_text(column), pa.float64()) if len(column) > _FEW or is_numeric(column) else None
    return None if numbers is None else numbers.to_numpy(zero_copy_only=False)


def as_text(column: pa.Array) -> pa.Array:
    """Any column as strings. Whole numbers have no decimals, so that 596.0 and 596 are the same card."""
    if pa.types.is_string(column.type):
        return column
    if pa.types.is_floating(column.type):
        numbers = column.to_numpy(zero_copy_only=False).astype(np.float64)
        whole = (np.abs(numbers) <= 2**53) & (numbers == np.floor(numbers))
        digits = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string())
        return pc.if_else(whole, digits, pa.array(numbers, mask=np.isnan(numbers)).cast(pa.string()))
    text = _cast(column, pa.string())
    if text is None:  # lists and raw bytes
        return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())
    return text


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        if len(column) > _FEW:
            column[:_FEW].cast(kind)  # Arrow fails slowly, with a message for every bad cell
        return column.cast(kind)
    except pa.ArrowException:
        return None


def _each(text: pa.Array, read: Callable[[str], Any], missing: float) -> np.ndarray:
    """Read every distinct cell once."""
    coded = text.dictionary_encode(null_encoding="encode") if len(text) > _FEW else None
    cells = (text if coded is None else coded.dictionary).to_pylist()
    bare = [cell.strip().strip("'") if cell else "" for cell in cells]
    bare = [cell if len(cell) <= _LONGEST else "too long" for cell in bare]
    values = np.array([missing if cell in MISSING else read(cell) for cell in bare], np.float64)
    return values if coded is None else values[coded.indices.to_numpy()]


def _read_amount(cell: str, decimal: str | None) -> float:
    if decimal != "," and _PLAIN.fullmatch(cell):
        return float(cell)
    cell = without_currency(cell)
    point, comma = read_number(cell, "."), read_number(cell, ",")
    if isfinite(point) and isfinite(comma) and point != comma:
        return {".": point, ",": comma, None: nan}[decimal]
    return point if isfinite(point) else comma


def _join(columns: Sequence[pa.Array], time_format: str | None) -> pa.Array:
    """One text from a date and a time, or from year, month, day, and a time or its parts."""
    parts = [as_text(column) for column in columns]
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
    numbers = np.where(size < 1e20, numbers, nan)
    if unit:
        return numbers / 1000 if unit == "ms" else numbers * UNITS[unit]
    return numbers / 1000.0 ** np.searchsorted((1e11, 1e14, 1e17), size, side="right")


def _read_time(cell: str, roles: Roles) -> float:
    pattern = roles.time_format
    order = _day_order(pattern)
    if pattern and not order and isfinite(seconds := _strptime(cell, pattern)):
        return seconds
    if _PLAIN.fullmatch(cell):
        # Under a format such as %Y%m%d, digits that do not fit are a mistake rather than a count of seconds.
        return nan if pattern and not order else _read_count(float(cell), roles.time_unit)
    with suppress(ValueError):
        return _seconds(datetime.fromisoformat(cell))
    parts = _DAY_AND_CLOCK.fullmatch(cell)
    seconds = _read_day(parts[1], order) + _read_clock(parts[2] or "0:00") if parts else nan
    return _strptime(cell, pattern) if pattern and not isfinite(seconds) else seconds


def _read_count(number: float, unit: str | None) -> float:
    if unit is None and abs(number) < 1e14:
        return number if abs(number) < 1e11 else number / 1000
    return _from_numbers(np.array(number), unit).item()


@lru_cache
def _day_order(pattern: str | None) -> str | None:
    match = _DAY_OR_MONTH_FIRST.match(pattern or "")
    return f"{match[1][:2]} {match[1][3:]}" if match else None


@lru_cache(4096)
def _read_day(text: str, order: str | None) -> float:
    words = " ".join(re.findall(r"\w+", text))
    orders = [order] if order else ["%d %m", "%m %d"]
    patterns = [*_CLEAR_DAYS, *(f"{order} {year}" for order in orders for year in ("%Y", "%y"))]
    readings = {seconds for pattern in patterns if isfinite(seconds := _strptime(words, pattern))}
    return readings.pop() if len(readings) == 1 else nan


@lru_cache(1 << 17)
def _read_clock(text: str) -> float:
    if not (match := _CLOCK.fullmatch(text.replace("\u202f", " "))):
        return nan
    hour, minute, second, half, sign, zone_hours, zone_minutes = match.groups("0")
    if int(hour) > (23 if half == "0" else 12):
        return nan
    hours = int(hour) if half == "0" else int(hour) % 12 + 12 * (half in "Pp")
    zone = (int(zone_hours) * HOUR + int(zone_minutes) * MINUTE) * (-1 if sign == "-" else 1)
    return hours * HOUR + int(minute) * MINUTE + float(second) - zone


def _strptime(text: str, pattern: str) -> float:
    try:
        return _seconds(datetime.strptime(text, pattern))
    except (ValueError, re.error):
        return nan


def _seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
