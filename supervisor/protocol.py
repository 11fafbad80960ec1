"""The socket protocol: one JSON object a line.

A request is `{"seq": n, "op": …, …}`. Its reply is `{"seq": n, "value": …}`, or has `"error"` (or
`"confirm"`, a question for the human) in place of the value. The supervisor also sends
`{"event": …}` lines. The event `bye` promises that no unanswered request was acted on.
"""

from pi_subagents.supervisor.data import Data, Json
from pi_subagents.supervisor.pi.profile import Profile

PROTOCOL = 1
MAX_REQUEST_BYTES = 16 << 20


class Request(Data, frozen=True, tag_field="op", tag=str.lower):
    pass


class Hello(Request, frozen=True):
    """The first request. Its shape never changes, so that any two versions can meet."""

    protocol: int
    version: str
    hosts: bool = False
    """The client is a console that would host the supervisor itself."""


class Welcome(Data, frozen=True):
    version: str
    pid: int
    hosted: bool


class Cancel(Request, frozen=True):
    """Stop waiting for an earlier request's reply."""

    request: int


# From a Pi, about itself and its own children.


class Describe(Request, frozen=True):
    profile: Profile


class Briefing(Request, frozen=True):
    pass


class Call(Request, frozen=True):
    arguments: Json
    confirmed: tuple[str, ...] = ()
    metadata: dict[str, str] = {}


class Wait(Request, frozen=True):
    wait: Json


class HoldExit(Request, frozen=True):
    wakeable: bool
    """False after a failed run, which Pi will not continue."""


class Standby(Request, frozen=True):
    arguments: Json | None
    """A call as far as it has streamed; None when no call is coming."""


class Prepared(Request, frozen=True):
    launch: str
    data: Json


class Placed(Request, frozen=True):
    ids: list[str]


class Menu(Request, frozen=True):
    pass


class Leave(Request, frozen=True):
    pass


PiRequest = (
    Describe | Briefing | Call | Wait | HoldExit | Standby | Prepared | Placed | Menu | Leave
)


# From a human or a program. `child` is a name or a launch id; no `project` means every project.


class Caller(Data, frozen=True):
    cwd: str
    env: dict[str, str]

    def __repr__(self) -> str:
        return f"Caller(in {self.cwd})"


class Start(Request, frozen=True):
    entry: Json
    caller: Caller
    parent: str | None = None
    private: bool = False
    confirmed: tuple[str, ...] = ()
    metadata: dict[str, str] = {}


class Status(Request, frozen=True):
    project: str | None


class History(Request, frozen=True):
    project: str | None
    limit: int
    offset: int = 0


class _AboutChild(Request, frozen=True):
    child: str
    project: str | None = None


class Find(_AboutChild, frozen=True):
    pass


class Send(_AboutChild, frozen=True):
    message: str = ""


class Stop(_AboutChild, frozen=True):
    pass


class Finish(_AboutChild, frozen=True):
    """Wait for a launch's result."""


class Reopen(_AboutChild, frozen=True):
    """The options that open a finished child in an interactive Pi."""


class Review(_AboutChild, frozen=True):
    action: str = "changes"
    """`changes`, `merge` or `discard`."""
    env: dict[str, str] = {}


class Answer(Request, frozen=True):
    ask: str
    text: str | None


class Hold(Request, frozen=True):
    ask: str


class Pass(Request, frozen=True):
    ask: str


class Agents(Request, frozen=True):
    caller: Caller


class Models(Request, frozen=True):
    caller: Caller


class Watch(Request, frozen=True):
    project: str | None
    answers: bool = False


class Follow(Request, frozen=True):
    child: str | None


ChildRequest = Find | Send | Stop | Finish | Reopen | Review
HumanRequest = (
    Start
    | Status
    | History
    | ChildRequest
    | Answer
    | Hold
    | Pass
    | Agents
    | Models
    | Watch
    | Follow
)
