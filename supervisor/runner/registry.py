"""Which runner serves each client, and that client's secrets.

A client is asked for a runner whenever it has work and none. It is lost once it has neither a
connection nor a runner, and the time for either to come back has passed.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.pi.secrets import in_environment, in_pi_files
from pi_subagents.supervisor.protocol.requests import Secrets
from pi_subagents.supervisor.publisher import Publisher, Tasks
from pi_subagents.supervisor.runner import work
from pi_subagents.supervisor.runner.interface import (
    NotTaken,
    Process,
    ProcessListener,
    Runner,
    RunnerLost,
)
from pi_subagents.supervisor.runner.jobs import Job, SpawnPi
from pi_subagents.supervisor.timings import Timings

T = TypeVar("T")
WantRunner = Callable[[], None]


@dataclass(frozen=True)
class Claim:
    release: Callable[[], None]

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.release()


@dataclass
class _Client:
    connections: list[WantRunner] = field(default_factory=list)
    runner: Runner | None = None
    secrets: Secrets = field(default_factory=Secrets)
    held: Secrets | None = None
    """The copy that its runner has."""
    claims: int = 0
    failure: str | None = None
    """Why it has no runner and will get none, until something changes."""
    timer: asyncio.TimerHandle | None = None
    waiting_for: str | None = None
    changed: Publisher[None] = field(default_factory=Publisher)


class Runners:
    def __init__(self, agent_dir: Path, timings: Timings) -> None:
        self.lost: Publisher[str] = Publisher()
        """The id of a client that has work and can have no runner."""
        self._agent_dir, self._timings = agent_dir, timings
        self._clients = defaultdict[str, _Client](_Client)
        self._tasks = Tasks()

    # What the connections report.

    def client_connected(
        self, client_id: str, want_runner: WantRunner, env: dict[str, str]
    ) -> None:
        client = self._clients[client_id]
        client.connections.append(want_runner)
        client.secrets, client.failure = replace(client.secrets, env=env), None
        self._review(client_id)

    def client_disconnected(self, client_id: str, want_runner: WantRunner) -> None:
        self._clients[client_id].connections.remove(want_runner)
        self._review(client_id)

    def runner_connected(self, client_id: str, runner: Runner, secrets: Secrets | None) -> None:
        client = self._clients[client_id]
        if secrets:  # It comes from the supervisor before this one.
            own = client.secrets
            env, api_key = own.env or secrets.env, own.api_key or secrets.api_key
            client.secrets = Secrets(env, api_key, secrets.originals | own.originals)
        if client.runner:
            runner.dismiss()
            return
        client.runner, client.held, client.failure = runner, secrets, None
        runner.when_gone(lambda: self._runner_gone(client_id, client))
        self._review(client_id)
        if client.claims:
            self._tasks.start(self._hand_over_secrets(client, runner))

    def runner_failed(self, client_id: str, cause: str) -> None:
        if not self._clients[client_id].runner:
            self._give_up(client_id, f"The runner could not start. {cause}")

    def describe(
        self, client_id: str, env: dict[str, str], api_key: tuple[str, str] | None
    ) -> None:
        client = self._clients[client_id]
        client.secrets = replace(client.secrets, env=env, api_key=api_key)

    def keep_originals(self, client_id: str, originals: dict[str, str]) -> None:
        client = self._clients[client_id]
        client.secrets = replace(client.secrets, originals=client.secrets.originals | originals)

    def dismiss_all(self) -> None:
        for client in list(self._clients.values()):
            client.connections.clear()
            if client.runner:
                client.runner.dismiss()

    # What launches need.

    def secrets(self, client_id: str) -> Secrets:
        client = self._clients.get(client_id)
        return client.secrets if client else Secrets()

    def is_connected(self, client_id: str) -> bool:
        return client_id in self._clients and bool(self._clients[client_id].connections)

    def can_serve(self, client_id: str) -> bool:
        """Whether it has a runner, or could start one."""
        client = self._clients.get(client_id)
        return client is not None and bool(client.runner or client.connections)

    def known_secrets(self, client_id: str) -> list[str]:
        """Those to be masked in what its children's errors say."""
        held = self.secrets(client_id)
        known = [*in_environment(held.env), *in_pi_files(self._agent_dir), *held.originals.values()]
        return [*known, held.api_key[1]] if held.api_key else known

    def claim(self, client_id: str) -> Claim:
        """Until it is released the client has work, so it gets a runner and keeps it."""
        client = self._clients[client_id]
        client.claims += 1
        self._review(client_id)

        def release() -> None:
            client.claims -= 1
            if not client.claims:
                client.failure = None
            self._review(client_id)

        return Claim(release)

    def want(self, client_id: str) -> None:
        """Have a runner start now, for work that is likely to come."""
        self.claim(client_id).release()

    async def ready(self, client_id: str) -> None:
        """Returns once the client has a runner, and so its secrets are known."""
        await self._use(client_id, lambda _: asyncio.sleep(0))

    async def run(self, client_id: str, job: Job[T]) -> T:
        return await self._use(client_id, lambda runner: runner.run(job))

    async def run_or_do_here(self, client_id: str, job: Job[T]) -> T:
        """For cleaning up, which must happen without a runner too. Such a job starts no program."""
        try:
            return await self.run(client_id, job)
        except RunnerLost:
            return await asyncio.to_thread(work.perform, job)

    async def spawn(self, client_id: str, job: SpawnPi, listener: ProcessListener) -> Process:
        return await self._use(client_id, lambda runner: runner.spawn(job, listener))

    async def _use(self, client_id: str, use: Callable[[Runner], Awaitable[T]]) -> T:
        with self.claim(client_id):
            client = self._clients[client_id]
            while True:
                await client.changed.until(lambda: client.runner or client.failure)
                if (runner := client.runner) is None:
                    raise RunnerLost(client.failure)
                try:
                    await self._hand_over_secrets(client, runner)
                    return await use(runner)
                except NotTaken:
                    runner.dismiss()
                except OSError as error:
                    raise Refusal(f"The runner could not be given its job: {error}.") from error

    async def _hand_over_secrets(self, client: _Client, runner: Runner) -> None:
        if client.held != client.secrets:
            client.held = client.secrets
            try:
                await runner.hold(client.secrets)
            except NotTaken:
                runner.dismiss()

    def _runner_gone(self, client_id: str, client: _Client) -> None:
        client.runner = client.held = None
        if self._clients.get(client_id) is client:
            self._review(client_id)

    def _give_up(self, client_id: str, failure: str) -> None:
        client = self._clients[client_id]
        client.failure = failure if client.claims else None
        self._wait_for(client, None)
        client.changed.publish(None)
        if client.claims:
            self.lost.publish(client_id)

    def _review(self, client_id: str) -> None:
        """Decide, from the client's present state alone, what it is waiting for."""
        client, timings = self._clients[client_id], self._timings

        def give_up(failure: str) -> Callable[[], None]:
            return lambda: self._give_up(client_id, failure)

        if not client.claims and not client.connections:
            self._wait_for(client, None)
            del self._clients[client_id]
            if client.runner:
                client.runner.dismiss()
        elif client.runner and not client.claims:
            self._wait_for(client, "work", timings.unused, client.runner.dismiss)
        elif client.runner or client.failure:
            self._wait_for(client, None)
        elif not client.connections:
            gone = "Its runner died, and the client that had started it was gone."
            self._wait_for(client, "a reconnection", timings.reconnect, give_up(gone))
        elif client.claims and client.waiting_for != "a new runner":
            late = f"The runner did not start within {timings.runner:g} s."
            self._wait_for(client, "a new runner", timings.runner, give_up(late))
            client.connections[-1]()
        client.changed.publish(None)

    def _wait_for(
        self,
        client: _Client,
        what: str | None,
        seconds: float = 0,
        otherwise: Callable[[], None] | None = None,
    ) -> None:
        if what == client.waiting_for:
            return
        if client.timer:
            client.timer.cancel()
        loop = asyncio.get_running_loop()
        client.waiting_for = what
        client.timer = loop.call_later(seconds, otherwise) if otherwise else None
