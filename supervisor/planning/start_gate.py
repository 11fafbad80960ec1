"""Holds a launch, as it starts, to what its parent and the settings allow by then."""

import asyncio
import os
import shlex

from pi_subagents.supervisor.agents.restrictions import Restrictions, stricter
from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.launches.parts import Permit
from pi_subagents.supervisor.locations import NAME
from pi_subagents.supervisor.parents.launch_hook import LaunchHooks
from pi_subagents.supervisor.parents.pis import Caller, ConnectedPi, Pis
from pi_subagents.supervisor.planning.granting import Granter
from pi_subagents.supervisor.planning.probes import Probes
from pi_subagents.supervisor.protocol.events import ProfileWanted
from pi_subagents.supervisor.queue.limits import CurrentSettings
from pi_subagents.supervisor.store.records import Attachment, Launch

POLL_SECONDS = 2
"""Pi has no event for a change of its tools, so a parent that a launch waits for is asked."""
_WORTH_WAITING_FOR = ("bash", "edit", "write")


class ParentGate:
    def __init__(
        self, pis: Pis, hooks: LaunchHooks, settings: CurrentSettings, probes: Probes
    ) -> None:
        self._pis, self._hooks, self._settings, self._probes = pis, hooks, settings, probes
        self._polled: set[ConnectedPi] = set()
        self._away_since: dict[str, float] = {}
        self._reach: dict[ConnectedPi, Tools] = {}
        """That of each as it was last described. Every queued launch asks at each review."""
        pis.changes.subscribe(lambda _: self._reach.clear())

    def lost_tools(self, launch: Launch) -> tuple[str, ...]:
        if (pi := self._pis.parent_of(launch)) is None:
            return launch.checkpoint.lost_tools
        if pi not in self._reach:
            self._reach[pi] = self._granter(launch, pi.caller).parents_reach()
        lost = (name for name in launch.spec.parents_tools if not self._reach[pi].permits(name))
        return tuple(filter(launch.spec.process.restrictions.tools.permits, lost))

    async def refresh(self, launch: Launch) -> None:
        if pi := self._pis.parent_of(launch):
            await self._pis.refreshed(pi)

    def why_wait(self, launch: Launch) -> str:
        if self._hooks.is_due(launch.id):
            return "its parent Pi"
        pi = self._pis.parent_of(launch)
        if launch.checkpoint.is_dormant and launch.has_a_pi and pi is None:
            return f"its Pi session; go on with: pi --session {shlex.quote(launch.spec.account)}"
        if launch.checkpoint.is_dormant:
            return f"you; go on with: {NAME} retry {launch.spec.step.batch_name or launch.name}"
        if self._is_away(launch):
            return "its folder, which is away"
        needed = [name for name in self.lost_tools(launch) if name in _WORTH_WAITING_FOR]
        if not needed or _has_no_user(pi):
            return ""
        if pi and pi not in self._polled:
            self._polled.add(pi)
            asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll, pi)
        return f"its parent, which cannot give it {listing(needed)} now"

    async def permit(self, launch: Launch) -> Permit:
        if launch.spec.attachment is Attachment.NONE:  # A Pi that runs the hook says how it stands.
            await self.refresh(launch)
        added = await self._hooks.run(launch)
        pi, allowed, notes = self._pis.parent_of(launch), launch.spec.process.restrictions, []
        self._reach.clear()  # The settings may have changed too.
        if lost := self.lost_tools(launch):
            if _has_no_user(pi) and any(each in lost for each in _WORTH_WAITING_FOR):
                raise Refusal(f"It never ran, since its parent no longer had {listing(lost)}.")
            notes.append(f"It ran without the tools that its parent had lost: {listing(lost)}.")
            allowed &= Restrictions(Tools(deny=lost))
        sandbox = self._settings.load(launch.spec.limits.source).settings.sandbox
        if stricter(allowed.sandbox, sandbox) != allowed.sandbox:
            notes.append(f"It ran in the {sandbox} sandbox, which the user had set meanwhile.")
            caller = pi.caller if pi else await self._like_its_client(launch)
            allowed = await self._granter(launch, caller).confined(allowed, sandbox, notes)
        return Permit(added, allowed, " ".join(notes))

    def _is_away(self, launch: Launch) -> bool:
        """A disk may come back, and is waited for as long as an outage is."""
        folder = launch.spec.project if launch.workplace else launch.spec.process.cwd
        if os.path.isdir(folder):
            self._away_since.pop(folder, None)
            return False
        now = asyncio.get_running_loop().time()
        return now < self._away_since.setdefault(folder, now) + launch.spec.limits.park_seconds

    def _granter(self, launch: Launch, caller: Caller) -> Granter:
        settings = self._settings.load(launch.spec.limits.source).settings
        return Granter(caller, settings, self._probes)

    async def _like_its_client(self, launch: Launch) -> Caller:
        spec, excluded = launch.spec, launch.spec.process.excluded_extensions
        profile = await self._probes.of_client(launch.client, spec.process.cwd, excluded)
        return Caller(launch.client, profile, spec.parent, spec.project)

    def _poll(self, pi: ConnectedPi) -> None:
        self._polled.discard(pi)
        if self._pis.of_peer(pi.peer):
            pi.peer.send(ProfileWanted())


def _has_no_user(pi: ConnectedPi | None) -> bool:
    """Only a person leaves plan mode. One may yet reopen a session that no Pi has open."""
    return pi is not None and (pi.caller.profile.headless or pi.caller.parent_launch is not None)
