"""The definitions as clients see them."""

from pi_subagents.supervisor.data.base import Data
from pi_subagents.supervisor.text import counted, dollars


class Agent(Data, frozen=True):
    """A definition as the roster shows it."""

    name: str
    description: str
    scope: str
    path: str
    tools: str
    display_name: str = ""
    color: str = ""
    model: str = ""
    thinking: str = ""
    isolation: str = ""
    ignored: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    usable: bool = True
    disabled: bool = False
    sandbox: str = ""
    max_turns: int | None = None
    max_cost_usd: float | None = None
    pinned: tuple[str, ...] = ()
    """The keys that the `agents` setting gives it."""

    @property
    def what_is_pinned(self) -> str:
        values = {"model": self.model, "thinking": f"thinking {self.thinking}"}
        parts = [words for key, words in values.items() if key in self.pinned]
        state = ("disabled" if self.disabled else "enabled") if "enabled" in self.pinned else ""
        return ", ".join(filter(None, (*parts, self.limits, state))) or "no limits"

    @property
    def limits(self) -> str:
        turns = counted(self.max_turns, "turn") if self.max_turns else ""
        cost = dollars(self.max_cost_usd) if self.max_cost_usd else ""
        return ", ".join(filter(None, (cost, turns)))


class Roster(Data, frozen=True):
    agents: tuple[Agent, ...] = ()
    problems: tuple[str, ...] = ()
    """Files that gave no definition, and bad settings."""
    folders: tuple[str, ...] = ()
    """Where definitions are looked for, the user's own and the project's first."""
    offered_folders: tuple[str, ...] = ()
    """Other products' folders of definitions, which could be added."""
