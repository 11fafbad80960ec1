"""Speaks Pi's RPC protocol with one process, and tells what it hears as neutral events."""

import asyncio
import json
import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal, get_args

import msgspec

from pi_subagents.supervisor import system
from pi_subagents.supervisor.data import Ask, AskKind, Data, Json, dumps, loads
from pi_subagents.supervisor.drivers import child_tools, events
from pi_subagents.supervisor.drivers.entries import EntryReader
from pi_subagents.supervisor.drivers.events import Event, Mark
from pi_subagents.supervisor.drivers.pi import wire
from pi_subagents.supervisor.pi import program
from pi_subagents.supervisor.pi.messages import Message, text_of
from pi_subagents.supervisor.pi.profile import Model
from pi_subagents.supervisor.protocol.child import (
    RESTARTING,
    Assignment,
    Control,
    PendingWork,
    Prefix,
    ProcessSession,
)
from pi_subagents.supervisor.runner.interface import Process

log = logging.getLogger(__name__)

STDERR_TAIL_BYTES = 2_000
# Our extension reaches us through input dialogs with these titles.
ASK_TITLE = "pi-subagents-tui:ask"
CHECK_TITLE = "pi-subagents-tui:check"
REVIEW_TITLE = "pi-subagents-tui:review"
CHECK_EDGE_TITLE = "pi-subagents-tui:check-edge"
# And through statuses with these keys.
SESSIONS_KEY = "pi-subagents-tui:sessions"
PREFIX_KEY = "pi-subagents-tui:prefix"
SLOT_KEY = "pi-subagents-tui:slot"

_DIALOGS: dict[str, AskKind] = {kind: kind for kind in get_args(AskKind) if kind != "question"}
_DELTAS: dict[str, Literal["text", "thinking"]] = {
    "text_delta": "text",
    "thinking_delta": "thinking",
}
_MARKS: dict[type[wire.Record], Mark] = {
    wire.RunStarted: Mark.TURN_BEGAN,
    wire.RunSettled: Mark.TURN_ENDED,
    wire.CompactionStarted: Mark.COMPACTION_BEGAN,
}


class _PiState(Data, frozen=True):
    model: Model | None = None
    thinking_level: str = ""


class PiSession:
    """What it hears is kept until it begins, since a spare has no launch yet."""

    process: Process
    note_sessions: Callable[[list[ProcessSession]], tuple[ProcessSession, ...]]
    """Its lease takes the news, and gives all that it knows."""

    def __init__(self) -> None:
        self.gone = asyncio.Event()
        self.has_failed = False
        self._heard: list[Event] = []
        self._listener: Callable[[Event], None] = self._heard.append
        self._lines, self._reader = wire.Lines(), EntryReader(has_schema=False)
        self._assignment: Assignment | None = None
        self._confirmed: events.Ready | None = None
        self._confirm_dialogs: set[str] = set()
        self._stderr = b""
        self._early_dialog = self._unread_settings = ""
        self._is_ready = self._was_corrected = self._may_be_outdated = self._asks_for_slots = False
        self._starts = 1

    def require(self, model: Model, thinking: str, *, is_early: bool) -> None:
        """It must confirm this model and, if it is early, that what it has read still holds."""
        self._model, self._thinking, self._may_be_outdated = model, thinking, is_early
        self._ask_for_state()

    # As a launch's session.

    @property
    def pid(self) -> int:
        return self.process.spawned.pi[0]

    @property
    def last_words(self) -> str:
        words = self._stderr.decode(errors="replace").strip()
        if self._early_dialog and not self._is_ready:
            words += f' An extension opened the dialog "{self._early_dialog}" while Pi started.'
        if not self._is_ready and "extension" in words.lower():
            words += f" {program.EXCLUDING}"
        return words.strip()

    def begin(self, assignment: Assignment, listener: Callable[[Event], None]) -> None:
        self._assignment, self._listener = assignment, listener
        self._reader = EntryReader(has_schema=assignment.schema is not None)
        while self._heard:
            listener(self._heard.pop(0))
        self._get_ready()

    def prompt(self, text: str) -> None:
        # A leading space keeps Pi from taking the text for a command or a template.
        message = f" {text}" if text.startswith("/") else text
        self._command("prompt", message=message, streamingBehavior="steer")

    def answer(self, request_id: str, text: str | None) -> None:
        fields: Json = {"value": text}
        if text is None:
            fields = {"cancelled": True}
        elif request_id in self._confirm_dialogs:
            fields = {"confirmed": text == "Yes"}
        self._write({"type": "extension_ui_response", "id": request_id, **fields})

    def let_send(self) -> None:
        self._control(Control(may_send=True))

    def cancel(self) -> None:
        self._command("clear_queue")
        self._command("abort")

    def note_pending(self, work: PendingWork) -> None:
        self._control(Control(pending=work))

    def ask_for_slots(self) -> None:
        if self._is_ready and not self._asks_for_slots:
            self._control(Control(asks_for_slots=True))
        self._asks_for_slots = True

    def close(self) -> None:
        """Pi's orderly shutdown. Without the word first, the child takes itself for an orphan."""
        if self._is_ready:
            self._control(Control(closing=True))
        self.process.close_input()

    def signal(self, number: signal.Signals) -> None:
        self.process.signal(number)

    async def release(self) -> None:
        await self.process.release()

    # As the process's listener.

    def output(self, data: bytes) -> None:
        for record in filter(None, map(wire.parse, self._lines.feed(data))):
            try:
                for event in self._events_of(record):
                    self._listener(event)
            except Exception:  # One odd record must not cost the ones behind it.
                log.exception("Could not handle a %s", type(record).__name__)

    def errors(self, data: bytes) -> None:
        said = self._stderr + data
        if not self._is_ready and RESTARTING in said:
            said, self._unread_settings, self._confirmed = said.rpartition(RESTARTING)[2], "", None
            self._ask_for_state()
        if not self._is_ready:
            unread = program.UNREAD_SETTINGS.search(said.decode(errors="replace"))
            self._unread_settings = unread[0] if unread else self._unread_settings
        self._stderr = said[-STDERR_TAIL_BYTES:]

    def exited(self, code: int | None) -> None:
        self.gone.set()
        self._listener(events.Exited(code, self.last_words))

    # Getting ready.

    def _ask_for_state(self) -> None:
        self._command("get_state")

    def _confirm(self, data: object) -> None:
        """An extension may have switched the model at start-up; the parent's choice stands."""
        state, wanted = _PiState(), self._model
        with suppress(msgspec.ValidationError):
            state = msgspec.convert(data, _PiState)
        if program.LOCKED in self._unread_settings and self._starts < program.STARTS:
            self._starts += 1
            self._control(Control(restart=True))
        elif self._unread_settings:
            cause = "It was not run, since Pi could not read its settings, which may hold a gate."
            self._fail(f"{cause} {self._unread_settings}")
        elif state.model and state.model.reference == wanted.reference:
            self._confirmed = events.Ready(state.model, state.thinking_level)
            self._get_ready()
        elif self._was_corrected:
            self._fail(f"The child cannot use {wanted.reference}. {self.last_words}")
        else:
            self._was_corrected = True
            self._command("set_model", provider=wanted.provider, modelId=wanted.id)

    def _get_ready(self) -> None:
        """Nothing is sent to a Pi that may yet start anew, since it would be lost."""
        if self._confirmed is None or self._assignment is None:
            return
        if self._may_be_outdated:
            self._may_be_outdated = False
            self._control(Control(restart_if_outdated=True), "up_to_date")
        else:
            self._is_ready = True
            control = Control(self._assignment, not system.HAS_SUBREAPERS, self._asks_for_slots)
            self._control(control)
            self._listener(self._confirmed)

    def _fail(self, message: str) -> None:
        self.has_failed = True
        self._listener(events.StartFailed(message))

    # From Pi's records to events.

    def _events_of(self, record: wire.Record) -> Iterator[Event]:
        match record:
            case wire.MessageGrew(wire.Delta(kind, delta)):
                yield events.TextGrew(delta, _DELTAS.get(kind, "call"))
            case wire.ToolGrew(call, wire.ToolOutput(content)):
                yield events.CallGrew(call, text_of(content))
            case wire.MessageStarted(Message(role="assistant", timestamp=int() | float() as at)):
                yield events.ReplyBegan(at)
            case wire.MessageEnded(message):
                yield from self._reader.message(message)
            case wire.EntryAppended(entry):
                yield from self._reader.entry(entry)
            case wire.ToolStarted(call, tool, arguments):
                yield from self._reader.call(events.CallBegan(call, tool, arguments))
            case wire.ToolEnded(call, _, is_error):
                yield events.CallEnded(call, is_error)
            case wire.QueueChanged(steering):
                yield events.Queued(steering)
            case wire.RetryStarted(attempt, most, error):
                yield events.Retrying(f"attempt {attempt} of {most}: {error}")
            case wire.CompactionEnded(result):
                if result:
                    yield Mark.COMPACTED
                if result and result.usage:
                    yield events.Spent(result.usage)
                yield Mark.COMPACTION_ENDED
            case wire.ExtensionFailed(error):
                yield events.Remarked(error)
            case wire.Response():
                yield from self._on_response(record)
            case wire.UiRequest():
                yield from self._on_request(record)
            case _ if type(record) in _MARKS:
                yield _MARKS[type(record)]

    def _on_response(self, response: wire.Response) -> Iterator[Event]:
        match response:
            case wire.Response("prompt", success=False):
                yield events.Rejected(response.error)
            case wire.Response("prompt", data={"disposition": "handled"}):
                yield Mark.INTERCEPTED
            case wire.Response("prompt"):
                yield Mark.ACCEPTED
            case wire.Response("abort"):
                yield Mark.CANCELLED
            case wire.Response("get_state"):
                # What Pi wrote to stderr before may be in this same pass of the event loop.
                asyncio.get_running_loop().call_soon(self._confirm, response.data)
            case wire.Response("set_model"):
                self._command("set_thinking_level", level=self._thinking)
                self._ask_for_state()
            case wire.Response("up_to_date"):
                self._get_ready()

    def _on_request(self, request: wire.UiRequest) -> Iterator[Event]:
        given = request.placeholder or ""
        if request.method == "notify":
            yield events.Remarked(request.message)
        elif request.status_key == SESSIONS_KEY:
            news = loads(request.status_text or "[]", list[ProcessSession])
            self.process.note_sessions(self.note_sessions(news))
        elif request.status_key == PREFIX_KEY:
            yield events.AboutToSend(loads(request.status_text or "", Prefix))
        elif request.status_key == SLOT_KEY:
            yield events.AboutToSend()
        elif request.method == "setStatus":
            yield events.StatusSet(request.status_key, request.status_text or "")
        elif request.title == CHECK_TITLE:
            yield events.CheckWanted(request.id, given)
        elif request.title == CHECK_EDGE_TITLE:
            yield events.CheckEdge(request.id, has_ended=given == "ended")
        elif request.title == REVIEW_TITLE:
            yield events.ReviewWanted(request.id, may_retry=given != "last")
        elif request.title == ASK_TITLE:
            try:
                ask = child_tools.question(request.id, json.loads(given))
            except ValueError as error:
                self.answer(request.id, f"Not asked: {error}.")
            else:
                yield events.Asked(ask)
        elif kind := _DIALOGS.get(request.method):
            self._early_dialog, options = request.title or self._early_dialog, request.options
            if kind == "confirm":
                self._confirm_dialogs.add(request.id)
                options = ("Yes", "No")
            words = "\n\n".join(filter(None, (request.title, request.message)))
            ask = Ask(request.id, kind, words, options, request.prefill or "")
            yield events.Asked(ask, request.timeout and request.timeout / 1000)

    def _control(self, message: Control, request_id: str = "control") -> None:
        """Tell our extension something. Pi runs a command at once, busy or not."""
        text = f"/subagent-control {dumps(message)}"
        self._write({"id": request_id, "type": "prompt", "message": text})

    def _command(self, kind: str, **fields: str) -> None:
        self._write({"id": kind, "type": kind, **fields})

    def _write(self, command: Json) -> None:
        self.process.write(dumps(command).encode() + b"\n")
