"""The `labels` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_icll.cli.options import command, json_option
from stream_icll.cli.output import notify, print_json
from stream_icll.durations import show_time
from stream_icll.settings import (
    ApiSettings,
    FileSettings,
    KafkaSettings,
    RemoteSettings,
    Roles,
    StateSettings,
)

if TYPE_CHECKING:
    from stream_icll.monitor.usual_day import UsualDay
    from stream_icll.offline.labels_file import LabelsFile

UNUSUAL = 3  # times a usual day's frauds; a Monday's file may hold a weekend's


@command(
    roles=Roles,
    source=FileSettings,
    kafka=KafkaSettings,
    remote=RemoteSettings,
    api=ApiSettings,
    state=StateSettings,
)
@click.argument("action", type=click.Choice(["send", "undo"]))
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--dry-run", is_flag=True, help="Say what would be sent, and how that compares with a usual day."
)
@json_option
def labels(
    action: str,
    file: Path,
    dry_run: bool,
    as_json: bool,
    roles: Roles,
    source: FileSettings,
    kafka: KafkaSettings,
    remote: RemoteSettings,
    api: ApiSettings,
    state: StateSettings,
) -> None:
    """Send a file of chargebacks or labels, or take one back.

    It goes to Kafka, or to --api-url. An undo needs the file as it was sent, and leaves all other labels standing.
    """
    import msgspec

    from stream_icll.kafka import client_for
    from stream_icll.offline.labels_file import LabelsFile, send_to_kafka
    from stream_icll.offline.sending import SLICE
    from stream_icll.web.api import MOST_MESSAGES
    from stream_icll.web.client import ApiClient

    service = ApiClient(remote.api_url, api.api_token) if remote.api_url else None
    content = LabelsFile.read(file, roles, source, notify)
    undo = action == "undo"
    usual = None
    if dry_run:
        usual = service.usual_day() if service else _stored_usual_day(state)
    elif service:
        for messages in content.messages(MOST_MESSAGES, undo=undo):
            service.send_labels(messages)
    else:
        send_to_kafka(content.messages(SLICE, undo=undo), client_for(kafka), kafka)

    summary = _summary(content)
    if as_json:
        return print_json(summary | {"sent": not dry_run, "usual_day": msgspec.to_builtins(usual)})
    would, did = ("Would take back", "Sent the undoing of") if undo else ("Would send", "Sent")
    dates = f", dated {summary['first']} to {summary['last']}" if summary["first"] is not None else ""
    click.echo(
        f"{would if dry_run else did} {summary['labels']:,} labels:"
        f" {summary['frauds']:,} fraud and {summary['legitimate']:,} legitimate{dates}"
    )
    if dry_run:
        is_connected = bool(service or state.state_dir or state.state_url)
        click.echo(_comparison(summary["frauds"], usual, is_connected))
    return None


def _summary(content: "LabelsFile") -> dict[str, Any]:
    times = content.known[content.known > float("-inf")]
    frauds = int((content.fraud == 1).sum())
    return {
        "file_id": content.file_id(),
        "labels": len(content.ids),
        "frauds": frauds,
        "legitimate": int((content.fraud == 0).sum()),
        "set_aside": content.set_aside,
        "first": show_time(times.min().item()) if len(times) else None,
        "last": show_time(times.max().item()) if len(times) else None,
    }


def _stored_usual_day(state: StateSettings) -> "UsualDay | None":
    """As of the newest checkpoint."""
    from stream_icll.monitor.monitor import Monitor
    from stream_icll.monitor.usual_day import usual_day
    from stream_icll.state.storage import open_existing

    if not (state.state_dir or state.state_url):
        return None
    with open_existing(state) as storage:
        with storage.database.transaction():
            listed = storage.checkpoints.listed()
        _, stored = storage.checkpoints.newest_whole(listed)
    return usual_day(Monitor.restore(stored["monitor"]).snapshot()) if stored else None


def _comparison(frauds: int, usual: "UsualDay | None", is_connected: bool) -> str:
    if not is_connected:
        return "To compare it with a usual day, give --api-url, --state-dir or --state-url"
    if usual is None:
        return "The service has had labels for less than a day, so there is no usual day to compare with"
    text = f"A usual day brings {usual.labels:,.0f} labels and {usual.frauds:,.1f} frauds"
    if usual.frauds:
        text += f"; this file has {frauds / usual.frauds:,.1f} times as many frauds"
    if frauds > UNUSUAL * usual.frauds + 10:
        text += ". That is unusual: check that it lists only frauds, or has a label column"
    return text
