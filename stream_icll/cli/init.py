"""The `init` command."""

from dataclasses import replace
from pathlib import Path

import click

from stream_icll.cli.config_file import chosen, write_config
from stream_icll.cli.options import Files, command, files_argument, json_option
from stream_icll.cli.output import check_outputs, notify, print_json
from stream_icll.errors import UserError
from stream_icll.settings import FileSettings, Roles


@command(roles=Roles, source=FileSettings)
@files_argument
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), default="stream-icll.toml", show_default=True
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@json_option
def init(files: Files, output: Path, force: bool, as_json: bool, roles: Roles, source: FileSettings) -> None:
    """Work out a file's column roles, and write them as a config."""
    from stream_icll.files import open_history
    from stream_icll.offline.timeline import label_delay

    check_outputs([output], [*files, source.labels_file])
    if output.exists() and not force:
        raise UserError(f"{output} exists; add --force to replace it, or name another --output")
    with open_history(files, roles, source, notify=notify) as history:
        delay = label_delay(source, history.span, notify)
        values = chosen(history.roles, replace(source, label_delay=delay, label_time=history.label_time))
    title = "Settings for stream-icll. Give this file to any command with --config."
    proposed = {}
    if history.segment_candidates and not roles.segment:
        proposed["segment"] = history.segment_candidates
    text = write_config(output, title, values, proposed)
    if proposed:
        notify(f"These could be segments, if their values are no secret: {', '.join(proposed['segment'])}")
    if as_json:
        print_json(values)
    else:
        click.echo(text)
    notify(f"Wrote {output}; check it, then pass --config {output}")
