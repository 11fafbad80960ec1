"""What a session file brings to its resume."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from pi_subagents.supervisor import naming
from pi_subagents.supervisor.agents.restrictions import Restrictions
from pi_subagents.supervisor.batches.groups import LIST_SCHEMA
from pi_subagents.supervisor.calls import authors
from pi_subagents.supervisor.data import Fork, Json, Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches import rows
from pi_subagents.supervisor.launches.child import replay
from pi_subagents.supervisor.launches.review import rounds
from pi_subagents.supervisor.locations import absolute
from pi_subagents.supervisor.pi import session_file
from pi_subagents.supervisor.protocol.child import Check, LaunchEntry
from pi_subagents.supervisor.store.records import Earlier, Launch, Step
from pi_subagents.supervisor.worktrees.worktree import source_of


@dataclass(frozen=True)
class ResumedSession:
    path: str
    entry: LaunchEntry
    cwd: str
    restrictions: Restrictions
    has_begun: bool
    """It has read a task of ours."""
    worktree: Worktree | None = None
    earlier: Earlier | None = None
    unseen_tasks: tuple[str, ...] = ()
    silence: tuple[str, ...] = ()
    users_words: tuple[str, ...] = ()
    check: Check | None = None
    review: str = ""
    review_began_in: str = ""
    """The launch in which a review began that has not come to an end."""
    is_reviewer: bool = False
    schema: Json | None = None
    step: Step = Step()  # noqa: RUF009 (it is frozen)
    item: str | None = None
    fork: Fork | None = None
    """If it is one that has not begun."""

    @property
    def source(self) -> str:
        """Its folder, or the one that its worktree mirrors."""
        return str(source_of(self.worktree)) if self.worktree else self.cwd

    @property
    def name(self) -> str:
        made_up = f"resumed-{hashlib.sha256(os.fsencode(self.path)).hexdigest()[:6]}"
        return naming.tidy(self.entry.name) or made_up


def real_path(given: str, cwd: str, env: dict[str, str], field: str = "sessionFile") -> str:
    if "\0" in given or len(given) > 1024:
        raise Refusal(f"{field} is not a path.")
    return os.path.realpath(absolute(given, cwd, env))


def recall(
    path: str, worktree: Worktree | None, last: Launch | None, standing: Launch | None = None
) -> ResumedSession:
    """Anyone may have written the file, so its extensions come from `last`.

    `standing` is the last that was no side chat. It reads the file, so run it in a thread.
    """
    file = Path(path)
    cwd, data = session_file.header(file).cwd, session_file.last_custom(file, "subagent_launch")
    entry, restrictions = LaunchEntry(), Restrictions()
    if last and last.spec.process.fork and not replay.has_begun(last):
        data = None  # Any that it holds is its parent's.
    if last:  # It may have been stopped before it wrote its own entry.
        spec = last.spec.process
        entry = LaunchEntry(
            spec.name, spec.agent, spec.model.reference, spec.thinking, title=last.spec.title
        )
        restrictions = spec.restrictions
    if data is not None:
        try:
            entry = msgspec.convert(data, LaunchEntry)
        except msgspec.ValidationError as error:
            raise Refusal(f"The launch record in {path} cannot be read: {error}.") from error
    if not worktree and not os.path.isdir(cwd):
        raise Refusal(f"{entry.name or path} cannot be resumed: its folder, {cwd}, is gone.")
    has_begun = False
    with suppress(OSError):
        said = (each.message for each in session_file.entries_from(file, 0))
        has_begun = data is not None and any(each and each.role == "user" for each in said)
    restrictions &= Restrictions(entry.tools, sandbox=entry.sandbox)
    session = ResumedSession(path, entry, cwd, restrictions, has_begun=has_begun)
    if last is None:
        return session
    standing = standing or last
    has_listed = standing.has_completed and standing.spec.schema == LIST_SCHEMA
    return replace(
        session,
        worktree=worktree,
        earlier=rows.as_earlier(last),
        unseen_tasks=_unseen_tasks(last),
        silence=_silence(last),
        users_words=_users_words(last),
        check=standing.spec.check,
        review=standing.spec.reviewer.process.agent if standing.spec.reviewer else "",
        review_began_in="" if rounds.are_over(standing) else standing.review_began_in,
        is_reviewer=standing.spec.round is not None,
        schema=None if has_listed else standing.spec.schema,
        step=standing.spec.step,
        item=last.spec.process.item,
        fork=None if has_begun else last.spec.process.fork,
    )


def _silence(last: Launch) -> tuple[str, ...]:
    own = last.checkpoint.silence
    return own if replay.has_begun(last) else (*last.spec.silence, *own)


def _users_words(last: Launch) -> tuple[str, ...]:
    """A message may take back an answer, so neither goes on without the other."""
    words = [] if replay.has_begun(last) else list(last.spec.users_words)
    parking = last.parking
    if parking and parking.answer and not (parking.woke_at_size and replay.has_gone_on(last)):
        words.append(parking.answer)
    return (*words, *filter(authors.is_from_user, last.checkpoint.unread))


def _unseen_tasks(last: Launch) -> tuple[str, ...]:
    if replay.has_begun(last):
        return ()
    if last.spec.private:  # What the user said in a side chat is not the parent's task.
        return last.spec.unseen_tasks
    if last.ending and last.ending.error == "stopped":
        return ()
    return (*last.spec.unseen_tasks, last.spec.task)
