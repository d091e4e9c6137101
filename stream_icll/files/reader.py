"""From a user's files to a history in time order."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import pyarrow as pa
import xxhash
from tqdm import tqdm

from stream_icll.errors import UserError
from stream_icll.files.arrange import arrange
from stream_icll.files.blocks import FileBlock
from stream_icll.files.formats import Frame, Reading, Source
from stream_icll.files.labels import LabelTally, read_labels_file
from stream_icll.files.leaks import check_leaks
from stream_icll.files.loader import FIXED_COLUMNS, RowLoader
from stream_icll.files.rejects import Notify, Reject, Rejects, listed
from stream_icll.files.roles import (
    SAMPLE_ROWS,
    complete_roles,
    find_column,
    find_label_time,
    segment_candidates,
)
from stream_icll.files.spill import Spill, regroup
from stream_icll.files.survey import settle_all
from stream_icll.files.times import settle_day_order, settle_numbers
from stream_icll.schema.history import Chunk
from stream_icll.settings import FileSettings, Roles

CHUNK_ROWS = 65_536  # enough that the fixed cost of a chunk does not show
CHUNK_CELLS = 2_500_000  # 20 MB of floats, so a wide file gets shorter chunks


@dataclass
class FileHistory:
    """A `History` read from files, and what was counted on the way. It lasts as long as `open_history`."""

    sources: Sequence[Source]
    roles: Roles
    label_time: str | None  # the column, as given or inferred
    segment_candidates: list[str]
    columns: list[str]  # of each chunk's table
    rows: int
    frauds: int
    legitimate: int
    labels_cover: bool  # the rows without one were not looked at; otherwise they had nothing to report
    has_label_times: bool
    span: float  # seconds from the first transaction to the last
    dated: bool
    set_aside: list[Reject]
    _keep: Sequence[str]
    _spill: Spill

    @cached_property
    def digest(self) -> str:
        """A short hash of the files' bytes."""
        content = xxhash.xxh3_64()
        for source in self.sources:
            if isinstance(source, Frame):
                for chunk in self.chunks():
                    content.update(chunk.time.tobytes() + chunk.fraud.tobytes())
                continue
            with source.open("rb") as file:
                while piece := file.read(1 << 20):
                    content.update(piece)
        return content.hexdigest()[:8]

    @property
    def id_prefix(self) -> str:
        """Row numbers are ids only within one file. With this in front, they are anywhere."""
        return "" if self.roles.id else f"{self.digest}-"

    def chunks(self) -> Iterator[Chunk]:
        for table in self._spill:
            time, fraud, known, rows = (
                table[name].to_numpy().copy() for name in ("time", "fraud", "known", "row")
            )
            features = table.drop_columns(list(FIXED_COLUMNS)).rename_columns(self.columns)
            yield Chunk(table["id"].chunk(0), time, features, fraud, known, rows)

    def refuse_leaks(self) -> None:
        """Stop if one column gives the label away."""
        suspects = [name for name in self.columns if name not in self._keep]
        legitimate = self.legitimate if self.labels_cover else 0
        check_leaks(self.chunks, suspects, self.rows, self.frauds, legitimate)


@contextmanager
def open_history(
    sources: Sequence[Source],
    roles: Roles,
    settings: FileSettings,
    *,
    notify: Notify,
    labels: Frame | None = None,
) -> Iterator[FileHistory]:
    """Read the files once, into a private temporary directory that lasts as long as the context.

    `labels` stands in for a labels file.
    """
    with TemporaryDirectory(prefix="stream-icll-") as folder:
        try:
            history = _load(sources, labels or settings.labels_file, roles, settings, Path(folder), notify)
        except OSError as error:
            raise UserError(
                f"Cannot work in {gettempdir()} ({error}); point TMPDIR at a larger disk"
            ) from None
        yield history


def _load(
    sources: Sequence[Source],
    listed_labels: Source | None,
    roles: Roles,
    settings: FileSettings,
    folder: Path,
    notify: Notify,
) -> FileHistory:
    paths = [source.resolve() for source in sources if isinstance(source, Path)]
    if len(set(paths)) < len(paths):
        raise UserError("A file is named twice, which would double its transactions; name each once")
    reading = Reading(sources, settings.encoding, settings.sheet, roles.aliases)
    blocks = reading.blocks(notify)
    head = _head(blocks, sources)
    sample = head[-1].head(SAMPLE_ROWS)
    label_time = settings.label_time
    if not listed_labels:
        label_time = find_label_time(sample, label_time, roles, notify)
    keep = [find_column(sample, "--keep", name) for name in settings.keep]
    roles = complete_roles(roles, sample, filter(None, [label_time]), notify)
    roles, dated = settle_numbers(roles, sample, notify)
    if dated and not roles.time_format:
        names = [roles.time[0], *filter(None, [label_time])]
        roles = replace(roles, time_format=settle_day_order(names, sample, reading.blocks, notify))

    loader = RowLoader(roles, settings.decimal, label_time, notify, with_labels=not listed_labels)
    raw = Spill(folder / "raw", loader.read(_with_progress(chain(head, blocks))))
    loader.rejects.report(loader.kept, notify)
    settle_all(loader.surveys.values())

    set_aside = list(loader.rejects)
    labels = None
    if listed_labels:
        labels_reading = replace(reading, sources=[listed_labels], sheets=())
        labels = Spill(
            folder / "labels", read_labels_file(labels_reading, roles, settings, set_aside, notify)
        )
    tables: Iterator[pa.Table] = map(loader.finish, raw.drain())
    if not loader.in_order and not loader.has_updates:
        notify("Rows are not in time order, so they are sorted")
    if labels or loader.has_updates or not loader.in_order:
        tables = arrange(Spill(folder / "typed", tables), loader, labels, folder, notify, dated=dated)

    tally = LabelTally()
    chunk_rows = min(CHUNK_ROWS, CHUNK_CELLS // (len(loader.surveys) + 1))
    spill = Spill(folder / "history", map(tally.count, regroup(tables, chunk_rows)))
    tally.report(roles, notify)
    return FileHistory(
        sources=sources,
        roles=roles,
        label_time=label_time,
        segment_candidates=segment_candidates(sample, roles),
        columns=list(loader.surveys),
        rows=tally.rows,
        frauds=tally.frauds,
        legitimate=tally.legitimate,
        labels_cover=tally.covers_history(is_list=bool(listed_labels)),
        has_label_times=tally.timed > 0,
        span=float(loader.latest - loader.earliest),
        dated=dated,
        set_aside=set_aside,
        _keep=keep,
        _spill=spill,
    )


def _head(blocks: Iterator[FileBlock], sources: Sequence[Source]) -> list[FileBlock]:
    """The blocks up to the first that has rows."""
    head = []
    rejects = Rejects()
    for block in blocks:
        head.append(block)
        rejects.add(block.rejects)
        if len(block):
            numbers = [name for name in block.columns if re.fullmatch(r"[-$]?\d[-\d.,:/ TZ+]*", name)]
            if len(numbers) == len(block.columns) or not all(map(str.isdigit, numbers)):
                raise UserError(
                    f"{block.file} starts with {listed(block.columns, 4)}; add a header of column names"
                )
            return head
    rejects.report(0, lambda _: None)
    raise UserError(f"There are no transactions in {', '.join(map(str, sources))}")


def _with_progress(blocks: Iterator[FileBlock]) -> Iterator[FileBlock]:
    with tqdm(desc="Reading", unit=" rows", unit_scale=True, delay=2, leave=False, disable=None) as bar:
        for block in blocks:
            yield block
            bar.update(len(block))
