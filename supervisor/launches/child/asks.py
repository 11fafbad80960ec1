"""The open questions and dialogs of one process. Pure, like the lifecycle: a clock in, effects out.

Whatever we answer to a question is the result of its `caller_ask` call. Each ask takes exactly one
answer.
"""

from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from pi_subagents.supervisor.data import Ask
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.launches.child.lifecycle import Say
from pi_subagents.supervisor.text import duration, one_line

SILENCE = "Silence is never consent, so ask again before you act on it."
NO_CONSENT = "The user cannot be reached, so you have no consent: silence never is. Report that."

_LOOK_AGAIN_SECONDS = 5

Answerer = Literal["user", "parent"]


@dataclass(frozen=True)
class Respond:
    ask_id: str
    text: str | None
    """None dismisses it."""


@dataclass(frozen=True)
class NewAsk:
    ask: Ask
    for_people_only: bool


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
    """A question for the user, on which the child may be parked. It comes again until that is."""

    ask: Ask
    is_urgent: bool = False
    """Its process is gone."""


AskNews = NewAsk | ToParent | Closed | LongUnanswered
AskEffect = Respond | Say | AskNews


@dataclass
class _Open:
    ask: Ask
    expires: float
    to_parent: float | None = None
    head_start: float = 0

    @property
    def is_for_people_only(self) -> bool:
        return self.to_parent is None and not self.ask.with_parent


def as_answer(ask: Ask, text: str | None) -> str | None:
    """As the asker is to get it. None dismisses a dialog."""
    if ask.kind == "question" and not (text and text.strip()):
        raise Refusal("The answer is empty.")
    if text is None or ask.kind not in ("select", "confirm") or text in ask.options:
        return text
    if chosen := [each for each in ask.options if each.lower() == text.strip().lower()]:
        return chosen[0]
    raise Refusal(f"Answer with one of: {listing(ask.options)}.")


def recalling(ask: Ask, words: str) -> str:
    """For an answer that comes as a message of its own."""
    return f'You asked: "{one_line(ask.question)}"\n{words}'


class Asks:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._open: dict[str, _Open] = {}

    @property
    def all(self) -> list[Ask]:
        return [each.ask for each in self._open.values()]

    @property
    def question(self) -> Ask | None:
        return next((ask for ask in self.all if ask.kind == "question"), None)

    @property
    def blocking(self) -> bool:
        return any(ask.blocking for ask in self.all)

    @property
    def blocks_on_a_person(self) -> bool:
        return any(each.ask.blocking and each.is_for_people_only for each in self._open.values())

    @property
    def deadline(self) -> float | None:
        times = (at for o in self._open.values() for at in (o.expires, o.to_parent))
        return min((at for at in times if at is not None), default=None)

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

    def open(
        self, ask: Ask, now: float, head_start: float | None, seconds: float | None = None
    ) -> list[AskEffect]:
        """`head_start` is None when only a person may answer."""
        if ask.kind == "question" and self.question:
            return [Respond(ask.id, "Not asked: wait for your open question's answer.")]
        self._open[ask.id] = each = _Open(ask, now + (seconds or self._timeout))
        if head_start is not None:
            # The parent always gets half the time, unless the human is typing.
            each.to_parent, each.head_start = now + min(head_start, self._timeout / 2), head_start
        effects: list[AskEffect] = [NewAsk(ask, for_people_only=head_start is None)]
        if not ask.blocking:
            effects.append(
                Respond(ask.id, "Asked. Keep working; the answer will come as a message.")
            )
        return effects + self.tick(now)

    def answer(self, ask_id: str, text: str | None, by: Answerer) -> list[AskEffect]:
        ask = self._open[ask_id].ask
        text = as_answer(ask, text)
        words = f"The {by} answered: {text}" if ask.kind == "question" else text
        return self._close(Closed(ask, by, text or ""), words)

    def hold(self, ask_id: str, now: float) -> None:
        """The human is at work on an answer."""
        each = self._open[ask_id]
        if each.to_parent is not None:
            each.to_parent = now + each.head_start

    def pass_on(self, now: float) -> list[AskEffect]:
        for each in self._open.values():
            if each.to_parent is not None:
                each.to_parent = now
        return self.tick(now)

    def decline(self) -> list[AskEffect]:
        """Close all that only a person may answer, since none can be reached."""
        effects = []
        for ask in [each.ask for each in self._open.values() if each.is_for_people_only]:
            words = NO_CONSENT if ask.for_user else "Nobody can be asked. Use your own judgement."
            effects += self._give_up(ask, words)
        return effects

    def tick(self, now: float) -> list[AskEffect]:
        effects: list[AskEffect] = []
        for each in list(self._open.values()):
            if each.expires <= now and each.ask.for_user:
                each.expires = now + _LOOK_AGAIN_SECONDS
                effects.append(LongUnanswered(each.ask))
            elif each.expires <= now:
                words = f"No answer arrived in {duration(self._timeout)}. Use your own judgement."
                effects += self._give_up(each.ask, words)
            elif each.to_parent is not None and each.to_parent <= now:
                each.ask, each.to_parent = replace(each.ask, with_parent=True), None
                effects.append(ToParent(each.ask))
        return effects

    def cancel(self) -> list[AskEffect]:
        """Close everything, since an open dialog can make a cancel hang."""
        asks, self._open = self.all, {}
        return [effect for ask in asks for effect in (Respond(ask.id, None), Closed(ask, None))]

    def _give_up(self, ask: Ask, words: str) -> list[AskEffect]:
        return self._close(Closed(ask, None), words if ask.kind == "question" else None)

    def _close(self, closed: Closed, words: str | None) -> list[AskEffect]:
        ask = self._open.pop(closed.ask.id).ask
        if ask.blocking or words is None:
            return [Respond(ask.id, words), closed]
        return [Say(recalling(ask, words)), closed]
