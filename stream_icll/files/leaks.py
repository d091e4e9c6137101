"""Columns that give the label away, such as a chargeback date or a fraud type.

Simple rules are fitted to each column on a sample of the earlier frauds and legitimate rows, and tried on a
sample of the later ones. The rare rule that does well there is then judged on all the later rows.
"""

import shlex
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_icll.errors import UserError
from stream_icll.files.rejects import quoted
from stream_icll.schema.history import Chunk

BAR = 0.98  # of precision and recall both, which no honest column reaches alone
SAMPLE_BAR = 0.9  # lower, so that chance in the sample hides no leak
HELD_OUT = 30  # rows of each class at least; fewer can be matched by luck
SAMPLE = 3_000  # rows of each class

Rule = Callable[[pa.ChunkedArray], np.ndarray]


def check_leaks(
    chunks: Callable[[], Iterator[Chunk]], names: Sequence[str], rows: int, frauds: int, legitimate: int
) -> None:
    # Where only frauds are labelled, the other rows stand for the legitimate ones.
    clean = 0 if legitimate else -1
    totals = {1: frauds, clean: legitimate or rows - frauds}
    if not names or min(totals.values()) <= HELD_OUT:
        return

    def rows_of(most: int) -> Iterator[tuple[pa.Table, np.ndarray, np.ndarray]]:
        """About `most` evenly spread rows of each class, with masks of the frauds and the held-out."""
        passed = dict.fromkeys(totals, 0)
        for chunk in chunks():
            for label, total in totals.items():
                found = np.flatnonzero(chunk.fraud == label)
                step = max(total // most, 1)
                picked = np.arange(-passed[label] % step, len(found), step)
                held = passed[label] + picked >= total - max(total // 2, HELD_OUT)
                yield chunk.table.take(found[picked]), np.full(len(picked), label == 1), held
                passed[label] += len(found)

    tables, *flags = zip(*rows_of(SAMPLE), strict=True)
    sample = pa.concat_tables(tables).combine_chunks()
    fraud, held = map(np.concatenate, flags)
    earlier = sample.filter(~held)
    later = sample.filter(held)
    suspects = [
        (name, rule)
        for name in names
        for rule in _rules(earlier[name], fraud[~held])
        if min(_precision_and_recall(_tally(rule(later[name]), fraud[held]))) >= SAMPLE_BAR
    ]
    if not suspects:
        return
    tallies = sum(
        np.array([_tally(rule(table[name])[held], fraud[held]) for name, rule in suspects])
        for table, fraud, held in rows_of(rows)
    )
    leaks = {
        name: scores
        for (name, _), tally in zip(suspects, np.asarray(tallies), strict=True)
        if min(scores := _precision_and_recall(tally)) >= BAR
    }
    if leaks:
        name, *others = leaks
        precision, recall = leaks[name]
        also = f" So does {', '.join(map(quoted, others))}." if others else ""
        raise UserError(
            f"Column {quoted(name)} gives the label away: alone it finds {recall:.0%} of held-out frauds "
            f"at {precision:.0%} precision.{also}\nLeave it out with --ignore {shlex.quote(name)} or, if it "
            f"is really known when a transaction is scored, pass --keep {shlex.quote(name)}"
        )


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
