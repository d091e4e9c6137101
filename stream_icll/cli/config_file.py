"""Writing settings as a config file."""

import json
import re
from collections.abc import Mapping
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

from stream_icll.cli.options import SETTINGS
from stream_icll.durations import exact_duration
from stream_icll.settings import Duration, DurationRange, Settings, value_type


def chosen(*groups: Settings) -> dict[str, Any]:
    """The settings that differ from their defaults, as a config file spells them.

    >>> from stream_icll.settings import FileSettings, Roles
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
    text = f"# {title}\n\n{_toml(values)}"
    if proposed:
        text += "\n" + re.sub(r"(?m)^(?=\w)", "# ", _toml(proposed))
    path.write_text(text, "utf-8")
    return text


def _toml(values: Mapping[str, Any]) -> str:
    lines = []
    for name, value in values.items():
        # Texts, numbers, booleans and lists of them are spelt alike in JSON and TOML.
        literal = json.dumps(value, ensure_ascii=False)
        lines.append(f"# {SETTINGS[name].metadata['help']}\n{name} = {literal}\n")
    return "".join(lines)
