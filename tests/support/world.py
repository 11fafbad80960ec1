"""A sandbox with the extension installed, and ways to drive real Pi in it."""

import asyncio
import gc
import inspect
import itertools
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil
import pytest

from pi_subagents.app import installing
from pi_subagents.app.demo.model import Reply, call
from pi_subagents.app.demo.sandbox import RpcPi, Sandbox
from pi_subagents.supervisor import daemon, system
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.service.host import Host
from pi_subagents.supervisor.timings import Timings
from tests.support import as_mac, stand_in
from tests.support.folders import Folders, custom, entry
from tests.support.kept_pi import KeptPi
from tests.support.terminal import Terminal

COMMAND = (sys.executable, "-P", "-m", "pi_subagents.app.cli")
SLEEPER = f"{shlex.quote(sys.executable)} -IS -c 'import time; time.sleep(300)'"
"""Unlike `sleep`, it shows its environment on a Mac too."""
_cues = itertools.count()


async def until(condition, seconds=60):
    """The condition's first true value. It looks less and less often, since looking costs too."""
    clock = asyncio.get_running_loop().time
    began = clock()
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        if clock() > began + seconds:
            raise AssertionError(f"Never came true: {inspect.getsource(condition).strip()}")
        await asyncio.sleep(min(0.02 + (clock() - began) / 5, 0.25))


def bash(command):
    return call("bash", command=command)


def detached(command):
    """In a session of its own. A Mac has no `setsid`."""
    return f"perl -MPOSIX -e 'setsid; exec @ARGV' {command}"


def with_stand_ins(*values):
    """Further cases of a test whose first has real children."""
    return [pytest.param(value, marks=pytest.mark.stand_ins) for value in values]


def is_alive(pid):
    with suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def _is_spare(process):
    """Pi overwrites its command line as it starts."""
    with suppress(psutil.Error, *system.PSUTIL_FAULTS):
        return any(word.endswith("spare.mjs") for word in process.cmdline())
    return True


class Gate(threading.Event):
    """Holds a scripted reply until the test opens it."""

    def before(self, step):
        return lambda _: self.wait() and step

    def within(self, text):
        """The text streams, and the reply then hangs."""
        return Reply(text, gate=self.wait)


class Parent(RpcPi):
    world: "World"
    file: str

    def of_type(self, kind):
        return [event for event in self.events if event["type"] == kind]

    def mail(self, kind="subagent_result"):
        return custom(self.file, kind)

    def notices(self):
        return [
            e["message"] for e in self.of_type("extension_ui_request") if e["method"] == "notify"
        ]

    async def begin(self, *steps):
        """Prompt it to take these steps. Returns the cue."""
        cue = f"Request {next(_cues)}."
        self.world.model.on(cue, *steps)
        response = await self.prompt(cue)
        assert response["success"], response
        return cue

    async def idle(self):
        async def is_idle():
            state = (await self.command("get_state"))["data"]
            return not state["isStreaming"] and not state["isCompacting"]

        await until(is_idle)

    async def run(self, *steps):
        await self.idle()
        cue = await self.begin(*steps)
        await until(lambda: self.world.model.asked(cue))
        await self.idle()
        return self.world.model.asked(cue)

    async def tool(self, action, **arguments):
        """Have its model call `subagent`. Returns the details, with `text` and `isError`."""
        before = len(self.of_type("tool_execution_end"))
        await self.run(call("subagent", action=action, **arguments))
        end = self.of_type("tool_execution_end")[before]
        text = end["result"]["content"][0]["text"]
        return {**(end["result"].get("details") or {}), "text": text, "isError": end["isError"]}

    async def start(self, *steps, name="test-worker", **more):
        """Launch a child that takes these steps. Returns the started record, with its `cue`."""
        cue = f"Task {next(_cues)}."
        self.world.model.on(cue, *steps)
        fields = {**more, "task": cue} if "sessionFile" in more else entry(name, cue, **more)
        started = await self.tool("start", **fields)
        assert not started["isError"], started["text"]
        return started | {"cue": cue}

    async def result(self, started):
        def placed():
            return [m for m in self.mail() if m["details"]["id"] == started["id"]]

        (mail,) = await until(placed)
        return mail["details"] | {"text": mail["content"]}

    async def delegate(self, *steps, **more):
        started = await self.start(*steps, **more)
        return await self.result(started) | {"requests": self.world.model.asked(started["cue"])}

    async def refusal(self, action="start", **arguments):
        reply = await self.tool(action, **arguments)
        assert reply["isError"], reply
        return reply["text"]


class World(Folders, Sandbox):
    def __init__(self, root, path, kept=None):
        """`kept` is a list of idle parents, which it takes from and adds to."""
        super().__init__(root, path)
        self._kept, self._older = kept, set(psutil.pids())
        if as_mac.IS_ACTING:
            no_proc = os.path.join(os.path.dirname(__file__), "no_proc.cjs")
            self.env["NODE_OPTIONS"] = f"--require {json.dumps(no_proc)}"
        installing.install(self.home)
        self.pi_settings()
        self.write("agent/auth.json", {})  # Or the first Pi would, which outdates what it probed.
        self.api = self.client()
        self._parents, self._gates, self._terminals, self._host = [], [], [], None

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        for gate in self._gates:
            gate.set()
        for terminal in self._terminals:
            await terminal.close()
        await asyncio.gather(*map(self._let_go, self._parents))
        await self.api.link.close()
        gc.collect()  # A task's unheard exception is logged only when it is collected.
        await self.end_supervisor()
        self.model.close()

        async def is_quiet():  # A runner on its way out may have started one more supervisor.
            quiet = not self._marked() and not self.runners()
            await self.end_supervisor()
            return quiet and not self._daemons(daemon.SUPERVISOR)

        with suppress(AssertionError):
            await until(is_quiet, 10)
        left = self._marked() + self.runners()
        described = []
        for process in left:
            with suppress(psutil.NoSuchProcess):
                described.append(process.cmdline())
                process.kill()
        assert not described
        log = self.home.log.read_text() if self.home.log.exists() else ""
        assert "Traceback" not in log, log

    async def _let_go(self, parent):
        if not isinstance(parent.process, KeptPi):
            await parent.close()
            return
        if parent.process.takes_commands:
            await parent.command("abort")
            for folder in (self.home.loader.parent, self.project / ".pi"):
                shutil.rmtree(folder, ignore_errors=True)
            await parent.command("new_session")
        parent.process.detach()
        if parent.process.takes_commands:
            self._kept.append(parent.process)
        else:
            parent.process.end()

    def gate(self):
        self._gates.append(Gate())
        return self._gates[-1]

    def hang(self, text="Partial finding."):
        return self.gate().within(text)

    def pi_settings(self, **values):
        defaults = {"defaultProvider": "scripted", "defaultModel": "large"}
        defaults["radiusIntroShown"] = True  # Some releases open with a one-time splash screen.
        self.write("agent/settings.json", defaults | {"retry": {"baseDelayMs": 20}} | values)

    def extension(self, code, name=None):
        """As CommonJS, which Pi loads without starting its compiler, and once for each name."""
        name = name or f"agent/extensions/other-{next(_cues)}.js"
        preamble = f"""
            const fs = require("node:fs"), cp = require("node:child_process");
            const root = {json.dumps(str(self.root))};
            module.exports = (pi) => {{
            const inChild = !!process.env.PI_SUBAGENT_NAME;"""
        return str(self.write(name, f"{preamble}\n{code}\n}};\n"))

    def share_loader(self, shared):
        """Pi compiles an extension once for each real path, which takes a third of its start."""
        if not shared.exists():
            shutil.copy(self.home.loader, shared)
        self.home.loader.unlink()
        self.home.loader.symlink_to(shared)

    def use_stand_ins(self):
        """For every child. Parents and probes are still real Pi. It needs the quick Node."""
        start = shlex.join([sys.executable, "-IS", stand_in.__file__])
        self.script("stand-in", f'MODEL_PORT={self.model.server_port} exec {start} "$@"')

    async def host(self, **timings):
        """Run the supervisor in this process, with these waits shortened."""
        await self.end_supervisor()
        self._host = Host(self.home, Timings(**timings))
        self._host.start()
        await until(self.home.socket.exists)

    def skip(self, seconds):
        """Move the hosted supervisor's clock on."""
        loop, _ = self._host._running
        clock = loop.time
        loop.call_soon_threadsafe(setattr, loop, "time", lambda: clock() + seconds)

    async def pi(self, *arguments, cwd=None, **env):
        """One with no flag or variable is a kept Pi in a new session, if there is one."""
        arguments = tuple(map(str, arguments))
        only_reopens = len(arguments) == 2 and arguments[0] == "--session"
        fitting = [each for each in self._kept or () if each.place == (self.project, self.env)]
        if self._kept is None or cwd or env or (arguments and not only_reopens):
            parent = await Parent.open(cwd or self.project, self.env | env, *arguments)
        elif fitting and not arguments:
            self._kept.remove(fitting[0])
            parent = Parent(fitting[0].attach())
            await parent.command("new_session")
        else:
            parent = Parent(KeptPi(self.project, self.env, arguments).attach())
        self._parents.append(parent)
        parent.world = self
        parent.file = (await parent.command("get_state"))["data"].get("sessionFile")
        return parent

    async def run(self, *command, stdin=None, cwd=None, **env):
        return await asyncio.to_thread(
            subprocess.run,
            list(map(str, command)),
            cwd=cwd or self.project,
            env=self.env | env,
            input=stdin or "",
            capture_output=True,
            text=True,
            timeout=120,
        )

    def terminal(self, *command, size=(100, 30), **env):
        self._terminals.append(Terminal(command, self.project, self.env | env, size))
        return self._terminals[-1]

    async def cli(self, *arguments, **options):
        return await self.run(*COMMAND, *arguments, **options)

    async def launch(self, *steps, agent="worker", **more):
        """Start a child with no Pi parent."""
        cue = f"Task {next(_cues)}."
        self.model.on(cue, *steps)
        return await self.api.start(agent, cue, **more)

    async def row(self, started, condition=lambda row: True):
        launch_id = started["id"] if isinstance(started, dict) else started.id

        async def matching():
            row = await self.api.find(launch_id)
            return condition(row) and row

        return await until(matching)

    async def supervisor_pid(self):
        with suppress(Refusal):
            async with Client(self.project, env=self.env, start_supervisor=False) as client:
                return client.link.welcome.pid
        return None

    async def end_supervisor(self):
        if self._host:
            self._host.leave(stop_children=True)
            await asyncio.to_thread(self._host.join, 30)
            self._host = None

        async def has_ended():  # One that a Pi has just started may not listen yet.
            if pid := await self.supervisor_pid():
                psutil.Process(pid).send_signal(signal.SIGTERM)
                await until(lambda: not is_alive(pid))
                return True
            return not self._daemons(daemon.SUPERVISOR)

        await until(has_ended)

    async def kill_supervisor(self):
        assert not self._host, "It would kill this process."
        os.kill(pid := await self.supervisor_pid(), signal.SIGKILL)
        await until(lambda: not is_alive(pid))

    def runners(self):
        """With their forks, such as keepers."""
        return self._daemons(daemon.RUNNER)

    def _daemons(self, module):
        wanted = {module, str(self.home.agent_dir)}
        return self._find(lambda process: wanted <= set(process.cmdline()))

    def spares(self):
        return [each for each in self._marked() if _is_spare(each)]

    def processes(self):
        """Whatever runs for a child of this world."""
        return [each for each in self._marked() if not _is_spare(each)]

    def _marked(self):
        def is_marked(process):
            env = as_mac.true_environment(process)
            return env.get("HOME") == str(self.root) and "PI_SUBAGENT_LAUNCH" in env

        return self._find(is_marked)

    def _find(self, is_wanted):
        """Among the processes that have begun since this world did."""
        pids, found = set(psutil.pids()), []
        self._older &= pids
        for pid in sorted(pids - self._older):
            with suppress(psutil.Error, *system.PSUTIL_FAULTS):
                if is_wanted(process := psutil.Process(pid)):
                    found.append(process)
        return found

    async def pid_in(self, name):
        path = self.project / name
        return int(await until(lambda: path.exists() and path.read_text().strip()))
