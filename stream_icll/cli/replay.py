"""The `replay` command."""

import click

from stream_icll.cli.options import Files, command, files_argument, json_option
from stream_icll.cli.output import notify, print_json, progress
from stream_icll.settings import FileSettings, KafkaSettings, ReplaySettings, Roles


@command(roles=Roles, source=FileSettings, kafka=KafkaSettings, pace=ReplaySettings)
@files_argument
@json_option
def replay(
    files: Files,
    as_json: bool,
    roles: Roles,
    source: FileSettings,
    kafka: KafkaSettings,
    pace: ReplaySettings,
) -> None:
    """Send a history to Kafka, its labels late."""
    from stream_icll.files import open_history
    from stream_icll.kafka import client_for
    from stream_icll.offline.replay import Replay
    from stream_icll.offline.timeline import Timeline, label_delay

    client = client_for(kafka)
    with (
        open_history(files, roles, source, notify=notify) as history,
        progress("Sending", history.rows) as bar,
    ):
        delay = label_delay(source, history.span, notify)
        timeline = Timeline(delay, source.only_fraud_labels, pace.seed)
        sending = Replay(history, timeline, roles, kafka, history.id_prefix, pace.speed)
        for count in sending.run(client):
            bar.update(count)
    if as_json:
        print_json(
            {"transactions": history.rows, "labels": sending.labels_sent, "set_aside": len(history.set_aside)}
        )
    else:
        click.echo(f"Sent {history.rows:,} transactions and {sending.labels_sent:,} labels")
