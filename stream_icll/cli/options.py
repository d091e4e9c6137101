"""Settings from flags, which override the environment, which overrides a TOML file."""

import os
import re
import tomllib
from collections.abc import Callable
from dataclasses import Field, fields
from difflib import get_close_matches
from functools import wraps
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import click

from stream_icll import settings
from stream_icll.durations import format_duration, parse_duration
from stream_icll.errors import UserError

PREFIX = "STREAM_ICLL_"
SETTINGS = {each.name: each for group in settings.GROUPS for each in fields(group)}
# Kubernetes sets these for a Service that is named after this program.
_NOT_OURS = re.compile(r"CONFIG|TEST_.*|(.*_)?(SERVICE_(HOST|PORT.*)|PORT(_\d+_.*)?)")


class _Duration(click.ParamType):
    name = "duration"

    def __init__(self, *, ranged: bool) -> None:
        self._ranged = ranged

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            ends = sorted(map(parse_duration, str(value).split("..", self._ranged)))
        except ValueError as error:
            self.fail(str(error), param, ctx)
        return (ends[0], ends[-1]) if self._ranged else ends[0]


class _Texts(click.types.StringParamType):
    """Column names may hold spaces, and a password may hold commas."""

    def __init__(self, separator: str) -> None:
        self.envvar_list_splitter = separator  # type: ignore[misc]


def option_for(setting: Field) -> click.Option:
    name, kind, default, about = setting.name, setting.type, setting.default, setting.metadata
    if get_origin(kind) in (Union, UnionType):
        (kind,) = set(get_args(kind)) - {NoneType}
    flag, multiple = f"--{name.replace('_', '-')}", get_origin(kind) is tuple
    if kind is bool:
        flag += f"/--no-{flag[2:]}" if default else ""
    if kind in (settings.Duration, settings.DurationRange):
        converter: Any = _Duration(ranged=kind == settings.DurationRange)
        default = format_duration(default) if isinstance(default, float) else None
    elif get_origin(kind) is Literal:
        converter = click.Choice(get_args(kind))
    elif kind in (int, float):
        converter = (click.IntRange if kind is int else click.FloatRange)(**about["bounds"])
    elif multiple:
        converter = _Texts("\n" if name == "kafka_option" else ",")
    else:
        converter = click.Path(path_type=Path) if kind is Path else kind
    return click.Option(
        [flag, name],
        type=converter,
        default=default,
        is_flag=kind is bool or None,
        multiple=multiple,
        envvar=PREFIX + name.upper(),
        metavar=about["metavar"],
        help=about["help"] + " Repeatable." * multiple,
        show_default=bool(default),
    )


def _unknown(name: str, where: str, spell: Callable[[str], str] = str) -> UserError:
    guess = "".join(f"; did you mean {spell(each)}?" for each in get_close_matches(name, SETTINGS, 1))
    return UserError(f"{spell(name)} in {where} is not a setting{guess}")


def _load_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    for name in (name.removeprefix(PREFIX) for name in os.environ if name.startswith(PREFIX)):
        if name.lower() not in SETTINGS and not _NOT_OURS.fullmatch(name):
            raise _unknown(name.lower(), "the environment", lambda each: PREFIX + each.upper())
    if path is None:
        return
    try:
        stored = tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise UserError(f"Cannot read {path} as TOML: {error}") from None
    context.default_map = defaults = {}
    for key, value in stored.items():
        if (name := key.replace("-", "_")) not in SETTINGS:
            raise _unknown(name, str(path))
        if name == "kafka_option" and isinstance(value, dict):
            value = [f"{option}={text}" for option, text in value.items()]
        multiple = get_origin(SETTINGS[name].type) is tuple
        values = value if isinstance(value, list) else [value]
        if any(isinstance(each, dict | list) for each in values) or (
            isinstance(value, list) and not multiple
        ):
            raise UserError(f"{key} in {path} takes {'a list of texts' if multiple else 'a single value'}")
        defaults[name] = list(map(str, values)) if multiple else str(value)


class Command(click.Command):
    """Its help lists the options by the group of settings that they belong to."""

    sections: dict[str, list[click.Parameter]]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        grouped = {param for params in self.sections.values() for param in params}
        own = [param for param in self.get_params(ctx) if param not in grouped]
        for title, params in ({"Options": own} | self.sections).items():
            with formatter.section(title):
                formatter.write_dl([record for param in params if (record := param.get_help_record(ctx))])


def command(**groups: type) -> Callable[[Callable[..., None]], Command]:
    """Make a command whose function gets each named group of settings as one object."""

    def decorate(function: Callable[..., None]) -> Command:
        @wraps(function)
        def call(**values: Any) -> None:
            try:
                made = {
                    name: group(**{f.name: values.pop(f.name) for f in fields(group)})
                    for name, group in groups.items()
                }
            except ValueError as error:
                raise UserError(str(error)) from None
            function(**made, **values)

        config = click.option(
            "--config",
            type=click.Path(path_type=Path),
            envvar=PREFIX + "CONFIG",
            callback=_load_config,
            is_eager=True,
            expose_value=False,
            help="TOML file of settings.",
        )
        made = click.command(cls=Command)(config(call))
        made.sections = {
            str(group.__doc__): list(map(option_for, fields(group))) for group in groups.values()
        }
        made.params += [param for params in made.sections.values() for param in params]
        return made

    return decorate


Files = tuple[Path, ...]
files_argument = click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
