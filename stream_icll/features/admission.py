"""Which of the user's columns are features. Every column widens every stored row, so a stray one must not stay."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set

import numpy as np

from stream_icll.durations import DAY
from stream_icll.schema.encoder import MAX_COLUMNS

MAX_NAME_LENGTH = 256  # characters; a name is stored, and shown

# The first columns of the first rows are admitted at sight. Any other needs values enough to learn something from.
FIRST_COLUMNS = 64
FIRST_ROWS = 1_000
SIGHTINGS = 50
CODE_SIGHTINGS = 5  # of whole numbers, before a column of numbers counts as one of codes too

# A column is retired once it has been absent from so many rows, and for as long as it had been coming, up to a month.
ABSENT_ROWS = 10_000
LONGEST_ABSENCE = 30 * DAY


class Admission:
    """Counts the values of columns that are not features yet, and finds those that have stopped coming."""

    def __init__(self) -> None:
        self._sightings: Counter[tuple[str, str]] = Counter()
        self._newly_admitted: set[str] = set()  # since `stopped` last looked, so perhaps not sampled yet

    def admit(
        self,
        numbers: Mapping[str, np.ndarray],
        codes: Mapping[str, np.ndarray],
        listed_numbers: Set[str],
        listed_codes: Set[str],
        rows_before: int,
    ) -> tuple[list[str], list[str]]:
        """Those of a batch's columns that now count as categories, and as numbers."""
        if len(self._sightings) > 10 * MAX_COLUMNS:
            self._sightings.clear()
        names = {*numbers, *codes, *listed_numbers, *listed_codes}
        enough = 1 if len(names) <= FIRST_COLUMNS and rows_before < FIRST_ROWS else SIGHTINGS

        new_categories = []
        for name in _usable(codes.keys() - listed_codes):
            coded = codes[name] != 0
            numeric = ~np.isnan(numbers.get(name, np.nan))
            self._sightings["word", name] += int((coded & ~numeric).sum())
            # A column of quantities holds a round number now and then, and that makes it no column of codes.
            self._sightings["code", name] += int((coded & numeric).sum() - (numeric & ~coded).sum())
            has_codes = self._sightings["code", name] >= max(enough, CODE_SIGHTINGS)
            if has_codes or self._sightings["word", name] >= enough:
                new_categories.append(name)

        new_numbers = []
        for name in _usable(numbers.keys() - listed_numbers):
            self._sightings["number", name] += int(np.count_nonzero(~np.isnan(numbers[name])))
            if self._sightings["number", name] >= enough:
                new_numbers.append(name)
        self._newly_admitted.update(new_categories, new_numbers)
        return new_categories, new_numbers

    def stopped(
        self, names: Sequence[str], inputs: np.ndarray, time: np.ndarray, weight: np.ndarray, now: float
    ) -> set[str]:
        """The columns to retire, by a sample of rows that each stand for `weight`. Two inputs may have one name."""
        present: dict[str, np.ndarray] = {}
        for name, values in zip(names, inputs.T, strict=True):
            present[name] = present.get(name, False) | ~np.isnan(values)
        established = present.keys() - self._newly_admitted
        self._newly_admitted = set()
        return {name for name in established if _has_stopped(present[name], time, weight, now)}


def _usable(names: Set[str]) -> list[str]:
    return sorted(name for name in names if len(name) <= MAX_NAME_LENGTH)


def _has_stopped(present: np.ndarray, time: np.ndarray, weight: np.ndarray, now: float) -> bool:
    if not present.any():
        return bool(weight.sum() >= ABSENT_ROWS)
    first = time[present].min()
    last = time[present].max()
    return bool(weight[time > last].sum() >= ABSENT_ROWS and now - last >= min(last - first, LONGEST_ABSENCE))
