"""Carries out what the console, the command line and the Python API ask."""

import asyncio
import os
import re
import secrets
from dataclasses import dataclass, replace

from pi_subagents.supervisor import settings
from pi_subagents.supervisor.agents import catalog
from pi_subagents.supervisor.data import Json, Result, Roster, Row
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.launches import prompts, rows
from pi_subagents.supervisor.launches.outcome import Cause
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.locations import Home, project_of
from pi_subagents.supervisor.parents import calls, naming, resuming, roster
from pi_subagents.supervisor.parents.pis import Caller, Peer, Pis
from pi_subagents.supervisor.parents.planning import Terms
from pi_subagents.supervisor.parents.probes import Probes
from pi_subagents.supervisor.parents.reporting import Reporting
from pi_subagents.supervisor.parents.starting import Starter, catalog_for
from pi_subagents.supervisor.pi import program
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.protocol.replies import Started
from pi_subagents.supervisor.protocol.requests import ClientInfo, Delivery
from pi_subagents.supervisor.service.review import Review
from pi_subagents.supervisor.service.subscribers import Subscribers
from pi_subagents.supervisor.store.records import (
    PROJECT_PARENT,
    Attachment,
    Launch,
    Nobody,
    ParentSession,
)
from pi_subagents.supervisor.store.store import Store
from pi_subagents.supervisor.text import one_line
from pi_subagents.supervisor.worktrees.worktree import source_of


@dataclass(frozen=True)
class FromHuman:
    home: Home
    store: Store
    launches: Launches
    pis: Pis
    probes: Probes
    starter: Starter
    reporting: Reporting
    review: Review
    subscribers: Subscribers

    async def handle(
        self, request: requests.HumanRequest, peer: Peer, client: ClientInfo
    ) -> object:
        launches = self.launches
        match request:
            case requests.Start():
                return request.reply(await self._start(request, client))
            case requests.Status(project):
                return request.reply([launches.row(each.id) for each in launches.live(project)])
            case requests.History(project, limit, offset):
                page = self.store.history(
                    project, max(0, min(limit, requests.MAX_HISTORY_PAGE)), offset
                )
                return request.reply([rows.ended_row(e, e.ending) for e in page if e.ending])
            case requests.Find(name, project):
                return request.reply(launches.row(self._find(name, project).id))
            case requests.Send(name, message, project):
                return request.reply(self._send(self._find_live(name, project), message))
            case requests.Stop(name, project):
                return request.reply(self._stop([self._find_live(name, project)])[0])
            case requests.StopAll(project):
                return request.reply(self._stop(launches.live(project)))
            case requests.WaitForResult(name, project):
                return request.reply(await self._result(name, project))
            case requests.Reopen(name, project):
                return request.reply(await self.review.reopening(self._find(name, project), client))
            case requests.Changes(name, project):
                return request.reply(await self.review.changes(self._find(name, project), client))
            case requests.Merge(names, options, project):
                chosen = [self._find(name, project) for name in names]
                return request.reply(await self.review.merge(chosen, options, client))
            case requests.CatchUp(name, others):
                launch, *rest = (self._find(each, None) for each in (name, *others))
                return request.reply(await self.review.catch_up(launch, rest, client))
            case requests.UndoMerge():
                return request.reply(await self.review.undo_merge(client))
            case requests.Discard(name, project):
                return request.reply(await self.review.discard(self._find(name, project), client))
            case requests.Answer(ask, text):
                launches.answer(ask, text, "user")
            case requests.Hold(ask):
                launches.hold(ask)
            case requests.Pass(ask):
                launches.pass_on(ask)
            case requests.Agents(check):
                return request.reply(await self._roster(client, check=check))
            case requests.Models():
                caller = self._open_pi(client) or await self._like_client(client, client.cwd)
                return request.reply([model.reference for model in caller.profile.models])
            case requests.Watch(project, answers):
                damage = tuple(self.store.database.damage)
                self.subscribers.join(peer, project, damage, answers=answers)
            case requests.Follow(launch_id):
                self.subscribers.follow(peer, launch_id)
        return None

    def _find(self, name_or_id: str, project: str | None) -> Launch:
        """A live child before a finished one. An id works from any project."""
        if by_id := self.launches.find(name_or_id):
            return by_id
        live, name = self.launches.live(project), naming.tidy(name_or_id)
        named = [each for each in live if each.name == name]
        if len(named) > 1:
            ids = listing(each.id for each in named)
            raise Refusal(f'Several children are named "{name_or_id}". Give an id: {ids}.')
        named = named or [e for e in self.store.named(name) if project in (None, e.spec.project)]
        if named:
            return named[0]
        names = listing(each.name for each in live)
        raise Refusal(f'No child "{one_line(name_or_id, 80)}" in this project. Live: {names}.')

    def _find_live(self, name_or_id: str, project: str | None) -> Launch:
        launch = self._find(name_or_id, project)
        if launch.ending:
            state = self.launches.row(launch.id).state
            raise Refusal(f"{launch.name} has ended ({state}). Resume {launch.session.path}")
        return launch

    async def _start(self, request: requests.Start, client: ClientInfo) -> Started:
        entry = calls.parse_entry(_with_defaults(request.entry))
        if entry.session_file:
            path = resuming.real_path(entry.session_file, client.cwd, client.env)
            entry = replace(entry, session_file=path)
        caller, attachment = await self._caller(request.parent, entry, client)
        has_session = not caller.parent.startswith(PROJECT_PARENT)
        reports = has_session and not request.private
        terms = Terms(
            report_to=ParentSession(caller.profile.session_id) if reports else Nobody(),
            attachment=attachment,
            by_human=True,
            private=request.private,
            metadata=request.metadata,
        )
        call = calls.Call("start", wait=False, wait_ms=None, entries=(entry,))
        (accepted,) = await self.starter.start(caller, call, terms, request.confirmed)
        if reports:
            launch = self._find(accepted.id, None)
            verb = "resumed" if entry.session_file else "started"
            self.reporting.tell_parent(
                launch, f"The user {verb} your subagent {launch.name}: {entry.task}"
            )
        return Started(self.launches.row(accepted.id), accepted.notes)

    async def _caller(
        self, parent: str | None, entry: calls.Entry, client: ClientInfo
    ) -> tuple[Caller, Attachment]:
        """A child of an open Pi is like that Pi, and as confined. Any other is like this client."""
        if parent and (on_session := self.pis.on_session(parent)):
            pi = self.pis.recipient(parent, client.id) or on_session[0]
            return await self.pis.refreshed(pi), pi.caller.attachment
        caller = await self._like_client(client, self._folder_for(entry, client))
        if parent and not parent.startswith(PROJECT_PARENT):
            caller = replace(caller, parent=parent)
        return caller, Attachment.NONE

    def _folder_for(self, entry: calls.Entry, client: ClientInfo) -> str:
        """A resume belongs to the project that the child worked for, wherever the caller is."""
        known = self.store.latest_in(entry.session_file) if entry.session_file else None
        if known is None:
            return client.cwd
        folder = str(source_of(known.worktree)) if known.worktree else known.cwd
        return folder if os.path.isdir(folder) else client.cwd

    def _send(self, launch: Launch, message: str) -> Delivery:
        if not message.strip():
            raise Refusal("The message is empty.")
        if question := self.launches.question(launch.id):
            self.launches.answer(question.id, message, "user")
            return "ask"
        delivery = self.launches.send(launch.id, prompts.from_user(message))
        if not launch.spec.private:
            self.reporting.tell_parent(
                launch, f"The user told your subagent {launch.name}: {message}"
            )
        return delivery

    def _stop(self, launches: list[Launch]) -> list[Row]:
        self.launches.stop((each.id for each in launches), Cause.HUMAN)
        return [self.launches.row(each.id) for each in launches]

    async def _result(self, name_or_id: str, project: str | None) -> Result:
        """A name passes over side chats, to the result that still stands."""
        row = self.launches.row(self._find(name_or_id, project).id)
        launch_id = row.id if name_or_id == row.id else row.reported_by or row.id
        await self.launches.events.until(lambda: not self.launches.is_live(launch_id))
        launch = self.launches.find(launch_id)
        if launch is None or launch.ending is None:
            raise Refusal(f"No result is stored for {launch_id}. See {self.home.log}")
        return rows.result(launch, launch.ending)

    def _settings(self, client: ClientInfo) -> settings.Loaded:
        return self.launches.settings.load(settings.source_for(self.home, client.env))

    async def _like_client(self, client: ClientInfo, folder: str) -> Caller:
        excluded = self._settings(client).settings.exclude_extensions
        profile = await self.probes.of_client(client.id, folder, excluded)
        project = project_of(profile.cwd)
        return Caller(client.id, profile, PROJECT_PARENT + project, project)

    def _open_pi(self, client: ClientInfo) -> Caller | None:
        project, callers = project_of(client.cwd), (pi.caller for pi in self.pis.all())
        return next((each for each in callers if each.project == project and not each.above), None)

    async def _roster(self, client: ClientInfo, *, check: bool) -> Roster:
        """Without an open Pi, trying the definitions costs the start of one."""
        home, loaded, caller = self.home, self._settings(client), self._open_pi(client)
        problems, planner, chosen = loaded.problems, None, loaded.settings
        try:
            if check and caller is None:
                caller = await self._like_client(client, client.cwd)
            planner = await self.starter.planner(caller) if caller else None
        except Refusal as refusal:
            problems = tuple(dict.fromkeys((*problems, str(refusal))))
        trust = caller.profile.trust if caller else program.saved_trust(home.agent_dir, client.cwd)
        found = await asyncio.to_thread(catalog_for, home, client.cwd, trust, client.env, chosen)
        user_home = client.env.get("HOME", "~")
        return Roster(
            await roster.agents_in(found, planner and replace(planner, catalog=found)),
            found.problems + problems,
            tuple(map(str, found.folders)),
            catalog.other_products_folders(client.cwd, chosen.agent_folders, user_home),
        )


def _with_defaults(entry: Json) -> Json:
    """A person need not think of a name and a title."""
    given = {key: value for key, value in entry.items() if value not in (None, "")}
    if "sessionFile" in given:
        return given
    words = re.findall("[a-z0-9]{1,18}", str(given.get("agent", "")).lower())[:3] or ["agent"]
    name = "-".join([*words, secrets.token_hex(2)])
    return {"name": name, "title": one_line(str(given.get("task", "")), 60) or "-"} | given
