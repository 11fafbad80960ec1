"""Answers a child that waits in `subagent_done` for its review: each round is a reviewer's launch.

Nothing is kept here. The stored launches of the reviewer are the rounds, so the count outlives any
process, and a verdict that its child never heard is not paid for again.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Iterable
from pathlib import Path

from msgspec.structs import replace

from pi_subagents.supervisor import naming
from pi_subagents.supervisor.agents.restrictions import Restrictions
from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.batches import handover
from pi_subagents.supervisor.data import ReviewResult, dumps
from pi_subagents.supervisor.drivers.events import ReviewWanted
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches import rows
from pi_subagents.supervisor.launches.causes import Cause
from pi_subagents.supervisor.launches.child import replay
from pi_subagents.supervisor.launches.child.outcome import Facts
from pi_subagents.supervisor.launches.parts import Parts
from pi_subagents.supervisor.launches.review import verdicts, wording, work
from pi_subagents.supervisor.launches.review.wording import ROUNDS
from pi_subagents.supervisor.launches.review.work import Work
from pi_subagents.supervisor.pi.session_file import last_custom
from pi_subagents.supervisor.protocol.child import ReviewEntry
from pi_subagents.supervisor.settings import Pin
from pi_subagents.supervisor.store import labels
from pi_subagents.supervisor.store.records import Launch, LaunchSpec, Nobody, Reviewer, Round

log = logging.getLogger(__name__)

_CUT_OFF = ("exited", "interrupted")
"""The errors that are no fault of the reviewer's, so that what it has read is still of use."""
_NAME_ENDING = "-review"


def are_over(child: Launch) -> bool:
    """Whether a resume of this launch begins a new review."""
    last = child.checkpoint.review
    return child.has_completed or (last is not None and last.rounds >= ROUNDS)


class Rounds:
    def __init__(
        self,
        parts: Parts,
        add: Callable[[LaunchSpec], Awaitable[Launch | None]],
        stop: Callable[[Iterable[str], Cause], None],
    ) -> None:
        self._parts, self._records, self._add, self._stop = parts, parts.records, add, stop

    async def answer(
        self, launch_id: str, wanted: ReviewWanted, facts: Facts, edited: Collection[str]
    ) -> str:
        """Whatever goes wrong, the child gets an answer, and it is no approval."""
        child = self._records[launch_id]
        try:
            reviewer = await self._reviewed(child, facts, edited)
            if reviewer.ending and reviewer.ending.error == "exited":  # As when it was killed.
                reviewer = await self._reviewed(child, facts, edited)
            verdict = await self._verdict(child, reviewer)
            entry = self._entry(child, reviewer, verdict, may_retry=wanted.may_retry)
        except Exception as error:
            if not isinstance(error, Refusal):
                log.exception("Could not have %s reviewed", child.name)
            entry = ReviewEntry("failed", self._so_far(child), wording.not_reviewed(str(error)))
        if entry.result.rounds and self._records.is_live(launch_id):
            self._records.checkpoint(launch_id, urgent=True, review=entry.result)
        return dumps(entry)

    def withdraw(self, launch_id: str) -> None:
        """The child has ended or goes on working, so a verdict would be of no use."""
        self._stop((each.id for each in self._records.reviewers_of(launch_id)), Cause.WITHDRAWN)

    async def _reviewed(self, child: Launch, facts: Facts, edited: Collection[str]) -> Launch:
        """The ended launch that has judged its work as that is now."""
        done = await work.of(self._parts, child, facts, edited)
        reviewer = next(reversed(self._launches(child)), None)
        if reviewer is None or not await _stands(reviewer, child, done):
            if reviewer:
                self.withdraw(child.id)
                await self._ended(reviewer)
            spec = await self._next(child, done)
            # A launch that is half recorded would keep its session file.
            reviewer = await asyncio.shield(self._add(spec)) if facts.is_under_review else None
        if reviewer is None or not facts.is_under_review:
            self.withdraw(child.id)
            raise Refusal("Its child has ended or was interrupted.")
        return await self._ended(reviewer)

    async def _verdict(self, child: Launch, reviewer: Launch) -> ReviewResult | None:
        """An approval is for the worktree as the reviewer got it, which a process may change."""
        verdict, own = verdicts.of(reviewer), reviewer.spec.round
        if not (verdict and verdict.approved and own):
            return verdict
        if changed := await work.changed_since(self._parts, child, own.snapshot):
            return replace(verdict, approved=False, findings=(wording.outdated(changed),))
        return verdict

    async def _ended(self, reviewer: Launch) -> Launch:
        await self._records.events.until(lambda: not self._records.is_live(reviewer.id))
        return self._records[reviewer.id]

    async def _next(self, child: Launch, done: Work) -> LaunchSpec:
        """It goes on in the last round's session, so that it knows what it had asked for."""
        child, earlier = self._records[child.id], self._launches(child)
        if (planned := child.spec.reviewer) is None:
            raise Refusal("It has no reviewer.")
        so_far, last = self._so_far(child), next(reversed(earlier), None)
        if last and not await self._can_go_on(last):
            last = None
        number, label = min(so_far.rounds + 1, ROUNDS), labels.of_review(child)
        own = Round(number, label, child.spec.parent, done.digest, done.snapshot)
        spec = _spec(child, planned, own, self._name(child, last), last)
        has_judged = last is not None and verdicts.of(last) is not None
        if has_judged and last and last.spec.round:
            done = await work.since(self._parts, child, done, last.spec.round.snapshot)
        room = handover.room_in(planned.process.model)
        whole = await work.save_if_long(self._parts, child, done, room)
        task = wording.task(done, number, so_far.findings, room, whole, has_judged=has_judged)
        return replace(spec, template=task)

    async def _can_go_on(self, reviewer: Launch) -> bool:
        was_cut_off = reviewer.ending is not None and reviewer.ending.error in _CUT_OFF
        latest = self._parts.store.latest_in(reviewer.session.path)
        is_ours = latest is not None and latest.id == reviewer.id  # The user may have resumed it.
        is_sound = reviewer.has_completed or was_cut_off
        return is_ours and is_sound and await asyncio.to_thread(replay.has_begun, reviewer)

    def _name(self, child: Launch, last: Launch | None) -> str:
        stem = child.name[: naming.MAX_CHARACTERS - len(_NAME_ENDING)].rstrip("-")
        taken = {each.name for each in self._records.live()}
        return last.name if last else naming.numbered(stem + _NAME_ENDING, taken)

    def _launches(self, child: Launch) -> list[Launch]:
        """The oldest first. The database may be behind with a live one."""
        stored = self._parts.store.labelled(labels.of_review(child))
        found = (*stored, *self._records.reviewers_of(child.id))
        return list({each.id: each for each in found}.values())

    def _so_far(self, child: Launch) -> ReviewResult:
        given = filter(None, map(verdicts.of, reversed(self._launches(child))))
        return replace(next(given, rows.NOT_REVIEWED), approved=False)

    def _entry(
        self, child: Launch, reviewer: Launch, verdict: ReviewResult | None, *, may_retry: bool
    ) -> ReviewEntry:
        name, launch = reviewer.name, reviewer.id
        has_mail = bool(self._records[child.id].checkpoint.unread)
        is_withdrawn = reviewer.checkpoint.stopped_by == Cause.WITHDRAWN.name
        if may_retry and has_mail and (verdict.approved if verdict else is_withdrawn):
            return ReviewEntry("retrying", self._so_far(child), wording.UNREAD, name, launch)
        if verdict is None:
            text = wording.no_verdict(reviewer)
            return ReviewEntry("failed", self._so_far(child), text, name, launch)
        if verdict.approved:
            return ReviewEntry("approved", verdict, wording.approved(verdict), name, launch)
        if may_retry and verdict.rounds < ROUNDS:
            return ReviewEntry("retrying", verdict, wording.sent_back(verdict), name, launch)
        return ReviewEntry("failed", verdict, wording.not_approved(verdict), name, launch)


async def _stands(reviewer: Launch, child: Launch, done: Work) -> bool:
    """Whether it judges this same work. A child that has heard it may answer with words alone."""
    if reviewer.spec.round is None or not done.digest or reviewer.spec.round.digest != done.digest:
        return False
    if reviewer.ending is None:
        return reviewer.spec.parent_launch == child.id and not reviewer.checkpoint.stopped_by
    # From the file, since it may have heard it in an earlier process.
    heard = await asyncio.to_thread(last_custom, Path(child.session.path), "subagent_review")
    has_heard = isinstance(heard, dict) and heard.get("launch") == reviewer.id
    return verdicts.of(reviewer) is not None and not has_heard


def _spec(
    child: Launch, planned: Reviewer, own: Round, name: str, last: Launch | None
) -> LaunchSpec:
    """It has its child's folder, client, account and budget."""
    spec, lost = child.spec, Restrictions(Tools(deny=child.checkpoint.lost_tools))
    process = replace(
        planned.process,
        client=child.client,
        name=name,
        cwd=child.cwd,
        restrictions=planned.process.restrictions & lost,
        resume=last.session.path if last else None,
    )
    return LaunchSpec(
        process=process,
        title=f"Review of {child.name}, round {own.number} of {ROUNDS}",
        limits=replace(
            spec.limits,
            max_turns=planned.max_turns,
            time_seconds=planned.time_seconds,
            overrides=Pin(),
            users_seconds=None,
        ),
        parent=child.session.path,
        parent_launch=child.id,
        project=spec.project,
        account=spec.account,
        report_to=Nobody(),
        role=spec.reviewers_role,
        color=planned.color,
        round=own,
        schema=verdicts.SCHEMA,
        fallback=spec.fallback,
        parents_tools=planned.parents_tools,
        servers=planned.servers,
        no_ask=spec.no_ask,
        priced=planned.priced,
        attachment=spec.attachment,
        depth=spec.depth + 1,
        earlier=rows.as_earlier(last) if last else None,
    )
