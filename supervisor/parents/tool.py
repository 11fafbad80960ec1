"""The four actions of the `subagent` tool."""

from collections.abc import Collection, Iterable

import msgspec
from msgspec.structs import replace

from pi_subagents.supervisor.data import Json
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.launches.outcome import Cause
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.parents import calls, parent_messages, tool_replies
from pi_subagents.supervisor.parents.calls import Call
from pi_subagents.supervisor.parents.children import children_of, find_child
from pi_subagents.supervisor.parents.outbox import Outbox
from pi_subagents.supervisor.parents.pis import ConnectedPi, Pis
from pi_subagents.supervisor.parents.planning import Terms
from pi_subagents.supervisor.parents.shown_questions import ShownQuestions
from pi_subagents.supervisor.parents.starting import Starter
from pi_subagents.supervisor.parents.status import Status
from pi_subagents.supervisor.protocol.replies import ToolReply, ToolWait
from pi_subagents.supervisor.protocol.requests import Delivery
from pi_subagents.supervisor.store.records import Launch, ParentSession
from pi_subagents.supervisor.store.store import Store
from pi_subagents.supervisor.text import one_line


class Tool:
    def __init__(
        self, store: Store, launches: Launches, pis: Pis, outbox: Outbox, starter: Starter
    ) -> None:
        self._store, self._launches, self._pis = store, launches, pis
        self._outbox, self._starter = outbox, starter
        self._shown = ShownQuestions(launches, outbox)
        self.status = Status(launches, pis, outbox, self._shown)

    async def call(
        self, pi: ConnectedPi, arguments: Json, confirmed: Collection[str], metadata: dict[str, str]
    ) -> ToolReply:
        asked = calls.parse(arguments)
        if asked.action == "start":
            return await self._start(pi, asked, confirmed, metadata)
        async with self._starter.turn(pi.caller.parent):
            pass  # Pi runs one turn's calls side by side, and an earlier one may start this child.
        children = children_of(pi, self._launches, self._pis)
        if not asked.id:
            return self._status(pi, asked, children)
        child = find_child(pi.caller.parent, asked.id, self._launches, self._store)
        if child is None or not (child.ending or child.id in _ids(children)):
            live = listing(each.name for each in children)
            return ToolReply(f'No child "{one_line(asked.id, 80)}". Live: {live}.', _gone(asked))
        if child.ending is None:
            return self._to_live_child(pi, asked, child, children)
        if asked.action != "send" or child.id in self.status.unread(pi):
            return self._about_ended_child(pi, asked, child)
        entry = calls.as_resume(asked.entries[0], child.session.path)
        resume = Call("start", wait=asked.wait, wait_ms=asked.wait_ms, entries=(entry,))
        return await self._start(pi, resume, confirmed, metadata)

    async def _start(
        self, pi: ConnectedPi, asked: Call, confirmed: Collection[str], metadata: dict[str, str]
    ) -> ToolReply:
        caller = pi.caller
        waits = asked.wait or caller.profile.headless
        report_to = ParentSession(caller.profile.session_id, awaited=waits)
        terms = Terms(report_to, caller.attachment, metadata=metadata)
        accepted = await self._starter.start(caller, asked, terms, confirmed)
        self._outbox.deliver(caller.parent)
        lines, records, notes = [], [], []
        for each in accepted:
            launch, row = self._launches.find(each.id), self._launches.row(each.id)
            notes += [f"{row.name}: {note}" for note in each.notes]
            if launch and launch.ending:
                result = parent_messages.result_for_model(launch, launch.ending)
                lines.append(f"{parent_messages.headline(result)} {result.error_message}")
                records.append(msgspec.to_builtins(result))
            else:
                lines.append(tool_replies.started_line(row, among=len(accepted)))
                records.append(tool_replies.started_record(row, each.notes))
        details = {"action": "start"} | (tool_replies.batch(records) if asked.batch else records[0])
        ids, notes = tuple(each.id for each in accepted), tool_replies.bounded(notes)
        if not any(map(self._launches.is_live, ids)):
            return ToolReply("\n".join([*lines, *notes]), details)
        wait = ToolWait(ids, asked.wait_ms, details, tuple(notes)) if waits else None
        return ToolReply("\n".join([*lines, *notes, tool_replies.WAIT_RULE]), details, wait)

    def _status(self, pi: ConnectedPi, asked: Call, children: list[Launch]) -> ToolReply:
        reply = self.status.now(pi, children, {"action": "status"})
        if asked.wait and children:
            return replace(
                reply, wait=ToolWait(_ids(children), asked.wait_ms, {"action": "status"})
            )
        return reply

    def _to_live_child(
        self, pi: ConnectedPi, asked: Call, child: Launch, children: list[Launch]
    ) -> ToolReply:
        details: Json = {"action": asked.action, "id": child.id, "name": child.name}
        if asked.action == "status":
            return self._status(pi, asked, [child])
        if asked.action == "stop":
            self._launches.stop([child.id], Cause.PARENT)
            words = f"Stopping {child.name}. Its result will follow."
            return ToolReply(words, details | {"status": "stopping"})
        if not self._launches.is_listening(child.id):
            words = _not_sent(child)
            return ToolReply(
                words, _gone(asked), ToolWait((child.id,), None, _gone(asked), (words,))
            )
        (sent,) = asked.entries
        if sent.tools or sent.isolation or sent.timeout_ms or sent.max_turns or sent.check:
            raise Refusal(
                "Not sent: a running child's limits cannot change. Give only id and message."
            )
        delivery, words = self._send(child, sent.task)
        details |= {"status": "sent", "delivery": delivery}
        if pi.caller.profile.headless and delivery == "ask":
            return ToolReply(words, details, ToolWait(_ids(children), None, details, (words,)))
        if asked.wait:
            return ToolReply(
                words, details, ToolWait((child.id,), asked.wait_ms, details, (words,))
            )
        return ToolReply(words, details)

    def _send(self, child: Launch, message: str) -> tuple[Delivery, str]:
        """A message answers only the question that the model was last shown."""
        shown, question = self._shown.take(child.id), self._launches.question(child.id)
        if question and question.id == shown:
            self._launches.answer(question.id, message, "parent")
            return "ask", f"Answered {child.name}'s question."
        if (closed := self._launches.closed_ask(child.id, shown or "")) and closed.by != "parent":
            raise Refusal(
                f"subagent send: not sent. {closed} Send again if {child.name} still needs it."
            )
        delivery = self._launches.send(child.id, message)
        words = f"Sent to {child.name} as a {delivery}."
        if any(ask.blocking for ask in self._launches.row(child.id).asks):
            words += " It will read it once its open question is answered."
        return delivery, words

    def _about_ended_child(self, pi: ConnectedPi, asked: Call, child: Launch) -> ToolReply:
        details = {"action": "status"} if asked.action == "status" and asked.wait else _gone(asked)
        notes = (_not_sent(child),) if asked.action == "send" else ()
        return ToolReply("", details, ToolWait((child.id,), None, details, notes))


def _not_sent(child: Launch) -> str:
    return f"Not sent: {child.name} has ended. Read its result, and send again if there is need."


def _gone(asked: Call) -> Json:
    return {"action": asked.action, "id": asked.id, "error": "not-found"}


def _ids(launches: Iterable[Launch]) -> tuple[str, ...]:
    return tuple(each.id for each in launches)
