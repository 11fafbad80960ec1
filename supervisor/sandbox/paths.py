"""Where a sandboxed child may write. Everything may be read."""

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pi_subagents.supervisor import system

SCRATCH = "PI_SUBAGENT_SCRATCH"
"""A temp folder of the child's own, since the shared one may hold the project."""
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts")
_SHARED_MEMORY = "/dev/shm"
_CACHES = (
    *(".cache", "Library/Caches", ".npm", ".local/share/pnpm/store", ".bun/install/cache"),
    *(".yarn/berry/cache", ".cargo/registry", ".cargo/git", "go/pkg", ".m2/repository"),
    *(".gradle/caches", "Library/pnpm/store"),
)


class Policy(NamedTuple):
    writable: tuple[str, ...]
    protected: tuple[str, ...]
    """Of two paths that hold a file, the deeper one decides. All are real paths."""
    is_read_only: bool

    def permits(self, path: str) -> bool:
        real = os.path.realpath(os.path.expanduser(path))
        holders = [each for each in (*self.protected, *self.writable) if is_within(real, each)]
        return bool(holders) and max(holders, key=len) not in self.protected


def is_within(path: str, folder: str) -> bool:
    return os.path.commonpath((path, folder)) == folder


def policy(mode: str, folder: str, env: Mapping[str, str]) -> Policy:
    top, git_folder = _repository(folder)
    if mode == "read-only":
        memory = "" if is_within(top, _SHARED_MEMORY) else _SHARED_MEMORY
        writable = _real([*_DEVICES, memory, env.get(SCRATCH, "")])
        return Policy(writable, _real([top, git_folder]), is_read_only=True)
    home = os.path.expanduser("~")
    shared = ["/tmp", _SHARED_MEMORY, env.get("TMPDIR", ""), env.get("XDG_CACHE_HOME", "")]
    shared += [os.path.join(home, cache) for cache in _CACHES]
    if system.IS_MAC:  # Its bash keeps here-documents in /var/tmp.
        shared += [system.user_folder("temp"), system.user_folder("cache"), "/var/tmp"]
    # What these hold is later run outside the sandbox, by git or by Pi.
    protected = [env.get("PI_CODING_AGENT_DIR") or f"{home}/.pi/agent", f"{folder}/.pi"]
    if git_folder:
        protected += [f"{git_folder}/hooks", f"{git_folder}/config", f"{top}/.git", top]
        if os.path.basename(git_folder) == ".git":
            protected.append(os.path.dirname(git_folder))  # A worktree's checkout.
    own = _real([folder, git_folder])
    protected = [each for each in _real(protected) if each not in own]
    return Policy((*own, *_real([*_DEVICES, *shared])), tuple(protected), is_read_only=False)


def _repository(folder: str) -> tuple[str, str]:
    """The top of the checkout, and the folder that holds its objects, if there is one."""
    top = folder
    while not os.path.exists(git := os.path.join(top, ".git")):
        if top == os.path.dirname(top):
            return folder, ""
        top = os.path.dirname(top)
    if os.path.isfile(git):
        git = os.path.join(top, _first_line(git).removeprefix("gitdir: "))
        if os.path.exists(common := os.path.join(git, "commondir")):
            git = os.path.join(git, _first_line(common))
    return top, os.path.realpath(git)


def _first_line(path: str) -> str:
    with open(path, errors="surrogateescape") as file:
        return file.readline().rstrip("\r\n")


def _real(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(os.path.realpath(os.path.expanduser(p)) for p in paths if p))
