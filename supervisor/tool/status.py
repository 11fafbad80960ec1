"""Tells a parent's model how its children stand, now or after a wait, and hands over what is ready.

Reports themselves are placed as messages at the end of the turn, so that each is read once.
"""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext

import msgspec

from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.data import Json, Result, Row
from pi_subagents.supervisor.mail import messages
from pi_subagents.supervisor.mail.outbox import Outbox
from pi_subagents.supervisor.parents.pis import ConnectedPi
from pi_subagents.supervisor.protocol.replies import ToolReply, ToolWait
from pi_subagents.supervisor.publisher import Publisher
from pi_subagents.supervisor.store.records import Launch, Stage
from pi_subagents.supervisor.tool import replies
from pi_subagents.supervisor.tool.shown_questions import ShownQuestions


class StatusAction:
    def __init__(self, core: Core, outbox: Outbox, shown: ShownQuestions) -> None:
        self._core, self._outbox, self._shown = core, outbox, shown
        self._news: Publisher[object] = Publisher()
        """All that a wait depends on: the children, which Pi has them, and their mail."""
        for source in (core.launches.events, core.pis.changes, outbox.deliveries):
            source.subscribe(self._news.publish)

    async def after(self, pi: ConnectedPi, wait: ToolWait) -> ToolReply:
        """It ends when its children have or cannot start, when any asks, or when time is up."""

        def is_over() -> bool:
            while unended and not self._core.launches.is_live(unended[-1]):
                unended.pop()
            groups = (self._core.launches.live_where(step=label) for label in wait.labels)
            if not (unended or any(groups)) or self._needs_an_answer(pi):
                return True
            return bool(unended) and self._are_held_back(pi, reversed(unended))

        ids, unended = dict.fromkeys(wait.ids), list(wait.ids)
        own = pi.caller.parent_launch
        with self._core.launches.waiting_for_children(own.id) if own else nullcontext():
            await self._news.until(is_over, wait.ms and wait.ms / 1000)
        added = (each for label in wait.labels for each in self._core.store.members(label))
        ids |= dict.fromkeys(each.id for each in added)
        children = self._core.children_of(pi)
        live = [e for e in children if e.id in ids or self._core.launches.question(e.id)]
        reply = self.now(pi, live, wait.details, self._results(ids))
        rule = [replies.WAIT_RULE] if live and not is_over() else []
        return msgspec.structs.replace(reply, text="\n".join([*wait.notes, reply.text, *rule]))

    async def hold_exit(self, pi: ConnectedPi, *, wakeable: bool) -> None:
        """A one-shot parent may exit only when it has no live child and no unread mail."""

        def is_over() -> bool:
            live = self._core.launches.live_where(parent=pi.caller.parent)
            awake = (each for each in live if not each.checkpoint.is_dormant)
            has_children = any(self._core.pis.is_parent(pi, each) for each in awake)
            return not has_children or (wakeable and self._outbox.wakes(pi))

        await self._news.until(is_over)
        self._outbox.deliver(pi.caller.parent)

    def now(
        self, pi: ConnectedPi, live: Sequence[Launch], details: Json, awaited: Sequence[Result] = ()
    ) -> ToolReply:
        self._outbox.deliver(pi.caller.parent)
        ready, rows = self._results(self._outbox.unread_results(pi)), self._show(live)
        following = {result.id for result in ready}
        seen = [result for result in awaited if result.id not in following]
        words = replies.overview(ready, seen, rows)
        details = replies.with_results(details, seen + ready, rows, awaited)
        mail = (each for result in awaited for each in (result.id, messages.tally_id(result.id)))
        return ToolReply(words, details, hands_over=True, awaited=tuple(mail))

    def _show(self, children: Iterable[Launch]) -> list[Row]:
        """The rows for a reply. The model reads their questions, so its next `send` answers."""
        rows = [self._core.launches.row(each.id) for each in children]
        for row in rows:
            if (question := row.question) and question.with_parent:
                self._shown.show(row.id, question.id)
        return rows

    def _are_held_back(self, pi: ConnectedPi, launch_ids: Iterable[str]) -> bool:
        """A step that waits for others is too, if none of this parent's children can move."""
        launches = self._core.launches

        def can_move(launch: Launch) -> bool:
            return launch.stage is not Stage.WAITING and not launches.is_held_back(launch)

        live = (launches[each] for each in launch_ids if launches.is_live(each))
        has_steps = False
        for launch in live:
            if can_move(launch):
                return False
            has_steps |= launch.stage is Stage.WAITING
        others = launches.live_where(parent=pi.caller.parent)
        is_any_held = any(map(launches.is_held_back, others))
        return is_any_held and not (has_steps and any(map(can_move, others)))

    def _needs_an_answer(self, pi: ConnectedPi) -> bool:
        launches, pis = self._core.launches, self._core.pis
        askers = filter(None, map(launches.find, self._shown.askers()))
        asked = (launches.question(each.id) for each in askers if pis.is_parent(pi, each))
        for question in (each for each in asked if each and each.with_parent):
            mail_id = messages.question_id(question.id)
            if question.blocking or any(mail.id == mail_id for mail in self._outbox.unplaced(pi)):
                return True
        return False

    def _results(self, launch_ids: Iterable[str]) -> list[Result]:
        found = filter(None, map(self._core.launches.find, launch_ids))
        return [messages.result_for_model(e, e.ending) for e in found if e.ending]
