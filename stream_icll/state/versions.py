"""What an operator can do to a model, whether or not a service is running on it."""

from stream_icll.errors import UserError
from stream_icll.schema.labels import Status
from stream_icll.state.blocks import Blocks
from stream_icll.state.checkpoints import Checkpoint, Damaged, earliest_by_version
from stream_icll.state.parking import Parking
from stream_icll.state.store import Store


def kept_versions(store: Store) -> list[Checkpoint]:
    with store.database.transaction():
        return earliest_by_version(store.checkpoints.kept())


def is_frozen(store: Store) -> bool:
    with store.database.transaction():
        return store.facts.read().frozen


def freeze(store: Store, frozen: bool) -> None:
    with store.database.transaction(), store.facts.amended() as record:
        record.frozen = frozen


def roll_back(store: Store, version: int) -> int:
    """Go back to a version, and withdraw every label received since. Returns how many."""
    versions = {checkpoint.version: checkpoint for checkpoint in kept_versions(store)}
    if version not in versions:
        raise UserError(
            f"Version {version} is not kept; those kept are {', '.join(map(str, versions)) or 'none'}"
        )
    target, db = versions[version], store.database
    try:
        store.checkpoints.read(target)
    except Damaged as damage:
        raise UserError(f"Version {version} is damaged ({damage}); pick an earlier one") from None
    with db.transaction(), store.facts.amended() as record:
        if target not in store.checkpoints.kept():
            raise UserError(f"Version {version} has just been dropped; pick another")
        blocks, last, withdrawn = Blocks(db, 0), store.journal.last(), Parking(db).withdraw(target.step)
        for step in range(last, target.step, -1):
            if not record.is_withdrawn(step):
                changes = store.journal.lesson(step).changes[::-1]
                changes = changes[changes.status != Status.MATURED]
                blocks.mark(changes, changes.previous, changes.previous_known)
                withdrawn += len(changes)
        store.checkpoints.drop(each for each in store.checkpoints.kept() if each.step > target.step)
        record.withdrawn.append((target.step, last))
    return withdrawn
