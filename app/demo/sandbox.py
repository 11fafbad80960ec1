"""A throw-away project and agent folder, whose only model is the scripted one."""

import asyncio
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from pi_subagents.app.demo.model import ScriptedModel
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import Json, dumps
from pi_subagents.supervisor.locations import Home

_INHERITED = ("LANG", "LC_ALL", "TERM", "COLORTERM", "NO_COLOR", "TMPDIR", "EDITOR", "VISUAL")
_PRICES = {"input": 3, "output": 15, "cacheRead": 0, "cacheWrite": 0}
_MODELS = (
    {"id": "large", "reasoning": True, "contextWindow": 200_000, "cost": _PRICES},
    {"id": "small", "contextWindow": 64_000, "cost": _PRICES | {"input": 1, "output": 5}},
    {"id": "unpriced", "contextWindow": 64_000},
)


class Sandbox:
    def __init__(self, root: Path, path: str) -> None:
        """`path` is a PATH with Pi on it. No key of the user's gets in."""
        self.root = root = root.resolve()
        self.model = ScriptedModel()
        self.project, self.home = root / "project", Home(root / "agent")
        self.env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
            "PATH": path,
            "HOME": str(root),
            "PI_CODING_AGENT_DIR": str(self.home.agent_dir),
            "PI_OFFLINE": "1",
        }
        provider = {"baseUrl": self.model.url, "api": "openai-completions", "apiKey": "none"}
        self.project.mkdir(parents=True)
        self.write("agent/models.json", {"providers": {"scripted": provider | {"models": _MODELS}}})
        self.write("agent/settings.json", {"defaultProvider": "scripted", "defaultModel": "large"})

    def write(self, name: str, content: str | Json) -> Path:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return path

    def client(self, *, hosts: bool = False) -> Client:
        return Client(self.project, env=self.env, hosts=hosts)


class RpcPi:
    """A real Pi, driven as a parent through its RPC mode."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self.events: list[Json] = []
        self._replies: dict[str, asyncio.Future[Json]] = {}
        self._reading = asyncio.create_task(self._read())

    @classmethod
    async def open(cls, cwd: Path, env: dict[str, str], *arguments: str) -> Self:
        process = await asyncio.create_subprocess_exec(
            *("pi", "--mode", "rpc", *arguments),
            cwd=cwd,
            env=env,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
            limit=1 << 28,
        )
        return cls(process)

    def write(self, command: Json) -> None:
        if self.process.stdin:
            self.process.stdin.write(dumps(command).encode() + b"\n")

    async def command(self, kind: str, **fields: object) -> Json:
        name = str(len(self._replies))
        self._replies[name] = asyncio.get_running_loop().create_future()
        self.write({"id": name, "type": kind, **fields})
        either: list[asyncio.Future[Any]] = [self._replies[name], self._reading]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self._replies[name].done():
            raise ChildProcessError(f"Pi exited. Its last words: {self.events[-5:]}")
        return self._replies[name].result()

    async def prompt(self, message: str) -> Json:
        return await self.command("prompt", message=message, streamingBehavior="followUp")

    async def close(self) -> None:
        if self.process.stdin:
            self.process.stdin.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.process.wait(), 20)
        with suppress(ProcessLookupError):
            self.process.kill()
        await self.process.wait()

    async def _read(self) -> None:
        while self.process.stdout and (line := await self.process.stdout.readline()):
            try:
                event = json.loads(line)
            except ValueError:
                event = {"type": "stderr", "text": line.decode(errors="replace")}
            self.events.append(event)
            if event["type"] == "response" and event.get("id") in self._replies:
                self._replies[event["id"]].set_result(event)
