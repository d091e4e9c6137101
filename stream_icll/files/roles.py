"""Which column plays which role: the flags first, then what names and values suggest."""

import re
from collections.abc import Iterable
from dataclasses import replace
from difflib import get_close_matches

import numpy as np
import pyarrow.compute as pc

from stream_icll.errors import UserError
from stream_icll.files import names
from stream_icll.files.blocks import FileBlock
from stream_icll.files.names import named, words
from stream_icll.files.rejects import Notify, listed, quoted
from stream_icll.schema.cells import spell_column
from stream_icll.schema.numbers import parse_amounts
from stream_icll.schema.outcomes import parse_labels
from stream_icll.settings import Roles, ignored_prefix

SAMPLE_ROWS = 5_000  # enough to infer the roles from, and quick
_PROBED_CELLS = 200  # enough to tell what most of a column looks like
# Fewer values than this make a category, such as a card's brand. It takes many more rows to tell.
FEWEST_ENTITIES = 10
ROWS_TO_TELL = 200
MOST_SEGMENT_VALUES = 60
DOMINANT = 0.9  # share of the rows in which an amount is no smaller than any other

_DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d(\d\d)?)([ T,]|$)"
)
_CLOCK = r"^\d\d?:\d\d"
_PAST_MIDNIGHT = r"[ T](0?[1-9]|[12]\d|00?:(0[1-9]|[1-5]))"


def complete_roles(given: Roles, sample: FileBlock, reserved: Iterable[str], notify: Notify) -> Roles:
    """Fill in the roles that the flags left out. `reserved` columns have a role of their own already."""
    roles = _spelled_as_in(sample, given)
    flagged = [*roles.time, roles.label, roles.amount, roles.currency, roles.id]
    for name in filter(None, flagged):
        if flagged.count(name) > 1 or name in roles.ignore or (name in roles.entity and name != roles.id):
            raise UserError(f"Column {quoted(name)} is given two roles; keep one of its flags")
    taken = {*flagged, *roles.entity, *reserved}
    free = [name for name in sample.columns if name not in taken and not roles.ignores(name)]
    time = roles.time or _time(sample, free)
    free = [name for name in free if name not in time]
    label = roles.label or _label(sample, free)
    free = [name for name in free if name != label]
    amount = roles.amount or _amount(sample, free)
    complete = replace(
        roles,
        time=time,
        label=label,
        amount=amount,
        currency=roles.currency or (only("--currency", named(names.CURRENCY, free)) if amount else None),
        id=roles.id or only("--id", [name for name in named(names.ID, free) if _is_unique(sample, name)]),
        entity=roles.entity or _entities(sample, free),
    )
    inferred = _inferred_flags(roles, complete)
    if inferred:
        notify(f"Inferred {' '.join(inferred)}")
    if not complete.entity and len(sample) >= ROWS_TO_TELL:
        notify(_without_entity(sample, [name for name in free if name not in (amount, complete.id)]))
    return complete


def find_label_time(sample: FileBlock, given: str | None, roles: Roles, notify: Notify) -> str | None:
    if given:
        return find_column(sample, "--label-time", given)
    free = [name for name in sample.columns if name not in roles.time and not roles.ignores(name)]
    found = only(
        "--label-time", [name for name in named(names.LABEL_TIME, free) if sample.filled(name).any()]
    )
    if found:
        notify(f"Inferred --label-time {_as_argument(found)}")
    return found


def segment_candidates(sample: FileBlock, roles: Roles) -> list[str]:
    """Columns of a few words, each of which many rows share."""
    taken = {*roles.time, roles.id, roles.label, roles.amount, *roles.entity_columns}
    return [
        name
        for name in sample.columns
        if name not in taken
        and not roles.ignores(name)
        and not named(names.ENTITY + "|.*name", [name])
        and 2 <= _distinct(sample, name) <= min(MOST_SEGMENT_VALUES, sample.filled(name).sum() / 10)
        and _mostly(sample, name, r"^\D")
    ]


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


def only(flag: str, candidates: list[str]) -> str | None:
    if len(candidates) > 1:
        raise UserError(
            f"The {flag[2:].replace('-', ' ')} could be any of {listed(candidates)}; choose with {flag} COL"
        )
    return candidates[0] if candidates else None


def holds_dates(sample: FileBlock, name: str) -> bool:
    return _mostly(sample, name, _DATE)


def _inferred_flags(given: Roles, complete: Roles) -> list[str]:
    """The flags that would have said what was inferred."""
    flags = []
    for role in ("id", "time", "label", "amount", "currency", "entity"):
        chosen = getattr(complete, role)
        if chosen and not getattr(given, role):
            for name in [chosen] if isinstance(chosen, str) else chosen:
                flags.append(f"--{role} {_as_argument(name)}")
    return flags


def _as_argument(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_.]+", name) else repr(name)


def _spelled_as_in(sample: FileBlock, roles: Roles) -> Roles:
    def one(role: str) -> str | None:
        name = getattr(roles, role)
        return None if name is None else find_column(sample, f"--{role}", name)

    def many(role: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(find_column(sample, f"--{role}", name) for name in getattr(roles, role)))

    def entity(name: str) -> str:
        parts = [name] if name in sample.columns else name.split("+")
        return "+".join(find_column(sample, "--entity", part) for part in parts)

    def ignored(name: str) -> str:
        is_prefix = any(column.startswith(ignored_prefix(name)) for column in sample.columns)
        return name if is_prefix else find_column(sample, "--ignore", name)

    roles = replace(
        roles,
        time=many("time"),
        entity=tuple(dict.fromkeys(map(entity, roles.entity))),
        ignore=tuple(dict.fromkeys(map(ignored, roles.ignore))),
        segment=many("segment"),
    )
    return replace(roles, label=one("label"), amount=one("amount"), currency=one("currency"), id=one("id"))


def _time(sample: FileBlock, free: list[str]) -> tuple[str, ...]:
    by_name = named(names.TIME, free)
    dates = [name for name in free if not named(names.OTHER_TIME, [name]) and holds_dates(sample, name)]
    clocks = [name for name in by_name if _mostly(sample, name, _CLOCK)]
    parts = [name for part in ("year", "month", "day") for name in named(names.OURS + part, free)]
    if len(parts) == 3 and not dates:
        for part in () if clocks else ("hour", "minute", "second"):
            found = named(names.OURS + part, free)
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
    """It has two values, or three with one for unknown."""
    by_name = named(names.LABEL, free)
    few_valued = [
        name
        for name in named(f"{names.LABEL}|{names.LABEL_LIKE}", free)
        if _distinct(sample, name) <= (3 if name in by_name else 2)
    ]
    # A chargeback date or a fraud type is empty on most rows, and is for the leak check to explain.
    likely = [name for name in few_valued if name in by_name or sample.filled(name).mean() > 0.5]
    # One that is plainly called so is the label even with stray values, which are then reported.
    likely += [name for name in named(".*fraud.*", by_name) if name not in likely]
    return only("--label", likely or [name for name in by_name if _is_mostly_labels(sample, name)])


def _is_mostly_labels(sample: FileBlock, name: str) -> bool:
    return bool((parse_labels(sample.text(name), None) >= 0).mean() > 0.5)


def _amount(sample: FileBlock, free: list[str]) -> str | None:
    """Of a total and its parts, such as a fee and the shipping, it is the total."""
    if by_name := named(names.AMOUNT, free):
        return only("--amount", by_name)
    sizes = {name: np.abs(parse_amounts(sample.text(name), ".")) for name in named(names.AMOUNT_LIKE, free)}
    sizes = {name: np.nan_to_num(size) for name, size in sizes.items() if np.isfinite(size).any()}
    largest = [
        name
        for name, size in sizes.items()
        if all((size >= other).mean() >= DOMINANT for other in sizes.values())
    ]
    return only("--amount", largest or list(sizes))


def _entities(sample: FileBlock, free: list[str]) -> tuple[str, ...]:
    """Each repeats, and has many values. Of two for the same thing, the id beats the name."""
    found = [name for name in named(names.ENTITY, free) if _could_be_entity(sample, name)]
    keyed = {_kind(name) for name in named(names.KEYED, found)}
    return tuple(name for name in found if not (named(".* name", [name]) and _kind(name) in keyed))


def _kind(name: str) -> str | None:
    match = re.match(names.ENTITY, words(name))
    return match and match["kind"]


def _could_be_entity(sample: FileBlock, name: str) -> bool:
    filled = int(sample.filled(name).sum())
    values = _distinct(sample, name)
    if len(sample) < ROWS_TO_TELL:
        return True
    # Among millions of cards, none need come twice in the first rows of a long file.
    return values >= FEWEST_ENTITIES and (values < filled or len(sample) >= SAMPLE_ROWS)


def _without_entity(sample: FileBlock, free: list[str]) -> str:
    repeating = [
        name
        for name in free
        if 2 * FEWEST_ENTITIES <= _distinct(sample, name) < 0.9 * sample.filled(name).sum()
        and not _mostly(sample, name, rf"^-?\d*[.,]\d*[1-9]|{_DATE}|{_CLOCK}")
    ]
    repeating.sort(key=lambda name: -_distinct(sample, name))
    advice = (
        f"these columns repeat as one would: {listed(repeating, 6)}" if repeating else "export one if you can"
    )
    return (
        "No card, customer or merchant was found, which usually costs most of the precision."
        f" Name one with --entity COL; {advice}"
    )


def _distinct(sample: FileBlock, name: str) -> int:
    return pc.count_distinct(sample.text(name)).as_py()


def _is_unique(sample: FileBlock, name: str) -> bool:
    """Allows for the odd row that was exported twice, and for updates."""
    new = len(sample) if sample.updated_at is None else int(np.isnan(sample.updated_at).sum())
    return _distinct(sample, name) >= 0.9 * new - 1


def _mostly(sample: FileBlock, name: str, pattern: str) -> bool:
    cells = spell_column(sample.column(name)[:_PROBED_CELLS]).to_pylist()
    return sum(1 for cell in cells if cell and re.search(pattern, cell)) > len(cells) / 2
