"""Has a Python that is not copied, such as conda's, import the project from the worktree.

An editable install either adds a folder to `sys.path`, or imports a module of its own that names
one. `PYTHONPATH` comes before both, so it gets the worktree's folders and our copy of the module.
An install that is made from the worktree is pointed back at the checkout, which will last.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.locations import is_inside, moved
from pi_subagents.supervisor.worktrees.baseline import data_folder

_ASK = r"import sys; print(sys.prefix, *sys.path, sep='\0', end='')"
_SECONDS = 20
_MODULES = "_*editable*.py"
_INSTALLED = ("*.pth", "*.egg-link", _MODULES, "*.dist-info/direct_url.json")


def follow(worktree: Worktree, env: Mapping[str, str]) -> None:
    """It asks the user's Python, and never one that a child could have written."""
    own, checkout = _folder(worktree), worktree.checkout
    shutil.rmtree(own, ignore_errors=True)
    folders, shared, modules = list[str](), list[str](), dict[str, bytes]()
    programs = (shutil.which(name, path=env.get("PATH")) for name in ("python", "python3"))
    for program in {os.path.dirname(each): each for each in programs if each}.values():
        prefix, *places = _ask(program, checkout, env)
        shared += places
        for place in places:
            if is_inside(place, checkout) and not is_inside(place, prefix):
                folders.append(moved(place, checkout, worktree.path))
            for module in Path(place).glob(_MODULES):
                text = module.read_bytes()
                if (new := with_moved_paths(text, {checkout: worktree.path})) != text:
                    modules[module.name] = new
    own.mkdir(parents=True)
    (own / "shared").write_bytes(os.fsencode("\0".join(shared)))
    if folders or modules:
        for name, text in modules.items():
            (own / name).write_bytes(text)
        (own / "path").write_bytes(os.fsencode("\0".join(dict.fromkeys([str(own), *folders]))))


def point_back(worktree: Worktree) -> bool:
    """Returns whether anything had to be."""
    has_changed = False
    for place in (Path(e) for e in _paths_in(_folder(worktree) / "shared")):
        for file in (each for pattern in _INSTALLED for each in place.glob(pattern)):
            with suppress(OSError):
                text = file.read_bytes()
                if (new := with_moved_paths(text, {worktree.path: worktree.checkout})) != text:
                    file.write_bytes(new)
                    has_changed = True
    return has_changed


def python_path(worktree: Worktree) -> list[str]:
    return _paths_in(_folder(worktree) / "path")


def with_moved_paths(text: bytes, moves: Mapping[str, str]) -> bytes:
    olds = b"|".join(re.escape(os.fsencode(old)) for old in moves)
    return re.sub(rb"(%s)(?![\w.-])" % olds, lambda e: os.fsencode(moves[os.fsdecode(e[1])]), text)


def _ask(program: str, checkout: str, env: Mapping[str, str]) -> list[str]:
    """Its prefix, and then its `sys.path`. In the checkout, which may choose a version."""
    own = {name: value for name, value in env.items() if name != "PYTHONPATH"}
    with suppress(OSError, subprocess.SubprocessError):
        answer = subprocess.run(
            [program, "-B", "-c", _ASK],
            cwd=checkout,
            env=own,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
            check=True,
        ).stdout
        return [os.path.realpath(each) for each in os.fsdecode(answer).split("\0") if each] or [""]
    return [""]


def _paths_in(file: Path) -> list[str]:
    with suppress(OSError):
        return [each for each in os.fsdecode(file.read_bytes()).split("\0") if each]
    return []


def _folder(worktree: Worktree) -> Path:
    return Path(data_folder(worktree.path), "python")
