"""Who may answer what a child asks: a person, its parent's model, or nobody."""

from collections.abc import Collection

from pi_subagents.supervisor.data import Ask
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches.child.asks import Answerer
from pi_subagents.supervisor.launches.records import Records
from pi_subagents.supervisor.queue.limits import CurrentSettings
from pi_subagents.supervisor.store.records import Attachment, Launch, Nobody

MAX_QUESTIONS_TO_PARENT = 10
"""Each costs the parent a turn, and two models can keep that up for ever."""


def require_may_answer(ask: Ask, by: Answerer) -> None:
    if by != "user" and _is_for_people_only(ask):
        raise Refusal(
            "Only the user may answer that, and this is a model's command. Tell the user."
        )


def _is_for_people_only(ask: Ask) -> bool:
    return ask.for_user or ask.kind != "question"


class Answerers:
    def __init__(self, records: Records, settings: CurrentSettings) -> None:
        self.watched: Collection[str | None] = ()
        """The projects that a person has a console on. None stands for all."""
        self._records, self._settings = records, settings

    def is_watched(self, launch: Launch) -> bool:
        return None in self.watched or launch.spec.project in self.watched

    def can_reach_a_person(self, launch: Launch) -> bool:
        """One may yet open a console, unless a one-shot Pi is waiting to exit."""
        topmost = self._records.with_ancestors(launch)[-1]
        is_one_shot = topmost.spec.attachment is Attachment.ONE_SHOT
        return not launch.spec.no_ask and (self.is_watched(launch) or not is_one_shot)

    def head_start(self, launch: Launch, ask: Ask, put_to_parent: int) -> float | None:
        """A person's seconds before the parent is asked, or None if it is not."""
        spec = launch.spec
        if _is_for_people_only(ask) or put_to_parent >= MAX_QUESTIONS_TO_PARENT:
            return None
        if isinstance(spec.report_to, Nobody) or spec.no_ask:
            return None
        if not self.is_watched(launch):
            return 0
        return self._settings.load(spec.limits.source).settings.ask_head_start_seconds
