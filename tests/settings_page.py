"""Prints docs/settings.md from the settings' declarations."""

from dataclasses import fields

import click

from stream_icll.cli import cli
from stream_icll.cli.options import option_for
from stream_icll.settings import GROUPS

INTRO = """# Settings

Each setting can be a flag (`--label-delay 7d`), an environment variable (`STREAM_ICLL_LABEL_DELAY=7d`) or a key in
the TOML file named by `--config` (`label_delay = "7d"`). A flag beats the environment, which beats the file. A name
that is no setting is an error. One file serves every command: each takes the groups that it needs.

A repeatable setting is a list in the file, and is separated by commas in the environment; `kafka_option` is
separated by new lines there, and may be a table in the file. Durations take `ms`, `s`, `m`, `h` or `d`. Keep
`hash_key`, `state_url` and Kafka passwords in the environment or the file: other users can see a command line.
A setting that would have no effect, such as `threshold` without `policy = "threshold"`, is refused.

In Python, each group is a class in `stream_icll.settings`, and durations are seconds. A value of the wrong type or
out of range raises a `ValueError` that names the setting. `hash_key`, `state_url`, `kafka_option` and
`schema_registry` are left out of a group's `repr`, and their values out of these errors.

`make docs` writes this page from `stream_icll/settings.py`.
"""


def page():
    lines = [INTRO]
    for group in GROUPS:
        users = ", ".join(
            f"`{name}`" for name, command in cli.commands.items() if group.title in command.sections
        )
        lines += [
            f"## {group.title}\n",
            f"For {users}.\n",
            "| setting | default | meaning |",
            "| --- | --- | --- |",
        ]
        for option in map(option_for, fields(group)):
            meaning = option.help
            if isinstance(option.type, click.Choice):
                choices = ", ".join(f"`{choice}`" for choice in option.type.choices)
                meaning += f" One of {choices}."
            default = "" if option.default in (None, ()) else f"`{str(option.default).lower()}`"
            lines.append(f"| `{option.name}` | {default} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(), end="")
