"""The `init` command, and the writing of config files."""

import re
from dataclasses import Field, fields, replace
from pathlib import Path
from typing import Any

import click

from stream_icll.cli.options import SETTINGS, Files, command, files_argument, json_option
from stream_icll.cli.output import check_outputs, notify, print_json, toml
from stream_icll.durations import exact_duration
from stream_icll.errors import UserError
from stream_icll.settings import Duration, DurationRange, FileSettings, Roles, Settings, value_type


def chosen(*groups: Settings) -> dict[str, Any]:
    """The settings that differ from their defaults, as a config file spells them.

    >>> chosen(Roles(time=("paid_at",)), FileSettings(label_delay=(3_600.0, 86_400.0)))
    {'time': 'paid_at', 'label_delay': '1h..1d'}
    """
    values = {}
    for group in groups:
        for setting in fields(group):
            value = getattr(group, setting.name)
            if value != setting.default:
                values[setting.name] = _as_config_value(setting, value)
    return values


def _as_config_value(setting: Field, value: Any) -> Any:
    kind = value_type(setting)
    if kind == Duration:
        return exact_duration(value)
    if kind == DurationRange:
        shortest, longest = value
        if shortest == longest:
            return exact_duration(shortest)
        return f"{exact_duration(shortest)}..{exact_duration(longest)}"
    if kind is Path:
        return str(value)
    if setting.name == "time" and len(value) == 1:
        return value[0]
    return value


def write_config(
    path: Path, title: str, values: dict[str, Any], proposed: dict[str, Any] | None = None
) -> str:
    """Write these settings as TOML, each under its help, and the proposed ones as comments. Returns the text."""
    comments = {name: setting.metadata["help"] for name, setting in SETTINGS.items()}
    text = f"# {title}\n\n{toml(values, comments)}"
    if proposed:
        text += "\n" + re.sub(r"(?m)^(?=\w)", "# ", toml(proposed, comments))
    path.write_text(text, "utf-8")
    return text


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
    proposed = (
        {} if roles.segment or not history.segment_candidates else {"segment": history.segment_candidates}
    )
    text = write_config(output, title, values, proposed)
    if proposed:
        notify(f"These could be segments, if their values are no secret: {', '.join(proposed['segment'])}")
    if as_json:
        print_json(values)
    else:
        click.echo(text)
    notify(f"Wrote {output}; check it, then pass --config {output}")
