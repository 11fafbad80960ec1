"""The four actions of the `subagent` tool."""

import dataclasses
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from pi_subagents.supervisor import naming
from pi_subagents.supervisor.agents.models import NO_WISH
from pi_subagents.supervisor.batches.steps import with_waiters
from pi_subagents.supervisor.calls import authors, faults, parsing
from pi_subagents.supervisor.calls.parsing import ToolCall
from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.data import Fork, Json
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.launches.causes import Cause
from pi_subagents.supervisor.mail import messages, result_words
from pi_subagents.supervisor.mail.outbox import Outbox
from pi_subagents.supervisor.parents.pis import ConnectedPi
from pi_subagents.supervisor.pi.forking import Conversation
from pi_subagents.supervisor.planning import rerunning
from pi_subagents.supervisor.planning.entry_plan import LaunchOrigin
from pi_subagents.supervisor.planning.submitting import Submitter
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.protocol.replies import ToolReply, ToolWait
from pi_subagents.supervisor.protocol.requests import Delivery
from pi_subagents.supervisor.store.records import Launch, ParentSession
from pi_subagents.supervisor.text import counted, one_line
from pi_subagents.supervisor.tool import images, replies
from pi_subagents.supervisor.tool.shown_questions import ShownQuestions
from pi_subagents.supervisor.tool.status import StatusAction


class Tool:
    def __init__(self, core: Core, outbox: Outbox, submitter: Submitter) -> None:
        self._core, self._outbox, self._submitter = core, outbox, submitter
        self._shown = ShownQuestions(core.launches, outbox)
        self.status = StatusAction(core, outbox, self._shown)

    async def call(self, pi: ConnectedPi, request: requests.Call) -> ToolReply:
        asked = authors.models_call(parsing.with_likely_times(parsing.parse(request.arguments)))
        reference, parent = _reference(asked), pi.caller.parent
        if asked.action == "start" and not reference:
            return await self._start(pi, asked, request)
        async with self._submitter.turn(parent):
            pass  # Pi runs one turn's calls side by side, and an earlier one may start this child.
        lookup = self._core.lookup(parent=parent)
        if members := lookup.batch(reference):
            return await self._to_set(pi, asked, request, members)
        if asked.action == "start":
            return await self._start(pi, asked, request)
        children = self._core.children_of(pi)
        if not asked.id:
            return self._status(pi, asked, children)
        child = lookup.child(asked.id)
        if child is None or not (child.ending or child.id in _ids(children)):
            live = listing(dict.fromkeys(each.spec.step.group or each.name for each in children))
            return ToolReply(f'No child "{one_line(asked.id, 80)}". Live: {live}.', _gone(asked))
        if child.ending is None:
            return self._to_live_child(pi, asked, child)
        if asked.action != "send" or child.id in self._outbox.unread_results(pi):
            return await self._about_ended_child(pi, asked, child)
        entry = parsing.as_resume(asked.entries[0], child.session.path)
        resume = ToolCall("start", wait=asked.wait, wait_ms=asked.wait_ms, entries=(entry,))
        return await self._start(pi, resume, request)

    async def _start(self, pi: ConnectedPi, asked: ToolCall, request: requests.Call) -> ToolReply:
        caller, profile = pi.caller, pi.caller.profile
        waits = asked.wait or profile.headless
        report_to = ParentSession(profile.session_id, awaited=waits, reply=request.turn)
        conversation = None
        if profile.session_file and request.leaf:
            fork = Fork(caller.parent, request.leaf, profile.session_id)
            conversation = Conversation(fork, profile.cwd, profile.model or "", profile.thinking)
        origin = LaunchOrigin(
            report_to, caller.attachment, metadata=request.metadata, conversation=conversation
        )
        try:
            accepted = await self._submitter.start(caller, asked, origin, request.confirmed)
        except faults.FaultyCall as faulty:
            raise faults.refusal_for_model(faulty, request.arguments) from None
        self._outbox.deliver(caller.parent)
        launches = self._core.launches
        started = [(launches[each], launches.row(each), notes) for each, notes in accepted.items()]
        live = [launch for launch, row, _ in started if row.live]
        remark = await images.remark(profile, live, self._core.store)
        return replies.started(started, asked, remark, waits=waits)

    async def _to_set(
        self, pi: ConnectedPi, asked: ToolCall, request: requests.Call, members: list[Launch]
    ) -> ToolReply:
        """About a batch or a group."""
        name, live = one_line(_reference(asked), 80), [e for e in members if e.ending is None]
        details: Json = {"action": asked.action, "id": members[0].spec.step.batch, "name": name}
        if live and asked.action == "status":
            return self._status(pi, asked, live)
        if live and asked.action == "stop":
            stopped = with_waiters(live, self._core.launches.live())
            self._core.launches.stop(_ids(stopped), Cause.PARENT)
            words = f"Stopping {counted(len(stopped), 'subagent')}. Their results will follow."
            return ToolReply(words, details | {"status": "stopping"})
        if live and asked.action == "send":
            listening = [each for each in live if self._core.launches.is_listening(each.id)]
            for each in listening:
                self._core.launches.send(each.id, _only_words(asked))
            words = f"Sent to the {len(listening):,} of {name} that have not ended."
            words += _keeps_its_model(asked)
            return ToolReply(words, details | {"status": "sent", "delivery": "steer"})
        has_unread = not set(self._outbox.unread_results(pi)).isdisjoint(_ids(members))
        refusal = ""
        if asked.action in ("send", "start"):
            if has_unread:
                refusal = "Nothing was resumed. Read its results first.\n"
            elif call := await rerunning.call_for(members, asked.entries[0], self._core.store):
                call = dataclasses.replace(call, wait=asked.wait, wait_ms=asked.wait_ms)
                return await self._start(pi, call, request)
            else:
                refusal = "Nothing was resumed. To give a child more work, send to that child.\n"
        rows = [self._core.launches.row(each.id) for each in members]
        standing = refusal + messages.standing(members, rows, naming.tidy(name))
        reply = self.status.now(pi, live, details)
        return replace(reply, text=f"{standing}\n{reply.text}" if has_unread or live else standing)

    def _status(self, pi: ConnectedPi, asked: ToolCall, children: list[Launch]) -> ToolReply:
        details = {"action": "status"}
        reply = self.status.now(pi, children, details)
        wait = ToolWait(_ids(children), asked.wait_ms, details, labels=replies.growing(children))
        return replace(reply, wait=wait) if asked.wait and children else reply

    def _to_live_child(self, pi: ConnectedPi, asked: ToolCall, child: Launch) -> ToolReply:
        details: Json = {"action": asked.action, "id": child.id, "name": child.name}
        if asked.action == "status":
            return self._status(pi, asked, [child])
        if asked.action == "stop":
            self._core.launches.stop([child.id], Cause.PARENT)
            words = f"Stopping {child.name}. Its result will follow."
            return ToolReply(words, details | {"status": "stopping"})
        if not self._core.launches.is_listening(child.id):
            words, gone = _not_sent(child), _gone(asked)
            return ToolReply(words, gone, ToolWait((child.id,), None, gone, (words,)))
        delivery, words = self._send(child, _only_words(asked))
        words += _keeps_its_model(asked)
        details |= {"status": "sent", "delivery": delivery}
        wait = ToolWait((child.id,), asked.wait_ms, details, (words,)) if asked.wait else None
        if pi.caller.profile.headless and delivery == "ask":
            children = self._core.children_of(pi)
            wait = ToolWait(_ids(children), None, details, (words,), replies.growing(children))
        return ToolReply(words, details, wait)

    def _send(self, child: Launch, message: str) -> tuple[Delivery, str]:
        """A message answers only the question that the model was last shown."""
        shown, question = self._shown.take(child.id), self._core.launches.question(child.id)
        if question and question.id == shown:
            self._core.launches.answer(question.id, message, "parent")
            return "ask", f"Answered {child.name}'s question."
        closed = self._core.launches.closed_ask(child.id, shown or "")
        if closed and closed.by != "parent":
            raise Refusal(
                f"subagent send: not sent. {closed} Send again if {child.name} still needs it."
            )
        delivery = self._core.launches.send(child.id, message)
        words = f"Sent to {child.name} as a {delivery}."
        if any(ask.blocking for ask in self._core.launches.row(child.id).asks):
            words += " It will read it once its open question is answered."
        return delivery, words

    async def _about_ended_child(
        self, pi: ConnectedPi, asked: ToolCall, child: Launch
    ) -> ToolReply:
        assert child.ending
        as_it_ended, handle = messages.result_for_model(child, child.ending), messages.handle(child)
        result = replace(as_it_ended, worktree=self._core.launches.worktrees.of(child))
        if asked.action == "status" and result.passed_to:
            details = {"action": "status", "results": [msgspec.to_builtins(as_it_ended)]}
            return ToolReply(result_words.worded(result, handle), details, hands_over=True)
        details = {"action": "status"} if asked.action == "status" and asked.wait else _gone(asked)
        notes = (_not_sent(child),) if asked.action == "send" else ()
        wait = ToolWait((child.id,), None, details, notes)
        if asked.action != "status" or child.id in self._outbox.unread_results(pi):
            return ToolReply("", details, wait)
        reply, claim = await self.status.after(pi, wait), ""
        if result_words.is_refuted(result) and result.report:
            claim = f"Its last text, which its check does not bear out:\n{result.report}"
        parts = (reply.text, result_words.work(result, handle), claim)
        return replace(reply, text="\n".join(filter(None, parts)))


def _only_words(send: ToolCall) -> str:
    (sent,) = send.entries
    limits = sent.tools or sent.isolation or sent.timeout_ms or sent.max_turns or sent.total_cost
    if limits or sent.check or sent.after or sent.schema:
        raise Refusal("Not sent: a running child's limits cannot change. Give only id and message.")
    return sent.task


def _keeps_its_model(send: ToolCall) -> str:
    """No refusal, since some models fill these in on every call."""
    (sent,) = send.entries
    has_a_wish = sent.thinking or sent.model.lower() not in ("", *NO_WISH)
    return " A model or a thinking level cannot change while a child runs." if has_a_wish else ""


def _reference(asked: ToolCall) -> str:
    """To the child or batch that it is about, or that a start resumes."""
    if asked.action != "start":
        return asked.id
    entry = asked.entries[0]
    return "" if asked.batch or entry.agent else entry.id or entry.session_file


def _not_sent(child: Launch) -> str:
    return f"Not sent: {child.name} has ended. Read its result, and send again if there is need."


def _gone(asked: ToolCall) -> Json:
    return {"action": asked.action, "id": asked.id, "error": "not-found"}


def _ids(launches: Iterable[Launch]) -> tuple[str, ...]:
    return tuple(each.id for each in launches)
