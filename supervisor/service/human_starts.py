"""Starts what the console, the command line and the Python API ask for."""

import asyncio
import hashlib
import json
import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pi_subagents.supervisor import naming
from pi_subagents.supervisor.agents.restrictions import Restrictions
from pi_subagents.supervisor.calls import authors, parsing
from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.data import Json
from pi_subagents.supervisor.errors import NeedsConfirmation, Refusal
from pi_subagents.supervisor.locations import project_of
from pi_subagents.supervisor.mail.reporting import Reporting
from pi_subagents.supervisor.parents.pis import Caller
from pi_subagents.supervisor.pi import forking, program
from pi_subagents.supervisor.pi.profile import Model
from pi_subagents.supervisor.planning import rerunning, resuming
from pi_subagents.supervisor.planning.entry_plan import LaunchOrigin
from pi_subagents.supervisor.planning.probes import Probes
from pi_subagents.supervisor.planning.submitting import Submitter
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.protocol.replies import Started
from pi_subagents.supervisor.protocol.requests import ClientInfo
from pi_subagents.supervisor.runner.sweep import MARKER
from pi_subagents.supervisor.service.dormant import Dormant
from pi_subagents.supervisor.store import labels, records
from pi_subagents.supervisor.store.records import PROJECT_PARENT, Attachment, Launch
from pi_subagents.supervisor.text import one_line
from pi_subagents.supervisor.worktrees.worktree import source_of

SPARE_WAIT_SECONDS = 5
"""How long a spare waits for the launch that it was loaded for."""


@dataclass(frozen=True)
class HumanStarts:
    core: Core
    probes: Probes
    submitter: Submitter
    reporting: Reporting
    dormant: Dormant

    async def start(self, request: requests.Start, client: ClientInfo) -> Started:
        if not request.key:
            return await self._start(_call(request.entry, client), request, client, key="")
        scope = request.run or project_of(client.cwd)
        asked = [scope, request.key, client.cwd, request.entry, request.fork]
        key = hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()
        async with self.submitter.turn(key):
            await self.core.launches.until_recovered(self._with_key(key))
            if not (earlier := self._with_key(key)):
                return await self._start(_call(request.entry, client), request, client, key)
            live = [each for each in earlier if each.ending is None]
            goes_on = any(map(self.core.launches.needs_a_client, live))
            if (live and not goes_on) or all(each.has_completed for each in earlier):
                return self._started([e.id for e in earlier], ("It had been started before.",))
            if call := await rerunning.call_for(earlier, parsing.CallEntry(""), self.core.store):
                await self._start(call, request, client, key)
            self.dormant.go_on(live, client)  # Last, or a step would be skipped for those.
            notes = ("What had not completed was resumed.",)
            return self._started([each.id for each in self._with_key(key)], notes)

    async def rerun(self, request: requests.Rerun, client: ClientInfo) -> Started:
        chosen = self.core.lookup(project=project_of(client.cwd)).members(request.name)
        if not chosen:
            raise Refusal(f'No batch or group "{one_line(request.name, 80)}" in this project.')
        marked = authors.from_model if client.is_model else authors.from_user
        asked = parsing.CallEntry(request.message and marked(request.message))
        started, live = None, [each for each in chosen if each.ending is None]
        if call := await rerunning.call_for(chosen, asked, self.core.store):
            spec, confirmed = chosen[0].spec, request.confirmed
            start = requests.Start(
                {}, spec.parent, confirmed=confirmed, unattended=request.unattended
            )
            started = await self._start(call, start, client, spec.key)
        going_on = self.dormant.go_on(live, client)
        for launch in going_on:
            if asked.task and self.core.launches.is_listening(launch.id):
                self.core.launches.send(launch.id, asked.task)
        if not started and not going_on:
            raise Refusal(f"Each child of {request.name} has completed or still runs.")
        return started or self._started([each.id for each in going_on], ())

    async def like_client(self, client: ClientInfo, folder: str) -> Caller:
        loaded = self.core.load_settings(client.env)
        profile = await self.probes.of_client(client.id, folder, loaded.settings.exclude_extensions)
        project = project_of(profile.cwd)
        return Caller(client.id, profile, PROJECT_PARENT + project, project)

    async def _start(
        self, call: parsing.ToolCall, request: requests.Start, client: ClientInfo, key: str
    ) -> Started:
        first, conversation, dollars = call.entries[0], None, request.unattended.max_cost
        if dollars is not None and not dollars > 0:
            raise Refusal("The most that it may cost must be above zero.")
        call = parsing.with_total_cost(call, dollars) if dollars else call
        if request.fork:
            path = resuming.real_path(request.fork, client.cwd, client.env)
            conversation = await asyncio.to_thread(forking.read, path)
        own = (pi.caller.parent for pi in self.core.pis.all() if pi.caller.client == client.id)
        parent = next(own, None) if request.for_caller else request.parent
        caller, attachment = await self._caller(parent, first, client)
        reports = not caller.parent.startswith(PROJECT_PARENT) and not request.private
        origin = LaunchOrigin(
            report_to=records.ParentSession(caller.profile.session_id)
            if reports
            else records.Nobody(),
            attachment=attachment,
            by_tool=False,
            by_human=not client.is_model,
            private=request.private,
            metadata=request.metadata,
            conversation=conversation,
            key=key,
            unattended=request.unattended,
            run_by=client.env.get(MARKER, "") if client.is_model else "",
            account=self._models_account(client)
            if caller.parent.startswith(PROJECT_PARENT)
            else "",
        )
        confirmed = () if client.is_model else request.confirmed
        try:
            accepted = await self.submitter.start(caller, call, origin, confirmed)
        except NeedsConfirmation as question:
            if client.is_model:
                raise Refusal(f"Only the user may confirm this: {question}") from None
            raise
        ids = list(accepted)
        if reports and (launch := self.core.launches.find(ids[0])):
            verb = "resumed" if first.session_file else "started"
            what = f"batch {launch.spec.step.batch_name}" if ids[1:] else f"subagent {launch.name}"
            self.reporting.tell_parent(launch, f"{client.actor} {verb} your {what}: {first.task}")
        notes = dict.fromkeys(note for own in accepted.values() for note in own)
        return self._started(ids, tuple(notes))

    def _models_account(self, client: ClientInfo) -> str:
        """A model that has used up its children's total gets no other by running a command."""
        session = client.is_model and client.env.get("PI_SESSION_FILE")
        return os.path.realpath(os.path.join(client.cwd, session)) if session else ""

    def _started(self, ids: Sequence[str], notes: tuple[str, ...]) -> Started:
        rows = tuple(map(self.core.launches.row, ids))
        return Started(rows[0], notes, rows)

    def _with_key(self, key: str) -> list[Launch]:
        """A completed launch stands, also when its session has since been given more to do."""
        last = {each.session.path: each for each in self.core.store.labelled(labels.of_key(key))}
        return [
            e if e.has_completed else next(iter(self.core.store.members(path)), e)
            for path, e in last.items()
        ]

    async def _caller(
        self, parent: str | None, entry: parsing.CallEntry, client: ClientInfo
    ) -> tuple[Caller, Attachment]:
        """A child of an open Pi is like that Pi, and as confined. Any other is like this client."""
        if parent and (on_session := self.core.pis.on_session(parent)):
            pi = self.core.pis.recipient(parent, client.id) or on_session[0]
            return await self.core.pis.refreshed(pi), pi.caller.attachment
        folder = self._folder_for(entry, client)
        if not entry.isolation and not entry.after:
            self._load_a_spare(client, folder)
        caller = await self.like_client(client, folder)
        if parent and not parent.startswith(PROJECT_PARENT):
            caller = replace(caller, parent=parent)
        return caller, Attachment.NONE

    def _load_a_spare(self, client: ClientInfo, folder: str) -> None:
        """The child's Pi can load while another is asked for its models and tools."""
        if not self.core.load_settings(client.env).settings.exclude_extensions:
            likely = records.ProcessSpec(
                client=client.id,
                name="spare",
                agent="spare",
                model=Model("", ""),
                thinking="off",
                restrictions=Restrictions(),
                cwd=folder,
                command=program.program_for(client.env, folder, ()),
                trust=program.saved_trust(self.core.home.agent_dir, folder),
            )
            self.core.pool.load(likely, 1, SPARE_WAIT_SECONDS, isolated=False)

    def _folder_for(self, entry: parsing.CallEntry, client: ClientInfo) -> str:
        """A resume belongs to the project that the child worked for, wherever the caller is."""
        known = self.core.store.latest_in(entry.session_file) if entry.session_file else None
        if known is None:
            return client.cwd
        worktree = self.core.launches.worktrees.of(known)
        folder = str(source_of(worktree)) if worktree else known.cwd
        return folder if os.path.isdir(folder) else client.cwd


def _call(fields: Json, client: ClientInfo) -> parsing.ToolCall:
    call = parsing.parse_start(_with_defaults(fields))

    def located(entry: parsing.CallEntry) -> parsing.CallEntry:
        path = entry.session_file and resuming.real_path(entry.session_file, client.cwd, client.env)
        return replace(entry, session_file=path)

    call = replace(call, entries=tuple(map(located, call.entries)))
    return authors.models_call(call) if client.is_model else call


def _with_defaults(entry: Json) -> Json:
    """A person need not think of a name and a title."""
    given = {key: value for key, value in entry.items() if value not in (None, "")}
    if "sessionFile" in given or "children" in given:
        return given
    name = f"{naming.short(str(given.get('agent', ''))) or 'agent'}-{secrets.token_hex(2)}"
    return {"name": name, "title": one_line(str(given.get("task", "")), 60) or "-"} | given
