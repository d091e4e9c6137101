"""Reading a file of rules, and the lists that it names."""

import csv
import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from stream_icll.errors import UserError
from stream_icll.rules.book import Rule, RuleBook
from stream_icll.rules.facts import comparable
from stream_icll.schema.actions import Ruling
from stream_icll.schema.cells import ROUNDED_DIGITS, spell_all

MAX_RULES = 200
MAX_RULES_BYTES = 1 << 20
MAX_LIST_BYTES = 100 << 20  # five million card numbers, which take some 500 MB of memory


class _Rule(msgspec.Struct, forbid_unknown_fields=True):
    """A `[[rule]]` table."""

    name: Annotated[str, msgspec.Meta(min_length=1, max_length=80)]
    when: str
    action: Literal["allow", "review", "block"]
    shadow: bool = False


class _RulesFile(msgspec.Struct, forbid_unknown_fields=True):
    """The whole file."""

    rule: Annotated[list[_Rule], msgspec.Meta(max_length=MAX_RULES)]
    lists: dict[str, str] = {}
    fields: list[str] = []


def read_rules(path: Path | None) -> RuleBook:
    if path is None:
        return RuleBook()
    from stream_icll.rules.conditions import BadCondition, Condition  # sqlglot takes a while to import

    written = _parse(path)
    for name, count in Counter(each.name for each in written.rule).items():
        if count > 1:
            raise UserError(f"{path} has {count} rules named {name!r}; give each its own name")
    lists = {name: _read_list(path.parent / file) for name, file in written.lists.items()}
    rules = []
    for each in written.rule:
        try:
            rules.append(
                Rule(each.name, Condition(each.when, lists), Ruling[each.action.upper()], each.shadow)
            )
        except BadCondition as problem:
            raise UserError(f"{path}, rule {each.name!r}: {problem}") from None
    return RuleBook(rules, frozenset(written.fields), files_of(path))


def files_of(path: Path) -> list[Path]:
    """It, and the lists that it names, if it can be read."""
    try:
        return [path, *(path.parent / file for file in _parse(path).lists.values())]
    except UserError:
        return [path]


def _parse(path: Path) -> _RulesFile:
    try:
        return msgspec.convert(tomllib.loads(_read_text(path, MAX_RULES_BYTES)), _RulesFile)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"Cannot read {path} as TOML: {error}") from None
    except msgspec.ValidationError as error:
        raise UserError(f"{path} is no file of rules: {error}") from None


def _read_text(path: Path, most_bytes: int) -> str:
    try:
        if path.stat().st_size > most_bytes:
            raise UserError(f"{path} is larger than {most_bytes >> 20} MB")
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8")
    return text


def _read_list(path: Path) -> frozenset[str]:
    """No message quotes a value, which may be a card number."""
    values = []
    lines = csv.reader(_read_text(path, MAX_LIST_BYTES).split("\n"), strict=True)
    try:
        for cells in lines:
            value, *others = cells or [""]
            if value.lstrip().startswith("#"):
                continue
            if any(map(str.strip, others)) or _OTHER_SEPARATOR.search(value.strip()):
                raise csv.Error(
                    "it has more than one value; write one to a line, and comments on lines of their own"
                )
            if _ROUNDED.match(value):
                raise csv.Error(
                    "its value has lost digits by being saved as a number; export the column as text"
                )
            values.append(value)
    except csv.Error as error:
        raise UserError(f"{path}, line {lines.line_num}: {error}") from None
    return frozenset(comparable(spell_all(values))) - {""}


_OTHER_SEPARATOR = re.compile(r"[;\t]|\s#")
_ROUNDED = re.compile(ROUNDED_DIGITS)
