"""Folds one launch's entries into its turns, and into marks of what it was doing when.

Pi stamps an entry as it saves it, and a reply's message as the request begins. It saves the results
of calls that ran together when the last has ended, each with its own duration.
"""

from dataclasses import dataclass, field

from msgspec.structs import replace

from pi_subagents.supervisor.data import Phase, ToolCall
from pi_subagents.supervisor.drivers import provider_errors
from pi_subagents.supervisor.inspection.phases import Mark, stages_of
from pi_subagents.supervisor.pi.messages import Entry, Message, Usage, argument_of, parts_of
from pi_subagents.supervisor.store.records import Launch

_WAITS: dict[str, Phase] = {"caller_ask": "answer", "subagent": "children"}
_CUT_SHORT = {"aborted": "aborted", "length": "cut off at the output limit"}


@dataclass(slots=True)
class Request:
    kind: str
    usage: Usage
    model: str = ""
    began: float | None = None
    ended: float | None = None
    calls: dict[str, ToolCall] = field(default_factory=dict)
    """By id. Their arguments are whole, and not masked."""
    calls_ended: float | None = None
    error: str = ""


def usage_in(entry: Entry) -> Usage | None:
    """That of a child's own child is counted with that child."""
    if entry.type == "usage" and entry.kind == "subagent":
        return None
    return entry.message.usage if entry.message else entry.usage


class Turns:
    def __init__(self, launch: Launch) -> None:
        self.launch, self.submitted_at = launch, stages_of(launch)[0][1]
        self.requests: list[Request] = []
        self.marks: list[Mark] = []
        self.task: str | None = None
        self._open: dict[str, Request] = {}
        """The calls that have no result yet."""
        self._last_at: float | None = None
        self._marks_at_start: int | None = None
        """How many there were when its process began, until that makes its first request."""

    @property
    def has_begun(self) -> bool:
        return self.task is not None or bool(self.requests)

    def take(self, entry: Entry, at: float | None) -> None:
        message, usage = entry.message, usage_in(entry)
        if message and message.role == "assistant":
            self._reply(message, at)
        elif message and message.role == "toolResult":
            self._result(message, at)
        elif entry.type == "compaction":
            self.requests.append(Request("compaction", usage or Usage(), "", self._last_at, at))
            self._mark(self._last_at, "compaction")
            self._mark(at, "unexplained")
        elif entry.type == "custom":
            self._own_entry(entry, at)
        elif usage:
            model = f"{entry.provider}/{entry.model}" if entry.model else ""
            self.requests.append(Request(entry.kind or entry.type, usage, model, ended=at))
        elif message and message.role == "user":
            self.task = message.text if self.task is None else self.task
            self._mark(at, "unexplained")
        elif entry.type == "custom_message" and self.marks and not self._open:
            self._mark(at, "unexplained")
        self._last_at = at

    def lose_track(self) -> None:
        """A line is torn, and may have been anything."""
        self._open, self._marks_at_start = {}, None
        self._mark(self._last_at, "unexplained")

    def _reply(self, message: Message, at: float | None) -> None:
        began = message.timestamp / 1000 if isinstance(message.timestamp, int | float) else None
        model = f"{message.provider}/{message.model}" if message.model else ""
        request = Request("reply", message.usage or Usage(), model, began, at)
        self.requests.append(request)
        if (first := self._marks_at_start) is not None:
            self.marks[first:] = [
                Mark(e.at, "starting") if e.phase == "unexplained" else e
                for e in self.marks[first:]
            ]
            self._marks_at_start = None
        has_failed = message.stop_reason == "error"
        request.error = _failure(message) if has_failed else ""
        request.error = _CUT_SHORT.get(message.stop_reason or "", request.error)
        if message.stop_reason == "toolUse":  # No call of any other reply is run.
            request.calls = {
                e.id: ToolCall(e.name, argument_of(e.arguments)) for e in message.calls
            }
        self._open = dict.fromkeys(request.calls, request)
        self._mark(began, "provider" if has_failed else "model")
        self._mark(at, "provider" if has_failed else self._calling() or "finishing")

    def _result(self, message: Message, at: float | None) -> None:
        if message.usage:
            self.requests.append(Request(message.tool_name or "tool", message.usage, ended=at))
        if (request := self._open.pop(message.tool_call_id, None)) is None:
            return
        parts = parts_of(message.content)
        call = request.calls[message.tool_call_id] = replace(
            request.calls[message.tool_call_id],
            seconds=None if message.duration_ms is None else message.duration_ms / 1000,
            characters=sum(len(part.text) for part in parts),
            images=sum(part.type == "image" for part in parts),
            failed=message.is_error,
        )
        request.calls_ended = at
        if self._open:
            self._mark(at, self._calling() or "tools")
            return
        self._take_work_out_of_wait(request)
        is_last = call.tool in ("subagent_done", "caller_ping") and not call.failed
        self._mark(at, "finishing" if is_last else "unexplained")

    def _calling(self) -> Phase | None:
        tools = [request.calls[key].tool for key, request in self._open.items()]
        if tools == ["subagent_done"] and self.launch.spec.reviewer and not self.launch.spec.check:
            return "review"
        return next(filter(None, map(_WAITS.get, tools)), "tools") if tools else None

    def _take_work_out_of_wait(self, request: Request) -> None:
        """While a command ran beside a question, the child was not only waiting."""
        calls = request.calls.values()
        longest = max((e.seconds or 0 for e in calls if e.tool not in _WAITS), default=0)
        if not (longest and request.ended and request.calls_ended):
            return
        for index in reversed(range(len(self.marks))):
            at, phase = self.marks[index]
            if at == request.ended and phase in _WAITS.values():
                following = self.marks[index + 1 : index + 2]
                until = min(at + longest, following[0].at if following else request.calls_ended)
                self.marks[index : index + 1] = [Mark(at, "tools"), Mark(max(at, until), phase)]
            if at <= request.ended:
                return

    def _own_entry(self, entry: Entry, at: float | None) -> None:
        data = entry.data if isinstance(entry.data, dict) else {}
        match entry.custom_type, data.get("state"):
            case "subagent_launch", _:
                self._marks_at_start = len(self.marks)
            case "subagent_check", "running":
                self._mark(at, "check")
            case "subagent_check", "passed" if self.launch.spec.reviewer:
                self._mark(at, "review")
            case "subagent_check" | "subagent_review", _:
                self._mark(at, "tools")
            case "subagent_settle", "done":
                self._mark(at, "finishing")
            case "subagent_settle", _:
                work = data.get("waitingOn")
                has_children = isinstance(work, dict) and work.get("subagents")
                self._mark(at, "children" if has_children else "background")
            case "subagent_orphaned", _ if self.marks and self.marks[-1].phase != "finishing":
                self._mark(at, "unexplained")

    def _mark(self, at: float | None, phase: Phase) -> None:
        """They stay in order, whatever the clock did."""
        if at is None:
            return
        if self.marks and self.marks[-1].phase == "finishing":
            if phase == "finishing":
                return
            self.marks[-1] = Mark(self.marks[-1].at, "unexplained")  # It went on after all.
        self.marks.append(Mark(max(at, self.marks[-1].at) if self.marks else at, phase))


def _failure(message: Message) -> str:
    """Never the provider's words: they may echo a key that we no longer know, and cannot mask."""
    status = provider_errors.read(message.error_message or "", None).status
    return f"failed with status {status}" if status else "failed"
