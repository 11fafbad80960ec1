"""Lends the terminal to the user's editor or shell."""

import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from textual.app import SuspendNotSupported

from pi_subagents.app.console.base import BaseApp
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.text import one_line

_WAYS_TO_A_LINE = {
    "+{line} {path}": (
        "vi vim nvim gvim mvim view vis nano pico emacs emacsclient mg micro kak joe ne mcedit"
        " gedit bbedit"
    ),
    "--goto {path}:{line}": "code code-insiders codium cursor windsurf",
    "{path}:{line}": "hx helix subl zed zeditor",
    "--line {line} {path}": "idea pycharm webstorm goland clion rubymine phpstorm kate mate xed",
}


def editor_command(editor: str, path: Path, line: int | None) -> list[str]:
    """An unknown editor gets no line, which it might take for a file. No path starts an option."""
    words, way = shlex.split(editor), "{path}"
    # Debian's `editor` is a link to one such as vim.basic.
    names = {Path(each).stem for word in words for each in (word, _resolved(word))}
    if line:
        way = next(
            (each for each, known in _WAYS_TO_A_LINE.items() if names & {*known.split()}), way
        )
    return [*words, *(each.format(path=path.absolute(), line=line) for each in way.split())]


def _resolved(program: str) -> str:
    return os.path.realpath(shutil.which(program) or program)


def edit(
    app: BaseApp,
    env: Mapping[str, str],
    path: Path,
    line: int | None = None,
    cwd: str | None = None,
) -> None:
    editor = env.get("VISUAL", "").strip() or env.get("EDITOR", "").strip() or "vi"
    try:
        _run(app, editor_command(editor, path, line), env, cwd)
    except (OSError, ValueError) as error:
        raise Refusal(f"Cannot edit {path} with {editor}: {error}") from error


def open_shell(app: BaseApp, env: Mapping[str, str], folder: str) -> None:
    shell = env.get("SHELL") or "/bin/sh"
    greeting = f"A shell in {one_line(folder, 500)}. Exit it to come back."
    try:
        _run(app, [shell], env, folder, greeting, has_jobs=True)
    except OSError as error:
        raise Refusal(f"Cannot run {shell} in {folder}: {error}") from error


def _run(
    app: BaseApp,
    command: Sequence[str],
    env: Mapping[str, str],
    cwd: str | None,
    greeting: str = "",
    *,
    has_jobs: bool = False,
) -> None:
    # Ctrl+Z would stop the supervisor too, and Ctrl+C is the program's own. A program inherits an
    # ignored signal but no handler, and only a shell can bring back what Ctrl+Z has stopped.
    handlers = {
        signal.SIGINT: signal.signal(signal.SIGINT, _overlook),
        signal.SIGQUIT: signal.signal(signal.SIGQUIT, _overlook),
        signal.SIGTSTP: signal.signal(signal.SIGTSTP, _overlook if has_jobs else signal.SIG_IGN),
    }
    suspension = ExitStack()  # Textual does not take the terminal back after an exception.
    try:
        with suppress(SuspendNotSupported):
            suspension.enter_context(app.suspend())
        if greeting:
            print(greeting, flush=True)
        subprocess.run(command, env={**env, "PWD": cwd} if cwd else env, cwd=cwd)
    finally:
        if has_jobs:
            _come_to_the_foreground()
        suspension.close()
        for each, handler in handlers.items():
            signal.signal(each, handler)
        app.inputs.drop_earlier()


def _overlook(*_: object) -> None:
    pass


def _come_to_the_foreground() -> None:
    """A shell that was killed has not handed the terminal back."""
    before = signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    with suppress(OSError):
        os.tcsetpgrp(0, os.getpgrp())
    signal.signal(signal.SIGTTOU, before)
