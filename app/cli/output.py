"""How commands speak: results on stdout, progress on stderr, and a telling exit code."""

import asyncio
import functools
import shutil
import sys
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Coroutine, Sequence
from enum import IntEnum
from itertools import accumulate
from typing import Any, Concatenate, ParamSpec

import click

from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import dumps
from pi_subagents.supervisor.locations import Home
from pi_subagents.supervisor.text import one_line, printable

P = ParamSpec("P")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
all_option = click.option(
    "--all-projects", "everywhere", is_flag=True, help="Not only this project."
)


def unattended_options(command: Callable[P, None]) -> Callable[P, None]:
    cost = click.option(
        "--max-cost",
        type=click.FloatRange(0, min_open=True),
        metavar="USD",
        help="Stop all of it at this cost.",
    )
    return click.option("--no-ask", is_flag=True, help="Decline its questions, as in CI.")(
        cost(command)
    )


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    """A child did not complete, a check failed, or a search found nothing."""
    USAGE = 2
    REFUSED = 3
    UNREACHABLE = 4
    STILL_RUNNING = 124
    INTERRUPTED = 130


def show(text: str) -> None:
    click.echo(printable(text))


def warn(text: str) -> None:
    click.echo(printable(text), err=True)


def report(value: object, words: str, *, as_json: bool) -> None:
    show(dumps(value) if as_json else words)


def table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """On a terminal, the last column gives way to its width."""
    cells = [[one_line(cell) for cell in row] for row in (heading, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(_padded, row, widths)).rstrip() for row in cells]
    most = max(shutil.get_terminal_size().columns, sum(widths[:-1]) + 2 * len(widths) + 10)
    return "\n".join(_clipped(line, most) if sys.stdout.isatty() else line for line in lines)


def _width(text: str) -> int:
    """In a terminal's cells. A Chinese letter takes two, and a mark on a letter none."""
    shown = (each for each in text if unicodedata.category(each) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in shown)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _clipped(line: str, width: int) -> str:
    if _width(line) <= width:
        return line
    return line[: bisect_left(list(accumulate(map(_width, line))), width)] + "…"


def with_client(
    command: Callable[Concatenate[Client, P], Coroutine[Any, Any, int | None]],
) -> Callable[P, None]:
    """Runs an async command with a client, and exits with what it returns."""

    @click.option("--as-model", is_flag=True, help="A model runs this, so it is not your act.")
    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        home: Home = click.get_current_context().obj
        as_model = bool(kwargs.pop("as_model"))

        async def main() -> int | None:
            client = Client(agent_dir=home.agent_dir, as_model=as_model)
            try:
                return await command(client, *args, **kwargs)
            finally:
                for problem in client.link.welcome.problems if client.link.welcome else ():
                    warn(problem)
                await client.link.close()

        try:
            sys.exit(asyncio.run(main()))
        except KeyboardInterrupt:
            warn("Interrupted. Children keep running; `stop` ends one.")
            sys.exit(Exit.INTERRUPTED)

    return run
