"""The owners of the supervisor's state, for all that serve requests. It holds none of its own."""

from collections.abc import Mapping
from dataclasses import dataclass

from pi_subagents.supervisor.drivers.pi.pool import WarmPool
from pi_subagents.supervisor.launches.lookup import Lookup
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.locations import Home
from pi_subagents.supervisor.parents.launch_hook import LaunchHooks
from pi_subagents.supervisor.parents.pis import ConnectedPi, Pis
from pi_subagents.supervisor.runner.registry import Runners
from pi_subagents.supervisor.settings import Loaded, Settings, source_for
from pi_subagents.supervisor.store.records import Launch
from pi_subagents.supervisor.store.store import Store
from pi_subagents.supervisor.timings import Timings


@dataclass(frozen=True)
class Core:
    home: Home
    timings: Timings
    store: Store
    runners: Runners
    pool: WarmPool
    launches: Launches
    pis: Pis
    hooks: LaunchHooks

    def lookup(self, *, parent: str | None = None, project: str | None = None) -> Lookup:
        return Lookup(self.launches, self.store, parent, project)

    def children_of(self, pi: ConnectedPi) -> list[Launch]:
        """Its live children, apart from the human's side chats."""
        on_session = self.launches.live_where(parent=pi.caller.parent)
        return [each for each in on_session if self.pis.is_parent(pi, each)]

    def settings_of(self, launch: Launch) -> Settings:
        return self.launches.settings.load(launch.spec.limits.source).settings

    def load_settings(self, env: Mapping[str, str]) -> Loaded:
        """Those of a client that is no Pi."""
        return self.launches.settings.load(source_for(self.home, env))
