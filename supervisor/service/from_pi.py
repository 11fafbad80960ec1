"""Carries out what a parent's extension asks."""

import os
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from pi_subagents.supervisor.agents import catalog, model_roster
from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.data import Row, State
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import project_of, with_absolute_paths
from pi_subagents.supervisor.mail.fitting import fit
from pi_subagents.supervisor.mail.outbox import Outbox
from pi_subagents.supervisor.parents import leaving
from pi_subagents.supervisor.parents.pis import Caller, ConnectedPi, Peer, parent_key
from pi_subagents.supervisor.pi import program
from pi_subagents.supervisor.pi.profile import Profile
from pi_subagents.supervisor.planning.submitting import Submitter, catalog_for, settings_source
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.protocol.replies import Briefing, MenuItem, MenuQuestion
from pi_subagents.supervisor.protocol.requests import ClientInfo, PiRequest
from pi_subagents.supervisor.runner.sweep import MARKER
from pi_subagents.supervisor.service.dormant import Dormant
from pi_subagents.supervisor.settings import Loaded
from pi_subagents.supervisor.text import counted, one_line, printable
from pi_subagents.supervisor.tool.actions import Tool
from pi_subagents.supervisor.tool.previews import CallPreviews

MENU_HISTORY = 200


@dataclass(frozen=True)
class FromPi:
    core: Core
    outbox: Outbox
    submitter: Submitter
    previews: CallPreviews
    tool: Tool
    dormant: Dormant

    async def handle(self, request: PiRequest[Any], peer: Peer, client: ClientInfo) -> object:
        if isinstance(request, requests.Describe):
            caller = self._caller(request.profile, client)
            self.core.runners.describe(client.id, caller.profile.env, caller.profile.api_key)
            self.core.pis.describe(peer, caller)
            return request.reply(self._problems(self._settings(caller)))
        pi = self.core.pis.of_peer(peer)
        if pi is None:
            raise Refusal("This connection has not described a Pi.")
        match request:
            case requests.Brief():
                self.outbox.deliver(pi.caller.parent)  # It can join the run that is about to start.
                return request.reply(await self._briefing(pi.caller))
            case requests.Call():
                return request.reply(await self.tool.call(pi, request))
            case requests.Wait(wait):
                return request.reply(await self.tool.status.after(pi, wait))
            case requests.HoldExit(wakeable):
                await self.tool.status.hold_exit(pi, wakeable=wakeable)
            case requests.Preview():
                await self._preview(request, pi)
            case requests.HookRan(launch, data):
                self.core.hooks.answered(launch, data)
            case requests.Placed(saved, unsaved):
                self.outbox.placed(pi, saved, unsaved)
            case requests.Fit(ids, room):
                unplaced = {mail.id: mail for mail in self.outbox.unplaced(pi)}
                due = [unplaced[each] for each in ids if each in unplaced]
                return request.reply(await fit(due, room, client.id, self.core))
            case requests.Menu():
                return request.reply(self._menu(pi))
            case requests.Reloading():
                self.previews.forget(client.id)
                self.core.pis.expect_back(pi)
            case requests.Leave():
                return request.reply(await self._leave(pi))
            case requests.AtStake():
                return request.reply(sum(map(leaving.would_stop, self.core.children_of(pi))))
            case requests.GoOn():
                self.dormant.go_on_in(pi)
            case requests.KeepAll():
                return request.reply(self._keep_all(pi))
        return None

    def disconnect(self, peer: Peer) -> None:
        if pi := self.core.pis.of_peer(peer):
            self.previews.forget(pi.caller.client)
            self.core.pis.disconnect(peer)

    def _keep_all(self, pi: ConnectedPi) -> str:
        if (children := self.core.children_of(pi)) and not pi.caller.profile.session_file:
            raise Refusal("This session is not saved, so no result could wait for it.")
        leaving.keep(children, self.core.launches, self.core.hooks)
        return f"{counted(len(children), 'subagent')} will outlive Pi, and report here."

    async def _preview(self, request: requests.Preview, pi: ConnectedPi) -> None:
        match request.sign:
            case "turn":
                await self.previews.turn_began(pi.caller)
            case "call":
                await self.previews.call_grew(pi.caller, request.arguments)
            case "end":
                await self.previews.turn_ended(pi.caller)
        if self.core.pis.of_peer(pi.peer) is None:  # It left meanwhile.
            self.previews.forget(pi.caller.client)

    def _caller(self, profile: Profile, client: ClientInfo) -> Caller:
        file = profile.session_file and os.path.join(client.cwd, profile.session_file)
        env = with_absolute_paths(profile.env, client.cwd)
        profile = replace(profile, session_file=file, env=env)
        if profile.trust == "unasked":  # It had nothing to ask about, but definitions count too.
            saved = program.saved_trust(self.core.home.agent_dir, profile.cwd)
            profile = replace(profile, trust="declined" if saved == "declined" else "unasked")
        parent = parent_key(profile)
        parent_launch = self.core.launches.find(profile.env.get(MARKER, ""))
        if parent_launch is None or parent_launch.session.path != parent:
            return Caller(client.id, profile, parent, project_of(profile.cwd))
        # It is itself a child. It cannot tell its own trust, and has dropped its parent's key.
        api_key = self.core.runners.secrets(parent_launch.client).api_key
        profile = replace(profile, trust=parent_launch.spec.process.trust, api_key=api_key)
        return Caller(client.id, profile, parent, parent_launch.spec.project, parent_launch)

    def _settings(self, caller: Caller) -> Loaded:
        return self.core.launches.settings.load(settings_source(self.core.home, caller))

    def _problems(self, loaded: Loaded) -> tuple[str, ...]:
        return (*loaded.problems, *self.core.store.database.damage)

    async def _briefing(self, caller: Caller) -> Briefing:
        home, profile, loaded = self.core.home, caller.profile, self._settings(caller)
        found = await catalog_for(home, profile.cwd, profile.trust, profile.env, loaded.settings)
        on_demand = loaded.settings.activation == "on-demand"
        if not on_demand:  # Some providers give no sign of a call before it is whole.
            self.core.runners.want(caller.client)
        usable = (each for each in found.definitions.values() if each.is_usable)
        agents = {each.name: one_line(each.description, 100) for each in usable}
        problems = (*self._problems(loaded), *filter(catalog.is_a_slip, found.problems))
        roster = found.roster_message(model_roster.line(profile, loaded.settings))
        return Briefing(roster, agents, on_demand=on_demand, problems=problems)

    def _menu(self, pi: ConnectedPi) -> list[MenuItem]:
        shown = [self.core.launches.row(each.id) for each in self.core.children_of(pi)]
        nested = (each for each in self.core.launches.live() if each.spec.parent_launch)
        below = (each for each in nested if each.spec.account == pi.caller.parent)
        shown += [row for each in below if (row := self.core.launches.row(each.id)).asks]
        for launch in self.core.store.history(pi.caller.project, MENU_HISTORY, 0):
            if launch.spec.parent == pi.caller.parent and launch.ending:
                shown.append(self.core.launches.row_of(launch))
        return [_menu_item(row) for row in sorted(shown, key=lambda row: not row.asks)]

    async def _leave(self, pi: ConnectedPi) -> str:
        """The session is closing: its children end, and it waits a while for their cleanup."""
        launches, timings = self.core.launches, self.core.timings
        self.dormant.note_leaving(pi)
        async with self.submitter.turn(pi.caller.parent):
            self.previews.forget(pi.caller.client)
            stopping = filter(leaving.would_stop, launches.uncleaned())
            mine = [each for each in stopping if self.core.pis.parent_of(each) is pi]
            live = [each for each in mine if not each.ending]
            stopped = leaving.leave(live, launches, pi.caller.profile)
        own = [each.id for each in (*stopped, *(each for each in mine if each.ending))]
        await launches.until_cleaned_up(own, timings.kill + timings.abandon + 1)
        self.outbox.deliver(pi.caller.parent)
        dormant = [each for each in self.core.children_of(pi) if each.checkpoint.is_dormant]
        return leaving.farewell([each for each in stopped if not each.spec.private], dormant)


def _menu_item(row: Row) -> MenuItem:
    question = None
    if row.asks:
        ask = row.asks[0]
        is_choice = ask.kind in ("select", "confirm")
        words = ask.question if is_choice else "\n".join((ask.question, *ask.options))
        question = MenuQuestion(ask.id, printable(words), ask.options if is_choice else ())
    label = one_line(f"{row.name} ({row.id}) · {row.state} · {row.activity or row.title}", 120)
    return MenuItem(
        label,
        row.id,
        live=row.live,
        session_file=row.session_file,
        parent=row.parent,
        ask=question,
        parked=row.state is State.PARKED or row.dormant,
        steps="".join(f"\n  {each}" for each in row.steps),
    )
