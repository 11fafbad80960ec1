"""A child's open questions and dialogs. Pure, like the lifecycle: a clock in, effects out.

`caller_ask` reaches us as an input dialog with our title, and whatever we reply is the tool's
result. Each ask takes exactly one answer.
"""

import json
import math
from dataclasses import dataclass
from typing import Literal, get_args

from msgspec.structs import replace

from pi_subagents.supervisor.data import Ask, AskKind
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.launches.findings import words_in
from pi_subagents.supervisor.launches.lifecycle_events import Send, Write
from pi_subagents.supervisor.pi.events import UiRequest
from pi_subagents.supervisor.text import duration, one_line

ASK_TITLE = "pi-subagents-tui:ask"
NO_CONSENT = "The user cannot be reached, so you have no consent. Say so in your report."
_DIALOGS: dict[str, AskKind] = {kind: kind for kind in get_args(AskKind) if kind != "question"}

Answerer = Literal["user", "parent"]


@dataclass(frozen=True)
class ToParent:
    ask: Ask


@dataclass(frozen=True)
class Closed:
    ask: Ask
    by: Answerer | None
    """None if nobody answered."""
    answer: str = ""

    def __str__(self) -> str:
        if self.by is None:
            return "That question has closed with no answer."
        return f'The {self.by} has already answered: "{one_line(self.answer, 2000)}"'


@dataclass(frozen=True)
class LongUnanswered:
    """A question for the user, on which the child is now to be parked."""

    ask: Ask


AskEffect = Write | Send | ToParent | Closed | LongUnanswered


@dataclass
class _Open:
    ask: Ask
    expires: float
    to_parent: float | None = None
    head_start: float = 0
    is_parked: bool = False


class Asks:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._open: dict[str, _Open] = {}
        self.closed: dict[str, Closed] = {}

    def __contains__(self, ask_id: str) -> bool:
        return ask_id in self._open

    @property
    def question(self) -> Ask | None:
        return next((o.ask for o in self._open.values() if o.ask.kind == "question"), None)

    @property
    def decisions(self) -> list[str]:
        """What the parent's model answered in the user's place."""
        answered = (each for each in self.closed.values() if each.by == "parent")
        return [f'"{one_line(e.ask.question)}" with "{one_line(e.answer)}"' for e in answered]

    def restore(self, ask: Ask) -> None:
        """The question of a parked child."""
        self._open[ask.id] = _Open(ask, math.inf, is_parked=True)

    def find(self, ask_id: str) -> Ask | None:
        return self._open[ask_id].ask if ask_id in self._open else None

    @property
    def unanswered(self) -> list[str]:
        """The words of those that are open, or that closed with no answer."""
        closed = (each.ask for each in self.closed.values() if each.by is None)
        asks = (*closed, *(each.ask for each in self._open.values()))
        return list(dict.fromkeys(ask.question for ask in asks))

    @property
    def blocking(self) -> bool:
        return any(each.ask.blocking for each in self._open.values())

    @property
    def blocks_on_a_person(self) -> bool:
        asks = (each.ask for each in self._open.values() if each.to_parent is None)
        return any(ask.blocking and not ask.with_parent for ask in asks)

    @property
    def deadline(self) -> float | None:
        times = (at for o in self._open.values() for at in (o.expires, o.to_parent))
        return min((at for at in times if at is not None and at < math.inf), default=None)

    def shown(self, offset: float) -> tuple[Ask, ...]:
        """The open asks, with `offset` added to the times of our clock."""
        return tuple(
            replace(
                each.ask,
                expires_at=0 if each.ask.for_user else round(each.expires + offset, 1),
                parent_at=None if each.to_parent is None else round(each.to_parent + offset, 1),
            )
            for each in self._open.values()
        )

    def open(self, request: UiRequest, now: float, head_start: float | None) -> list[AskEffect]:
        """`head_start` is None when only a human may answer."""
        if request.method not in _DIALOGS:
            return []
        if request.title == ASK_TITLE:
            return self._open_question(request, now, head_start)
        kind = _DIALOGS[request.method]
        options = ("Yes", "No") if kind == "confirm" else request.options
        words = "\n\n".join(filter(None, (request.title, request.message)))
        # Pi tells us nothing when a dialog's own timeout closes it.
        expires = now + (request.timeout / 1000 if request.timeout else self._timeout)
        ask = Ask(request.id, kind, words, options, request.prefill or "")
        self._open[ask.id] = _Open(ask, expires)
        return []

    def _open_question(
        self, request: UiRequest, now: float, head_start: float | None
    ) -> list[AskEffect]:
        try:
            ask = _question(request.id, json.loads(request.placeholder or ""))
        except ValueError as error:
            return [_reply(request.id, value=f"Not asked: {error}.")]
        if self.question:
            return [_reply(request.id, value="Not asked: wait for your open question's answer.")]
        expires = now + self._timeout
        self._open[ask.id] = each = _Open(ask, expires)
        if head_start is not None and not ask.for_user:
            # The parent always gets half the time, unless the human is typing.
            each.to_parent, each.head_start = now + min(head_start, self._timeout / 2), head_start
        going_on = _reply(ask.id, value="Asked. Keep working; the answer will come as a message.")
        return ([] if ask.blocking else [going_on]) + self.tick(now)

    def answer(self, ask_id: str, text: str | None, by: Answerer) -> list[AskEffect]:
        """None cancels a dialog."""
        ask = self._find(ask_id).ask
        if text is None and ask.kind != "question":
            del self._open[ask.id]
            self.closed[ask.id] = closed = Closed(ask, by)
            return [_reply(ask.id, cancelled=True), closed]
        if text is None or (ask.kind == "question" and not text.strip()):
            raise Refusal("The answer is empty.")
        if ask.kind in ("select", "confirm"):
            chosen = [o for o in ask.options if o == text]
            chosen += [o for o in ask.options if o.lower() == text.strip().lower()]
            if not chosen:
                raise Refusal(f"Answer with one of: {listing(ask.options)}.")
            text = chosen[0]
        return self._close(ask, by, text)

    def hold(self, ask_id: str, now: float) -> None:
        """The human is at work on an answer."""
        each = self._find(ask_id)
        if each.to_parent is not None:
            each.to_parent = now + each.head_start

    def decline(self) -> list[AskEffect]:
        """Close all that only a person may answer, since none can be reached."""
        asks = [o.ask for o in self._open.values() if o.to_parent is None and not o.ask.with_parent]
        return [effect for ask in asks for effect in self._close(ask, None, unreachable=True)]

    def pass_on(self, now: float) -> list[AskEffect]:
        for each in self._open.values():
            if each.to_parent is not None:
                each.to_parent = now
        return self.tick(now)

    def tick(self, now: float) -> list[AskEffect]:
        effects: list[AskEffect] = []
        for each in list(self._open.values()):
            if each.expires <= now and each.ask.for_user:
                each.expires = math.inf
                effects.append(LongUnanswered(each.ask))
            elif each.expires <= now:
                effects += self._close(each.ask, None)
            elif each.to_parent is not None and each.to_parent <= now:
                each.ask, each.to_parent = replace(each.ask, with_parent=True), None
                effects.append(ToParent(each.ask))
        return effects

    def cancel(self) -> list[AskEffect]:
        """Close everything, since an open dialog can make an abort hang."""
        effects = [e for each in list(self._open.values()) for e in self._close(each.ask, None)]
        cancels = [_reply(e.ask.id, cancelled=True) for e in effects if isinstance(e, Closed)]
        return [*cancels, *(e for e in effects if isinstance(e, Closed))]

    def _find(self, ask_id: str) -> _Open:
        if ask_id not in self._open:
            raise Refusal(str(self.closed.get(ask_id, "There is no such question.")))
        return self._open[ask_id]

    def _close(
        self, ask: Ask, by: Answerer | None, text: str = "", *, unreachable: bool = False
    ) -> list[AskEffect]:
        is_parked = self._open.pop(ask.id).is_parked
        self.closed[ask.id] = closed = Closed(ask, by, text)
        if is_parked:
            return [closed]
        if ask.kind != "question":
            if by is None:
                return [_reply(ask.id, cancelled=True), closed]
            if ask.kind == "confirm":
                return [_reply(ask.id, confirmed=text == "Yes"), closed]
            return [_reply(ask.id, value=text), closed]
        words = f"The {by} answered: {text}"
        if unreachable and ask.for_user:
            words = NO_CONSENT
        elif unreachable:
            words = "Nobody can be asked. Use your own judgement."
        elif by is None:
            words = f"No answer arrived in {duration(self._timeout)}. Use your own judgement."
        if ask.blocking:
            return [_reply(ask.id, value=words), closed]
        return [Send(f'You asked: "{one_line(ask.question)}"\n{words}'), closed]


def _question(ask_id: str, arguments: object) -> Ask:
    """Whatever else the model put in the call is part of the question."""
    fields = dict(arguments) if isinstance(arguments, dict) else {}
    wait, options = fields.pop("wait", True), tuple[str, ...]()
    marks = [fields.pop(key) for key in list(fields) if key.lower().replace("_", "") == "foruser"]
    for_user = any(str(each).lower() in ("true", "yes", "1") for each in marks)
    if isinstance(fields.get("options"), list):
        options = tuple(filter(None, map(words_in, fields.pop("options"))))
    parts = (words_in(fields.pop("question", "")), words_in(fields))
    if not any(parts):
        raise ValueError("caller_ask needs question")
    question = "\n\n".join(filter(None, parts))
    return Ask(
        ask_id,
        "question",
        question,
        options,
        blocking=for_user or str(wait).lower() != "false",
        for_user=for_user,
    )


def dismissal(request: UiRequest) -> list[AskEffect]:
    return [_reply(request.id, cancelled=True)] if request.method in _DIALOGS else []


def _reply(dialog_id: str, **fields: str | bool) -> Write:
    return Write({"type": "extension_ui_response", "id": dialog_id, **fields})
