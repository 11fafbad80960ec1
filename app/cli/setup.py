"""`install`, `uninstall`, `doctor`, `serve` and `completion`."""

import os

import click

from pi_subagents.app import installing
from pi_subagents.app.cli.output import Exit, json_option, report, show, warn, with_client
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import NAME, Home


@click.command()
@click.pass_obj
def install(home: Home) -> None:
    """Add the extension to Pi. Your Pi settings stay as they are."""
    from pi_subagents.app.folders import offer
    from pi_subagents.supervisor import settings
    from pi_subagents.supervisor.agents.catalog import other_products_folders
    from pi_subagents.supervisor.pi.program import command_for

    show(f"{'Installed' if installing.install(home) else 'Already installed'}: {home.loader}")
    show(f"Now open `pi` in one pane (or /reload it) and `{NAME}` in another.")
    added = settings.load(settings.source_for(home, os.environ)).settings.agent_folders
    if folders := other_products_folders(os.getcwd(), added, "~"):
        show(offer(folders))
    try:
        command_for(os.environ, os.getcwd())
    except Refusal as refusal:
        warn(str(refusal))


@click.command()
@click.pass_obj
def uninstall(home: Home) -> None:
    """Remove the extension from Pi. Transcripts, history and worktrees stay."""
    show(f"Removed {home.loader}" if installing.uninstall(home) else "It was not installed.")
    if home.state.exists():
        show(f"The history stays in {home.state}")


@click.command()
@json_option
@with_client
async def doctor(client: Client, /, *, as_json: bool) -> Exit:
    """Check the set-up, and say how to fix what is wrong."""
    from pi_subagents.app.doctor import examine

    checks = await examine(client)
    lines = [
        f"{'ok  ' if check.ok else 'FAIL'}  {check.name:<12} {check.found}"
        + (f"\n{'':19}Fix: {check.fix}" if check.fix else "")
        for check in checks
    ]
    report(checks, "\n".join(lines), as_json=as_json)
    return Exit.OK if all(check.ok for check in checks) else Exit.FAILED


@click.command()
@click.pass_obj
def serve(home: Home) -> None:
    """Run the supervisor in the foreground. Pi and the console start one by themselves."""
    from pi_subagents.supervisor.service import host

    def listening() -> None:
        warn(f"Serving {home.agent_dir}. Ctrl+C stops every child and exits.")

    if not host.serve(home, listening, stay=True):
        raise Refusal(f"A supervisor already serves {home.agent_dir}.")


@click.command(epilog='In ~/.bashrc: eval "$(pi-subagents-tui completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a shell's completion script."""
    from click.shell_completion import shell_complete

    variable = "_PI_SUBAGENTS_TUI_COMPLETE"
    shell_complete(context.find_root().command, {}, NAME, variable, f"{shell}_source")
