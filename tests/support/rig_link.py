"""Lets the real Python API, and so the console, talk to a rig's supervisor."""

from pi_subagents.app import installing
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.protocol import events
from tests.support.rig import FakeClient, Rig
from tests.support.world import until


class _Link(FakeClient):
    def __init__(self, rig, cwd):
        super().__init__(rig, {}, cwd)
        self.listeners = []

    async def connect(self):
        if self.peer is None:
            await super().connect()

    async def request(self, request):
        await self.connect()
        return await super().request(request)

    async def close(self):
        if self.peer:
            await self.disconnect()

    def on_event(self, event):
        super().on_event(event)
        if isinstance(event, events.Updated):
            for listener in self.listeners:
                listener(event.update)


class LinkedRig(Rig):
    """Textual needs the real clock, so a test here waits for conditions as one on real Pi does."""

    def __init__(self, root):
        super().__init__(root)
        installing.install(self.home)
        self.api = self.client()

    def client(self, cwd=None):
        client = Client(cwd or self.project, agent_dir=self.home.agent_dir, env=self.env)
        client.link = _Link(self, client.cwd)
        return client

    async def at_work(self, name="test-worker"):
        """The live child of this name, once it has its task."""
        return await until(
            lambda: next((c for c in self.children if c.name == name and c.is_at_work), None)
        )

    async def launch(self, name="test-worker", **more):
        await self.api.start("worker", "Work", name=name, **more)
        return await self.at_work(name)

    async def delegate(self, name="test-worker", command="true", **more):
        """Returns the result of a child that runs a command and answers."""
        await (await self.launch(name, **more)).runs(command)
        return await self.api.wait(name)
