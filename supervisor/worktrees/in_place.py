"""What has changed in a checkout while a child with no worktree worked there. It is a program.

With no argument it prints the `Beginning`. Given a file that holds one, it prints the `Changes`
since then, committed or not. It writes nothing to the repository.
"""

import hashlib
import os
import re
import shutil
import sys
import tempfile
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from pi_subagents.supervisor.data import Data, FileChange, dumps, loads
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.worktrees.files.git import Git

MAX_PATCH_CHARACTERS = 32 << 20
_DIFF = (
    *("diff", "--no-renames", "--no-ext-diff", "--no-textconv", "--no-color", "--full-index"),
    *("--submodule=short", "--ignore-submodules=dirty", "--no-relative"),
)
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
    return Beginning(base, {path: _digest(patch) for path, patch in _patches(git, base).items()})


def changes(git: Git, began: Beginning) -> Changes:
    patches, files, room = _patches(git, began.base), [], MAX_PATCH_CHARACTERS
    for path, patch in patches.items():
        if began.digests.get(path) != _digest(patch):
            text = re.sub(r"^(diff --git|index) .*\n", "", patch, flags=re.MULTILINE)
            text = re.sub(r"^--- .*\n\+\+\+ .*\n(?=@@)", "", text, count=1, flags=re.MULTILINE)
            text = text if len(text) <= room else "The diff is past 32 MB here. Read the file."
            files.append(FileChange(path, None, None, text))
            room -= len(text)
    undone = "The uncommitted work that it had before is gone."
    files += [FileChange(path, None, None, undone) for path in began.digests if path not in patches]
    return Changes(tuple(files), tuple(e.path for e in files if e.path in began.digests))


def _patches(git: Git, base: str) -> dict[str, str]:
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
        output = git(*_DIFF, "--numstat", "--patch", "-z", base, "--")
    counts, _, patch = output.partition("\0\0")
    paths = (each.split("\t", 2)[2] for each in counts.split("\0") if each)
    sections = re.split(r"^(?=diff --git )", f"{patch}\n", flags=re.MULTILINE)[1:]
    # A file that became a link has two sections under one heading.
    patches = ("".join(same) for _, same in groupby(sections, lambda s: s.partition("\n")[0]))
    return dict(zip(paths, patches, strict=False))


def _digest(patch: str) -> str:
    return hashlib.sha256(os.fsencode(patch)).hexdigest()[:16]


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
