"""The command line of a benchmark that has several parts."""

from collections.abc import Callable

import click


def run_parts(*parts: Callable[[], None]) -> None:
    """Run those that the arguments name, or else all."""
    by_name = {part.__name__: part for part in parts}

    @click.command()
    @click.argument("names", nargs=-1, type=click.Choice(list(by_name)))
    def main(names: tuple[str, ...]) -> None:
        for name in names or by_name:
            by_name[name]()

    main()
