"""The demo: real Pi, real children and real tools, against the scripted model."""

import asyncio
import signal
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from pi_subagents.app import installing
from pi_subagents.app.console.app import ConsoleApp
from pi_subagents.app.console.hosting import guard_terminal
from pi_subagents.app.demo import story, toolchain
from pi_subagents.app.demo.sandbox import RpcPi, Sandbox
from pi_subagents.supervisor.service.host import Host
from pi_subagents.widgets.plain import say

CAPTION = "Demo: real Pi, scripted model"


@asynccontextmanager
async def staged(pace: float = 1) -> AsyncIterator[tuple[ConsoleApp, RpcPi]]:
    """A console and a parent that has not been prompted yet. Nothing of them is left afterwards."""
    path = await asyncio.to_thread(toolchain.path_with_pi)
    with tempfile.TemporaryDirectory(prefix="pi-demo-") as folder:
        sandbox = Sandbox(Path(folder), path)
        sandbox.env["TMPDIR"] = folder  # Pi's and Node's caches go with the rest.
        story.stage(sandbox, pace)
        installing.install(sandbox.home)
        host, client = Host(sandbox.home), sandbox.client(hosts=True)
        host.start()
        try:
            await client.link.connect()
            parent = await RpcPi.open(sandbox.project, sandbox.env)
            try:
                yield ConsoleApp(client, CAPTION), parent
            finally:
                await parent.close()
        finally:
            await client.link.close()
            if host.leave(stop_children=True):
                await asyncio.to_thread(host.join)
            sandbox.model.close()


async def run(pace: float) -> int:
    async with staged(pace) as (app, parent):
        for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: app.hang_up())
        guard_terminal(app.hang_up)
        narration = asyncio.create_task(_narrate(app, parent))
        await app.run_async()
        narration.cancel()
    return app.return_code or 0


async def _narrate(app: ConsoleApp, parent: RpcPi) -> None:
    """The parent has no pane here, so its words are shown as notices."""
    await parent.prompt(story.REQUEST)
    say(app, f"You, to Pi: {story.REQUEST}")
    told = 0
    while True:
        await asyncio.sleep(0.2)
        events, told = parent.events[told:], len(parent.events)
        for message in (event["message"] for event in events if event["type"] == "message_end"):
            parts = message["content"] if message["role"] == "assistant" else ()
            if words := " ".join(part["text"] for part in parts if part["type"] == "text"):
                say(app, f"Pi: {words}")
