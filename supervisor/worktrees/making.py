"""Makes a worktree that holds what the user sees, and is ready to work in.

It stays locked, with a reason of ours, until it is whole. So one that a stop or a crash left half
made can be told from one that a child has worked in.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.data import Checkout, Worktree
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.worktrees import baseline, commands, dependencies, ignored, snapshots
from pi_subagents.supervisor.worktrees.baseline import Baseline
from pi_subagents.supervisor.worktrees.catching_up import take_over
from pi_subagents.supervisor.worktrees.git import Git, folder_lock, require_recent
from pi_subagents.supervisor.worktrees.landing import Landing
from pi_subagents.supervisor.worktrees.trees import Trees
from pi_subagents.supervisor.worktrees.worktree import (
    checked,
    delete_folder,
    exists,
    folder_of,
    in_primary,
    source_of,
)

_HALF_MADE = "pi-subagents-tui is setting it up"


@dataclass(frozen=True)
class SetUp:
    trusted: bool
    log: Callable[[str], None] = lambda _: None
    overlay: Callable[[Trees], str] | None = None
    """Gives the tree that a worktree is to hold, in place of the user's files."""
    dependencies_from: str = ""
    """A folder in place of the checkout."""
    upon: Worktree | None = None
    """Its work becomes the start of this one's."""


def locate(cwd: str, env: Mapping[str, str], agent_dir: str) -> Checkout:
    """Quick, and runs no hook of the checkout, so a launch can wait for its refusals."""
    git = Git(cwd, env)
    require_recent(git)
    if git.attempt("rev-parse", "--show-toplevel").returncode != 0:
        raise Refusal(f"A worktree needs a git checkout, and {cwd} is in none.")
    if git("rev-parse", "--show-superproject-working-tree"):
        raise Refusal(f"A worktree cannot be made in a submodule, and {cwd} is in one.")
    top, subfolder = git("rev-parse", "--show-toplevel"), git("rev-parse", "--show-prefix")
    primary = _listed(git)[0][0].removeprefix("worktree ")
    home = Path(agent_dir, "subagent-worktrees").resolve()
    if home.is_relative_to(top):  # Tools look upwards, and would find the checkout's files.
        home = Path("/var/tmp").resolve() / f"subagent-worktrees-{os.getuid()}"
    return Checkout(top, primary, subfolder, _head(git), str(home))


def reopened(worktree: Worktree, env: Mapping[str, str]) -> Worktree:
    """As it stands, or as it will be made again: on its branch if that is left, else anew."""
    git = Git(worktree.checkout, env)
    if not exists(worktree) and not _has_branch(worktree, git):
        worktree = replace(worktree, base=_head(git), commits=0, dirty=False)
    return replace(worktree, pruned=False, merged=False)


def prepare(worktree: Worktree, env: Mapping[str, str], set_up: SetUp) -> tuple[Worktree, str]:
    """Returns it with the commit that it began from, and what its child must be told."""
    _remove_if_half_made(worktree, env)
    advice = ""
    if exists(worktree):
        checked(worktree, env)
    else:
        try:
            advice = _make(worktree, env, set_up)
        except (Refusal, OSError) as error:
            raise Refusal(f"The worktree could not be set up. {error}") from error
    os.makedirs(folder_of(worktree), exist_ok=True)  # It may hold no file.
    began = baseline.read(worktree.path)
    return replace(worktree, base=began.head) if began else worktree, advice


def abandon(worktree: Worktree, env: Mapping[str, str]) -> Worktree | None:
    """Undo a set-up that did not finish. None if the worktree is whole."""
    _remove_if_half_made(worktree, env)
    if exists(worktree):
        return None
    return replace(worktree, pruned=not _has_branch(worktree, in_primary(worktree, env)))


def _make(worktree: Worktree, env: Mapping[str, str], set_up: SetUp) -> str:
    log, trusted = set_up.log, set_up.trusted
    checkout, inside = Git(worktree.checkout, env), Git(worktree.path, env)
    os.makedirs(os.path.dirname(worktree.path), mode=0o700, exist_ok=True)
    shutil.rmtree(baseline.data_folder(worktree.path), ignore_errors=True)
    trees = Trees(worktree.checkout, env, baseline.objects_of(worktree.path))
    script = _set_up_script(worktree)
    runs_script, advice = script is not None and trusted, []
    if script and not trusted:
        log(f"{script} was not run, since Pi does not trust this project.")
    # One at a time: side by side, none of many would be ready until all were.
    with folder_lock(worktree.checkout):
        head, users = _fill(worktree, trees, set_up.overlay)
        private = ignored.copy_included(worktree, checkout) + users.dependencies
        dependencies.repoint_links(worktree, users.untracked)
        if not runs_script:
            advice.append(
                dependencies.copy(
                    replace(worktree, checkout=set_up.dependencies_from or worktree.checkout), env
                )
            )
        # Before any hook or script can commit.
        ignored.hide(worktree, checkout, [*users.untracked, *private])
    if users.repositories:
        advice.append(f"{listing(users.repositories)}: a repository of its own, not copied here.")
    own_env = dependencies.environment(worktree, env)
    _run_checkout_hook(checkout, Git(worktree.path, own_env))
    if script and runs_script:
        _run_script(script, worktree, own_env, log)
    baseline.write(worktree.path, Baseline(head, users.tree, users.tree, tuple(users.untracked)))
    ready = snapshots.take(trees, worktree.path, enters_repositories=True)
    ignored.hide(worktree, checkout, [*ready.untracked, *private, *ready.dependencies])
    stamps = ignored.stamps(inside, ready.submodules)
    baseline.write(
        worktree.path, Baseline(head, users.tree, ready.tree, tuple(ready.untracked), stamps)
    )
    if set_up.upon and exists(set_up.upon) and (marked := take_over(worktree, set_up.upon, env)):
        advice.append(f"First resolve the conflicts with the user's edits in {listing(marked)}.")
    with checkout.registry_lock():
        checkout("worktree", "unlock", worktree.path)
    if told := " ".join(filter(None, advice)):
        log(told)
    return told


def _fill(
    worktree: Worktree, trees: Trees, overlay: Callable[[Trees], str] | None
) -> tuple[str, snapshots.Snapshot]:
    """Returns the user's commit, and what of theirs the worktree now holds."""
    checkout, inside = Git(worktree.checkout, trees.env), Git(worktree.path, trees.env)
    Landing(checkout).recover()
    head, is_new = _head(checkout), not _has_branch(worktree, checkout)
    add = ("worktree", "add", "--no-checkout", "--lock", "--reason", _HALF_MADE)
    with checkout.registry_lock():
        if is_new:
            checkout(*add, "--no-track", "-b", worktree.branch, worktree.path, head)
        else:
            checkout(*add, "--force", worktree.path, worktree.branch)
    on_all_cores = Git(worktree.path, trees.env, options=("-c", "checkout.workers=0"))
    on_all_cores("reset", "--hard", "--quiet", "--no-recurse-submodules")
    users = snapshots.take(trees, worktree.checkout, enters_repositories=False)
    for path in users.submodules:
        _clone_submodule(Git(f"{worktree.checkout}/{path}", trees.env), f"{worktree.path}/{path}")
    if not is_new:  # Its folder was deleted, and its commits are left.
        return worktree.base, snapshots.Snapshot(worktree.base)
    present = head
    if users.submodules or users.empty_submodules:
        present = snapshots.take(trees, worktree.path, enters_repositories=True).tree
    wanted = overlay(trees) if overlay else users.tree
    if changed := trees.changed(present, wanted):
        Landing(inside).land(trees, wanted, changed)
        Landing(inside).forget()
    # A file that the user has only staged is as private as an untracked one.
    added = [path for path, change in changed.items() if change.status == "A"]
    inner = tuple(f"{path}/" for path in users.submodules)
    users.untracked = [path for path in added if not path.startswith(inner)]
    return head, users


def _clone_submodule(source: Git, target: str) -> None:
    """With no remote, so that nothing is pushed into the user's."""
    allowed = Git(source.folder, source.env, options=("-c", "protocol.file.allow=always"))
    allowed("clone", "--quiet", "--no-checkout", "--origin", "origin", "--", source.folder, target)
    clone = Git(target, source.env, options=("-c", "core.hooksPath=/dev/null"))
    clone("checkout", "--quiet", "--detach", _head(source))
    clone("remote", "remove", "origin")


def _run_checkout_hook(checkout: Git, inside: Git) -> None:
    """As `git worktree add` does. A relative hooks folder, such as Husky's, is the checkout's."""
    head, hooks = _head(inside), ("-c", f"core.hooksPath={checkout.path_of('hooks')}")
    arguments = ("--ignore-missing", "post-checkout", "--", "0" * len(head), head, "1")
    Git(inside.folder, inside.env, options=hooks)("hook", "run", *arguments)


def _set_up_script(worktree: Worktree) -> Path | None:
    folders = (source_of(worktree), Path(worktree.checkout))
    return next(filter(Path.is_file, (each / ".pi/worktree-setup" for each in folders)), None)


def _run_script(
    script: Path, worktree: Worktree, env: dict[str, str], log: Callable[[str], None]
) -> None:
    """From a copy, since it may have been saved with CRLF or a BOM, or without its x bit."""
    text = script.read_text("utf-8-sig", errors="surrogateescape")
    folder = Path(worktree.path, script.parents[1].relative_to(worktree.checkout))
    program = (
        text.partition("\n")[0][2:].split(maxsplit=1) if text.startswith("#!") else ["sh", "-e"]
    )
    own = Path(folder, ".pi/worktree-setup")
    own.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", errors="surrogateescape", dir=own.parent
    ) as copy:
        copy.write(text)
        copy.flush()
        env = env | {"PI_SUBAGENT_CHECKOUT": worktree.checkout}
        ran = commands.set_up([*program, copy.name, worktree.checkout], str(folder), env)
    log(ran.output or f"{script.name} printed nothing.")
    if ran.exit_code != 0:
        raise Refusal(f"{script} exited with status {ran.exit_code}:\n{ran.output[-2000:]}")


def _remove_if_half_made(worktree: Worktree, env: Mapping[str, str]) -> None:
    git = in_primary(worktree, env)
    own = {f"worktree {os.path.realpath(worktree.path)}", f"locked {_HALF_MADE}"}
    if any(own <= set(fields) for fields in _listed(git)):
        # A branch that no other holds was there before, with a child's commits.
        holders = git(
            "for-each-ref", "--format=%(refname)", "--contains", f"refs/heads/{worktree.branch}"
        )
        is_unused = len(holders.split("\n")) > 1 or git.commit_of(worktree.branch) == worktree.base
        delete_folder(worktree, env)
        if is_unused:
            git("update-ref", "-d", f"refs/heads/{worktree.branch}")
    elif not exists(worktree):
        shutil.rmtree(baseline.data_folder(worktree.path), ignore_errors=True)


def _listed(git: Git) -> list[list[str]]:
    with git.registry_lock():
        listed = git("worktree", "list", "--porcelain", "-z")
    return [each.split("\0") for each in listed.split("\0\0")]


def _head(git: Git) -> str:
    head = git.commit_of("HEAD")
    if head is None:
        raise Refusal(f"A worktree needs a commit to start from, and {git.folder} has none yet.")
    return head


def _has_branch(worktree: Worktree, git: Git) -> bool:
    return git.commit_of(f"refs/heads/{worktree.branch}") is not None
