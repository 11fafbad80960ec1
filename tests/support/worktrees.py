"""Has fake children work in real worktrees."""

import asyncio
import os
import stat
from pathlib import Path

from pi_subagents.supervisor.data import MergeOptions
from pi_subagents.supervisor.errors import NotMerged, Refusal
from pi_subagents.supervisor.protocol import requests

GIT = "git -c user.name=c -c user.email=c@example.invalid"
COMMIT = f"git add -A && {GIT} commit -qm work"


def replacing(old, new, file="base.txt"):
    return f"sed -i.bak s/{old}/{new}/ {file}; rm {file}.bak"


async def work(shell, command, name="test-worker", **more):
    row = await shell.launch(name, isolation="worktree", **more)
    while (await shell.row(row.id)).state in ("queued", "preparing"):
        await asyncio.sleep(0.1)
    await shell.rig.child(row.name).runs(command)
    return await shell.result(row.id)


async def merge(shell, *children, **options):
    report = await shell.request(requests.Merge(children, MergeOptions(**options)))
    if not report.landed:
        raise NotMerged(report)
    return report.message


async def changes_of(shell, name):
    diffs = await shell.request(requests.Diffs((name,)))
    if errors := [diff.error for diff in diffs if diff.error]:
        raise Refusal(errors[0])
    return [file for diff in diffs for file in diff.files]


async def changed(shell, result):
    return {file.path: file.patch for file in await changes_of(shell, result.id)}


def contents(folder):
    inside = (p for p in Path(folder).rglob("*") if ".git" not in p.relative_to(folder).parts)
    return {str(p.relative_to(folder)): p.read_bytes() for p in inside if p.is_file()}


def everything_in(top):
    """The mode and the bytes of each file, link and folder, apart from git's own."""
    found = {}
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in (*folders, *files) if name != ".git"):
            content = (
                os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            )
            found[str(path.relative_to(top))] = stat.filemode(path.lstat().st_mode), content
    return found


def worktrees_of(place):
    return sorted(place.home.agent_dir.glob("subagent-worktrees/*/.git"))


def add_submodule(place):
    (library := place.root / "library").mkdir()
    (library / "lib.txt").write_text("lib\n")
    for command in (("init", "-q"), ("add", "-A"), ("commit", "-qm", "Library")):
        place.git(*command, cwd=library)
    place.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "sub")
    place.git("commit", "-qm", "Add the library")
