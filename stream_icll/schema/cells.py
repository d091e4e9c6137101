"""The one text of a value, from which every other reading starts. A bad cell never raises."""

import json
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MISSING_WORDS = [
    "",
    "?",
    "-",
    "NA",
    "N/A",
    "n/a",
    "<NA>",
    "NaN",
    "nan",
    "NaT",
    "null",
    "NULL",
    "None",
    "\\N",
]
_SPREADSHEET_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!"]
MISSING = frozenset(_MISSING_WORDS + _SPREADSHEET_ERRORS)
FEW_CELLS = 64  # up to this many, Python is quicker than setting up Arrow's kernels
# Characters; a longer cell is no date or formatted number, and would only bloat the caches.
LONGEST_VALUE = 100
EXPONENT_FROM = 1e16  # from here Python writes a float with an exponent, as its last digits mean nothing

ROUNDED_DIGITS = r"^\d\.\d+[eE]\+\d\d$"  # what a spreadsheet leaves of a card number

_ARROW_TYPES = {
    frozenset(): pa.string(),
    frozenset([str]): pa.string(),
    frozenset([bool]): pa.bool_(),
    frozenset([int]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
}
_BASIC_TYPES = {kind.id for kind in _ARROW_TYPES.values()}
_WHOLE_WITH_POINT = re.compile(r"(-?(?:0|[1-9][0-9]{0,37}))\.0+|(-0)")
_WHOLE_WITH_EXPONENT = re.compile(r"-?[1-9](\.[0-9]+)?e\+[0-9]{2}")
# Capitalised, because that is the text whose hash is stored for a JSON boolean.
_BOOLEAN_NAMES = {"true": "True", "TRUE": "True", "false": "False", "FALSE": "False"}


def spell(cell: Any) -> str:
    """A value as text, without padding or single quotes. A missing one is empty.

    >>> [spell(cell) for cell in (17, 17.0, " '017' ", True, ["a"], "N/A", None)]
    ['17', '17', '017', 'true', '["a"]', '', '']
    """
    text = (cell if type(cell) is str else _written(cell)).strip()
    if text[:1] == "'":
        text = _unquoted(text)
    return "" if text in MISSING else text


def _written(cell: Any) -> str:
    if isinstance(cell, np.ndarray | np.number | np.bool_):
        cell = cell.tolist()
    match cell:
        case bool():
            return "true" if cell else "false"
        case float():
            return repr(cell).removesuffix(".0")
        case list() | tuple():
            return json.dumps(cell, default=str)
        case bytes():
            with suppress(UnicodeError):
                return cell.decode()
            return cell.hex()
    return str(cell)


def _unquoted(text: str) -> str:
    """A spreadsheet marks '007 as text with a lone quote, but that of 's-Gravenhage is part of the name."""
    while text.startswith("'") and (text.endswith("'") or not text[1].isalpha()):
        text = text.strip("'").strip()
    return text


def read_name(text: str) -> str:
    """An id or an entity. One gap in a column is enough for pandas to write the card 596 as 596.0.

    >>> [read_name(text) for text in ("596.0", "0596", "5.96")]
    ['596', '0596', '5.96']
    """
    if whole := _WHOLE_WITH_POINT.fullmatch(text):
        return str(int(whole[1] or whole[2]))
    if _WHOLE_WITH_EXPONENT.fullmatch(text):
        return str(int(float(text)))
    return _BOOLEAN_NAMES.get(text, text)


def read_names(texts: list[str]) -> list[str]:
    """`read_name` of each. Few batches hold anything that it would change."""
    joined = "\n".join(texts) + "\n"
    suspect = ".0" in joined or "e+" in joined or "-0\n" in joined
    if suspect or not _BOOLEAN_NAMES.keys().isdisjoint(texts):
        return list(map(read_name, texts))
    return texts


def fold(category: str) -> str:
    """One spelling for those that differ only in case or in Unicode form.

    >>> fold("Zürich") == fold("ZU\\u0308RICH")
    True
    """
    if category.isascii():
        return category.lower()
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", category).casefold())


def spell_all(cells: Sequence[Any]) -> list[str]:
    """`spell` of each. Integers and texts mostly need no more than their padding removed."""
    if set(map(type, cells)) <= {int, str}:
        texts = list(map(str.strip, map(str, cells)))
        if MISSING.isdisjoint(texts) and "'" not in "".join(texts):
            return texts
    return list(map(spell, cells))


def flatten(fields: Mapping[Any, Any], prefix: str = "") -> dict[Any, Any]:
    """Nested objects as dotted names.

    >>> flatten({"card": {"id": 7}, "tags": ["a"]})
    {'card.id': 7, 'tags': ['a']}
    """
    flat = {}
    for key, value in fields.items():
        name = f"{prefix}{key}" if prefix else key
        if isinstance(value, dict):
            flat.update(flatten(value, f"{name}."))
        else:
            flat[name] = value
    return flat


def follow_aliases(fields: dict[str, Any], aliases: Mapping[str, str]) -> None:
    """Give fields their old names, in place. Where both names have a value, the old one's stands."""
    for new, old in aliases.items():
        if new in fields:
            value = fields.pop(new)
            if fields.get(old) is None:
                fields[old] = value


def to_column(cells: Sequence[Any]) -> pa.Array:
    """Python values as a column: of their own type if that changes no cell's spelling, and else of text."""
    kind = _ARROW_TYPES.get(frozenset(map(type, cells)) - {NoneType})
    if kind is not None:
        with suppress(pa.ArrowException, OverflowError):  # an integer that the type cannot hold exactly
            return pa.array(cells, kind)
    return _text_column(cells)


def spell_column(column: pa.Array) -> pa.Array:
    """`spell` of each cell, with null for a missing one."""
    if pa.types.is_floating(column.type):
        return _spell_floats(column)
    text = try_cast(column, pa.string()) if len(column) > FEW_CELLS or not _is_basic(column) else None
    if text is None:
        return _text_column(column.to_pylist())
    text = pc.utf8_trim_whitespace(text)
    if pc.starts_with(text, "'").true_count:
        return respell(text, spell)
    missing = pc.is_in(text, pa.array(MISSING, pa.string()))
    return pc.if_else(missing, None, text) if missing.true_count else text


def respell(text: pa.Array, change: Callable[[str], str]) -> pa.Array:
    """A column of text with `change` applied to each distinct cell. One that comes out empty is null."""
    coded = text.dictionary_encode()
    changed = [change(cell) or None for cell in coded.dictionary.to_pylist()]
    return pa.array(changed, pa.string()).take(coded.indices)


def distinct(column: pa.Array) -> tuple[list[str], np.ndarray]:
    """The spellings of a column's distinct cells, and each row's position among them."""
    if len(column) <= FEW_CELLS and _is_basic(column):
        found: dict[str, int] = {}
        positions = [found.setdefault(text, len(found)) for text in spell_all(column.to_pylist())]
        return list(found), np.array(positions, np.int32)
    if not pa.types.is_string(column.type):
        column = spell_column(column)
    coded = column.dictionary_encode()
    texts = spell_all(coded.dictionary.to_pylist())
    indices = coded.indices
    if indices.null_count:
        indices = indices.fill_null(len(texts))
        texts.append("")
    return texts, indices.to_numpy()


def read_each(column: pa.Array, read: Callable[[str], float]) -> np.ndarray:
    """Apply one of the readings to the spelling of each cell."""
    if len(column) <= FEW_CELLS and _is_basic(column):
        return np.array([read(spell(cell)) for cell in column.to_pylist()], np.float64)
    texts, positions = distinct(column)
    return np.array([read(text) for text in texts], np.float64)[positions]


def try_cast(column: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """The column in another type, or None if any cell does not fit it."""
    if column.type == kind:
        return column
    try:
        if len(column) > FEW_CELLS:
            column[:FEW_CELLS].cast(kind)  # Arrow fails slowly, with a message for every bad cell
        return column.cast(kind)
    except pa.ArrowException:
        return None


def _is_basic(column: pa.Array) -> bool:
    """Whether Python spells its cells as Arrow does, which is not so for dates and decimals."""
    return column.type.id in _BASIC_TYPES


def _text_column(cells: Sequence[Any]) -> pa.Array:
    return pa.array([text or None for text in spell_all(cells)], pa.string())


def _spell_floats(column: pa.Array) -> pa.Array:
    """Ids and cards are whole numbers, which Arrow can spell."""
    numbers = column.to_numpy(zero_copy_only=False).astype(np.float64)
    missing = np.isnan(numbers)
    whole = (numbers == np.floor(numbers)) & (numbers < EXPONENT_FROM) & ~np.signbit(numbers)
    if not (whole | missing).all():
        return _text_column(numbers.tolist())
    return pa.array(np.where(missing, 0, numbers).astype(np.int64), mask=missing).cast(pa.string())
