"""Tables kept on disk between passes, so that memory does not grow with the file."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa


class Spill:
    """Written once, read as often as needed. The tables need not share a schema."""

    def __init__(self, path: Path, tables: Iterable[pa.Table]) -> None:
        self.path = path
        self.count = 0
        with pa.OSFile(str(path), "wb") as file:
            for table in filter(len, tables):
                with pa.ipc.new_stream(file, table.schema) as writer:
                    writer.write_table(table)
                self.count += 1

    def __iter__(self) -> Iterator[pa.Table]:
        # Not memory-mapped: mapped pages would count against the process's memory.
        with pa.OSFile(str(self.path)) as file:
            for _ in range(self.count):
                yield pa.ipc.open_stream(file).read_all()

    def drain(self) -> Iterator[pa.Table]:
        """Read for the last time, and give the disk back."""
        yield from self
        self.path.unlink()

    def batches(self) -> pa.RecordBatchReader:
        batches = (batch for table in self for batch in table.to_batches())
        return pa.RecordBatchReader.from_batches(next(iter(self)).schema, batches)


def regroup(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """The same rows in contiguous tables of equal length, so that results do not depend on the format."""
    held: list[pa.Table] = []
    for table in tables:
        held.append(table)
        while sum(map(len, held)) >= rows:
            joined = pa.concat_tables(held)
            yield joined[:rows].combine_chunks()
            held = [joined[rows:]]
    if sum(map(len, held)):
        yield pa.concat_tables(held).combine_chunks()
