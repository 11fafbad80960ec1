"""Has dormant launches go on: a Pi's only in its own session, and any other for whoever asks."""

import asyncio
from collections.abc import Sequence

from pi_subagents.supervisor.agents.restrictions import Restrictions
from pi_subagents.supervisor.batches.steps import with_waiters
from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.launches import events
from pi_subagents.supervisor.launches.events import LaunchEvent
from pi_subagents.supervisor.parents.pis import ConnectedPi
from pi_subagents.supervisor.pi import secrets
from pi_subagents.supervisor.protocol.events import DormantFound
from pi_subagents.supervisor.protocol.requests import ClientInfo
from pi_subagents.supervisor.store.records import Launch, Stage

GATHER_SECONDS = 0.2
"""After a reboot they fall dormant a client at a time, and the user is to be asked once."""


class Dormant:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._offered: set[tuple[str, str]] = set()
        """Each launch that a Pi has asked about, with that Pi's client."""
        self._is_due = False
        core.launches.events.subscribe(self._on_event)
        core.pis.changes.subscribe(lambda _: self._offer_soon())

    def go_on(self, chosen: Sequence[Launch], client: ClientInfo) -> list[Launch]:
        """With the steps that wait for them. Returns those that needed a client, and have one."""
        launches, going_on = self._core.launches, []
        for launch in filter(launches.needs_a_client, with_waiters(chosen, launches.live())):
            pi = self._core.pis.parent_of(launch)
            if not launch.has_a_pi:
                launches.hand_to(client.id, [launch])
            elif pi and not pi.caller.profile.headless and not client.is_model:
                self._hand_to(pi, [launch])
            else:
                continue
            going_on.append(launch)
        return going_on

    def go_on_in(self, pi: ConnectedPi) -> None:
        self._hand_to(pi, self._of(pi))

    def _hand_to(self, pi: ConnectedPi, launches: Sequence[Launch]) -> None:
        """Their flags are stored masked, and this Pi may have the same."""
        profile, client = pi.caller.profile, pi.caller.client
        own = Restrictions(extensions=profile.flags.extensions, flags=profile.flags.extension_flags)
        self._core.runners.keep_originals(
            client, own.masked(secrets.in_environment(profile.env))[1]
        )
        self._core.launches.hand_to(client, launches)

    def _of(self, pi: ConnectedPi) -> list[Launch]:
        return [each for each in self._core.children_of(pi) if each.checkpoint.is_dormant]

    def _on_event(self, event: LaunchEvent) -> None:
        if isinstance(event, events.FellDormant):
            self._offer_soon()

    def _offer_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_later(GATHER_SECONDS, self._offer)

    def _offer(self) -> None:
        self._is_due = False
        self._offered = {each for each in self._offered if self._core.launches.is_live(each[0])}
        for pi in self._core.pis.all():
            found = {(each.id, pi.caller.client) for each in self._of(pi)}
            if found <= self._offered or pi.caller.profile.headless:
                continue
            if pi.caller.parent_launch is None:
                self._offered |= found
                pi.peer.send(DormantFound(len(found)))
            elif self._core.launches[pi.caller.parent_launch.id].stage is Stage.RUNNING:
                self.go_on_in(pi)
