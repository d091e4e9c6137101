"""The `replay` command."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict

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
    from stream_icll.producer import send_files

    sent = send_files(
        files, roles=roles, source=source, kafka=kafka, pace=pace, notify=notify, progress=_sending
    )
    if as_json:
        print_json(asdict(sent))
    else:
        click.echo(f"Sent {sent.transactions:,} transactions and {sent.labels:,} labels")


@contextmanager
def _sending(total: int) -> Iterator[Callable[[int], object]]:
    with progress("Sending", total) as bar:
        yield bar.update
