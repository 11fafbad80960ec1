"""Makes a worktree that holds what the user sees, byte for byte, and is ready to work in."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.data import Checkout, Worktree
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.worktrees import baseline, editable, hooks, removal, repository, work
from pi_subagents.supervisor.worktrees.baseline import Baseline
from pi_subagents.supervisor.worktrees.files import listing as listings
from pi_subagents.supervisor.worktrees.files import snapshots
from pi_subagents.supervisor.worktrees.files.git import Git, require_recent
from pi_subagents.supervisor.worktrees.making import earlier_work
from pi_subagents.supervisor.worktrees.making.copy import Options, fill, finish
from pi_subagents.supervisor.worktrees.worktree import FOLDER, exists, folder_of


def locate(cwd: str, env: Mapping[str, str], agent_dir: str) -> Checkout:
    """Quick, and runs no hook of the checkout, so a launch can wait for its refusals."""
    git = Git(cwd, env)
    require_recent(git)
    if git.attempt("rev-parse", "--show-toplevel").returncode != 0:
        raise Refusal(f"A worktree needs a git checkout, and {cwd} is in none.")
    if git("rev-parse", "--show-superproject-working-tree"):
        raise Refusal(f"A worktree cannot be made in a submodule, and {cwd} is in one.")
    top, subfolder = git("rev-parse", "--show-toplevel"), git("rev-parse", "--show-prefix")
    primary = repository.entries(git)[0][0].removeprefix("worktree ")
    home = Path(agent_dir, FOLDER).resolve()
    if home.is_relative_to(top):  # Tools look upwards, and would find the checkout's files.
        home = Path("/var/tmp").resolve() / f"{FOLDER}-{os.getuid()}"
    return Checkout(top, primary, subfolder, repository.head_of(git), git.branch(), str(home))


def prepare(worktree: Worktree, env: Mapping[str, str], options: Options) -> tuple[Worktree, str]:
    """Returns it as it then is, and what its child must be told."""
    with removal.lock(worktree):
        _remove_if_half_made(worktree, env)
        is_there = exists(worktree)
    advice = ""
    if is_there:
        repository.attached(worktree, env)
        hooks.save(worktree, env)
        editable.follow(worktree, env)
    else:
        try:
            worktree, advice = _make(worktree, env, options)
        except (Refusal, OSError) as error:
            raise Refusal(f"The worktree could not be set up. {error}") from error
    os.makedirs(folder_of(worktree), exist_ok=True)  # It may hold only ignored files.
    if began := baseline.read(worktree.path):
        users = work.trees_of(worktree, env).changed(began.committed, began.users)
        has_edits = any(each.status != "A" for each in users.values())
        worktree = replace(worktree, base=began.head, has_users_edits=has_edits)
    return worktree, advice


def abandon(worktree: Worktree, env: Mapping[str, str]) -> Worktree | None:
    """Undo a set-up that did not finish. None if the worktree is whole."""
    _remove_if_half_made(worktree, env)
    if exists(worktree):
        return None
    return replace(worktree, pruned=not repository.tip_of(worktree, Git(worktree.primary, env)))


def _make(worktree: Worktree, env: Mapping[str, str], options: Options) -> tuple[Worktree, str]:
    os.makedirs(os.path.dirname(worktree.path), mode=0o700, exist_ok=True)
    trees, branch = work.trees_of(worktree, env), Git(worktree.checkout, env).branch()
    copy = fill(worktree, trees, options)
    differences = finish(worktree, env, options, copy)
    found = listings.read(worktree.path, env, copy.users.listing, enters_repositories=True)
    ready = snapshots.take(trees, worktree.path, found, copy.users, is_copy=True)
    given = copy.users.blobs.keys() | copy.tracked
    made = [path for path in found.outside_submodules() if path not in given]
    repository.hide(worktree, trees.checkout, [*made, *found.dependencies])
    users, ignored = copy.users.tree, listings.ignored_stamps(worktree.path, found)
    baseline.write_files(worktree.path, ready)
    began = Baseline(copy.head, copy.committed, users, users, ready.tree, ignored)
    baseline.write(worktree.path, began)
    advice = list(differences)
    if marked := earlier_work.take_over(worktree, trees, options.copy_of):
        advice.append(f"First resolve the conflicts with the user's edits in {listing(marked)}.")
    repository.mark_whole(Git(worktree.path, env))
    if told := " ".join(advice):
        options.log(told)
    return replace(worktree, began_on=branch, differences=tuple(differences)), told


def _remove_if_half_made(worktree: Worktree, env: Mapping[str, str]) -> None:
    if repository.is_half_made(worktree, env):
        # A branch that no other holds was there before, with a child's commits.
        git, branch = Git(worktree.primary, env), f"refs/heads/{worktree.branch}"
        holders = git("for-each-ref", "--format=%(refname)", "--contains", branch).split("\n")
        is_unused = len(holders) > 1 or git.commit_of(branch) == worktree.base
        removal.remove(worktree, env, keeps_branch=not is_unused)
    elif not exists(worktree):
        shutil.rmtree(baseline.data_folder(worktree.path), ignore_errors=True)
