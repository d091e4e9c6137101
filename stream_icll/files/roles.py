"""Which column plays which role: the flags first, then what names and values suggest."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from difflib import get_close_matches

import numpy as np
import pyarrow.compute as pc

from stream_icll.errors import UserError
from stream_icll.files.blocks import FileBlock
from stream_icll.files.rejects import Notify, listed, quoted
from stream_icll.schema.cells import spell_column
from stream_icll.schema.numbers import parse_amounts
from stream_icll.settings import Roles

_PROBED_CELLS = 200  # enough to tell what most of a column looks like
_MATCHED_LENGTH = 80  # of a name; the patterns backtrack, and no role has a longer one

# Each pattern matches a whole name, as `words` spells it.
_OURS = r"(?:(?:transaction|trans|txn|tx|trx|payment|purchase|order|event) ?)?"
_KEY = r"(?:id|uuid|no|nr|num|number|ref|reference|key)"
ID = rf"{_OURS}(?:id|uuid)|(?!{_KEY}$){_OURS}{_KEY}|transaction"
TIME = (
    rf"(?:{_OURS}(?:date|time|stamp|ts|dt|unix|epoch|created|occurred|datum|fecha|zeit|heure|hora) ?)+"
    r"(?: ?(?:at|on|utc|local|s|ms|seconds|millis|hours|days))?|step"
)
_OTHER_TIME = (
    r".*\b(?:dob|birth\w*|expir\w*|open\w*|sign ?up|regist\w*|previous|last|chargeback|label\w*)\b.*"
)
LABEL = (
    rf"{_OURS}(?:is ?)?(?:fraud|fraudulent|fraude|betrug|laundering|class|label|target)(?: ?(?:flag|label))?"
)
_LABEL_LIKE = r"(?!.*\b(?:not|non|no)\b).*(?:fraud|charge ?back|\bcbk\b).*"
_AMOUNT = rf"{_OURS}(?:amount|amt|montant|betrag|importe|monto|valor)(?: [a-z]{{3}})?"
_AMOUNT_LIKE = rf"{_OURS}(?:value|price|total)|(?!.*\b(?:avg|mean|max|min|last)\b).*\b(?:amount|amt)\b.*"
_ENTITY = (
    r"(?:(?:credit|src|dst|source|from|to) )?"
    r"(?:card|cc|pan|customer|cust|client|user|account|acct|merchant|terminal|device|sender|receiver|payer"
    rf"|payee|recipient|beneficiary|email|ip)(?: ?(?:{_KEY}|name|hash|token|address|account))*"
    r"|name (?:orig|dest)"
)
_DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d(\d\d)?)([ T,]|$)"
)
_CLOCK = r"^\d\d?:\d\d"
_PAST_MIDNIGHT = r"[ T](0?[1-9]|[12]\d|00?:(0[1-9]|[1-5]))"


def complete_roles(given: Roles, sample: FileBlock, reserved: Iterable[str], notify: Notify) -> Roles:
    """Fill in the roles that the flags left out. `reserved` columns have a role of their own already."""
    roles = _spelled_as_in(sample, given)
    flagged = [*roles.time, roles.label, roles.amount, roles.id]
    for name in filter(None, flagged):
        if flagged.count(name) > 1 or name in roles.ignore or (name in roles.entity and name != roles.id):
            raise UserError(f"Column {quoted(name)} is given two roles; keep one of its flags")
    taken = {*flagged, *roles.entity, *roles.ignore, *reserved}
    free = [name for name in sample.columns if name not in taken]
    time = roles.time or _time(sample, free)
    free = [name for name in free if name not in time]
    complete = replace(
        roles,
        time=time,
        label=roles.label or _label(sample, free),
        amount=roles.amount or _amount(sample, free),
        id=roles.id or only("--id", [name for name in named(ID, free) if _is_unique(sample, name)]),
        entity=roles.entity or tuple(named(_ENTITY, free)),
    )
    inferred = _inferred_flags(roles, complete)
    if inferred:
        notify(f"Inferred {' '.join(inferred)}")
    return complete


def find_column(sample: FileBlock, flag: str, name: str) -> str:
    """The file's own spelling of a column that a flag names."""
    if name in sample.columns:
        return name
    alike = [column for column in sample.columns if words(column) == words(name)]
    if len(alike) == 1:
        return alike[0]
    close = get_close_matches(name, sample.columns)
    hint = f"did you mean {listed(close)}?" if close else f"it has {listed(sample.columns)}"
    raise UserError(f"{flag}: {sample.file} has no column {quoted(name)}; {hint}")


def words(name: str) -> str:
    """
    >>> words("isFlaggedFraud"), words("TX_AMOUNT"), words("Numéro (ID)")
    ('is flagged fraud', 'tx amount', 'numero id')
    """
    letters = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", letters).casefold()))


def named(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, words(name)[:_MATCHED_LENGTH])]


def only(flag: str, candidates: list[str]) -> str | None:
    if len(candidates) > 1:
        raise UserError(f"The {flag[2:]} could be any of {listed(candidates)}; choose with {flag} COL")
    return candidates[0] if candidates else None


def holds_dates(sample: FileBlock, name: str) -> bool:
    return _mostly(sample, name, _DATE)


def _inferred_flags(given: Roles, complete: Roles) -> list[str]:
    """The flags that would have said what was inferred."""
    flags = []
    for role in ("id", "time", "label", "amount", "entity"):
        chosen = getattr(complete, role)
        if chosen and not getattr(given, role):
            for name in [chosen] if isinstance(chosen, str) else chosen:
                flags.append(f"--{role} {name if re.fullmatch(r'[A-Za-z0-9_.]+', name) else repr(name)}")
    return flags


def _spelled_as_in(sample: FileBlock, roles: Roles) -> Roles:
    def one(role: str) -> str | None:
        name = getattr(roles, role)
        return None if name is None else find_column(sample, f"--{role}", name)

    def many(role: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(find_column(sample, f"--{role}", name) for name in getattr(roles, role)))

    def entity(name: str) -> str:
        parts = [name] if name in sample.columns else name.split("+")
        return "+".join(find_column(sample, "--entity", part) for part in parts)

    roles = replace(
        roles,
        time=many("time"),
        entity=tuple(dict.fromkeys(map(entity, roles.entity))),
        ignore=many("ignore"),
        segment=many("segment"),
    )
    return replace(roles, label=one("label"), amount=one("amount"), id=one("id"))


def _time(sample: FileBlock, free: list[str]) -> tuple[str, ...]:
    by_name = named(TIME, free)
    dates = [name for name in free if not named(_OTHER_TIME, [name]) and holds_dates(sample, name)]
    clocks = [name for name in by_name if _mostly(sample, name, _CLOCK)]
    parts = [name for part in ("year", "month", "day") for name in named(_OURS + part, free)]
    if len(parts) == 3 and not dates:
        for part in () if clocks else ("hour", "minute", "second"):
            found = named(_OURS + part, free)
            if not found:
                break
            parts += found[:1]
        return (*parts, *clocks[:1])
    named_dates = [name for name in dates if name in by_name]
    chosen = only(
        "--time", named_dates or [name for name in by_name if name not in clocks] or dates or clocks
    )
    if chosen in dates and clocks and not _mostly(sample, chosen, _PAST_MIDNIGHT):
        return (chosen, only("--time", clocks) or "")
    return (chosen,) if chosen else ()


def _label(sample: FileBlock, free: list[str]) -> str | None:
    by_name = named(LABEL, free)
    two_valued = [
        name
        for name in named(f"{LABEL}|{_LABEL_LIKE}", free)
        if pc.count_distinct(sample.text(name)).as_py() <= 2
    ]
    # A chargeback date or a fraud type is empty on most rows, and is for the leak check to explain.
    likely = [name for name in two_valued if name in by_name or sample.filled(name).mean() > 0.5]
    return only(
        "--label", [*likely, *(name for name in named(".*fraud.*", by_name) if name not in likely)] or by_name
    )


def _amount(sample: FileBlock, free: list[str]) -> str | None:
    alike = [
        name for name in named(_AMOUNT_LIKE, free) if np.isfinite(parse_amounts(sample.text(name), ".")).any()
    ]
    return only("--amount", named(_AMOUNT, free) or alike)


def _is_unique(sample: FileBlock, name: str) -> bool:
    """Allows for the odd row that was exported twice."""
    return pc.count_distinct(sample.text(name)).as_py() >= 0.9 * len(sample) - 1


def _mostly(sample: FileBlock, name: str, pattern: str) -> bool:
    cells = spell_column(sample.column(name)[:_PROBED_CELLS]).to_pylist()
    return sum(1 for cell in cells if cell and re.search(pattern, cell)) > len(cells) / 2
