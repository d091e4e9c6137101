"""What an operator can do to a model, whether or not a service is running on it."""

from stream_icll.errors import UserError
from stream_icll.schema.labels import Status
from stream_icll.state.blocks import BlockTable
from stream_icll.state.checkpoints import Checkpoint, DamagedCheckpoint, earliest_by_version
from stream_icll.state.parked_labels import ParkedLabels
from stream_icll.state.storage import Storage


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
    with storage.database.transaction(), storage.metadata.amended() as metadata:
        listed = storage.checkpoints.listed()
        if target not in listed:
            raise UserError(f"Version {version} has just been dropped; pick another")
        withdrawn = ParkedLabels(storage.database).withdraw(target.step)
        last_step = storage.journal.last()
        for step in range(last_step, target.step, -1):
            if not metadata.is_withdrawn(step):
                withdrawn += _undo_labels(storage, step)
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


def _undo_labels(storage: Storage, step: int) -> int:
    """In the stored transactions, the last first. Returns how many."""
    changes = storage.journal.entry(step).labels.changes[::-1]
    changes = changes[changes.status != Status.MATURED]
    BlockTable(storage.database).set_outcomes(changes.transactions, changes.previous)
    return len(changes)
