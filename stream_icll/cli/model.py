from datetime import UTC, datetime

import click

from stream_icll.cli.options import command, json_option
from stream_icll.cli.output import print_json, print_table
from stream_icll.errors import UserError
from stream_icll.settings import StateSettings


@command(state=StateSettings)
@click.argument("action", type=click.Choice(["list", "rollback", "freeze", "resume"]), default="list")
@click.argument("version", type=int, required=False)
@json_option
def model(action: str, version: int | None, as_json: bool, state: StateSettings) -> None:
    """List versions, roll back to one, or freeze and resume learning.

    A running service follows within a second. A rollback withdraws every label received since that version.
    """
    state.require_one()
    if (action == "rollback") != (version is not None):
        raise UserError(
            "Give a version to rollback and to nothing else, as in: stream-icll model rollback 12"
        )

    from stream_icll.state import versions
    from stream_icll.state.storage import DATABASE, open_storage

    if state.state_dir and not (state.state_dir / DATABASE).exists():
        raise UserError(f"There is no state in {state.state_dir}; check --state-dir")
    result: dict[str, object] = {}
    with open_storage(state) as storage:
        if version is not None:
            result["labels_withdrawn"] = versions.roll_back(storage, version)
        elif action != "list":
            versions.freeze(storage, action == "freeze")
        frozen = versions.is_frozen(storage)
        kept = versions.kept_versions(storage)

    rows = [
        {
            "version": each.version,
            "written": datetime.fromtimestamp(each.written, UTC).isoformat(timespec="seconds"),
            "stream_time": round(each.time),
            "transactions": each.transactions,
        }
        for each in kept
    ]
    if as_json:
        return print_json(result | {"frozen": frozen, "versions": rows})
    if version is not None:
        click.echo(f"Rolled back to version {version}, withdrawing {result['labels_withdrawn']:,} labels")
    if rows:
        print_table([[name.replace("_", " ") for name in rows[0]], *(list(row.values()) for row in rows)])
    return click.echo("Learning is frozen: labels wait until it is resumed" if frozen else "Learning is on")
