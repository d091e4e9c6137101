"""Columns that give the label away, such as a chargeback date or a fraud type.

Simple rules are fitted to each column on a sample of the earlier frauds and legitimate rows, and tried on a
sample of the later ones. The rare rule that does well there is then judged on all the later rows.
"""

import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_icll.errors import UserError
from stream_icll.files.rejects import quoted
from stream_icll.schema.history import Chunk

BAR = 0.98  # precision and recall; no honest column comes near it alone
SAMPLE_BAR = 0.9  # lower, so that the noise of a sample lets no leak through
HELD_OUT = 30  # frauds; on fewer, an honest column could be perfect by luck
SAMPLE = 3_000  # rows of each class, which put a rate within about 0.01

Rule = Callable[[pa.ChunkedArray], np.ndarray]


class _Rows(NamedTuple):
    """Some rows of the history, with masks of the frauds and of the later, held-out rows."""

    table: pa.Table
    fraud: np.ndarray
    held_out: np.ndarray


def check_leaks(
    chunks: Callable[[], Iterator[Chunk]], names: Sequence[str], rows: int, frauds: int, legitimate: int
) -> None:
    """Raise if one of the named columns gives the label away."""
    # Where only frauds are labelled, `legitimate` is 0 and all the other rows stand for those.
    totals = {True: frauds, False: legitimate or rows - frauds}
    spread = partial(_spread, totals=totals, with_unlabelled=not legitimate)
    if not names or min(totals.values()) <= HELD_OUT:
        return
    suspects = _suspects(list(spread(chunks(), SAMPLE)), names)
    if not suspects:
        return
    tallies = np.zeros((len(suspects), 3), np.int64)
    for table, fraud, held_out in spread(chunks(), rows):
        tallies += [_tally(rule(table[name])[held_out], fraud[held_out]) for name, rule in suspects]
    leaks = {}
    for (name, _), tally in zip(suspects, tallies, strict=True):
        scores = _precision_and_recall(tally)
        if min(scores) >= BAR:
            leaks[name] = scores
    if leaks:
        name, *others = leaks
        precision, recall = leaks[name]
        also = f" So does {', '.join(map(quoted, others))}." if others else ""
        raise UserError(
            f"Column {quoted(name)} gives the label away: alone it finds {recall:.0%} of held-out frauds "
            f"at {precision:.0%} precision.{also}\nLeave it out with --ignore {shlex.quote(name)} or, if it "
            f"is really known when a transaction is scored, pass --keep {shlex.quote(name)}"
        )


def _spread(
    chunks: Iterator[Chunk], most: int, *, totals: dict[bool, int], with_unlabelled: bool
) -> Iterator[_Rows]:
    """About `most` evenly spread rows of each class. `totals` counts each class's rows."""
    passed = dict.fromkeys(totals, 0)
    for chunk in chunks:
        is_clean = chunk.fraud != 1 if with_unlabelled else chunk.fraud == 0
        for label, total in totals.items():
            found = np.flatnonzero(chunk.fraud == 1 if label else is_clean)
            step = max(total // most, 1)
            picked = np.arange(-passed[label] % step, len(found), step)
            held_out = passed[label] + picked >= total - max(total // 2, HELD_OUT)
            yield _Rows(chunk.table.take(found[picked]), np.full(len(picked), label), held_out)
            passed[label] += len(found)


def _suspects(sample: list[_Rows], names: Sequence[str]) -> list[tuple[str, Rule]]:
    """The rules that, fitted to the sample's earlier rows, do well on its later ones."""
    table = pa.concat_tables([part.table for part in sample]).combine_chunks()
    fraud = np.concatenate([part.fraud for part in sample])
    held_out = np.concatenate([part.held_out for part in sample])
    earlier = table.filter(~held_out)
    later = table.filter(held_out)
    return [
        (name, rule)
        for name in names
        for rule in _rules(earlier[name], fraud[~held_out])
        if min(_precision_and_recall(_tally(rule(later[name]), fraud[held_out]))) >= SAMPLE_BAR
    ]


def _rules(column: pa.ChunkedArray, fraud: np.ndarray) -> Iterator[Rule]:
    yield lambda cells: cells.is_null().to_numpy()
    yield lambda cells: cells.is_valid().to_numpy()
    coded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    # Each class counts as much as the other, however few its rows.
    votes = np.bincount(coded.indices.to_numpy(), np.where(fraud, 1 / fraud.sum(), -1 / (~fraud).sum()))
    guilty = coded.dictionary.filter(votes > 0)
    innocent = coded.dictionary.filter(votes <= 0)
    yield lambda cells: pc.is_in(cells, guilty).to_numpy()
    yield lambda cells: ~pc.is_in(cells, innocent).to_numpy()
    if pa.types.is_floating(column.type):
        for sign in (1, -1):
            yield _threshold(sign, sign * column.to_numpy(), fraud)


def _threshold(sign: int, values: np.ndarray, fraud: np.ndarray) -> Rule:
    """Cut halfway between the lowest frauds, bar a stray 1%, and the legitimate row just under them."""
    frauds = np.sort(values[fraud])
    low = frauds[len(frauds) // 100]
    under = values[~fraud & (values < low)]
    cut = (low + under.max()) / 2 if len(under) else low
    return lambda cells: sign * cells.to_numpy() >= cut


def _tally(flagged: np.ndarray, fraud: np.ndarray) -> np.ndarray:
    return np.array([np.count_nonzero(flagged & fraud), np.count_nonzero(flagged), np.count_nonzero(fraud)])


def _precision_and_recall(tally: np.ndarray) -> tuple[float, float]:
    caught, flagged, frauds = tally
    return caught / max(flagged, 1), caught / max(frauds, 1)
