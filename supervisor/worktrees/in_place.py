"""What has changed in a checkout while a child with no worktree worked there. It is a program.

With no argument it prints the `Beginning`. Given a file that holds one, it prints the `Changes`
since then, committed or not. It writes nothing to the repository.
"""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pi_subagents.supervisor.data import Data, FileChange, dumps, loads
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.worktrees.files import diffs
from pi_subagents.supervisor.worktrees.files.git import Git

_DIFF = ("diff", "--no-renames", "--full-index", "--ignore-submodules=dirty", "--no-relative")
_OPTIONS = ("-c", "core.bigFileThreshold=2m", "-c", "core.splitIndex=false")


class Beginning(Data, frozen=True):
    base: str
    digests: dict[str, str]
    """Of the patch of each file that was already changed or untracked."""


class Changes(Data, frozen=True):
    files: tuple[FileChange, ...]
    changed_before: tuple[str, ...]


def beginning(git: Git) -> Beginning:
    base = git.commit_of("HEAD") or git("hash-object", "-t", "tree", os.devnull)
    return Beginning(base, {each.path: _digest(each) for each in _differences(git, base)})


def changes(git: Git, began: Beginning) -> Changes:
    now = {each.path: each for each in _differences(git, began.base)}
    changed = (each for each in now.values() if began.digests.get(each.path) != _digest(each))
    files = diffs.as_shown(changed, with_modes=True)
    undone = "The uncommitted work that it had before is gone."
    files += [FileChange(path, None, None, undone) for path in began.digests if path not in now]
    return Changes(tuple(files), tuple(e.path for e in files if e.path in began.digests))


def _differences(git: Git, base: str) -> Iterator[FileChange]:
    """Untracked files are added to a copy of the index, so that one diff has them all."""
    index, objects = (
        os.path.join(git.folder, git("rev-parse", "--git-path", each))
        for each in ("index", "objects")
    )
    with tempfile.TemporaryDirectory(prefix="pi-subagent-") as scratch:
        with suppress(FileNotFoundError):
            shutil.copy2(index, f"{scratch}/index")
        os.makedirs(f"{scratch}/objects/info")
        Path(scratch, "objects/info/alternates").write_bytes(os.fsencode(f"{objects}\n"))
        own = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_OBJECT_DIRECTORY": f"{scratch}/objects"}
        git = git.with_variables(**own)
        git.attempt("add", "--intent-to-add", "--ignore-errors", ".")
        return diffs.by_file(git(*_DIFF, *diffs.FORMAT, base, "--"))


def _digest(file: FileChange) -> str:
    """git's output is stripped, so the last patch lacks its newline."""
    return hashlib.sha256(os.fsencode(file.patch.rstrip("\n"))).hexdigest()[:16]


def main() -> None:
    try:
        top = Git(os.getcwd(), os.environ)("rev-parse", "--show-toplevel")
        git = Git(top, os.environ, options=_OPTIONS).wary()
        began = loads(Path(sys.argv[1]).read_bytes(), Beginning) if sys.argv[1:] else None
        sys.stdout.write(dumps(changes(git, began) if began else beginning(git)))
    except (Refusal, OSError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
