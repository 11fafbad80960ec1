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
from pi_subagents.supervisor.store.records import Attachment, Launch, Stage

GATHER_SECONDS = 0.2
"""After a reboot they fall dormant a client at a time, and the user is to be asked once."""


class Dormant:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._offered: dict[str, set[str]] = {}
        """By a Pi's client, the launches that it has asked its user about."""
        self._is_due = False
        core.launches.events.subscribe(self._on_event)
        core.pis.changes.subscribe(lambda _: self._offer_soon())

    def go_on(self, chosen: Sequence[Launch], client: ClientInfo) -> list[Launch]:
        """With what waits for them. Returns those that needed a client, and have one."""
        launches, going_on = self._core.launches, []
        chosen = [*chosen, *map(launches.topmost, chosen)]
        for launch in filter(launches.needs_a_client, with_waiters(chosen, launches.live())):
            pi = self._core.pis.parent_of(launch)
            if not launch.has_a_pi:
                launches.hand_to(client.id, [launch])
                if pi is None:  # A side chat would wait for the Pi that it was begun beside.
                    launches.attach(launch.id, Attachment.NONE)
            elif pi and not pi.caller.profile.headless and not client.is_model:
                self._hand_to(pi, [launch])
            else:
                continue
            going_on.append(launch)
        return going_on

    def go_on_in(self, pi: ConnectedPi) -> None:
        self._hand_to(pi, self._of(pi))

    def note_leaving(self, pi: ConnectedPi) -> None:
        """It is not asked now, and is asked afresh when it is back."""
        pi.is_leaving = True
        self._offered.pop(pi.caller.client, None)

    def _hand_to(self, pi: ConnectedPi, launches: Sequence[Launch]) -> None:
        """Their flags are stored masked, and this Pi may have the same."""
        profile, client = pi.caller.profile, pi.caller.client
        own = Restrictions(extensions=profile.flags.extensions, flags=profile.flags.extension_flags)
        self._core.runners.keep_originals(
            client, own.masked(secrets.in_environment(profile.env))[1]
        )
        self._core.launches.hand_to(client, launches)
        self._offered.get(client, set()).difference_update(each.id for each in launches)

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
        for pi in self._core.pis.all():
            found = {each.id for each in self._of(pi)}
            is_new = not found <= self._offered.get(pi.caller.client, set())
            if not is_new or pi.is_leaving or pi.caller.profile.headless:
                continue
            if pi.caller.parent_launch is None:
                self._offered[pi.caller.client] = found
                pi.peer.send(DormantFound(len(found)))
            elif self._core.launches[pi.caller.parent_launch.id].stage is Stage.RUNNING:
                self.go_on_in(pi)
