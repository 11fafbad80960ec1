"""Where a worktree is, and how it is described."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.data import Checkout, State, Worktree
from pi_subagents.supervisor.errors import listing
from pi_subagents.supervisor.locations import NAME
from pi_subagents.supervisor.text import counted, one_line

PREFIX = "subagent-"
FOLDER = "subagent-worktrees"
_BRANCHES = "pi-subagent/"
_UNFINISHED = {State.TIMED_OUT: "timed out", State.CANCELLED: "was cancelled"}


def planned(checkout: Checkout, launch_id: str) -> Worktree:
    name = f"{PREFIX}{launch_id}"
    return Worktree(
        path=os.path.join(checkout.worktrees_folder, name),
        branch=f"{_BRANCHES}{name}",
        base=checkout.head,
        checkout=checkout.top,
        subfolder=checkout.subfolder,
        primary=checkout.primary,
        began_on=checkout.branch,
    )


def sibling_at(worktree: Worktree, path: str) -> Worktree:
    """The record of another worktree of the same checkout."""
    return replace(worktree, path=path, branch=f"{_BRANCHES}{os.path.basename(path)}")


def folder_of(worktree: Worktree) -> str:
    return str(Path(worktree.path, worktree.subfolder))


def source_of(worktree: Worktree) -> Path:
    """The parent's folder, which `folder_of` mirrors."""
    return Path(worktree.checkout, worktree.subfolder)


def exists(worktree: Worktree) -> bool:
    return os.path.isfile(os.path.join(worktree.path, ".git"))


def has_files(worktree: Worktree) -> bool:
    """One that could not be read may have."""
    return worktree.diffstat is None or worktree.diffstat.files > 0


def describe(worktree: Worktree, name: str) -> str:
    """For a person, who may also go there."""
    facts = [contents(worktree)]
    if not worktree.pruned:
        state = "uncommitted files" if worktree.dirty else "nothing uncommitted"
        facts += [counted(worktree.commits, "commit"), *([state] if has_files(worktree) else [])]
    words = [f"Worktree {worktree.path}, branch {worktree.branch}: {'; '.join(facts)}."]
    return " ".join(filter(None, (*words, fate(worktree), *cautions(worktree, name))))


def contents(worktree: Worktree) -> str:
    stat, named = worktree.diffstat, [one_line(each) for each in worktree.files]
    if stat is None:
        is_empty = worktree.pruned and not (worktree.merged or worktree.discarded_at)
        return "no file changed" if is_empty else "its changes are not known"
    if not stat.files:
        return "no file changed"
    more = f" and {stat.files - len(named):,} more" if stat.files > len(named) else ""
    return f"{stat}: {', '.join(named)}{more}" if named else str(stat)


def fate(worktree: Worktree) -> str:
    if worktree.merged:
        into = f" into {worktree.merged_into}" if worktree.merged_into else ""
        request = f" Pull request: {worktree.pull_request}" if worktree.pull_request else ""
        return f"It is merged{into}.{request}"
    if worktree.pruned:
        return "It was discarded." if worktree.discarded_at else "It was removed."
    if worktree.ignored and not has_files(worktree):
        return "A merge would bring no file."
    if worktree.ready:
        return "It is not merged."
    return f"It is not ready to merge: {why_not_ready(worktree)}."


def command(*words: str) -> str:
    """Exactly as a shell must be given it."""
    return f"`{shlex.join((NAME, *words))}`"


def commands(name: str, *, merges: bool) -> str:
    """For the worktrees of a child or a batch."""
    lines = [f"To read the patch: {command('changes', name)}", "Only if the user wants it:"]
    if merges:
        lines.append(
            f"- To apply it to the checkout: {command('merge', name)}. Add --commit to commit it."
            " Or add --branch NEW for a branch instead, and --pr to push that for one pull"
            " request. No commit has the user's uncommitted work."
        )
    lines.append(f"- To delete it all for good, merged or not: {command('discard', name, '--yes')}")
    return "\n".join(lines)


def cautions(worktree: Worktree, name: str) -> list[str]:
    """What a merge would not do as one expects."""
    words = []
    if worktree.undone and not worktree.pruned:
        words.append(undone_note(name, worktree.undone))
    if worktree.ignored and not worktree.pruned:
        names = listing(worktree.ignored, 10)
        words.append(f"These ignored files were written there, and no merge takes them: {names}.")
    return [*words, *warnings(worktree)]


def warnings(worktree: Worktree) -> list[str]:
    words = list(worktree.differences)
    if worktree.named_checkout:
        words.append(
            "A command named the user's checkout, so the work may be there instead, where no check"
            f" has seen it. The child's command was: {worktree.named_checkout}"
        )
    return words


def why_not_ready(worktree: Worktree) -> str:
    if worktree.in_use:
        return "another step is still to work there"
    writer = worktree.writer
    ending = "failed" if writer.state is State.FAILED else "did not complete"
    return f"{writer.name}, the last to write there, {_UNFINISHED.get(writer.state, ending)}"


def undone_note(name: str, paths: Sequence[str]) -> str:
    return (
        f"{name} undid uncommitted work in {listing(paths, 20)}, which a merge leaves standing"
        " unless --file names it."
    )
