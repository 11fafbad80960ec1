"""Where a worktree is, and how it is described."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor.data import Checkout, State, Worktree
from pi_subagents.supervisor.errors import listing
from pi_subagents.supervisor.locations import NAME
from pi_subagents.supervisor.text import counted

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


def describe(worktree: Worktree, name: str) -> str:
    place = f"Worktree {worktree.path}, branch {worktree.branch}"
    if worktree.pruned:
        fate = "was merged" if worktree.merged else "held nothing"
        fate = "was discarded" if worktree.discarded_at else f"{fate} and was removed"
        return " ".join([f"{place}: it {fate}.", *warnings(worktree)])
    has_files = worktree.diffstat is None or worktree.diffstat.files > 0
    state = "uncommitted files" if worktree.dirty else "nothing uncommitted"
    facts = [str(worktree.diffstat)] if worktree.diffstat else []
    facts += [counted(worktree.commits, "commit"), *([state] if has_files else [])]
    words = [f"{place}: {', '.join(facts)}."]
    if worktree.merged:
        words.append("It is merged.")
    elif worktree.ignored and not has_files:
        words.append("A merge would bring no file.")
    elif worktree.ready:
        words.append(f"It is not merged; `{NAME} merge {name}` merges it.")
    else:
        words.append(f"It is not ready to merge: {why_not_ready(worktree)}.")
    if worktree.undone:
        words.append(undone_note(name, worktree.undone))
    if worktree.ignored:
        names = listing(worktree.ignored, 10)
        words.append(f"These ignored files were written there, and no merge takes them: {names}.")
    return " ".join([*words, *warnings(worktree)])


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
