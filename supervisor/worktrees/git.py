"""Runs the `git` program: never through a shell. It blocks, so it belongs in a runner's job."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass

from pi_subagents.supervisor.errors import Refusal

TIMEOUT_SECONDS = 600
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def without_repository(env: Mapping[str, str]) -> dict[str, str]:
    """Inside a git hook, these would aim every command at the parent's checkout."""
    return {name: value for name, value in env.items() if name not in _REPOSITORY_VARIABLES}


@dataclass(frozen=True)
class Git:
    folder: str
    env: Mapping[str, str]
    index: str | None = None
    timeout: float = TIMEOUT_SECONDS

    def attempt(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        # No optional locks: a status of ours must not make the child's own git command fail.
        env = without_repository(self.env) | {"GIT_OPTIONAL_LOCKS": "0"}
        if self.index:
            env["GIT_INDEX_FILE"] = self.index
        try:
            return _run(["git", "-C", self.folder, *arguments], env, self.timeout)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Refusal(f"Cannot run git: {error}") from error

    def __call__(self, *arguments: str) -> str:
        done = self.attempt(*arguments)
        if done.returncode != 0:
            raise failure(done)
        return os.fsdecode(done.stdout).removesuffix("\n")

    def commit_of(self, name: str) -> str | None:
        done = self.attempt("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
        return done.stdout.decode().strip() if done.returncode == 0 else None

    def path_of(self, name: str) -> str:
        return self("rev-parse", "--path-format=absolute", "--git-path", name)

    @contextmanager
    def scratch_index(self) -> Iterator["Git"]:
        """The same checkout with a copy of its index, so that what is staged stays as it is."""
        with tempfile.TemporaryDirectory() as folder:
            copy = os.path.join(folder, "index")
            if os.path.exists(index := self.path_of("index")):
                # With its time, by which git tells which entries it must read again.
                shutil.copy2(index, copy)
            yield Git(self.folder, self.env, copy)

    def registry_lock(self) -> AbstractContextManager[None]:
        """git's worktree commands trip over each other's half-made entries."""
        return folder_lock(self("rev-parse", "--path-format=absolute", "--git-common-dir"))


@contextmanager
def folder_lock(folder: str) -> Iterator[None]:
    """Held against every runner, and released by the system if its holder is killed."""
    fd = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot lock a folder.
            fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(fd)


def _run(
    command: list[str], env: Mapping[str, str], timeout: float
) -> subprocess.CompletedProcess[bytes]:
    # Files, not pipes: a hook's background job would hold a pipe open long after git has ended.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        done = subprocess.run(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            start_new_session=True,
            timeout=timeout,
        )
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(command, done.returncode, out.read(), err.read())


def failure(done: subprocess.CompletedProcess[bytes]) -> Refusal:
    words = done.stderr.decode(errors="replace").strip()[-1000:]
    command = done.args[5] if done.args[3] == "-c" else done.args[3]
    return Refusal(f"git {command} failed: {words or f'status {done.returncode}'}")
