"""What a Pi says of itself: all that its children inherit. It is never logged, stored or shown."""

import re
from typing import Literal

from pi_subagents.supervisor.data import Data
from pi_subagents.supervisor.errors import Refusal

OLDEST_PI = "1.8.0"
"""The first with `appendUsage`. Older ones are refused; the tests go back only to 1.9.1."""
DEFAULT_TOOLS = ("read", "bash", "edit", "write")

Trust = Literal["granted", "declined", "unasked"]


class Model(Data, frozen=True):
    provider: str
    id: str
    levels: tuple[str, ...] = ("off",)
    priced: bool = True
    context_window: int | None = None
    price: float = 0
    """Dollars for a million tokens, of which three in four are input."""

    @property
    def reference(self) -> str:
        return f"{self.provider}/{self.id}"


class PromptFlags(Data, frozen=True):
    """Those that shape the system prompt."""

    system_prompt: str | None = None
    append_system_prompt: tuple[str, ...] = ()
    no_context_files: bool = False
    no_skills: bool = False
    skills: tuple[str, ...] = ()

    def __and__(self, other: "PromptFlags") -> "PromptFlags":
        return PromptFlags(
            self.system_prompt or other.system_prompt,
            tuple(dict.fromkeys(other.append_system_prompt + self.append_system_prompt)),
            no_context_files=self.no_context_files or other.no_context_files,
            no_skills=self.no_skills or other.no_skills,
            skills=tuple(dict.fromkeys(other.skills + self.skills)),
        )


class Flags(Data, frozen=True):
    """The part of Pi's command line that binds its children."""

    tools: tuple[str, ...] | None = None
    exclude_tools: tuple[str, ...] = ()
    no_tools: bool = False
    extensions: tuple[str, ...] = ()
    no_extensions: bool = False
    no_mcp: bool = False
    extension_flags: dict[str, str | bool] = {}
    prompt: PromptFlags = PromptFlags()


class UsersImages(Data, frozen=True):
    """Those of the user's latest message."""

    count: int
    entry: str
    """The id of that message in the session."""
    blind_models: tuple[str, ...] = ()
    """Those that take no images."""


class Profile(Data, frozen=True):
    version: str
    cwd: str = ""
    env: dict[str, str] = {}
    command: tuple[str, ...] = ()
    mode: str = "rpc"
    session_id: str = ""
    session_file: str | None = None
    session_name: str | None = None
    trust: Trust = "unasked"
    model: str | None = None
    thinking: str = "off"
    models: tuple[Model, ...] = ()
    """Those that it has credentials for."""
    scoped_models: tuple[str, ...] = ()
    tools: dict[str, str] = {}
    """Each tool's name, with the path of the extension that it comes from."""
    active_tools: tuple[str, ...] = DEFAULT_TOOLS
    first_tools: tuple[str, ...] | None = None
    """Those that were active when it had started."""
    indirect_tools: tuple[str, ...] = ()
    """Those that only codemode and tool_search reach."""
    connecting: tuple[str, ...] = ()
    """The namespaces, such as `mcp__docs`, whose tools are yet to come."""
    discovered: tuple[str, ...] = ()
    """From a probe with `--no-extensions`: the extensions that it would otherwise load."""
    skills: dict[str, str] = {}
    flags: Flags = Flags()
    api_key: tuple[str, str] | None = None
    """The provider and key of `--api-key`."""
    concurrency: str = ""
    images: UsersImages | None = None

    def __repr__(self) -> str:
        return f"Profile(Pi {self.version} in {self.cwd})"

    @property
    def headless(self) -> bool:
        """Whether Pi exits once it has answered."""
        return self.mode in ("print", "json")


def version_key(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d{1,9}", version)[:3])


def require_supported(version: str) -> None:
    if version_key(version) < version_key(OLDEST_PI):
        raise Refusal(f"Pi {version} is too old: subagents need {OLDEST_PI}. Run `pi update`.")
