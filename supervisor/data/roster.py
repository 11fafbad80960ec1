"""The definitions as clients see them."""

from pi_subagents.supervisor.data.base import Data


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


class Roster(Data, frozen=True):
    agents: tuple[Agent, ...] = ()
    problems: tuple[str, ...] = ()
    """Files that gave no definition, and bad settings."""
    folders: tuple[str, ...] = ()
    """Where definitions are looked for, the user's own and the project's first."""
    offered_folders: tuple[str, ...] = ()
    """Other products' folders of definitions, which could be added."""
