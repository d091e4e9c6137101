"""Amounts and features: which texts are numbers, and which are categories."""

import re
from functools import lru_cache
from math import isfinite, isnan, nan

import numpy as np
import pyarrow as pa

from stream_icll.schema.cells import EXPONENT_FROM, FEW_CELLS, LONGEST_VALUE, read_each, spell, try_cast

LONG_CODE = 1e15  # a whole number of 16 digits is a card or a reference, and a float may not hold it exactly
BOOLEANS = {"true": 1.0, "false": 0.0}
PLAIN_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")

_CURRENCY_SIGNS = "$€£¥₹₩₽₺₦₱฿"
_SPACES = " \xa0\u202f"
_MINUS = "\u2212"
_APOSTROPHE = "\u2019"
# Every number has this outline, so one look clears most words. Both Python and Arrow can match it.
NUMBER_OUTLINE = (
    rf"[-+({_MINUS}{_SPACES}{_CURRENCY_SIGNS}]*[\d.,][\d.,'{_APOSTROPHE}{_SPACES}]*(?:[eE][-+]?\d+)?"
    rf"(?:[-){_MINUS}{_CURRENCY_SIGNS}][-){_MINUS}{_SPACES}{_CURRENCY_SIGNS}]*)?"
)
_OUTLINE = re.compile(NUMBER_OUTLINE)
_TO_ASCII = str.maketrans(_MINUS + _APOSTROPHE + _SPACES, "-'   ", _CURRENCY_SIGNS)
_CURRENCY_CODE = re.compile(r"^(?:[A-Z]{3}|[A-Z]{1,2}(?=\$))|(?:[A-Z]{3}|kr\.?|zł|Kč)$")
# Such as AYN9, which is no amount of 9 in the currency AYN.
_BASE64 = re.compile(r"(?=.*[A-Za-z=])(?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2}")
BASE64_ADVICE = (
    "it looks like a Kafka Connect decimal without its schema; set the converter's schemas.enable=true or"
    " decimal.format=NUMERIC, or Debezium's decimal.handling.mode=string"
)
_GROUPED = {
    ".": re.compile(r"[1-9]\d{0,2}(?:(?:,\d\d)*,\d{3}|(?:[,' ]\d{3})+)(?:\.\d*)?"),
    ",": re.compile(r"[1-9]\d{0,2}(?:[.' ]\d{3})+(?:,\d*)?"),
}
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
# Digits that would lose their zeros or their last places as a number; and an IP address, whose dots group nothing.
_CODE = re.compile(rf"[-+]?(?:0\d+|\d{{16,}})(?:[eE]\d+)?|{_OCTET}(?:\.{_OCTET}){{3}}")
_NOT_FINITE = ["", "nan", "<na>", "inf", "+inf", "-inf", "infinity", "+infinity", "-infinity"]
_WORDS = BOOLEANS | dict.fromkeys(_NOT_FINITE, nan)


def read_feature(text: str, decimal: str | None = None) -> float | str:
    """A number, NaN if it is missing, or the text of a category.

    >>> [read_feature(text) for text in ("1,234.50", "true", "", "007", "1,234", "NL")]
    [1234.5, 1.0, nan, '007', '1,234', 'NL']
    """
    if not _OUTLINE.fullmatch(text):
        return _WORDS.get(text.lower(), text)
    if _CODE.fullmatch(text):
        return text
    number = float(text) if _is_plain(text, decimal) else _read_formatted(text, decimal)
    if isnan(number):
        return text
    if LONG_CODE <= abs(number) < EXPONENT_FROM and number.is_integer():
        return spell(number)  # a long code that has been through a float
    return number


def read_amount(text: str, decimal: str | None = None) -> float:
    """An amount, or NaN if it is missing, unreadable or, like 1,234 without a `decimal` mark, ambiguous.

    >>> [read_amount(text) for text in ("$134.09", "1.234,50 EUR", "(5.00)", "1,234", "")]
    [134.09, 1234.5, -5.0, nan, nan]
    """
    number = float(text) if _is_plain(text, decimal) else _read_formatted(without_currency(text), decimal)
    return number if isfinite(number) else nan


def parse_amounts(column: pa.Array, decimal: str | None = None) -> np.ndarray:
    """`read_amount` of each cell. The `decimal` mark is that of text: a typed number needs none."""
    numbers = plain_numbers(column) if decimal != "," or is_numeric(column) else None
    if numbers is None:
        return read_each(column, lambda text: read_amount(text, decimal))
    return np.where(np.isfinite(numbers), numbers, nan)


def without_currency(text: str) -> str:
    return text if len(text) == 4 and is_base64(text) else _CURRENCY_CODE.sub("", text)


def is_base64(text: str) -> bool:
    """Whether it could be the bytes of a decimal."""
    return len(text) <= 12 and _BASE64.fullmatch(text) is not None


def both_readings(text: str) -> tuple[float, float]:
    """The number if its decimal mark is a point, and if it is a comma; NaN where that makes it no number."""
    if len(text) > LONGEST_VALUE:
        return nan, nan
    return _read_with_mark(text, "."), _read_with_mark(text, ",")


def is_numeric(column: pa.Array) -> bool:
    kind = column.type
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def plain_numbers(column: pa.Array) -> np.ndarray | None:
    """The column as float64, if Arrow can quickly tell that it holds nothing but plain numbers and nulls."""
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.string())  # Arrow's direct cast does not give the nearest float
    elif len(column) <= FEW_CELLS or not pa.types.is_string(column.type):
        return None
    numbers = try_cast(column, pa.float64())
    return None if numbers is None else numbers.to_numpy(zero_copy_only=False)


def _is_plain(text: str, decimal: str | None) -> bool:
    """A bare 1.234 is taken at face value, unless the decimal mark is known to be a comma."""
    return decimal != "," and PLAIN_NUMBER.fullmatch(text) is not None


def _read_formatted(text: str, decimal: str | None) -> float:
    point, comma = both_readings(text)
    if isnan(point):
        return comma
    if isnan(comma) or point == comma:
        return point
    return {".": point, ",": comma, None: nan}[decimal]


@lru_cache(1 << 16)  # a file's survey and its reading ask for the same cells
def _read_with_mark(written: str, decimal: str) -> float:
    text = written.translate(_TO_ASCII).strip()
    in_brackets = text.startswith("(") and text.endswith(")")
    negative = in_brackets or text.startswith("-") or text.endswith("-")
    if negative:
        text = text.strip("()- ")
    if _GROUPED[decimal].fullmatch(text):
        text = re.sub(rf"[^\d{decimal}]", "", text)
    elif decimal == "," and "." in text:
        return nan
    text = text.replace(decimal, ".")
    if not PLAIN_NUMBER.fullmatch(text):
        return nan
    return -float(text) if negative else float(text)
