"""The Python API. The console and the command line reach the supervisor only through it."""

import asyncio
import os
from collections import Counter
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Mapping,
    Sequence,
)
from contextlib import aclosing, suppress
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from pi_subagents.supervisor import choosing
from pi_subagents.supervisor.data import (
    Diff,
    FileChange,
    Inspection,
    Json,
    MergeOptions,
    MergeProgress,
    MergeReport,
    Overview,
    Patch,
    Pruning,
    Result,
    Roster,
    Row,
    Spending,
    Unattended,
    Update,
    dumps,
)
from pi_subagents.supervisor.errors import (
    NeedsConfirmation,
    NotMerged,
    Refusal,
    Unreachable,
)
from pi_subagents.supervisor.locations import (
    AS_MODEL_VARIABLE,
    RUN_VARIABLE,
    Home,
    project_of,
    with_absolute_paths,
)
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.protocol.link import Link
from pi_subagents.supervisor.protocol.replies import Reopening, Started
from pi_subagents.supervisor.protocol.requests import MAX_HISTORY_PAGE

__all__ = ["Client", "Started"]

_Path = str | os.PathLike[str]
_Confirm = Callable[[str], Awaitable[bool]]
_T = TypeVar("_T")
_Progress = Callable[[MergeProgress], None]
_PROGRESS_SECONDS = 0.2
_RECONNECTS = 3
_SET_FOR_A_MODEL = ("PI_SESSION_ID", "PI_SUBAGENT_LAUNCH", AS_MODEL_VARIABLE)
_starts = Counter[str]()
"""How often this process, with any client, has made each request."""


class Client:
    """Delegates work in the project around `cwd`. A `child` is a name or a launch id.

    What is not carried out raises `errors.Refusal`, whose text says why.
    """

    def __init__(
        self,
        cwd: _Path = ".",
        *,
        agent_dir: _Path | None = None,
        env: Mapping[str, str] | None = None,
        start_supervisor: bool = True,
        hosts: bool = False,
        no_ask: bool = False,
        as_model: bool = False,
    ) -> None:
        self.unattended = Unattended(no_ask=no_ask)
        """It holds for all that this client starts."""
        self.cwd, self.project = os.path.realpath(cwd), project_of(cwd)
        self.env = with_absolute_paths(os.environ if env is None else env, self.cwd)
        self.home = Home(agent_dir or self.env.get("PI_CODING_AGENT_DIR"))
        self.env["PI_CODING_AGENT_DIR"] = str(self.home.agent_dir)
        self.is_model = not hosts and (as_model or any(map(self.env.get, _SET_FOR_A_MODEL)))
        """What it does is a model's act. Only a console hosts, and that is always a person's."""
        if as_model:
            self.env[AS_MODEL_VARIABLE] = "1"
        own_id = f"{os.getpid()}-{os.urandom(8).hex()}"
        itself = requests.ClientInfo(own_id, self.cwd, self.env, self.is_model)
        self.link = Link(self.home, itself, start=start_supervisor, hosts=hosts)

    async def __aenter__(self) -> Self:
        await self.link.connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.link.close()

    async def start(
        self,
        agent: str | None,
        task: str,
        *,
        name: str | None = None,
        title: str | None = None,
        resume: _Path | None = None,
        model: str | None = None,
        thinking: str | None = None,
        tools: Sequence[str] | None = None,
        worktree: bool = False,
        check: str | None = None,
        review: str | None = None,
        timeout: float | None = None,
        max_turns: int | None = None,
        each: Sequence[str] | None = None,
        after: Sequence[str] = (),
        cwd: _Path | None = None,
        schema: Json | None = None,
        fork: _Path | None = None,
        key: str = "",
        max_cost: float | None = None,
        metadata: Mapping[str, str] | None = None,
        parent: str | None = None,
        private: bool = False,
        confirmed: Collection[str] = (),
        confirm: _Confirm | None = None,
    ) -> Started:
        """Launch a child, or resume a session file. It runs on when this client closes.

        `fork` is the session file whose conversation it starts from. The same `key` and arguments
        give the live or completed launch again, and resume one that did not complete.
        `parent` is a row's: that Pi session gets the result, unless the launch is `private`.
        `confirm` puts a question to a person. Without a yes, it is raised as `NeedsConfirmation`.
        """
        entry = {"agent": agent, "task": task, "name": name, "title": title, "model": model}
        more = {
            "sessionFile": resume and os.fspath(resume),
            "thinking": thinking,
            "check": check,
            "tools": [tools] if isinstance(tools, str) else tools,
            "isolation": "worktree" if worktree else None,
            "timeoutMs": timeout and timeout * 1000,
            "each": each if each is None or isinstance(each, str) else list(each),
            "after": after,
            "cwd": cwd and os.fspath(cwd),
            "schema": schema,
            "context": "fork" if fork else None,
        }
        # A key is a digest of the request, so a field that a stored one lacks is not sent empty.
        more |= {field: e for field, e in (("review", review), ("maxTurns", max_turns)) if e}
        request = requests.Start(
            entry | more,
            parent,
            private=private,
            metadata=dict(metadata or {}),
            confirmed=tuple(confirmed),
        )
        return await self._start(self._keyed(request, key, fork), confirm, max_cost)

    async def start_batch(
        self,
        children: Sequence[Json],
        *,
        key: str = "",
        fork: _Path | None = None,
        confirm: _Confirm | None = None,
        max_cost: float | None = None,
        **defaults: Any,
    ) -> Started:
        """Launch entries as the tool takes them, all or none. `name` names the batch."""
        request = requests.Start({**defaults, "children": list(children)})
        return await self._start(self._keyed(request, key, fork), confirm, max_cost)

    async def resume_batch(
        self,
        name: str,
        message: str = "",
        *,
        max_cost: float | None = None,
        confirm: _Confirm | None = None,
    ) -> Started:
        """Run again what did not complete of a batch or a group, each child from its session."""
        return await self._start(requests.Rerun(name, message), confirm, max_cost)

    def _keyed(self, request: requests.Start, key: str, fork: _Path | None) -> requests.Start:
        """Under `run`, a launch with no key is known by how many like it came before."""
        request = replace(request, fork=os.fspath(fork or ""), run=self.env.get(RUN_VARIABLE, ""))
        if request.run and not key:
            _starts[alike := dumps(request)] += 1
            key = f"#{_starts[alike]}"
        return replace(request, key=key)

    async def _start(
        self,
        request: requests.Start | requests.Rerun,
        confirm: _Confirm | None,
        max_cost: float | None,
    ) -> Started:
        request = replace(request, unattended=replace(self.unattended, max_cost=max_cost))
        return await self._confirming(
            lambda agreed: replace(request, confirmed=(*request.confirmed, *agreed)), confirm
        )

    async def _confirming(
        self, request: Callable[[list[str]], requests.Request[_T]], confirm: _Confirm | None
    ) -> _T:
        """`request` is made anew with the questions that a person has agreed to."""
        agreed: list[str] = []
        while True:
            try:
                return await self.link.request(request(agreed))
            except NeedsConfirmation as question:
                if confirm is None or not await confirm(str(question)):
                    raise
                agreed.append(str(question))

    async def status(self, *, everywhere: bool = False) -> list[Row]:
        """The live children."""
        return await self.link.request(requests.Status(self._scope(everywhere)))

    async def history(
        self,
        limit: int = 100,
        offset: int = 0,
        *,
        everywhere: bool = False,
        only: requests.Selection = "all",
        words: str = "",
    ) -> list[Row]:
        """Finished children: those with a kept worktree, then the newest first."""
        rows: list[Row] = []
        scope = self._scope(everywhere)
        while len(rows) < limit:
            request = requests.History(scope, limit - len(rows), offset + len(rows), only, words)
            page = await self.link.request(request)
            rows += page
            if len(page) < MAX_HISTORY_PAGE:
                break
        return rows

    async def every_row(self, *, everywhere: bool = False) -> AsyncIterator[Row]:
        """The live ones and then the whole history, a page at a time."""
        for row in await self.status(everywhere=everywhere):
            yield row
        offset = 0
        while page := await self.history(MAX_HISTORY_PAGE, offset, everywhere=everywhere):
            offset += len(page)
            for row in page:
                yield row

    async def overview(self, *, everywhere: bool = False) -> Overview:
        return await self.link.request(requests.Summarise(self._scope(everywhere)))

    async def usage(
        self, by: requests.Grouping = "day", days: int = 30, *, everywhere: bool = False
    ) -> list[Spending]:
        return await self.link.request(requests.SumSpending(self._scope(everywhere), by, days))

    async def inspect(self, name: str) -> Inspection:
        """Where the time and the money of a child, a group or a batch went. It may be live."""
        return await self.link.request(requests.Inspect(name, self.project))

    async def prune(self, before: float, *, deletes: bool, everywhere: bool = False) -> Pruning:
        """The children that ended before this Unix time, and are no longer needed."""
        request = requests.Prune(self._scope(everywhere), before, deletes=deletes)
        return await self.link.request(request)

    async def mark_seen(self, ids: Sequence[str]) -> None:
        await self.link.request(requests.MarkSeen(tuple(ids)))

    async def find(self, child: str) -> Row:
        return await self.link.request(requests.Find(child, self.project))

    async def members(self, name: str) -> list[Row]:
        """The rows of a batch or a group, or of one child."""
        return await self.link.request(requests.Members(name, self.project))

    async def send(
        self, child: str, message: str, *, interrupt: bool = False, may_answer: bool = True
    ) -> str:
        """Answer its open question, or steer it. Returns `ask`, `steer` or `prompt`."""
        return await self.link.request(
            requests.Send(child, message, self.project, interrupt=interrupt, may_answer=may_answer)
        )

    async def answer(self, ask_id: str, text: str | None) -> None:
        """Answer one ask and no other. None cancels another extension's dialog."""
        await self.link.request(requests.Answer(ask_id, text))

    async def hold(self, ask_id: str) -> None:
        """Restart the human's head start on a question."""
        await self.link.request(requests.Hold(ask_id))

    async def pass_on(self, ask_id: str) -> None:
        """End the head start: the parent's model is asked now."""
        await self.link.request(requests.Pass(ask_id))

    async def stop(self, child: str) -> Row:
        """A batch's or a group's name stops its members, and what waits for them."""
        return await self.link.request(requests.Stop(child, self.project))

    async def retry(self, name: str, model: str = "") -> list[Row]:
        """Try a parked child or batch now, or move it to another model."""
        return await self.link.request(requests.Retry(name, model, self.project))

    async def keep(self, name: str) -> list[Row]:
        """Let a child or a batch outlive its Pi."""
        return await self.link.request(requests.Keep(name, self.project))

    async def stop_all(self, *, everywhere: bool = False) -> list[Row]:
        """Stop every live child at one moment, so that nothing in the queue starts."""
        return await self.link.request(requests.StopAll(self._scope(everywhere)))

    async def wait(self, child: str) -> Result:
        """Its result, with the whole report. Cancelling the wait leaves the child running."""
        result = await self._waiting(requests.WaitForResult(child, self.project))
        await self._collected([result])
        return result

    async def wait_all(self, name: str) -> list[Result]:
        """The results of a batch or a group, in the order of its entries, or of one child."""
        results = await self._waiting(requests.WaitForAll(name, self.project))
        await self._collected(results)
        return results

    async def _collected(self, results: Sequence[Result]) -> None:
        with suppress(Unreachable):
            await self.link.request(requests.MarkSeen(tuple(e.id for e in results), collected=True))

    async def _waiting(self, request: requests.Request[_T]) -> _T:
        for _ in range(_RECONNECTS):
            with suppress(Unreachable):  # The next supervisor concludes what this one left.
                return await self.link.request(request)
        return await self.link.request(request)

    async def events(self, *, everywhere: bool = False) -> AsyncIterator[Row]:
        """Each live child's row, and then a row whenever one changes."""
        async with aclosing(self.updates(everywhere=everywhere)) as updates:
            async for update in updates:
                for row in update.rows:
                    yield row

    async def updates(
        self, *, everywhere: bool = False, answers: bool = False
    ) -> AsyncGenerator[Update, None]:
        """As `events`, in batches. With `answers`, questions give this client a head start.

        Raises `Unreachable` when the connection ends.
        """
        backlog = _Backlog()
        await self.link.connect()
        self.link.listeners.append(backlog.add)
        try:
            await self.link.request(requests.Watch(self._scope(everywhere), answers=answers))
            while True:
                yield await backlog.take()
        finally:
            self.link.listeners.remove(backlog.add)

    async def follow(self, launch_id: str | None) -> None:
        """Have `updates` carry one child's message in progress."""
        await self.link.request(requests.Follow(launch_id))

    async def agents(self, *, check: bool = False) -> Roster:
        """With `check`, each is tried against Pi even if none is open, which takes a second."""
        return await self.link.request(requests.Agents(check=check))

    async def models(self) -> list[str]:
        return await self.link.request(requests.Models())

    async def diffs(self, *names: str, since: Mapping[str, str] | None = None) -> list[Diff]:
        """One for each worktree of these children, groups and batches, live ones too.

        `since` maps a diff's `child` to the `snapshot` of an earlier diff, or of a rival's.
        """
        return await self.link.request(requests.Diffs(names, self.project, dict(since or {})))

    async def changes(self, *names: str) -> list[FileChange]:
        diffs = await self.diffs(*names)
        if errors := [each.error for each in diffs if each.error]:
            raise Refusal(errors[0])
        return [file for each in diffs for file in each.files]

    async def patch(self, *names: str, binary: bool = True) -> Patch:
        """Their combined work, for `git apply`."""
        return await self.link.request(requests.MakePatch(names, self.project, binary=binary))

    async def merge(
        self,
        *children: str,
        files: Sequence[str] = (),
        commit: bool = False,
        branch: str = "",
        pr: bool = False,
        message: str = "",
        no_verify: bool = False,
        no_gpg_sign: bool = False,
        remove: bool = False,
        check: str = "",
        markers: bool = False,
        keep_mine: bool = False,
        skip_conflicts: bool = False,
        yes: bool = False,
        confirm: _Confirm | None = None,
        progress: _Progress | None = None,
    ) -> str:
        """Once they have ended, take their work to the checkout or to a branch, all or none.

        A conflict, or a failed check or hook, raises `NotMerged`. What a person should agree to
        raises `NeedsConfirmation` unless `yes` or `confirm` does. Cancelling stops a check or hook.
        """
        options = MergeOptions(
            tuple(files),
            commit=commit,
            branch=branch,
            pull_request=pr,
            message=message,
            no_verify=no_verify,
            no_gpg_sign=no_gpg_sign,
            remove=remove,
            check=check,
            markers=markers,
            keep_mine=keep_mine,
            skip_conflicts=skip_conflicts,
        )
        report = await self.merge_with(children, options, _agree if yes else confirm, progress)
        return report.message

    async def merge_with(
        self,
        children: Sequence[str],
        options: MergeOptions,
        confirm: _Confirm | None = None,
        progress: _Progress | None = None,
    ) -> MergeReport:
        named, chosen = list[Row](), list[Row]()
        for name in children:
            named += (rows := await self._with_worktrees(name))
            chosen += choosing.mergeable(rows) if rows[1:] else rows
        if options.pull_request and not options.branch and chosen:
            options = replace(options, branch=choosing.branch_for(chosen, options.message))
        ids, ticket = tuple(row.id for row in chosen), os.urandom(8).hex()

        def request(agreed: list[str]) -> requests.Merge:
            confirmed = (*options.confirmed, *agreed)
            return requests.Merge(ids, replace(options, confirmed=confirmed), ticket)

        watching = asyncio.create_task(self._watch_merge(ticket, progress)) if progress else None
        try:
            report = await self._confirming(request, confirm)
        finally:
            if watching:
                watching.cancel()
        if not report.landed:
            raise NotMerged(report)
        others = choosing.left_out([r for r in named if r.id not in (*ids, *report.rivals)])
        return replace(report, message=f"{others} {report.message}".strip())

    async def _watch_merge(self, ticket: str, progress: _Progress) -> None:
        last = MergeProgress()
        with suppress(Refusal):
            while True:
                await asyncio.sleep(_PROGRESS_SECONDS)
                news = await self.link.request(requests.WatchMerge(ticket, last.offset))
                if news.output or news.step not in ("", last.step):
                    progress(last := news)

    async def unmerged(self) -> list[Row]:
        """A row for each worktree that is not merged, in use or not. The oldest come first."""
        rows: list[Row] = []
        while True:
            page = await self.history(MAX_HISTORY_PAGE, len(rows))
            if not (existing := [row for row in page if row.existing_worktree]):
                break
            rows += existing
        rows = [*reversed(rows), *await self.status()]
        return [row for row in rows if row.shown_worktree and not row.shown_worktree.merged]

    async def send_back(self, report: MergeReport, child: str) -> Started:
        """Resume a child to mend what stopped a merge, in a worktree that holds the rest too."""
        row = await self.find(child)
        others = tuple(each for each in report.children if each != row.id)
        conflicts = await self.link.request(requests.CatchUp(row.id, others, report.branch))
        task = "Your worktree now also holds the newer work of the user and of other helpers."
        if conflicts:
            names = ", ".join(conflicts)
            task += f" Resolve the conflict markers in {names}, keeping both intents."
        if any(path.endswith("~subagent") for path in conflicts):
            task += (
                " A file ending in ~subagent is your version of a binary one: take or remove it."
            )
        if not report.conflicting:
            task += " Together they fail a check or a hook. Fix the cause."
            task += f" Its output:\n\n{report.details}"
        return await self.start(None, task, resume=row.session_file, parent=row.parent)

    async def last_merge(self) -> str:
        """A sentence on what `undo_merge` would take back."""
        return await self.link.request(requests.LastMerge())

    async def undo_merge(self) -> str:
        """Take back the last merge into this checkout."""
        return await self.link.request(requests.UndoMerge())

    async def discard(self, *children: str) -> str:
        """Once they have ended, delete their worktrees and the branches of those."""
        rows = [row for name in children for row in await self._with_worktrees(name)]
        return await self.link.request(requests.Discard(tuple(row.id for row in rows)))

    async def reopening(self, child: str) -> Reopening:
        """Its session file, and the options with which an interactive Pi should open it."""
        return await self.link.request(requests.Reopen(child, self.project))

    async def _with_worktrees(self, name: str) -> list[Row]:
        """Once they have ended: the child of this name, or a row for each worktree of a batch."""
        rows = await self.members(name)
        if not rows[1:] and name != rows[0].group:
            await self.wait(rows[0].id)  # `wait` on a name would pass over a side chat.
            return rows
        await self.wait_all(name)
        rows = sorted(await self.members(name), key=lambda row: row.shown_worktree is not None)
        if by_path := {row.existing_worktree.path: row for row in rows if row.existing_worktree}:
            return list(by_path.values())
        raise Refusal(f"No child of {name} has a worktree.")

    def _scope(self, everywhere: bool) -> str | None:
        return None if everywhere else self.project


async def _agree(_question: str) -> bool:
    return True


class _Backlog:
    """Updates that a slow reader has not taken, folded into one."""

    def __init__(self) -> None:
        self._update: Update | None = None
        self._ended = False
        self._news = asyncio.Event()

    def add(self, new: Update | None) -> None:
        old = self._update
        if new and old:
            new = Update(
                tuple({row.id: row for row in (*old.rows, *new.rows)}.values()),
                complete=old.complete or new.complete,
                live=new.live or old.live,
                pis=old.pis if new.pis is None else new.pis,
                problems=old.problems + new.problems,
            )
        self._update, self._ended = new or old, new is None
        self._news.set()

    async def take(self) -> Update:
        while self._update is None:
            if self._ended:
                raise Unreachable("The connection to the supervisor was lost.")
            self._news.clear()
            await self._news.wait()
        update, self._update = self._update, None
        return update
