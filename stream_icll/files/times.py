"""What only the whole file can say about its times: their unit, and whether the day or the month is first."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np
import pyarrow.compute as pc

from stream_icll.errors import UserError
from stream_icll.files.blocks import FileBlock
from stream_icll.files.names import named
from stream_icll.files.rejects import Notify, quoted
from stream_icll.schema.numbers import parse_amounts
from stream_icll.schema.times import parse_times
from stream_icll.schema.zones import ambiguous_zone
from stream_icll.settings import Roles

EPOCH_FROM = 1e8  # 1973; smaller numbers count from the start of the file
_DAY_AND_MONTH = r"^(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.]\d\d(?:\d\d)?(?:[ T,]|$)"
_DIGITS_DAY = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_UNIT_NAMES = {"ms": r".*\b(ms|millis)", "h": r".*\bhours?", "d": r".*\bdays?"}


def settle_numbers(roles: Roles, sample: FileBlock, notify: Notify) -> tuple[Roles, bool]:
    """Give numeric times their unit. Also says whether the times are calendar dates."""
    if not roles.time:
        notify("No time column: rows are taken in file order, one second apart (name one with --time)")
        return roles, False
    _check_format(roles.time_format)
    name = roles.time[0]
    text = sample.text(name).drop_null()
    numbers = text.filter(pc.match_substring_regex(text, r"^-?\d+(\.\d*)?([eE][-+]?\d+)?$"))
    if len(roles.time) > 1 or roles.time_format or len(numbers) <= len(text) / 2:
        return roles, True
    if roles.time_unit:
        return roles, False
    for clock, pattern in (("$", "%Y%m%d"), (r"\d{6}$", "%Y%m%d%H%M%S")):
        if pc.all(pc.match_substring_regex(numbers, _DIGITS_DAY + clock)).as_py():
            notify(f"Inferred --time-format {pattern}")
            return replace(roles, time_format=pattern), True
    values = numbers.cast("float64").to_numpy()
    if np.median(values) >= EPOCH_FROM:
        return roles, True
    unit = next((unit for unit, pattern in _UNIT_NAMES.items() if named(pattern, [name])), "s")
    if unit == "s" and (
        could_be_serial(values) or named(r".*\b(step|tick|period|week|month|date)\b.*", [name])
    ):
        raise UserError(f"{quoted(name)} counts time in an unknown unit; pass --time-unit s, ms, h or d")
    notify(f"Assumed --time-unit {unit} for {quoted(name)}")
    return replace(roles, time_unit=unit), False  # type: ignore[arg-type]


def could_be_serial(numbers: np.ndarray) -> bool:
    """Whether they look like a spreadsheet's days since 1900."""
    return bool(len(numbers) and numbers.min() > 30_000 and numbers.max() < 60_000)


def settle_day_order(
    names: Sequence[str],
    sample: FileBlock,
    blocks: Callable[[], Iterator[FileBlock]],
    notify: Notify,
    otherwise: str | None = None,
) -> str | None:
    """The format of dates such as 2/3/2024, from the first ones that can be read in only one way."""
    if not any(pc.match_substring_regex(sample.text(name), _DAY_AND_MONTH).true_count for name in names):
        return otherwise
    proofs = _day_order_proofs(names, blocks())
    example, where = proofs.pop("either")
    if len(proofs) == 2:
        shown = {order: f"{quoted(cell)} ({where})" for order, (cell, where) in proofs.items()}
        day = shown["%d %m"]
        month = shown["%m %d"]
        raise UserError(f"The day comes first in {day} but the month in {month}; write all dates one way")
    if not proofs and otherwise:
        return otherwise
    if not proofs:
        raise UserError(
            f"{where}: {quoted(example)} could start with the day or the month, and no date settles it; "
            f"pass --time-format '{_format(example, '%d %m')}' or '{_format(example, '%m %d')}'"
        )
    order, (example, _) = proofs.popitem()
    notify(f"Inferred --time-format '{_format(example, order)}' from {quoted(example)}")
    return _format(example, order)


def _day_order_proofs(names: Sequence[str], blocks: Iterator[FileBlock]) -> dict[str, tuple[str, str]]:
    """The first date that proves each order, and where it is. Under "either" is the first date of all."""
    proofs: dict[str, tuple[str, str]] = {}
    for block in blocks:
        for name in names:
            text = block.text(name)
            parts = pc.extract_regex(text, _DAY_AND_MONTH).flatten()
            first, second = (part.cast("float64").to_numpy(zero_copy_only=False) for part in parts)
            fitting = {
                "%d %m": (first > 12) & (second <= 12),
                "%m %d": (second > 12) & (first <= 12),
                "either": first >= 0,
            }
            for order, rows in fitting.items():
                if rows.any():
                    row = int(rows.argmax())
                    proofs.setdefault(order, (text[row].as_py(), block.where(row)))
        if len(proofs) > 1:
            break
    return proofs


def read_times(block: FileBlock, names: Sequence[str], roles: Roles) -> np.ndarray:
    """Each row's time in seconds, or NaN if it has none that can be used."""
    seconds = parse_times([block.value(name) for name in names], roles)
    early = seconds < EPOCH_FROM
    if roles.time and not roles.time_unit and len(names) == 1 and early.any():
        # Among dates, a small number is a stray cell rather than a moment in 1970.
        seconds[early & np.isfinite(parse_amounts(block.text(names[0])))] = np.nan
    return seconds


def why_unreadable(block: FileBlock, names: Sequence[str], row: int, roles: Roles) -> str:
    cells = [block.text(name)[row].as_py() for name in names]
    if None in cells:
        return f"no time in {quoted(names[cells.index(None)])}"
    if zone := ambiguous_zone(" ".join(cells)):
        return f"{zone} in {quoted(names[0])} names several time zones; write its offset, such as +05:30"
    fix = (
        f"it does not fit '{roles.time_format}'" if roles.time_format else "give its form with --time-format"
    )
    return f"cannot read the time {quoted(' '.join(cells))} in {quoted(names[0])}; {fix}"


def _format(example: str, order: str) -> str:
    _, mark, _, _, year, *_ = re.split(r"(\D)", example)
    clock = ":".join(["%H", "%M", "%S"][: example.count(":") + 1]) if ":" in example else ""
    if example.upper().endswith(("AM", "PM")):
        clock = clock.replace("%H", "%I") + " %p"
    return f"{mark.join([*order.split(), '%Y' if len(year) == 4 else '%y'])} {clock}".strip()


def _check_format(pattern: str | None) -> None:
    if pattern is None:
        return
    try:
        day = datetime.strptime(datetime(2001, 2, 3).astimezone().strftime(pattern), pattern).day
    except (ValueError, re.error):
        day = 0
    if day != 3:
        raise UserError(
            f"--time-format {pattern!r} is not a strptime format of a date, such as '%d/%m/%Y %H:%M'"
        )
