"""What a merge refuses at once, and what it asks a person first."""

from collections.abc import Sequence

from pi_subagents.supervisor.data import Destination, MergeOptions
from pi_subagents.supervisor.errors import NeedsConfirmation, Refusal, listing
from pi_subagents.supervisor.runner.jobs import FinishedWork
from pi_subagents.supervisor.text import counted, one_line
from pi_subagents.supervisor.worktrees.worktree import why_not_ready

MAX_MESSAGE_CHARACTERS = 100_000
_MOST_COMMITS_NAMED = 10


def require_sound(options: MergeOptions) -> None:
    for_commits = options.message or options.no_verify or options.no_gpg_sign
    ways_on = [options.markers, options.keep_mine, options.skip_conflicts]
    if options.commit and options.branch:
        raise Refusal("Choose one: a commit on your branch, or a new branch.")
    if options.pull_request and not options.branch:
        raise Refusal("A pull request needs a branch.")
    if for_commits and not options.makes_commits:
        raise Refusal("A message, --no-verify and --no-gpg-sign need --commit or --branch.")
    if options.files and options.remove:
        raise Refusal("A worktree cannot be removed when only some of its files are merged.")
    if options.markers and (options.makes_commits or options.check):
        raise Refusal("Work with conflict markers can be neither committed nor checked.")
    if ways_on.count(True) > 1:
        raise Refusal("Choose one of --markers, --keep-mine and --skip-conflicts.")
    if options.message and not options.message.strip():
        raise Refusal("The message is empty.")
    if len(options.message) > MAX_MESSAGE_CHARACTERS or "\0" in options.message + options.branch:
        raise Refusal(f"A message is text of at most {MAX_MESSAGE_CHARACTERS:,} characters.")


def require_consent(works: Sequence[FinishedWork], options: MergeOptions, to: Destination) -> None:
    questions, branch = [], options.branch
    if reasons := [why_not_ready(each.worktree) for each in works if not each.worktree.ready]:
        questions.append(f"That work is not ready: {'; '.join(reasons)}. Merge it all the same?")
    if to.has_branch and (new := [e.name for e in works if e.worktree.branched_to != branch]):
        made = f"An earlier merge made the branch {branch}, without {listing(new, 10)}."
        questions.append(f"{made} Add to it?")
    if options.makes_commits and (elsewhere := other_branch(works, to)):
        questions.append(f"{elsewhere} {f'Start {branch}' if branch else 'Commit'} here?")
    if to.unpushed:
        commits = [one_line(each, 100) for each in to.unpushed[:_MOST_COMMITS_NAMED]]
        amount = counted(len(to.unpushed), "commit")
        lines = (f"{branch} builds on {amount} of yours that no remote has:", *commits)
        questions.append("\n  ".join(lines) + "\nPush all the same?")
    if open_questions := [each for each in questions if each not in options.confirmed]:
        raise NeedsConfirmation(open_questions[0])


def other_branch(works: Sequence[FinishedWork], to: Destination) -> str:
    """A sentence if HEAD is not where it was when these began, nor on the branch made for them."""

    def named(name: str | None) -> str:
        return f"the branch {name}" if name else "no branch"

    def has_moved(work: FinishedWork) -> bool:
        tree = work.worktree
        is_where_it_went = bool(to.checked_out) and tree.branched_to == to.checked_out
        return tree.began_on not in (None, to.checked_out) and not is_where_it_went

    if to.has_branch or not (moved := list(filter(has_moved, works))):
        return ""
    names, before = listing((e.name for e in moved), 5), named(moved[0].worktree.began_on)
    return f"You are on {named(to.checked_out)}, and were on {before} when {names} began."
