"""Holds a launch, as it starts, to what its parent and the settings allow by then."""

import asyncio

from msgspec.structs import replace

from pi_subagents.supervisor.agents.restrictions import Restrictions, stricter
from pi_subagents.supervisor.agents.tools import Tools
from pi_subagents.supervisor.drivers.interface import Additions
from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.parents.launch_hook import LaunchHooks
from pi_subagents.supervisor.parents.pis import Caller, ConnectedPi, Pis
from pi_subagents.supervisor.planning.granting import Granter
from pi_subagents.supervisor.planning.probes import Probes
from pi_subagents.supervisor.protocol.events import ProfileWanted
from pi_subagents.supervisor.queue.limits import CurrentSettings
from pi_subagents.supervisor.store.records import Attachment, Launch, LaunchSpec

POLL_SECONDS = 2
"""Pi has no event for a change of its tools, so a parent that a launch waits for is asked."""
_WORTH_WAITING_FOR = ("bash", "edit", "write")


class ParentGate:
    def __init__(
        self, pis: Pis, hooks: LaunchHooks, settings: CurrentSettings, probes: Probes
    ) -> None:
        self._pis, self._hooks, self._settings, self._probes = pis, hooks, settings, probes
        self._polled: set[ConnectedPi] = set()

    def why_wait(self, launch: Launch) -> str:
        if self._hooks.is_due(launch.id):
            return "its parent Pi"
        pi = self._pis.parent_of(launch)
        if pi is None or not _has_a_user(pi.caller):
            return ""
        if not (needed := [e for e in self._lost(launch, pi.caller) if e in _WORTH_WAITING_FOR]):
            return ""
        if pi not in self._polled:
            self._polled.add(pi)
            asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll, pi)
        return f"its parent to get {listing(needed)} back"

    async def permit(self, launch: Launch) -> tuple[LaunchSpec, Additions]:
        """A Pi says how it has changed before it runs the hook."""
        if launch.spec.attachment is Attachment.NONE and (pi := self._pis.parent_of(launch)):
            await self._pis.refreshed(pi)
        added = await self._hooks.run(launch)
        spec, before, notes = launch.spec, launch.spec.process.restrictions, list[str]()
        pi, now = self._pis.parent_of(launch), before
        if pi and (lost := self._lost(launch, pi.caller)):
            if not _has_a_user(pi.caller) and any(each in lost for each in _WORTH_WAITING_FOR):
                raise Refusal(f"Its parent lost {listing(lost)} before it could start.")
            notes.append(f"It lacks {listing(lost)}, which its parent lost before it started.")
            now &= Restrictions(Tools(deny=tuple(lost)))
        settings = self._settings.load(spec.limits.source).settings
        if stricter(now.sandbox, settings.sandbox) != now.sandbox:
            profile = (
                pi.caller.profile
                if pi
                else await self._probes.of_client(
                    launch.client, spec.process.cwd, spec.process.excluded_extensions
                )
            )
            granter = Granter(
                Caller(launch.client, profile, spec.parent, spec.project), settings, self._probes
            )
            notes.append(f"It has the {settings.sandbox} sandbox, which was set before it started.")
            now = await granter.confined(now, settings.sandbox, notes)
        if now == before:
            return spec, added
        narrowed = " ".join([spec.narrowed, *notes]).strip()
        return replace(
            spec, process=replace(spec.process, restrictions=now), narrowed=narrowed
        ), added

    def _lost(self, launch: Launch, parent: Caller) -> list[str]:
        spec, settings = launch.spec, self._settings.load(launch.spec.limits.source).settings
        lacks = Granter(parent, settings, self._probes).parent_lacks()
        tools = spec.process.restrictions.tools
        return [name for name in lacks if name not in spec.parent_lacked and tools.permits(name)]

    def _poll(self, pi: ConnectedPi) -> None:
        self._polled.discard(pi)
        if self._pis.of_peer(pi.peer):
            pi.peer.send(ProfileWanted())


def _has_a_user(caller: Caller) -> bool:
    """Only a person leaves plan mode."""
    return not caller.profile.headless and caller.parent_launch is None
