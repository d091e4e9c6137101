"""Compiling the numeric loops before the first message is read.

A live service never waits for a refresh, so one that still had to be compiled would leave it scoring without a model.
"""

import logging
from dataclasses import replace
from threading import Event

import numpy as np

from stream_icll.engine.memory_store import MemoryTransactionStore
from stream_icll.engine.precedence import prevails
from stream_icll.icll.deep import DeepTrees
from stream_icll.processor import Batch, Processor
from stream_icll.schema.labels import Labels
from stream_icll.service.buffers import release_times
from stream_icll.settings import AlertSettings, ModelSettings
from stream_icll.simulator import ROLES, Simulator
from stream_icll.state import key_index
from stream_icll.state.manager import EphemeralState

log = logging.getLogger(__name__)

ROWS = 400
STEPS = 5


def compile_loops(settings: ModelSettings, stop: Event) -> None:
    """Run a few made-up payments through a detector that is thrown away. Compiled loops only take a moment to load."""
    log.info("Preparing the numeric loops; compiling them, as a first run must, takes about 15 seconds")
    settings = replace(settings, learner="trees", layer1_learner=None, histories=True)
    state = EphemeralState(ROLES, MemoryTransactionStore())
    processor = Processor(state, settings, AlertSettings(policy="threshold", threshold=0))
    processor.recover()

    chunk = next(Simulator(days=1, per_day=ROWS).chunks())
    columns = {name: chunk.table[name].combine_chunks() for name in chunk.table.column_names}
    ids = chunk.ids.to_pylist()
    transactions = processor.encoder.read(ids, chunk.time, columns)
    amount = transactions.amount
    labels = Labels.chargebacks(transactions.key, chunk.time, amount > np.quantile(amount, 0.7))
    for rows in np.array_split(np.arange(len(ids)), STEPS):
        if stop.is_set():
            return
        processor.run(Batch(transactions[rows], labels[rows], ids, cell=lambda row, column: None))
    DeepTrees.empty().margin(np.zeros((1, 1), np.float32))
    prevails(0, 0, True, 0, 0)
    release_times(chunk.time)
    key_index.compile_loops()


if __name__ == "__main__":
    compile_loops(ModelSettings(), Event())
