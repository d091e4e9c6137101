from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from stream_icll.cli.options import SETTINGS, Files, command, files_argument, json_option
from stream_icll.cli.output import check_outputs, notify, print_json, toml
from stream_icll.durations import exact_duration
from stream_icll.errors import UserError
from stream_icll.settings import FileSettings, Roles


def chosen(*groups: Any) -> dict[str, Any]:
    """The settings that differ from their defaults, as a config file spells them."""
    values = {k: v for group in groups for k, v in asdict(group).items() if v != SETTINGS[k].default}
    for name, value in values.items():
        if name == "label_delay":
            values[name] = "..".join(map(exact_duration, dict.fromkeys(value)))
        elif name in ("maturity", "retention"):
            values[name] = exact_duration(value)
        elif isinstance(value, Path) or (name == "time" and len(value) == 1):
            values[name] = str(value if isinstance(value, Path) else value[0])
    return values


def write_config(path: Path, title: str, values: dict[str, Any]) -> str:
    text = f"# {title}\n\n" + toml(values, {name: SETTINGS[name].metadata["help"] for name in values})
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
    from dataclasses import replace

    from stream_icll.files import open_history
    from stream_icll.offline.timeline import label_delay

    check_outputs([output], [*files, source.labels_file])
    if output.exists() and not force:
        raise UserError(f"{output} exists; add --force to replace it, or name another --output")
    with open_history(files, roles, source, notify=notify) as history:
        values = chosen(history.roles, replace(source, label_delay=label_delay(source, history.span, notify)))
    text = write_config(
        output, "Settings for stream-icll. Give this file to any command with --config.", values
    )
    if as_json:
        print_json(values)
    else:
        click.echo(text)
    notify(f"Wrote {output}; check it, then pass --config {output}")
