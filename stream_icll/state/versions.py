"""What an operator can do to a model, whether or not a service is running on it."""

import time

import numpy as np

from stream_icll.errors import UserError
from stream_icll.state.blocks import BlockTable
from stream_icll.state.checkpoints import Checkpoint, DamagedCheckpoint, earliest_by_version
from stream_icll.state.label_log import LabelLog
from stream_icll.state.parked_labels import LabelsInUse, ParkedLabels
from stream_icll.state.reviews import ReviewQueue
from stream_icll.state.storage import Storage

RETRY_AFTER = 0.02  # seconds, in which a worker finishes its step


def kept_versions(storage: Storage) -> list[Checkpoint]:
    with storage.database.transaction():
        return earliest_by_version(storage.checkpoints.listed())


def is_frozen(storage: Storage) -> bool:
    with storage.database.transaction():
        return storage.metadata.read().frozen


def freeze(storage: Storage, frozen: bool) -> None:
    with storage.database.transaction(), storage.metadata.amended() as metadata:
        metadata.frozen = frozen


def roll_back(storage: Storage, version: int) -> int:
    """Go back to a version, and withdraw every label received since. Returns how many."""
    target = _whole_checkpoint(storage, version)
    while True:
        try:
            return _roll_back_to(storage, target)
        except LabelsInUse:
            time.sleep(RETRY_AFTER)


def _roll_back_to(storage: Storage, target: Checkpoint) -> int:
    with storage.database.transaction(), storage.metadata.amended() as metadata:
        listed = storage.checkpoints.listed()
        if target not in listed:
            raise UserError(f"Version {target.version} has just been dropped; pick another")
        withdrawn = ParkedLabels(storage.database).withdraw(target.step)
        LabelLog(storage.database).withdraw(target.step)
        last_step = storage.journal.last()
        for step in range(last_step, target.step, -1):
            if not metadata.is_withdrawn(step):
                withdrawn += _undo_labels(storage, step, target.step)
        storage.checkpoints.drop(each for each in listed if each.step > target.step)
        metadata.withdrawn.append((target.step, last_step))
    return withdrawn


def _whole_checkpoint(storage: Storage, version: int) -> Checkpoint:
    versions = {checkpoint.version: checkpoint for checkpoint in kept_versions(storage)}
    if version not in versions:
        kept = ", ".join(map(str, versions)) or "none"
        raise UserError(f"Version {version} is not kept; those kept are {kept}")
    try:
        storage.checkpoints.read(versions[version])
    except DamagedCheckpoint as damage:
        raise UserError(f"Version {version} is damaged ({damage}); pick an earlier one") from None
    return versions[version]


def _undo_labels(storage: Storage, step: int, last_good_step: int) -> int:
    """In the stored transactions, the last first. Returns how many are withdrawn for good."""
    entry, undo = storage.journal.undoable(step)
    changes = entry.labels.changes[::-1]
    changes = changes[~changes.is_by_silence]
    blocks = BlockTable(storage.database)
    blocks.set_outcomes(changes.transactions.row_id, changes.previous, changes.transactions.outcomes)
    ReviewQueue(storage.database).follow(changes.transactions, changes.previous.status)
    blocks.set_outcomes(undo.redated.row_id, undo.redated.outcomes, undo.redated.outcomes)

    # These had only waited for their time, so they wait again.
    received_before = undo.unparked[undo.unparked.after_step < last_good_step]
    ParkedLabels(storage.database).insert(received_before, unmatched=False)
    return int(np.count_nonzero(~np.isin(changes.transactions.key, received_before.labels.key)))
