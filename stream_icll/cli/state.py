"""The `backup`, `restore` and `forget` commands."""

from pathlib import Path

import click

from stream_icll.cli.options import command, json_option
from stream_icll.cli.output import notify, print_json
from stream_icll.errors import UserError
from stream_icll.settings import StateSettings

directory_argument = click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))


@command(state=StateSettings)
@directory_argument
def backup(directory: Path, state: StateSettings) -> None:
    """Copy a state into a new directory, also beside a running service.

    The hash key is left out, and a restore needs it: keep it somewhere else.
    """
    from stream_icll.state.backup import copy_state
    from stream_icll.state.filling import open_to_fill
    from stream_icll.state.hash_key import STILL_STORED, agree_key
    from stream_icll.state.storage import KEY_FILE, open_existing

    if state.state_dir and directory.resolve() == state.state_dir.resolve():
        raise UserError(f"{directory} is the state itself; name a new directory")
    with open_existing(state) as source:
        with source.database.transaction():
            is_key_stored = bool(source.metadata.read().key)
        if is_key_stored and not (state.state_dir or state.hash_key):
            raise UserError(STILL_STORED)
        if is_key_stored:
            agree_key(source, state.hash_key)
        with open_to_fill(StateSettings(state_dir=directory), "backup") as target:
            copy_state(source, target)
    has_key_file = state.state_dir and (state.state_dir / KEY_FILE).exists()
    key = state.state_dir / KEY_FILE if state.state_dir and has_key_file else "STREAM_ICLL_HASH_KEY"
    click.echo(f"Backed up to {directory}")
    notify(f"It is of no use without the hash key, which is not in it. Keep {key} somewhere else")


@command(state=StateSettings)
@directory_argument
def restore(directory: Path, state: StateSettings) -> None:
    """Copy a backup into an empty state. A service then goes on from the backup's offsets."""
    from stream_icll.state.backup import copy_state
    from stream_icll.state.filling import open_to_fill
    from stream_icll.state.hash_key import agree_key
    from stream_icll.state.storage import open_existing

    with (
        open_existing(StateSettings(state_dir=directory)) as source,
        open_to_fill(state, "restore") as target,
    ):
        # Before the copy, so that a missing or wrong key is reported at once.
        with source.database.transaction():
            key_check = source.metadata.read().key_check
        with target.database.transaction(), target.metadata.amended() as metadata:
            metadata.key_check = key_check
        if key_check:
            agree_key(target, state.hash_key)
        copy_state(source, target)
    click.echo(f"Restored from {directory}")


@command(state=StateSettings)
@click.option(
    "--entity",
    "subjects",
    multiple=True,
    required=True,
    metavar="COL=VALUE",
    help="What to erase. Repeatable.",
)
@json_option
def forget(subjects: tuple[str, ...], as_json: bool, state: StateSettings) -> None:
    """Erase an entity's history, and its link to the stored transactions.

    It works beside a running service, and is done when it returns. Backups are not touched.
    """
    from stream_icll.state.storage import open_existing
    from stream_icll.state.subjects import erasure_of

    with open_existing(state) as storage:
        erasure = erasure_of(storage, subjects, state.hash_key)
        erasure.run()
    if as_json:
        print_json({"transactions": erasure.transactions, "history": erasure.had_history})
    elif erasure.transactions or erasure.had_history:
        click.echo(f"Erased its history, and its link to {erasure.transactions:,} transactions")
    else:
        click.echo(
            "Nothing was stored of it. If that is unexpected, check that it is written as in the messages"
        )
