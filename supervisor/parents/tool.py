"""The four actions of the `subagent` tool, and its waits."""

from collections.abc import Collection, Iterable

import msgspec

from pi_subagents.supervisor.data import Json, Result, Row
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.launches.outcome import Cause
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.parents import calls, parent_messages, tool_replies
from pi_subagents.supervisor.parents.calls import Call
from pi_subagents.supervisor.parents.outbox import Outbox
from pi_subagents.supervisor.parents.pis import ConnectedPi, Pis
from pi_subagents.supervisor.parents.planning import Terms
from pi_subagents.supervisor.parents.reporting import children_of
from pi_subagents.supervisor.parents.shown_questions import ShownQuestions
from pi_subagents.supervisor.parents.starting import Starter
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

    async def call(
        self, pi: ConnectedPi, arguments: Json, confirmed: Collection[str], metadata: dict[str, str]
    ) -> ToolReply:
        asked = calls.parse(arguments)
        if asked.action == "start":
            return await self._start(pi, asked, confirmed, metadata)
        async with self._starter.turn(pi.caller.parent):
            pass  # Pi runs one turn's calls side by side, and an earlier one may start this child.
        children = self._children(pi)
        child = next((each for each in children if asked.id in (each.id, each.name)), None)
        if asked.id and child is None:
            return self._not_found(pi, asked)
        if asked.action == "status" or child is None:
            return self._status(asked, [child] if child else children)
        details: Json = {"action": asked.action, "id": child.id, "name": child.name}
        if asked.action == "stop":
            self._launches.stop([child.id], Cause.PARENT)
            words = f"Stopping {child.name}. Its result will follow."
            return ToolReply(words, details | {"status": "stopping"})
        delivery, words = self._send(child, asked.message)
        details |= {"status": "sent", "delivery": delivery}
        if pi.caller.profile.headless and delivery == "ask":
            return ToolReply(words, details, ToolWait(_ids(children), None, details))
        return ToolReply(words, details)

    async def wait(self, pi: ConnectedPi, asked: ToolWait) -> ToolReply:
        """Ends when the children have, when one asks, or when the time is up.

        The reports themselves are placed as messages at the end of this turn, so each is read once.
        """

        def is_over() -> bool:
            return not any(map(self._launches.is_live, asked.ids)) or self._needs_an_answer(pi)

        await self._launches.events.until(is_over, asked.ms and asked.ms / 1000)
        self._outbox.deliver(pi.caller.parent)
        following = {mail.id for mail in self._outbox.unplaced(pi)}
        ended = [result for each in asked.ids if (result := self._result(each))]
        live = self._show(
            each
            for each in self._children(pi)
            if each.id in asked.ids or self._launches.question(each.id)
        )
        lines = [
            f"{parent_messages.headline(result)} Its report follows."
            if result.id in following
            else parent_messages.worded(result)
            for result in ended
        ]
        lines += map(tool_replies.job_line, live)
        if live and not is_over():
            lines.append(tool_replies.WAIT_RULE)
        records = {result.id: msgspec.to_builtins(result) for result in ended}
        jobs = [tool_replies.job_record(row) for row in live]
        details = asked.details | {"jobs": jobs, "results": list(records.values())}
        if "children" in details:
            details |= tool_replies.batch([records.get(c["id"], c) for c in details["children"]])
        elif details["action"] == "start":
            details |= records.get(asked.ids[0], {})
        return ToolReply("\n".join(lines), details)

    async def hold_exit(self, pi: ConnectedPi, *, wakeable: bool) -> None:
        """A one-shot parent may exit only when it has no live child and no unread mail."""

        def is_woken() -> bool:
            return wakeable and any(mail.wake for mail in self._outbox.unplaced(pi))

        await self._launches.events.until(lambda: not self._children(pi) or is_woken())
        self._outbox.deliver(pi.caller.parent)

    async def _start(
        self, pi: ConnectedPi, asked: Call, confirmed: Collection[str], metadata: dict[str, str]
    ) -> ToolReply:
        caller = pi.caller
        waits = asked.wait or caller.profile.headless
        report_to = ParentSession(caller.profile.session_id, awaited=waits)
        terms = Terms(report_to, caller.attachment, metadata=metadata)
        accepted = await self._starter.start(
            caller, asked.entries, terms, confirmed, asked.positions
        )
        self._outbox.deliver(caller.parent)
        lines, records = [], []
        for each in accepted:
            if result := self._result(each.id):
                lines.append(f"{parent_messages.headline(result)} {result.error_message}")
                records.append(msgspec.to_builtins(result))
            else:
                row = self._launches.row(each.id)
                lines.append(tool_replies.started_line(row, each.notes))
                records.append(tool_replies.started_record(row, each.notes))
        details = {
            "action": "start",
            **(tool_replies.batch(records) if asked.batch else records[0]),
        }
        ids = tuple(each.id for each in accepted)
        if not any(map(self._launches.is_live, ids)):
            return ToolReply("\n".join(lines), details)
        wait = ToolWait(ids, asked.wait_ms, details) if waits else None
        return ToolReply("\n".join([*lines, tool_replies.WAIT_RULE]), details, wait)

    def _status(self, asked: Call, children: list[Launch]) -> ToolReply:
        rows = self._show(children)
        details = {"action": "status", "jobs": [tool_replies.job_record(row) for row in rows]}
        words = "\n".join(map(tool_replies.job_line, rows)) or "No child is live."
        wait = ToolWait(_ids(children), asked.wait_ms, details) if asked.wait and children else None
        return ToolReply(words, details, wait)

    def _show(self, children: Iterable[Launch]) -> list[Row]:
        """The rows for a reply. The model reads their questions, so its next `send` answers."""
        rows = [self._launches.row(each.id) for each in children]
        for row in rows:
            if (question := tool_replies.question_in(row)) and question.with_parent:
                self._shown.show(row.id, question.id)
        return rows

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

    def _not_found(self, pi: ConnectedPi, asked: Call) -> ToolReply:
        details = {"action": asked.action, "id": asked.id, "error": "not-found"}
        by_id = self._launches.find(asked.id)
        found = [by_id] if by_id else self._store.named(asked.id)
        own = [each for each in found if each.spec.parent == pi.caller.parent and each.ending]
        if not own:
            live = listing(each.name for each in self._children(pi))
            return ToolReply(f'No live child "{one_line(asked.id, 80)}". Live: {live}.', details)
        row = self._launches.row(own[0].id)
        if asked.action == "status" and asked.wait:
            reported = row.reported_by or row.id  # What was said in a side chat is private.
            return ToolReply("", details, ToolWait((reported,), None, {"action": "status"}))
        how = f"To give it more work, call start with sessionFile {row.session_file} and a task."
        return ToolReply(f"{row.name} has ended ({row.state}). {how}", details)

    def _needs_an_answer(self, pi: ConnectedPi) -> bool:
        asked = (self._launches.question(each.id) for each in self._children(pi))
        for question in (each for each in asked if each and each.with_parent):
            mail_id = parent_messages.question_id(question.id)
            if question.blocking or any(mail.id == mail_id for mail in self._outbox.unplaced(pi)):
                return True
        return False

    def _result(self, launch_id: str) -> Result | None:
        launch = self._launches.find(launch_id)
        if launch is None or launch.ending is None:
            return None
        return parent_messages.result_for_model(launch, launch.ending)

    def _children(self, pi: ConnectedPi) -> list[Launch]:
        return children_of(pi, self._launches, self._pis)


def _ids(launches: Iterable[Launch]) -> tuple[str, ...]:
    return tuple(each.id for each in launches)
