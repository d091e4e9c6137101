"""The `model` command."""

from datetime import UTC, datetime

import click

from stream_icll.cli.options import command, json_option
from stream_icll.cli.output import print_json, print_table
from stream_icll.durations import is_date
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
    from stream_icll.state.storage import open_existing

    result: dict[str, object] = {}
    with open_existing(state) as storage:
        if version is not None:
            result["labels_withdrawn"] = versions.roll_back(storage, version)
        elif action != "list":
            versions.freeze(storage, action == "freeze")
        frozen = versions.is_frozen(storage)
        kept = versions.kept_versions(storage)

    rows = [
        {
            "version": each.version,
            "written": _date(each.written),
            "stream_time": round(each.shown_time),
            "stream_date": _date(each.shown_time) if is_date(each.shown_time) else None,
            "transactions": each.transactions,
            "labels": each.labels,
            "frauds": each.frauds,
            "new_frauds": each.frauds - (earlier.frauds if earlier else 0),
        }
        for earlier, each in zip([None, *kept], kept, strict=False)
    ]
    if as_json:
        return print_json(result | {"frozen": frozen, "versions": rows})
    if version is not None:
        click.echo(f"Rolled back to version {version}, withdrawing {result['labels_withdrawn']:,} labels")
    if rows:
        hidden = "stream_time" if rows[-1]["stream_date"] else "stream_date"
        names = [name for name in rows[0] if name != hidden]
        print_table(
            [[name.replace("_", " ") for name in names], *([row[name] for name in names] for row in rows)]
        )
    return click.echo("Learning is frozen: labels wait until it is resumed" if frozen else "Learning is on")


def _date(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds")
