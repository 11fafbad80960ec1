"""How commands speak: results on stdout, progress on stderr, and a telling exit code."""

import asyncio
import functools
import shutil
import sys
from collections.abc import Callable, Coroutine, Sequence
from enum import IntEnum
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
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    most = max(shutil.get_terminal_size().columns, sum(widths[:-1]) + 2 * len(widths) + 10)
    clip = sys.stdout.isatty()
    return "\n".join(
        line[: most - 1] + "…" if clip and len(line) > most else line for line in lines
    )


def with_client(
    command: Callable[Concatenate[Client, P], Coroutine[Any, Any, int | None]],
) -> Callable[P, None]:
    """Runs an async command with a client, and exits with what it returns."""

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        home: Home = click.get_current_context().obj

        async def main() -> int | None:
            client = Client(agent_dir=home.agent_dir)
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
