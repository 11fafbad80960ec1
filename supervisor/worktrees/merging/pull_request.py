"""Pushes a branch that a merge has made, and has `gh` open a pull request for it."""

import re
import shutil

from pi_subagents.supervisor.data import MergeOptions
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.worktrees.files.git import Git
from pi_subagents.supervisor.worktrees.merging import branches
from pi_subagents.supervisor.worktrees.merging.scratch import Place, Scratch

_ADDRESS = re.compile(r"^https?://\S+$", re.MULTILINE)
_MAX_TITLE_CHARACTERS = 256
_MAX_BODY_CHARACTERS = 20_000
_OPEN_ONE = ("--json=url,state", '--jq=select(.state == "OPEN") | .url')


def require_possible(git: Git, branch: str) -> None:
    if not shutil.which("gh", path=git.env.get("PATH")):
        raise Refusal("A pull request needs GitHub's `gh` on your PATH. Install it, or omit --pr.")
    _remote(git, branch)


def unpushed(git: Git, branch: str) -> list[str]:
    """The user's own, that the branch has or will have."""
    tip, ours = git.commit_of(branches.ref(branch)), branches.made_by_merges(git, branch)
    options = ("--no-show-signature", "--format=%H %h %s", tip or "HEAD", "--not", "--remotes")
    commits = (each.partition(" ") for each in git.fields("log", *options))
    return [about for commit, _, about in commits if commit not in ours]


def open_one(scratch: Scratch, options: MergeOptions, title: str) -> str:
    """Returns its address. One that is open already gets the new commits."""
    checkout, branch = scratch.trees.checkout, options.branch
    tip, remote = checkout("rev-parse", branches.ref(branch)), _remote(checkout, branch)
    title, body = _description(checkout, options, title)
    arguments = [f"--title={title}", f"--body={body}"]
    if base := _base(checkout, branches.parent_of(checkout, branch)):
        arguments.append(f"--base={base}")
    if checkout("remote") == remote:  # With a fork, gh finds the owner from where it was pushed.
        arguments.append(f"--head={branch}")
    with scratch.for_git(tip, (), () if options.no_verify else ("pre-push",)) as place:
        place.enter(branch, tip)
        _push(place, remote, options)
        scratch.watcher.begin("Opening the pull request.")
        made = ran = place.run("gh", "pr", "create", *arguments)
        if made.exit_code != 0:
            ran = place.run("gh", "pr", "view", *_OPEN_ONE)
    addresses: list[str] = _ADDRESS.findall(ran.output) if ran.exit_code == 0 else []
    if made.exit_code != 0 and not addresses:
        raise Refusal(f"It is pushed to {remote}, but `gh pr create` failed:\n{made.output}")
    return addresses[-1] if addresses else ""


def _push(place: Place, remote: str, options: MergeOptions) -> None:
    place.watcher.begin(f"Pushing {options.branch} to {remote}.")
    ref, flags = branches.ref(options.branch), ["--set-upstream"]
    if not place.git.setting(f"branch.{options.branch}.remote"):
        # Only if the remote has none of that name: it may be one that we have never fetched.
        flags.append(f"--force-with-lease={ref}:")
    if options.no_verify:
        flags.append("--no-verify")
    ran = place.run("git", "push", *flags, "--", remote, f"{ref}:{ref}")
    if ran.exit_code != 0:
        raise Refusal(f"It could not be pushed to {remote}:\n{ran.output}")


def _description(git: Git, options: MergeOptions, title: str) -> tuple[str, str]:
    """The message, or else the only commit's, or else this title over a list of the commits."""
    commits = f"{branches.first_commit(git, options.branch)}..{branches.ref(options.branch)}"
    messages = git.fields(
        "log", "--no-show-signature", "--reverse", "--format=%B", commits, "^HEAD", "--"
    )
    if options.message or len(messages) == 1:
        title, _, body = (options.message or messages[0]).strip().partition("\n")
    else:
        body = "\n".join("- " + each.partition("\n")[0] for each in messages)
    return title[:_MAX_TITLE_CHARACTERS], body.strip()[:_MAX_BODY_CHARACTERS]


def _base(git: Git, parent: str) -> str:
    """The user's branch if a remote has it, so that the request holds only the new commits."""
    if parent and git("for-each-ref", f"refs/remotes/*/{parent}"):
        return parent
    return git.setting(f"branch.{parent}.merge").removeprefix("refs/heads/")


def _remote(git: Git, branch: str) -> str:
    """Not that of the user's own branch, which in a fork often tracks the original."""
    remotes = git("remote").split()
    settings = (f"branch.{branch}.pushRemote", f"branch.{branch}.remote", "remote.pushDefault")
    for name in (*(git.setting(each) for each in settings), "origin"):
        if name in remotes:
            return name
    if len(remotes) == 1:
        return remotes[0]
    raise Refusal(
        f"A pull request needs a remote to push to. This repository has {listing(remotes)}, so"
        " add one named origin, or set remote.pushDefault."
    )
