"""Settings from flags, which override the environment, which overrides a TOML file."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import Field, fields
from difflib import get_close_matches
from functools import wraps
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import click
from click.core import ParameterSource

from stream_icll.durations import format_duration, parse_duration
from stream_icll.errors import UserError
from stream_icll.settings import GROUPS, Duration, DurationRange, Settings, value_type

S = TypeVar("S", bound=Settings)

PREFIX = "STREAM_ICLL_"
CONFIG = "stream_icll.config"  # keys of a context's `meta`
ARGUMENTS = "stream_icll.arguments"
SETTINGS = {each.name: each for group in GROUPS for each in fields(group)}
# Variables with the prefix that are no settings: --config's, the tests', and those that Kubernetes sets for a Service
# that is named after this program.
_OTHER_VARIABLES = re.compile(r"CONFIG|TEST_.*|(.*_)?(SERVICE_(HOST|PORT.*)|PORT(_\d+_.*)?)")
# From the lightest to the one that overrides all others.
_SOURCES = [
    ParameterSource.DEFAULT,
    ParameterSource.DEFAULT_MAP,
    ParameterSource.ENVIRONMENT,
    ParameterSource.COMMANDLINE,
]


class _DurationType(click.ParamType):
    """A duration such as 7d, as seconds."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return parse_duration(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)


class _DurationRangeType(click.ParamType):
    """A range such as 1d..7d, or a single duration, as its shortest and longest seconds."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        ends = [_DurationType().convert(end, param, ctx) for end in str(value).split("..", maxsplit=1)]
        return min(ends), max(ends)


class _RepeatableType(click.types.StringParamType):
    """Text whose repeats in an environment variable are split at `separator`, where click would split at spaces."""

    def __init__(self, separator: str) -> None:
        self.envvar_list_splitter = separator  # type: ignore[misc]


def option_for(setting: Field) -> click.Option:
    """The command line's option for a declared setting."""
    kind = value_type(setting)
    default = setting.default
    if kind == Duration and isinstance(default, float):
        default = format_duration(default)

    dashed = setting.name.replace("_", "-")
    flag = f"--{dashed}/--no-{dashed}" if default is True else f"--{dashed}"
    help_text = setting.metadata["help"]
    if _is_repeatable(setting):
        help_text += " Repeatable."
    return click.Option(
        [flag, setting.name],
        type=_click_type(setting),
        default=default,
        is_flag=True if kind is bool else None,
        multiple=_is_repeatable(setting),
        envvar=_variable_name(setting.name),
        metavar=setting.metadata["metavar"],
        help=help_text,
        show_default=bool(default),
    )


def _click_type(setting: Field) -> Any:
    kind = value_type(setting)
    if kind == Duration:
        return _DurationType()
    if kind == DurationRange:
        return _DurationRangeType()
    if get_origin(kind) is Literal:
        return click.Choice(get_args(kind))
    if kind is int:
        return click.IntRange(**setting.metadata["bounds"])
    if kind is float:
        return click.FloatRange(**setting.metadata["bounds"])
    if kind is Path:
        return click.Path(path_type=Path)
    if _is_repeatable(setting):
        # Column names may hold spaces, and a password may hold commas.
        return _RepeatableType("\n" if setting.name == "kafka_option" else ",")
    return kind


def _is_repeatable(setting: Field) -> bool:
    return get_origin(setting.type) is tuple


def _variable_name(setting_name: str) -> str:
    return PREFIX + setting_name.upper()


def _unknown_setting(name: str, where: str, spell: Callable[[str], str] = str) -> UserError:
    """`spell` writes a setting's name as it is written in that place."""
    message = f"{spell(name)} in {where} is not a setting"
    if guesses := get_close_matches(name, SETTINGS, n=1):
        message += f"; did you mean {spell(guesses[0])}?"
    return UserError(message)


def _check_environment() -> None:
    """Refuse a misspelt variable, which would otherwise be ignored without a word."""
    names = [variable.removeprefix(PREFIX) for variable in os.environ if variable.startswith(PREFIX)]
    for name in names:
        if name.lower() not in SETTINGS and not _OTHER_VARIABLES.fullmatch(name):
            raise _unknown_setting(name.lower(), "the environment", _variable_name)


def _read_config(path: Path) -> dict[str, str | list[str]]:
    """The file's settings as text, so that click converts and checks them as it does flags."""
    try:
        stored = tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise UserError(f"Cannot read {path} as TOML: {error}") from None
    return _as_texts(stored, str(path))


def _as_texts(stored: Mapping[str, Any], where: str) -> dict[str, str | list[str]]:
    texts: dict[str, str | list[str]] = {}
    for key, value in stored.items():
        name = key.replace("-", "_")
        if name not in SETTINGS:
            raise _unknown_setting(name, where)
        if name == "kafka_option" and isinstance(value, dict):
            value = [f"{option}={text}" for option, text in value.items()]
        if _is_repeatable(SETTINGS[name]):
            items = value if isinstance(value, list | tuple) else [value]
            if any(isinstance(item, dict | list) for item in items):
                raise UserError(f"{key} in {where} takes a list of texts")
            texts[name] = [str(item) for item in items]
        else:
            if isinstance(value, dict | list):
                raise UserError(f"{key} in {where} takes a single value")
            texts[name] = str(value)
    return texts


def _load_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    """Runs before the other options are read, with or without a file, and makes the file's values their defaults."""
    _check_environment()
    context.meta[CONFIG] = path
    if path is not None:
        context.default_map = _read_config(path)


_config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    envvar=PREFIX + "CONFIG",
    callback=_load_config,
    is_eager=True,
    expose_value=False,
    help="TOML file of settings.",
)


class Command(click.Command):
    """A command whose help lists the options by the group of settings that they belong to."""

    sections: dict[str, list[click.Parameter]]  # by the group's title

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[ARGUMENTS] = list(args)
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        grouped = {param for params in self.sections.values() for param in params}
        own = [param for param in self.get_params(ctx) if param not in grouped]
        for title, params in ({"Options": own} | self.sections).items():
            records = [param.get_help_record(ctx) for param in params]
            with formatter.section(title):
                formatter.write_dl([record for record in records if record])


def command(
    *, varied: type[Settings] | None = None, **groups: type[Settings]
) -> Callable[[Callable[..., None]], Command]:
    """Make a command whose function gets each named group of settings as one object.

    The `varied` group is one that the command changes for itself, so that any of its settings may have an effect.
    """

    def decorate(function: Callable[..., None]) -> Command:
        @wraps(function)
        def call(**values: Any) -> None:
            settings = {name: _pop_group(group, values) for name, group in groups.items()}
            for each in settings.values():
                if type(each) is not varied:
                    _refuse_unused(each, click.get_current_context())
            function(**settings, **values)

        made = click.command(cls=Command)(_config_option(call))
        made.sections = {}
        for group in groups.values():
            options: list[click.Parameter] = [option_for(setting) for setting in fields(group)]
            made.sections[group.title] = options
            made.params += options
        return made

    return decorate


def read_again(context: click.Context, group: type[S]) -> S:
    """A group of a running command's settings, from the same flags and its config file as that now is."""
    try:
        again = context.command.make_context(context.info_name, list(context.meta[ARGUMENTS]))
    except click.ClickException as error:
        raise UserError(error.format_message()) from None
    settings = _pop_group(group, again.params)
    _refuse_unused(settings, again)
    return settings


def settings_from(
    given: Mapping[str, Any], config: Path | None, groups: Sequence[type[Settings]]
) -> list[Any]:
    """For a caller in Python, who writes values as a config file does. The environment plays no part."""
    own = {setting.name: setting for group in groups for setting in fields(group)}
    texts = _as_texts({name: value for name, value in given.items() if value is not None}, "the call")
    if others := texts.keys() - own.keys():
        raise UserError(f"{min(others)} has no effect here; leave it out")
    stored = _read_config(config) if config else {}
    context = click.Context(click.Command(None))
    values = {}
    for name, setting in own.items():
        source = ParameterSource.COMMANDLINE if name in texts else ParameterSource.DEFAULT_MAP
        text = texts.get(name, stored.get(name))
        context.set_parameter_source(name, ParameterSource.DEFAULT if text is None else source)
        try:
            values[name] = (
                setting.default if text is None else option_for(setting).type_cast_value(context, text)
            )
        except click.ClickException as error:
            raise UserError(error.format_message()) from None
    made = [_pop_group(group, values) for group in groups]
    for each in made:
        _refuse_unused(each, context)
    return made


def _pop_group(group: type[S], values: dict[str, Any]) -> S:
    """Take one group's settings out of the options' values."""
    arguments = {setting.name: values.pop(setting.name) for setting in fields(group)}
    try:
        return group(**arguments)
    except ValueError as error:
        raise UserError(str(error)) from None


def _refuse_unused(settings: Settings, context: click.Context) -> None:
    """A setting that is given and then ignored would mislead, unless a weightier source has overridden its use."""

    def weight(name: str) -> int:
        return _SOURCES.index(context.get_parameter_source(name) or ParameterSource.DEFAULT)

    for name, needed in settings.unused().items():
        selector = needed.split()[0].removeprefix("--").replace("-", "_")
        if weight(name) and weight(name) >= weight(selector):
            raise UserError(
                f"--{name.replace('_', '-')} has no effect without {needed}; give both or neither"
            )


Files = tuple[Path, ...]
files_argument = click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
