"""The supervisor without its socket: puts the parts together and routes each request to one."""

import logging
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from pi_subagents.supervisor.core import Core
from pi_subagents.supervisor.data import Update
from pi_subagents.supervisor.drivers.pi.driver import PiDriver
from pi_subagents.supervisor.drivers.pi.pool import WarmPool
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches import events
from pi_subagents.supervisor.launches.causes import Cause
from pi_subagents.supervisor.launches.events import LaunchEvent
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.leases import Leases
from pi_subagents.supervisor.locations import Home, with_absolute_paths
from pi_subagents.supervisor.mail.outbox import Outbox
from pi_subagents.supervisor.mail.reporting import Reporting
from pi_subagents.supervisor.mail.waking import Waking
from pi_subagents.supervisor.parents.launch_hook import LaunchHooks
from pi_subagents.supervisor.parents.orphans import Orphans
from pi_subagents.supervisor.parents.pis import Peer, Pis
from pi_subagents.supervisor.parents.widget import Widgets
from pi_subagents.supervisor.planning.probes import Probes
from pi_subagents.supervisor.planning.start_gate import ParentGate
from pi_subagents.supervisor.planning.submitting import Submitter
from pi_subagents.supervisor.protocol import requests
from pi_subagents.supervisor.protocol.events import Problem, RunnerWanted
from pi_subagents.supervisor.protocol.requests import ClientInfo
from pi_subagents.supervisor.queue.limits import CurrentSettings
from pi_subagents.supervisor.runner.registry import Runners
from pi_subagents.supervisor.service.dormant import Dormant
from pi_subagents.supervisor.service.from_human import FromHuman
from pi_subagents.supervisor.service.from_pi import FromPi
from pi_subagents.supervisor.service.held_work import HeldWork
from pi_subagents.supervisor.service.human_starts import HumanStarts
from pi_subagents.supervisor.service.merging import Merging
from pi_subagents.supervisor.service.notifying import Notifying
from pi_subagents.supervisor.service.review import Review
from pi_subagents.supervisor.service.subscribers import Subscribers
from pi_subagents.supervisor.store.store import Store
from pi_subagents.supervisor.timings import Timings
from pi_subagents.supervisor.tool.actions import Tool
from pi_subagents.supervisor.tool.previews import CallPreviews

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, home: Home, timings: Timings) -> None:
        """The caller holds the home's lock."""
        self.store = store = Store(home.database)
        self.runners = runners = Runners(home.agent_dir, timings)
        self._pis = pis = Pis(timings)
        hooks, probes = LaunchHooks(pis), Probes(home, runners)
        settings, leases = CurrentSettings(store), Leases(store, runners, timings)
        self.pool = pool = WarmPool(runners, leases, timings)
        gate = ParentGate(pis, hooks, settings, probes)
        self.launches = launches = Launches(
            home.agent_dir, store, settings, runners, leases, PiDriver(pool), gate, timings
        )
        core = Core(home, timings, store, runners, pool, launches, pis, hooks)
        outbox = Outbox(store, pis, Waking(core))
        self._subscribers = Subscribers(launches, pis)
        reporting = Reporting(core, outbox)
        orphans = Orphans(launches, pis, timings)
        Notifying(core)
        Widgets(store, launches, pis)
        submitter = Submitter(core, probes)
        previews, tool = CallPreviews(core, submitter), Tool(core, outbox, submitter)
        dormant = Dormant(core)
        self._from_pi = FromPi(core, outbox, submitter, previews, tool, dormant)
        held = HeldWork(core, reporting)
        self._review, merging = Review(core, held), Merging(core, held)
        starts = HumanStarts(core, probes, submitter, reporting, dormant)
        self._from_human = FromHuman(
            core, starts, submitter, reporting, self._review, merging, self._subscribers, dormant
        )
        self._clients: dict[Peer, tuple[ClientInfo, Callable[[], None]]] = {}
        launches.events.subscribe(self._on_event)
        store.database.problems.subscribe(self._warn_everyone)
        pis.changes.subscribe(lambda _: launches.note_parents_changed())
        launches.begin()
        orphans.review()

    def connect(self, peer: Peer, client: ClientInfo) -> None:
        def want_runner() -> None:
            peer.send(RunnerWanted())

        self.disconnect(peer)
        client = replace(client, env=with_absolute_paths(client.env, client.cwd))
        self._clients[peer] = client, want_runner
        self._review.follow_rename(client.cwd)
        self.runners.client_connected(client.id, want_runner, client.env)

    def disconnect(self, peer: Peer) -> None:
        if peer not in self._clients:
            return
        client, want_runner = self._clients.pop(peer)
        self._subscribers.leave(peer)
        self._from_pi.disconnect(peer)
        self.runners.client_disconnected(client.id, want_runner)

    async def handle(self, request: requests.Request[Any], peer: Peer) -> object:
        if peer not in self._clients:
            raise Refusal("This connection has not said which client it is.")
        client, _ = self._clients[peer]
        match request:
            case requests.PiRequest():
                return await self._from_pi.handle(request, peer, client)
            case requests.HumanRequest():
                return await self._from_human.handle(request, peer, client)
            case requests.RunnerFailed(cause):
                self.runners.runner_failed(client.id, cause)
        return None

    def shut_down(self) -> None:
        """As before a reboot, which all that holds no process outlives."""
        self.pool.drop_early()
        self.launches.hand_over()
        self.launches.put_aside(self.launches.live(), Cause.SHUTDOWN, with_idle=True)

    def close(self) -> None:
        self.runners.dismiss_all()
        self.store.database.close()

    def _on_event(self, event: LaunchEvent) -> None:
        if isinstance(event, events.Trouble):
            log.warning("[subagents] %s", event.text)
            if pi := self._pis.parent_of(event.launch):
                pi.peer.send(Problem(event.text))
            self._subscribers.tell_all(Update(problems=(event.text,)))

    def _warn_everyone(self, problem: str) -> None:
        for pi in self._pis.all():
            pi.peer.send(Problem(problem))
        self._subscribers.tell_all(Update(problems=(problem,)))
