"""A launch's steps in its worktree: making it, watching its calls and checks, and the last look."""

import os
import re
from contextlib import suppress

from msgspec.structs import replace

from pi_subagents.supervisor.data import State, Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches.worktrees import Worktrees
from pi_subagents.supervisor.locations import is_inside
from pi_subagents.supervisor.pi import secrets
from pi_subagents.supervisor.protocol.child import Isolation
from pi_subagents.supervisor.runner import jobs
from pi_subagents.supervisor.runner.registry import Runners
from pi_subagents.supervisor.runner.sweep import MARKER
from pi_subagents.supervisor.store.records import Launch, Stage
from pi_subagents.supervisor.text import one_line
from pi_subagents.supervisor.worktrees.files import tool_folders
from pi_subagents.supervisor.worktrees.worktree import exists, source_of

_HOME = re.compile(r"(?<![\w/])~(?=/)|\$HOME\b|\$\{HOME\}")
_PATH = re.compile(r"(?<![\w./-])(?:\.\.)?/[^\s;&|<>()=:`]+")
_MOST_PATHS = 100


class WorktreeSteps:
    def __init__(self, worktrees: Worktrees, runners: Runners) -> None:
        self._worktrees, self._runners = worktrees, runners
        self._in_check: set[str] = set()

    async def prepare(self, launch: Launch) -> str:
        """Returns what the child must be told. This may be cancelled at any point."""
        if (place := launch.workplace) is None:
            return ""
        job = jobs.PrepareWorktree(
            self._worktrees.of(launch) or self._worktrees[place.worktree],
            await self._env(launch) | {MARKER: launch.id},
            launch.session.path,
            self._worktrees.find(place.copy_of) if place.copy_of else None,
            launch.spec.project_skills,
            trusted=launch.spec.process.trust == "granted",
        )
        made, advice = await self._runners.run(launch.client, job)
        self._worktrees.note_made(made)
        return advice

    def binding(self, launch: Launch) -> Worktree | None:
        """Its own, or that of a child above it, whose rules bind it too."""
        may_have_one = launch.workplace or launch.spec.parent_launch
        return self._worktrees.around(launch) if may_have_one else None

    def rules_for(self, launch: Launch) -> Isolation | None:
        if (worktree := self.binding(launch)) is None:
            return None
        has_instructions = not launch.spec.process.restrictions.prompt.no_context_files
        return Isolation(
            worktree.checkout,
            worktree.path,
            instructions_from=str(source_of(worktree)) if has_instructions else None,
            may_push=not worktree.has_users_edits,
        )

    def note_call(self, launch: Launch, tool: str, arguments: object) -> None:
        if not isinstance(arguments, dict) or (worktree := self.binding(launch)) is None:
            return
        command, path = arguments.get("command"), arguments.get("path")
        if isinstance(command, str) and not worktree.named_checkout:
            env = self._runners.secrets(launch.client).env
            if _names_the_checkout(command, worktree, launch.cwd, env.get("HOME", "~")):
                shown = secrets.mask(command, secrets.in_environment(env))
                self._worktrees.note_command(worktree.path, one_line(shown))
        if tool in ("edit", "write") and isinstance(path, str) and "\0" not in path:
            real = os.path.realpath(os.path.join(launch.cwd, path.removeprefix("@")))
            file = os.path.relpath(real, worktree.path)
            if is_inside(real, worktree.path) and tool_folders.lies_in_one(worktree.path, file):
                self._worktrees.note_patch(worktree.path, file)

    async def note_check(self, launch: Launch, *, has_ended: bool) -> None:
        """If this fails, or others write there too, what the check makes counts as work."""
        was_noted, worktree = launch.id in self._in_check, self._worktrees.of(launch)
        self._in_check.discard(launch.id)
        if worktree is None or (has_ended and not was_noted):
            return
        others = (each for each in self._worktrees.needed_by(worktree.path) if each.id != launch.id)
        if not any(each.has_slot for each in others):
            with suppress(Refusal):
                job = jobs.NoteCheck(worktree, await self._env(launch), has_ended=has_ended)
                await self._runners.run(launch.client, job)
                if not has_ended:
                    self._in_check.add(launch.id)

    async def conclude(self, launch: Launch, status: State, *, stays: bool) -> str:
        """The worktree is removed if it holds nothing. Returns why it could not be inspected."""
        if (worktree := self._worktrees.of(launch)) is None:
            return ""
        self._in_check.discard(launch.id)
        trouble = ""
        try:
            await self._inspect(launch, worktree, status, stays=stays)
        except Refusal as error:
            self._worktrees.note_unread(worktree.path)
            self._worktrees.note_ending(launch, status)
            trouble = str(error)
        if self._worktrees[worktree.path].pruned and launch.admitted_at:
            await self.clear_up(launch.client)
        return trouble

    async def clear_up(self, client: str) -> None:
        """What removed worktrees have left."""
        owner = self._worktrees
        owner.settle()
        halfway, stores = owner.take_halfway(), owner.unused_stores()
        if halfway or stores:
            job = jobs.ClearUp(tuple(halfway), tuple(stores), self._runners.secrets(client).env)
            with suppress(Refusal), owner.hold([each.path for each in halfway], "a removal"):
                await self._runners.run(client, job)

    async def _inspect(
        self, launch: Launch, worktree: Worktree, status: State, *, stays: bool
    ) -> None:
        owner, path = self._worktrees, worktree.path
        if not launch.admitted_at:  # It has done nothing there, and another child may be at work.
            owner.note_ending(launch, status)
            if not exists(worktree) and not worktree.commits and not owner[path].in_use:
                owner.note_contents(replace(worktree, pruned=True))
            return
        has_own_children = any(e.spec.parent_launch == launch.id for e in owner.needed_by(path))
        job = jobs.InspectWorktree(
            worktree,
            await self._env(launch),
            launch.session.path,
            used=launch.stage is Stage.RUNNING,
            stays=stays or has_own_children or bool(owner.made_from(path)),
        )
        seen = await self._runners.run(launch.client, job)
        owner.note_ending(launch, status)
        owner.note_contents(seen)

    async def _env(self, launch: Launch) -> dict[str, str]:
        await self._runners.ready(launch.client)
        return self._runners.secrets(launch.client).env


def _names_the_checkout(command: str, worktree: Worktree, cwd: str, home: str) -> bool:
    """By its path, also from the home folder, through a link or upwards from the worktree."""
    text = _HOME.sub(lambda _: home, re.sub(r"""["'\\\0]""", "", command))
    text = text.replace(worktree.path, "WORKTREE")
    if re.search(rf"(?<![\w./-]){re.escape(worktree.checkout)}(?![\w-]|\.\w)", text):
        return True
    paths = list(dict.fromkeys(_PATH.findall(text)))[:_MOST_PATHS]
    places = (os.path.realpath(os.path.join(cwd, each[:1_000])) for each in paths)
    return any(is_inside(e, worktree.checkout) and not is_inside(e, worktree.path) for e in places)
