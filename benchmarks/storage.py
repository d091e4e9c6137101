"""What a transaction costs the state: bytes on disk, and time in a worker's turn. Arguments: the parts to run."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.parts import run_parts
from stream_icll.processor import Batch, Processor
from stream_icll.schema.labels import Labels
from stream_icll.service.pacing import SHARED_BATCH
from stream_icll.settings import StateSettings
from stream_icll.simulator import Simulator
from stream_icll.state.database import Database
from stream_icll.state.key_index import SLICES
from stream_icll.state.storage import open_storage
from tests import rig, streams

LABEL_LAG = 20_000  # transactions
FEEDS = {"chargebacks alone": True, "a label for each": False}


class Traffic:
    """Simulated payments with two entities and three categories, and the labels of earlier ones."""

    def __init__(self, processor: Processor, per_day: int, rows: int, *, only_fraud: bool) -> None:
        self._processor = processor
        self._only_fraud = only_fraud
        self._chunk = next(Simulator(days=1, per_day=per_day).chunks())
        self._ids = self._chunk.ids[:rows].to_pylist()
        table = self._chunk.table[:rows]
        columns = {name: table[name].combine_chunks() for name in table.column_names}
        self._transactions = processor.encoder.read(self._ids, self._chunk.time[:rows], columns)
        self._sent = 0

    def batches(self, rows: int, size: int) -> Iterator[Batch]:
        for start in range(self._sent, self._sent + rows, size):
            self._sent = start + size
            transactions = self._transactions[start : self._sent]
            due = np.arange(start - LABEL_LAG, self._sent - LABEL_LAG)
            due = due[(due >= 0) & ((self._chunk.fraud[due] == 1) | (not self._only_fraud))]
            known = np.full(len(due), transactions.time[0] - 1)
            labels = Labels.chargebacks(self._transactions.key[due], known, self._chunk.fraud[due])
            yield Batch(transactions, labels, self._ids[start : self._sent], cell=lambda row, column: None)

    def send(self, rows: int, size: int) -> None:
        for batch in self.batches(rows, size):
            self._processor.run(batch)


def stored_bytes(database: Database) -> int:
    return database.one("PRAGMA page_size") * (
        database.one("PRAGMA page_count") - database.one("PRAGMA freelist_count")
    )


def disk() -> None:
    """At a million transactions a day, on SQLite. It includes the journal, and no checkpoint."""
    for feed, only_fraud in FEEDS.items():
        with (
            tempfile.TemporaryDirectory() as folder,
            open_storage(StateSettings(state_dir=Path(folder))) as storage,
        ):
            traffic = Traffic(streams.recovered(storage), 1_000_000, 800_000, only_fraud=only_fraud)
            traffic.send(200_000, 4_000)
            for rows, size in [(100_000, 1_000), (5_000, 1)]:
                traffic.send(
                    min(SLICES * size, rows * 2), size
                )  # until the index holds as many keys back as it will
                before = stored_bytes(storage.database)
                traffic.send(rows, size)
                print(
                    f"{feed}, in steps of {size:,}: {(stored_bytes(storage.database) - before) / rows:.0f} bytes each"
                )


def turns() -> None:
    """On PostgreSQL, from getting the turn until the commit has returned."""
    rows = 200 * SHARED_BATCH
    with rig.postgres() as server:
        for feed, only_fraud in FEEDS.items():
            with open_storage(streams.shared_state(streams.new_database(server))) as storage:
                processor = streams.recovered(storage)
                traffic = Traffic(processor, 1_000_000, 3 * rows, only_fraud=only_fraud)
                traffic.send(2 * rows, SHARED_BATCH)
                began = _note_turns(storage.database)
                seconds = 0.0
                for batch in traffic.batches(rows, SHARED_BATCH):
                    processor.process(batch)
                    seconds += time.perf_counter() - began[-1]
                print(f"{feed}: {seconds / rows * 1e6:.1f} µs a transaction in turns")


def _note_turns(database: Database) -> list[float]:
    began = []
    wait_for_turn = database._wait_for_turn

    def noted() -> None:
        wait_for_turn()
        began.append(time.perf_counter())

    database._wait_for_turn = noted
    return began


if __name__ == "__main__":
    run_parts(disk, turns)
