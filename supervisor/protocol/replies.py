"""What the supervisor answers, where that is more than the plain data in `data`."""

from pi_subagents.supervisor.data import Data, Json, Row


class Welcome(Data, frozen=True):
    version: str
    pid: int
    hosted: bool
    problems: tuple[str, ...] = ()
    """What every user should be told, such as a store that was set aside."""


class Started(Data, frozen=True):
    row: Row
    notes: tuple[str, ...]
    """What the caller should know, such as a tool that does not exist."""
    rows: tuple[Row, ...] = ()
    """All that it started, of which `row` is the first."""

    @property
    def batch(self) -> str:
        """What `wait_all` and `stop` take for all of them."""
        return self.row.batch if self.rows[1:] or self.row.group == self.row.name else self.id

    @property
    def id(self) -> str:
        return self.row.id


class Reopening(Data, frozen=True):
    session_file: str
    options: tuple[str, ...]
    """With these, an interactive Pi keeps the child's model and restrictions."""


class Briefing(Data, frozen=True):
    roster: str
    agents: dict[str, str]
    """Each one's description, by its name."""
    on_demand: bool
    problems: tuple[str, ...]


class ToolWait(Data, frozen=True):
    """The extension sends this back as a request of its own, so that Esc ends only the wait."""

    ids: tuple[str, ...]
    ms: float | None
    details: Json
    notes: tuple[str, ...] = ()
    """What the model must still be told after the wait."""
    labels: tuple[str, ...] = ()
    """Those of groups that may yet get more members."""


class ToolReply(Data, frozen=True):
    text: str
    details: Json
    wait: ToolWait | None = None
    hands_over: bool = False
    """All mail is to join this turn."""
    awaited: tuple[str, ...] = ()
    """The mail whose results `details` holds, and that a script's model therefore need not read."""


class MenuQuestion(Data, frozen=True):
    id: str
    question: str
    choices: tuple[str, ...]
    """If there are any, the answer is one of them."""


class MenuItem(Data, frozen=True):
    label: str
    id: str
    live: bool
    session_file: str
    parent: str
    ask: MenuQuestion | None
    parked: bool = False
    steps: str = ""
