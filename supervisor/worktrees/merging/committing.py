"""Has `git commit` make a planned series, so that the user's hooks and signing apply."""

from collections.abc import Collection
from functools import partial

from pi_subagents.supervisor.data import MergeOptions, MergeReport
from pi_subagents.supervisor.errors import NotMerged
from pi_subagents.supervisor.worktrees.files.git import Git
from pi_subagents.supervisor.worktrees.merging import branches
from pi_subagents.supervisor.worktrees.merging.scratch import Place, Scratch
from pi_subagents.supervisor.worktrees.merging.series import Commit, Series
from pi_subagents.supervisor.worktrees.work import Work

_VERIFYING_HOOKS = ("pre-commit", "commit-msg")
_OTHER_HOOKS = ("prepare-commit-msg", "post-commit")
# What these start in the background would be swept with the scratch worktree.
_NO_UPKEEP = ("-c", "maintenance.auto=false", "-c", "gc.auto=0")


def make(
    series: Series, works: Collection[Work], options: MergeOptions, scratch: Scratch
) -> tuple[str, str]:
    """Returns the last commit, and one with the files as they were planned. A hook may edit them.

    If `options` name a branch, it has them all afterwards, or is as it was.
    """
    history, commits = series.history, series.commits
    planned = series.exported(series.tree, series.start)
    hooks = _OTHER_HOOKS if options.no_verify else _OTHER_HOOKS + _VERIFYING_HOOKS
    with scratch.for_git(planned, works, hooks) as place:
        place.enter(options.branch, series.start)
        head = previous = series.start
        for number, commit in enumerate(commits, 1):
            scratch.watcher.begin(f"Committing {number} of {len(commits)}: {commit.subject}")
            tree = commit.tree
            if history.changed(previous, head):  # What a hook has put right stays so.
                tree = history.with_files(head, history.changed(previous, tree))
            if history.changed(head, tree):
                head = _commit(place, series.exported(tree, head), commit, options)
            previous = commit.tree
        place.keep()
    return head, planned


def _commit(place: Place, files: str, commit: Commit, options: MergeOptions) -> str:
    update = ["-u"] if place.has_files else []
    place.git("read-tree", "--reset", "--no-recurse-submodules", *update, files)
    flags = ["--quiet", "--file=-", "--cleanup=whitespace", "--allow-empty-message"]
    if options.no_verify:
        flags.append("--no-verify")
    if options.no_gpg_sign:
        flags.append("--no-gpg-sign")
    variables = {**commit.author, "GIT_REFLOG_ACTION": branches.REFLOG_ACTION}
    run = partial(place.run, "git", *_NO_UPKEEP, "commit", *flags, text=commit.message, **variables)
    ran = run()
    if ran.exit_code != 0 and place.has_files and _stage_the_hooks_edits(place.git):
        ran = run()
    if ran.exit_code != 0:
        message = f'git commit failed for "{commit.subject}".'
        raise NotMerged(MergeReport(message, landed=False, details=ran.output, by_git=True))
    return place.git("rev-parse", "HEAD")


def _stage_the_hooks_edits(git: Git) -> bool:
    """Fixers, as pre-commit runs them, mend the files and then fail, to be run again."""
    own = set(git.fields("diff-index", "--cached", "--name-only", "HEAD"))
    edited = own.intersection(git.fields("diff", "--name-only", "--no-renames", "--diff-filter=M"))
    git.feed(edited, "update-index", "--stdin")
    return bool(edited)
