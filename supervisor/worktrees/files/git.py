"""Runs the `git` program: never through a shell. It blocks, so it belongs in a runner's job."""

import fcntl
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace

from pi_subagents.supervisor.errors import Refusal

TIMEOUT_SECONDS = 600
OLDEST_GIT = (2, 38)
SUBMODULE = "160000"
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
# Each of these would have git overlook a file, or write beside the real index.
_OFF = (
    *("ignoreStat", "ignoreCase", "precomposeUnicode", "protectHFS", "protectNTFS", "fsmonitor"),
    *("splitIndex", "untrackedCache", "sparseCheckout"),
)
_SCRATCH_OPTIONS = (
    *(word for name in _OFF for word in ("-c", f"core.{name}=false")),
    *("-c", f"core.hooksPath={os.devnull}"),
)


def without_repository(env: Mapping[str, str]) -> dict[str, str]:
    """Inside a git hook, these would aim every command at the parent's checkout."""
    return {name: value for name, value in env.items() if name not in _REPOSITORY_VARIABLES}


@dataclass(frozen=True)
class Git:
    folder: str
    env: Mapping[str, str]
    variables: Mapping[str, str] = field(default_factory=dict)
    """Such as another index, or another place for objects."""
    options: tuple[str, ...] = ()

    def attempt(self, *arguments: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        # No optional locks: a status of ours must not make the child's own git command fail.
        env = {**without_repository(self.env), "GIT_OPTIONAL_LOCKS": "0", **self.variables}
        try:
            command = ["git", "-C", self.folder, *self.options, *arguments]
            return _run(command, env, stdin)
        except OSError as error:
            raise Refusal(f"Cannot run git: {error}") from error

    def output(self, *arguments: str, stdin: bytes = b"") -> bytes:
        done = self.attempt(*arguments, stdin=stdin)
        if done.returncode != 0:
            words = done.stderr.decode(errors="replace").strip()[-1000:]
            raise Refusal(f"git {arguments[0]} failed: {words or f'status {done.returncode}'}")
        return done.stdout

    def __call__(self, *arguments: str) -> str:
        return os.fsdecode(self.output(*arguments)).removesuffix("\n")

    def fields(self, command: str, *arguments: str) -> list[str]:
        return [each for each in self(command, "-z", *arguments).split("\0") if each]

    def feed(self, lines: Collection[str], command: str, *arguments: str) -> str:
        """For a command that reads paths or entries, with `-z`, from its standard input."""
        if not lines:
            return ""
        stdin = os.fsencode("\0".join(lines) + "\0")
        return os.fsdecode(self.output(command, "-z", *arguments, stdin=stdin))

    def wary(self) -> "Git":
        """To list what is in a repository whose settings a child can write, and run nothing."""
        options = (*self.options, "-c", "core.fsmonitor=false")
        return replace(self, options=options).with_variables(GIT_ALLOW_PROTOCOL="none")

    def with_variables(self, **variables: str) -> "Git":
        return replace(self, variables={**self.variables, **variables})

    def commit_of(self, name: str) -> str | None:
        done = self.attempt("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
        return done.stdout.decode().strip() if done.returncode == 0 else None

    def merge_base(self, one: str, other: str) -> str:
        """Empty if they share no commit."""
        return self.attempt("merge-base", one, other).stdout.decode().strip()

    def is_ancestor(self, commit: str, of: str) -> bool:
        return self.attempt("merge-base", "--is-ancestor", commit, of).returncode == 0

    def branch(self) -> str:
        """Empty if HEAD is detached."""
        return self("branch", "--show-current")

    def setting(self, name: str) -> str:
        """With a leading `~` expanded. Empty if it is not set."""
        return os.fsdecode(self.attempt("config", "--path", name).stdout).removesuffix("\n")

    def submodules(self) -> list[str]:
        entries = self.fields("ls-files", "--stage")
        return [each.partition("\t")[2] for each in entries if each.startswith(SUBMODULE)]

    def marked(self) -> tuple[list[str], list[str]]:
        """The files that are marked with --assume-unchanged, and those with --skip-worktree."""
        entries = [each for each in self.fields("ls-files", "-v") if each[0] != "H"]
        return [e[2:] for e in entries if e[0] in "hs"], [e[2:] for e in entries if e[0] in "Ss"]

    def sparse(self, present: Collection[str] = ()) -> set[str]:
        """The tracked files that it was told to skip, apart from these."""
        return set(self.marked()[1]).difference(present)

    def path_of(self, name: str) -> str:
        return self("rev-parse", "--path-format=absolute", "--git-path", name)

    @contextmanager
    def scratch_index(self, copy_of: str = "") -> Iterator["Git"]:
        """The same checkout with an index of its own, so that what is staged stays as it is."""
        with tempfile.TemporaryDirectory() as folder:
            index = os.path.join(folder, "index")
            if os.path.exists(copy_of):
                # With its time, by which git tells which entries it must read again.
                shutil.copy2(copy_of, index)
            options = (*self.options, *_SCRATCH_OPTIONS)
            yield replace(self, options=options).with_variables(GIT_INDEX_FILE=index)

    def registry_lock(self) -> AbstractContextManager[None]:
        """git's worktree commands trip over each other's half-made entries."""
        return folder_lock(self("rev-parse", "--path-format=absolute", "--git-common-dir"))


@contextmanager
def folder_lock(folder: str, *, shared: bool = False) -> Iterator[None]:
    """Held against every runner, and released by the system if its holder is killed."""
    fd = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot lock a folder.
            fcntl.flock(fd, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield
    finally:
        os.close(fd)


def _run(argv: list[str], env: dict[str, str], stdin: bytes) -> subprocess.CompletedProcess[bytes]:
    # Files, not pipes: a hook's background job would hold a pipe open long after git has ended.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        process = subprocess.Popen(
            argv, env=env, stdin=subprocess.PIPE, stdout=out, stderr=err, start_new_session=True
        )
        # With a time-out of its own, `communicate` would poll, and see the end late.
        (watchdog := threading.Timer(TIMEOUT_SECONDS, process.kill)).start()
        try:
            process.communicate(stdin)
        finally:
            watchdog.cancel()
        if process.returncode == -signal.SIGKILL:
            raise Refusal(f"git was killed, as it is after {TIMEOUT_SECONDS:g} seconds.")
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(argv, process.returncode, out.read(), err.read())


def require_recent(git: Git) -> None:
    version = Git("/", git.env)("--version").removeprefix("git version ")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_GIT:
        raise Refusal(f"Worktrees need git 2.38 or later, and this is {version}. Upgrade git.")
