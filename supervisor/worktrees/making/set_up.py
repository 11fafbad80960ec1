"""What the project runs in a new worktree: its `post-checkout` hook and its set-up script."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.worktrees import commands
from pi_subagents.supervisor.worktrees.files.git import Git
from pi_subagents.supervisor.worktrees.watching import Watcher
from pi_subagents.supervisor.worktrees.worktree import source_of


def run_checkout_hook(checkout: Git, inside: Git) -> None:
    """As `git worktree add` does. A relative hooks folder, such as Husky's, is the checkout's."""
    head, hooks = inside("rev-parse", "HEAD"), ("-c", f"core.hooksPath={checkout.path_of('hooks')}")
    arguments = ("--ignore-missing", "post-checkout", "--", "0" * len(head), head, "1")
    Git(inside.folder, inside.env, options=hooks)("hook", "run", *arguments)


def script_of(worktree: Worktree) -> Path | None:
    folders = (source_of(worktree), Path(worktree.checkout))
    return next(filter(Path.is_file, (each / ".pi/worktree-setup" for each in folders)), None)


def run_script(
    script: Path,
    worktree: Worktree,
    env: dict[str, str],
    log: Callable[[str], None],
    watcher: Watcher,
) -> None:
    """From a copy, since it may have been saved with CRLF or a BOM, or without its x bit."""
    text = script.read_text("utf-8-sig", errors="surrogateescape")
    folder = Path(worktree.path, script.parents[1].relative_to(worktree.checkout))
    first_line = text.partition("\n")[0]
    program = first_line[2:].split(maxsplit=1) if first_line.startswith("#!") else ["sh", "-e"]
    (near := folder / ".pi").mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=near) as copy:
        copy.write(text.encode(errors="surrogateescape"))
        copy.flush()
        env = env | {"PI_SUBAGENT_CHECKOUT": worktree.checkout}
        ran = commands.set_up([*program, copy.name, worktree.checkout], str(folder), env, watcher)
    log(ran.output or f"{script.name} printed nothing.")
    if ran.exit_code != 0:
        raise Refusal(f"{script} exited with status {ran.exit_code}:\n{ran.output[-2000:]}")
