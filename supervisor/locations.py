"""Where our files are."""

import os
from collections.abc import Mapping
from pathlib import Path

import pi_subagents.extension
from pi_subagents.supervisor.errors import Refusal

NAME = "pi-subagents-tui"
EXTENSION = Path(pi_subagents.extension.__file__).parent
VERSION = (EXTENSION / "VERSION").read_text().strip()
_PATH_VARIABLES = (
    "PI_CODING_AGENT_DIR",
    "PI_CODING_AGENT_SESSION_DIR",
    "PI_SUBAGENT_CONFIG",
    "PI_SUBAGENT_SESSION_DIR",
)


AS_MODEL_VARIABLE = "PI_SUBAGENT_AS_MODEL"
"""By which `--as-model` reaches the clients of a script under `run`."""
RUN_VARIABLE = "PI_SUBAGENT_RUN"
"""Holds the id of the `run` that a script's keys belong to."""


class Home:
    """One Pi agent folder. It has at most one supervisor."""

    def __init__(self, agent_dir: str | os.PathLike[str] | None = None) -> None:
        chosen = agent_dir or os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent"
        self.agent_dir = Path(chosen).expanduser().resolve()
        self.definitions = self.agent_dir / "agents"
        self.loader = self.agent_dir / "extensions" / f"{NAME}.ts"
        self.state = self.agent_dir / NAME
        self.socket = self.state / "socket"
        self.lock = self.state / "lock"
        self.database = self.state / "launches.sqlite"
        self.log = self.state / "supervisor.log"
        self.sessions = self.state / "sessions"
        self.preferences = self.state / "console.json"

    def settings(self, env: Mapping[str, str]) -> Path:
        return Path(env.get("PI_SUBAGENT_CONFIG") or self.agent_dir / f"{NAME}.json")

    def make_state(self) -> None:
        """Make the state folder, for its owner alone."""
        try:
            self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
            require_own(self.state)
            if self.state.stat().st_mode & 0o077:
                self.state.chmod(0o700)
        except OSError as error:
            raise Refusal(f"Cannot use {self.state}: {error.strerror}.") from error


def absolute(path: str, cwd: str, env: Mapping[str, str]) -> str:
    """A client's path, as that client would read it: from its folder, and with its `~`."""
    if path == "~" or path.startswith("~/"):
        path = (env.get("HOME") or os.path.expanduser("~")) + path[1:]
    return os.path.join(cwd, path)


def with_absolute_paths(env: Mapping[str, str], cwd: str) -> dict[str, str]:
    """The supervisor, and a child in a worktree, run in other folders than their client."""
    paths = {name: absolute(env[name], cwd, env) for name in _PATH_VARIABLES if env.get(name)}
    return {**env, **paths}


def require_own(path: Path) -> None:
    if path.stat().st_uid != os.getuid():
        raise Refusal(f"{path} belongs to another user. Remove it, or use another agent folder.")


def moved(path: str, old: str, new: str) -> str:
    """The same place in the folder `new`, if it is in `old`."""
    return new + path[len(old) :] if is_inside(path, old) else path


def is_inside(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def is_checkout(folder: str | os.PathLike[str]) -> bool:
    """As git tells. Tools leave a stray `.git` folder with only hooks or settings in it."""
    git = os.path.join(folder, ".git")
    if os.path.isdir(git):
        return all(os.path.lexists(os.path.join(git, e)) for e in ("HEAD", "objects", "refs"))
    try:
        with open(git, "rb") as file:
            return file.read(8) == b"gitdir: "
    except OSError:
        return False


def repository_root(folder: Path) -> Path | None:
    return next(filter(is_checkout, (folder, *folder.parents)), None)


def project_of(folder: str | os.PathLike[str]) -> str:
    """A folder's project: its checkout, or outside one the folder itself."""
    real = Path(folder).resolve()
    return str(repository_root(real) or real)


def write_atomically(path: Path, content: str) -> None:
    """Replace a file whole. If it is a link, as in a dotfiles checkout, its target is replaced."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        draft.write_text(content, encoding="utf-8")
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
