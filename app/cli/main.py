"""The group of all commands, and those that open a screen.

The console's launcher needs no command and no client, so they are imported only on demand.
"""

import io
import os
import sys
from pathlib import Path

import click

from pi_subagents.supervisor.errors import Refusal, Unreachable
from pi_subagents.supervisor.locations import NAME, VERSION, Home

_EXAMPLES = """\b
Examples:
  pi-subagents-tui install
  pi-subagents-tui
  pi-subagents-tui start explore "Where is the config read?" --wait
  pi-subagents-tui status --json
"""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        self._load()
        return super().list_commands(ctx)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        self._load()
        return super().get_command(ctx, cmd_name)

    def _load(self) -> None:
        from pi_subagents.app.cli import (
            agents,
            delegating,
            history,
            running,
            setup,
            shipping,
            status,
            transcripts,
        )

        for module in (delegating, status, running, agents, shipping, transcripts, history, setup):
            for command in vars(module).values():
                if isinstance(command, click.Command):
                    self.add_command(command)


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    epilog=_EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.option(
    "--agent-dir", type=click.Path(file_okay=False), help="Pi's agent folder, if not the usual one."
)
@click.version_option(VERSION, prog_name=NAME)
@click.pass_context
def cli(context: click.Context, agent_dir: str | None) -> None:
    """Subagents for the Pi coding agent. With no command, opens the console."""
    context.obj = Home(agent_dir)
    if context.invoked_subcommand is None:
        _require_terminal()
        from pi_subagents.app.console.hosting import run_console

        run_console(context.obj)


@cli.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.pass_obj
def view(home: Home, file: Path) -> None:
    """Read a child's transcript, by its name or id, or any Pi session file, as it grows."""
    import asyncio

    from pi_subagents.supervisor.pi import session_file

    if not file.exists() and str(file) == file.stem:
        file = Path(asyncio.run(_session_of(home, file.name)))
    session_file.header(file)
    _require_terminal()
    from pi_subagents.app.console.hosting import guard_terminal
    from pi_subagents.app.console.viewer import ViewerApp

    app = ViewerApp(home, file.resolve())
    guard_terminal(app.hang_up)
    app.run()
    sys.exit(app.return_code)


@cli.command()
@click.option("--pace", type=click.FloatRange(0.1, 100), default=1.0, help="Higher is faster.")
def demo(pace: float) -> None:
    """Watch real Pi delegate, with a scripted model: no account, no key."""
    _require_terminal()
    import asyncio

    from pi_subagents.app.demo.run import run

    sys.exit(asyncio.run(run(pace)))


async def _session_of(home: Home, child: str) -> str:
    from pi_subagents.supervisor.client import Client

    async with Client(agent_dir=home.agent_dir) as client:
        return (await client.find(child)).session_file


def _require_terminal() -> None:
    if not (os.isatty(0) and os.isatty(2)):
        raise Refusal(f"This needs a terminal. For scripts, see `{NAME} --help`.")


def run() -> None:
    if os.name == "nt":
        sys.exit(f"{NAME} needs Linux or macOS. On Windows, run it and Pi in WSL.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli(prog_name=NAME)
    except Refusal as refusal:
        from pi_subagents.app.cli.output import Exit, warn

        warn(str(refusal))
        sys.exit(Exit.UNREACHABLE if isinstance(refusal, Unreachable) else Exit.REFUSED)
