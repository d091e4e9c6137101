"""From a user's files to a history in time order."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import pyarrow as pa
import xxhash
from tqdm import tqdm

from stream_icll.errors import UserError
from stream_icll.files.arrange import arrange
from stream_icll.files.blocks import Block
from stream_icll.files.formats import read_blocks
from stream_icll.files.intake import OWN, Intake
from stream_icll.files.labels import LabelTally, read_labels_file
from stream_icll.files.leaks import check_leaks
from stream_icll.files.numbers import settle_all
from stream_icll.files.rejects import Notify, Reject, Rejects, listed
from stream_icll.files.roles import complete_roles, find_column
from stream_icll.files.spill import Spill, regroup
from stream_icll.files.times import settle_day_order, settle_numbers
from stream_icll.schema.history import Chunk
from stream_icll.settings import FileSettings, Roles

CHUNK_ROWS = 65_536
CHUNK_CELLS = 2_500_000
SAMPLE_ROWS = 5_000


@dataclass
class FileHistory:
    """A `History` that has been read, checked and sorted into a temporary file."""

    paths: Sequence[Path]
    roles: Roles
    columns: list[str]  # of each chunk's table
    rows: int
    frauds: int
    legitimate: int
    span: float
    dated: bool
    set_aside: list[Reject]
    _keep: Sequence[str]
    _spill: Spill

    @cached_property
    def digest(self) -> str:
        content = xxhash.xxh3_64()
        for path in self.paths:
            with path.open("rb") as file:
                while piece := file.read(1 << 20):
                    content.update(piece)
        return content.hexdigest()[:8]

    @property
    def id_prefix(self) -> str:
        """Row numbers are ids only within one file. With this in front, they are anywhere."""
        return "" if self.roles.id else f"{self.digest}-"

    def chunks(self) -> Iterator[Chunk]:
        for table in self._spill:
            time, fraud, known = (table[name].to_numpy().copy() for name in ("time", "fraud", "known"))
            features = table.drop_columns(list(OWN)).rename_columns(self.columns)
            yield Chunk(table["id"].chunk(0), time, features, fraud, known)

    def leak(self) -> None:
        """Stop if one column gives the label away."""
        suspects = [name for name in self.columns if name not in self._keep]
        check_leaks(self.chunks, suspects, self.rows, self.frauds, self.legitimate)


@contextmanager
def open_history(
    paths: Sequence[Path], roles: Roles, settings: FileSettings, *, notify: Notify
) -> Iterator[FileHistory]:
    """Read the files once, into a private temporary directory that lasts as long as the context."""
    with TemporaryDirectory(prefix="stream-icll-") as folder:
        try:
            history = _load(paths, roles, settings, Path(folder), notify)
        except OSError as error:
            raise UserError(
                f"Cannot work in {gettempdir()} ({error}); point TMPDIR at a larger disk"
            ) from None
        yield history


def _load(
    paths: Sequence[Path], roles: Roles, settings: FileSettings, folder: Path, notify: Notify
) -> FileHistory:
    if len({path.resolve() for path in paths}) < len(paths):
        raise UserError("A file is named twice, which would double its transactions; name each once")
    blocks = read_blocks(paths, settings.encoding, notify)
    head = _head(blocks, paths)
    sample = head[-1].head(SAMPLE_ROWS)
    label_time = settings.label_time
    if label_time and not settings.labels_file:
        label_time = find_column(sample, "--label-time", label_time)
    keep = [find_column(sample, "--keep", name) for name in settings.keep]
    roles = complete_roles(roles, sample, filter(None, [label_time, *keep]), notify)
    roles, dated = settle_numbers(roles, sample, notify)
    if dated and not roles.time_format:
        again = partial(read_blocks, paths, settings.encoding, lambda _: None)
        names = [roles.time[0], *filter(None, [label_time])]
        roles = replace(roles, time_format=settle_day_order(names, sample, again, notify))

    intake = Intake(roles, label_time, settings, notify)
    raw = Spill(folder / "raw", intake.read(_with_progress(chain(head, blocks))))
    intake.rejects.report(intake.kept, notify)
    settle_all(intake.surveys.values())

    set_aside = list(intake.rejects)
    labels = None
    if path := settings.labels_file:
        labels = Spill(folder / "labels", read_labels_file(path, roles, settings, set_aside, notify))
    tables: Iterator[pa.Table] = map(intake.finish, raw.drain())
    if not intake.in_order:
        notify("Rows are not in time order, so they are sorted")
    if labels or not intake.in_order:
        tables = arrange(Spill(folder / "typed", tables), intake.runs, labels, folder, notify)

    tally = LabelTally()
    chunk_rows = min(CHUNK_ROWS, CHUNK_CELLS // (len(intake.surveys) + 1))
    spill = Spill(folder / "history", map(tally.count, regroup(tables, chunk_rows)))
    tally.report(roles, notify)
    return FileHistory(
        paths=paths,
        roles=roles,
        columns=list(intake.surveys),
        rows=intake.kept,
        frauds=tally.frauds,
        legitimate=tally.legitimate,
        span=float(intake.latest - intake.earliest),
        dated=dated,
        set_aside=set_aside,
        _keep=keep,
        _spill=spill,
    )


def _head(blocks: Iterator[Block], paths: Sequence[Path]) -> list[Block]:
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
    raise UserError(f"There are no transactions in {', '.join(map(str, paths))}")


def _with_progress(blocks: Iterator[Block]) -> Iterator[Block]:
    with tqdm(desc="Reading", unit=" rows", unit_scale=True, delay=2, leave=False, disable=None) as bar:
        for block in blocks:
            yield block
            bar.update(len(block))
