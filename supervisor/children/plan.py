"""A launch with everything decided: what process to boot, and what to ask of it."""

from dataclasses import dataclass, field
from pathlib import Path

from pi_subagents.supervisor.agents.tools import CHILD_TOOLS, Tools
from pi_subagents.supervisor.children.sweep import MARKER
from pi_subagents.supervisor.data import Data, Row, Worktree, dumps
from pi_subagents.supervisor.locations import EXTENSION
from pi_subagents.supervisor.pi.profile import Model, Trust
from pi_subagents.supervisor.pi.secrets import redact
from pi_subagents.supervisor.worktrees.git import without_repository

DEFAULT_ASK_TIMEOUT_MS = 600_000
# A child mostly waits for its model, so a small young heap and one malloc arena cost it no time
# and save a fifth of its memory. It drops them from its environment before it runs any command.
_LEAN = {"NODE_OPTIONS": "--max-semi-space-size=1", "MALLOC_ARENA_MAX": "1"}
_PER_LAUNCH = ("PI_SUBAGENT_PARENT_SESSION", "PI_SUBAGENT_API_KEY", "PI_SUBAGENT_DELEGATES")


class Bounds(Data, frozen=True):
    """What binds a child, and every later launch of its session file."""

    tools: Tools = Tools()
    extensions: tuple[str, ...] = ()
    no_extensions: bool = False
    no_mcp: bool = False
    flags: dict[str, str | bool] = {}
    """Those of extensions, such as a gate's mode."""

    def __and__(self, other: "Bounds") -> "Bounds":
        return Bounds(
            self.tools & other.tools,
            tuple(dict.fromkeys(self.extensions + other.extensions)),
            self.no_extensions or other.no_extensions,
            self.no_mcp or other.no_mcp,
            other.flags | self.flags,
        )

    def arguments(self, always: tuple[str, ...] = CHILD_TOOLS) -> list[str]:
        words = self.tools.arguments(always)
        words += ["--no-extensions"] * self.no_extensions + ["--no-mcp"] * self.no_mcp
        words += [word for source in self.extensions for word in ("-e", source)]
        return words + [f"--{k}" if v is True else f"--{k}={v}" for k, v in self.flags.items()]


class Additions(Data, frozen=True):
    """What listeners to the child-launch hook add to one process. Never stored."""

    env: dict[str, str] = {}
    extensions: tuple[str, ...] = ()


class LaunchRecord(Data, frozen=True):
    """The child's `subagent_launch` entry."""

    name: str = ""
    agent: str = ""
    model: str = ""
    thinking: str = ""
    cwd: str = ""
    session: str = ""
    title: str = ""
    tools: Tools = Tools()
    version: int = 1


@dataclass(frozen=True)
class Boot:
    """All that shapes the process. A standby serves any launch with an equal one."""

    name: str
    agent: str
    model: Model
    thinking: str
    bounds: Bounds
    cwd: str
    resume: Path | None
    session_dir: Path
    parent_session: str | None
    command: tuple[str, ...]
    trust: Trust
    delegates: bool
    skills: tuple[str, ...]
    secret_flags: dict[str, str | bool] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    api_key: tuple[str, str] | None = field(repr=False)
    project_extensions: tuple[str, ...] = ()

    @property
    def ask_timeout_ms(self) -> int:
        given = self.env.get("PI_SUBAGENT_ASK_TIMEOUT_MS", "")
        return (int(given[:12]) if given.isdecimal() else 0) or DEFAULT_ASK_TIMEOUT_MS

    def redact(self, text: str) -> str:
        return redact(text, self.env | ({"API_KEY": self.api_key[1]} if self.api_key else {}))

    def argv(self, session_file: Path, additions: Additions) -> list[str]:
        bounds = self.bounds & Bounds(
            extensions=additions.extensions + self.project_extensions, flags=self.secret_flags
        )
        if not self.delegates:
            bounds &= Bounds(Tools(deny=("subagent",)))  # Another package's, that is.
        return [
            *self.command,
            *("--mode", "rpc", "--session", str(session_file), "-e", str(EXTENSION / "child.ts")),
            *("--model", self.model.reference, "--thinking", self.thinking),
            "--approve" if self.trust == "granted" else "--no-approve",
            *bounds.arguments(),
            *(word for skill in self.skills for word in ("--skill", skill)),
        ]

    def environment(
        self, launch_id: str, session_file: Path, additions: Additions, isolated: bool
    ) -> dict[str, str]:
        inherited = {k: v for k, v in (self.env | additions.env).items() if k not in _PER_LAUNCH}
        own = {
            MARKER: launch_id,
            "PI_SUBAGENT_SESSION": str(session_file),
            "PI_SUBAGENT_NAME": self.name,
            "PI_SUBAGENT_AGENT": self.agent,
            "PI_SUBAGENT_PARENT_SESSION": self.parent_session,
            "PI_SUBAGENT_ASK_TIMEOUT_MS": str(self.ask_timeout_ms),
            "PI_SUBAGENT_API_KEY": self.api_key and dumps(self.api_key),
            "PI_SUBAGENT_DELEGATES": "1" if self.delegates else None,
        }
        lean = {name: value for name, value in _LEAN.items() if name not in inherited}
        own |= lean | {"PI_SUBAGENT_BOOT_ONLY": " ".join([*lean, "PI_SUBAGENT_API_KEY"])}
        inherited = without_repository(inherited) if isolated else inherited
        return inherited | {name: value for name, value in own.items() if value}


@dataclass(frozen=True)
class Plan:
    boot: Boot
    title: str
    task: str
    role: str
    """What follows the task: the definition's body, on a first launch."""
    color: str
    priced: bool
    idle_seconds: float
    limit_seconds: float | None
    isolated: bool
    replaces: Row | None
    notes: tuple[str, ...]
    confirmation: str | None
    """What the human must agree to first."""

    @property
    def worktree(self) -> Worktree | None:
        """The one that an earlier launch of this session used."""
        return self.replaces.worktree if self.replaces else None


@dataclass(frozen=True)
class Origin:
    """Who asked for a launch, and on what terms."""

    by_human: bool = False
    attached: bool = True
    """It runs as its Pi does, so it needs that Pi's launch hook and is orphaned without it."""
    private: bool = False
    awaited: bool = False
    metadata: dict[str, str] = field(default_factory=dict)
