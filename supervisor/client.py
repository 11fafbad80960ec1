"""The Python API. The console and the command line use nothing else."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping, Sequence
from contextlib import aclosing
from typing import Literal, Self, TypeVar

import msgspec

from pi_subagents.supervisor import protocol as p
from pi_subagents.supervisor.data import Data, FileChange, Result, Roster, Row, Update
from pi_subagents.supervisor.errors import Unreachable
from pi_subagents.supervisor.link import Link
from pi_subagents.supervisor.locations import Home, project_of

T = TypeVar("T")
_Path = str | os.PathLike[str]
_RECONNECTS = 3


class Started(Data, frozen=True):
    row: Row
    notes: tuple[str, ...]
    """What the caller should know, such as a tool that does not exist."""

    @property
    def id(self) -> str:
        return self.row.id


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
    ) -> None:
        self.env = dict(os.environ if env is None else env)
        self.home = Home(agent_dir or self.env.get("PI_CODING_AGENT_DIR"))
        self.cwd, self.project = os.path.realpath(cwd), project_of(cwd)
        self.link = Link(self.home, start_supervisor, hosts)
        self._caller = p.Caller(self.cwd, self.env)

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
        timeout: float | None = None,
        metadata: Mapping[str, str] | None = None,
        parent: str | None = None,
        private: bool = False,
        confirmed: Collection[str] = (),
    ) -> Started:
        """Launch a child, or resume a session file. It runs on when this client closes.

        `parent` is a row's: that Pi session gets the result, unless the launch is `private`.
        """
        entry = {"agent": agent, "task": task, "name": name, "title": title, "model": model}
        more = {
            "sessionFile": resume and os.fspath(resume),
            "thinking": thinking,
            "tools": [tools] if isinstance(tools, str) else tools,
            "isolation": "worktree" if worktree else None,
            "timeoutMs": timeout and timeout * 1000,
        }
        request = p.Start(
            entry | more, self._caller, parent, private, tuple(confirmed), dict(metadata or {})
        )
        return Started(*await self._ask(request, tuple[Row, tuple[str, ...]]))

    async def status(self, *, everywhere: bool = False) -> list[Row]:
        """The live children."""
        return await self._ask(p.Status(self._scope(everywhere)), list[Row])

    async def history(
        self, limit: int = 100, offset: int = 0, *, everywhere: bool = False
    ) -> list[Row]:
        """Finished children: those with a kept worktree, then the newest first."""
        return await self._ask(p.History(self._scope(everywhere), limit, offset), list[Row])

    async def find(self, child: str) -> Row:
        return await self._ask(p.Find(child, self.project), Row)

    async def send(self, child: str, message: str) -> str:
        """Answer its open question, or steer it. Returns `ask`, `steer` or `prompt`."""
        return await self._ask(p.Send(child, self.project, message), str)

    async def answer(self, ask_id: str, text: str | None) -> None:
        """Answer one ask and no other. None cancels another extension's dialog."""
        await self.link.request(p.Answer(ask_id, text))

    async def hold(self, ask_id: str) -> None:
        """Restart the human's head start on a question."""
        await self.link.request(p.Hold(ask_id))

    async def pass_on(self, ask_id: str) -> None:
        """End the head start: the parent's model is asked now."""
        await self.link.request(p.Pass(ask_id))

    async def stop(self, child: str) -> Row:
        return await self._ask(p.Stop(child, self.project), Row)

    async def wait(self, child: str) -> Result:
        """Its result, with the whole report. Cancelling the wait leaves the child running."""
        for _ in range(_RECONNECTS):
            try:
                return await self._ask(p.Finish(child, self.project), Result)
            except Unreachable:
                continue  # The next supervisor concludes what this one left.
        return await self._ask(p.Finish(child, self.project), Result)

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
            await self.link.request(p.Watch(self._scope(everywhere), answers))
            while True:
                yield await backlog.take()
        finally:
            self.link.listeners.remove(backlog.add)

    async def follow(self, launch_id: str | None) -> None:
        """Have `updates` carry one child's message in progress."""
        await self.link.request(p.Follow(launch_id))

    async def agents(self) -> Roster:
        return await self._ask(p.Agents(self._caller), Roster)

    async def models(self) -> list[str]:
        return await self._ask(p.Models(self._caller), list[str])

    async def changes(self, child: str) -> list[FileChange]:
        return await self._ask(self._review(child, "changes"), list[FileChange])

    async def merge(self, child: str) -> str:
        """Once it has ended, apply its worktree to the checkout as uncommitted changes."""
        return await self._ask(self._review(await self._ended(child), "merge"), str)

    async def discard(self, child: str) -> str:
        """Once it has ended, delete its worktree and branch."""
        return await self._ask(self._review(await self._ended(child), "discard"), str)

    async def reopening(self, child: str) -> tuple[str, list[str]]:
        """Its session file, and the options with which an interactive Pi should open it."""
        return await self._ask(p.Reopen(child, self.project), tuple[str, list[str]])

    async def _ended(self, child: str) -> str:
        """Its latest launch's id, once that has ended. `wait` on a name passes over side chats."""
        return (await self.wait((await self.find(child)).id)).id

    def _review(self, child: str, action: Literal["changes", "merge", "discard"]) -> p.Review:
        return p.Review(child, self.project, action, self.env)

    def _scope(self, everywhere: bool) -> str | None:
        return None if everywhere else self.project

    async def _ask(self, request: p.Request, kind: type[T]) -> T:
        return msgspec.convert(await self.link.request(request), kind)


class _Backlog:
    """Updates that a slow reader has not taken, folded into one."""

    def __init__(self) -> None:
        self._update: Update | None = None
        self._ended = False
        self._news = asyncio.Event()

    def add(self, new: Update | None) -> None:
        old = self._update
        if new and old:
            rows = {row.id: row for row in (*old.rows, *new.rows)}
            pis = old.pis if new.pis is None else new.pis
            complete, problems = old.complete or new.complete, old.problems + new.problems
            new = Update(tuple(rows.values()), complete, new.live or old.live, pis, problems)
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
