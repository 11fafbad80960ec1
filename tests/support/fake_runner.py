"""A runner that starts no process. Its children do what a test says; files and git are real."""

import asyncio
import itertools
import json
import subprocess

from pi_subagents.supervisor.launches.asks import ASK_TITLE
from pi_subagents.supervisor.launches.child import CHECK_EDGE_TITLE, CHECK_TITLE
from pi_subagents.supervisor.runner import jobs, work
from pi_subagents.supervisor.runner.interface import NotTaken, RunnerLost
from tests.support.clock import rest
from tests.support.stepping import SteppedJob

_pids = itertools.count(10_000_000)  # Above any real one.


class FakeChild:
    """Speaks as `pi --mode rpc` does with our extension, and writes its session file alike."""

    def __init__(self, job, listener, client):
        self.job, self.client, self.was_spare = job, client, job.session_file is None
        self.first_env = job.env
        self.spawned = jobs.Spawned((next(_pids), 0), (next(_pids), 0))
        self.prompts, self.answers, self.signals = [], [], []
        self.alive, self.frozen, self.released = True, False, False
        self.reads_prompts = True
        self.leftovers, self.late_leftovers, self.survivors = (), (), ()
        self._listener, self._calls, self._closing = listener, itertools.count(), False

    @property
    def name(self):
        return self.job.env["PI_SUBAGENT_NAME"] if self.job.session_file else "a spare"

    @property
    def is_at_work(self):
        return self.alive and bool(self.prompts) and not self._closing

    # As the supervisor's process.

    def assign(self, job):
        self.job = job

    def write(self, data):
        asyncio.get_running_loop().call_soon(self._read, json.loads(data))

    def close_input(self):
        if not self.frozen:
            asyncio.get_running_loop().call_soon(self._exit, 0)

    def signal(self, number):
        self.signals.append(number)
        if number == 9 or not self.frozen:
            self._exit(-number)

    async def release(self):
        self.released = True
        self.alive &= self.job.session_file is not None

    # What a test has it do.

    async def says(self, text, *calls, stop=None, cost=0, error=None):
        """One assistant message. `calls` are pairs of a tool and its arguments."""
        parts = [
            {"type": "toolCall", "id": f"c{next(self._calls)}", "name": name, "arguments": given}
            for name, given in calls
        ]
        stop = stop or ("toolUse" if calls else "stop")
        usage = {"output": 10, "totalTokens": 100, "cost": {"total": cost}}
        content = [{"type": "text", "text": text}, *parts]
        self._message("assistant", content, stopReason=stop, usage=usage, errorMessage=error)
        for part in parts if stop == "toolUse" else ():
            fields = {"toolCallId": part["id"], "toolName": part["name"], "args": part["arguments"]}
            self._emit("tool_execution_start", **fields)
        await rest()
        return [part["id"] for part in parts]

    async def prints(self, call, text):
        self._emit("tool_execution_update", toolCallId=call, partialResult={"content": text})
        await rest()

    async def tool_ends(self, call, text="ok", *, error=False, **more):
        self._emit("tool_execution_end", toolCallId=call, toolName="", isError=error)
        self._message("toolResult", text, toolCallId=call, isError=error, **more)
        await rest()

    async def uses(self, tool, result="ok", *, saying="", error=False, ms=0, **arguments):
        (call,) = await self.says(saying, (tool, arguments))
        await self.tool_ends(call, result, error=error, toolName=tool, durationMs=ms)

    def option(self, name):
        argv = self.job.argv
        return argv[argv.index(name) + 1] if name in argv else None

    async def settles(self, state="done", *tasks, commands=()):
        self._emit("agent_settled")
        work = {"tasks": [{"id": task, "name": task} for task in tasks], "commands": commands}
        self._entry("subagent_settle", {"state": state, "waitingOn": work})
        await rest()

    async def finishes(self, text="Done.", **options):
        await self.says(text, **options)
        await self.settles()

    async def gives(self, data):
        """Calls `subagent_done` with data, as our extension has that judged."""
        (call,) = await self.says("", ("subagent_done", {"data": data}))
        await self.opens_dialog("input", title=CHECK_TITLE, placeholder=json.dumps({"data": data}))
        self._entry("subagent_data", json.loads(self.answers[-1]))
        await self.tool_ends(call)
        await self.settles()

    async def runs(self, command):
        """A real shell command in its folder, and then its answer."""
        subprocess.run(["sh", "-c", command], cwd=self.job.cwd, env=self.job.env, check=True)
        await self.finishes()

    async def is_checked(self, command):
        """A real shell command, between the words with which our extension marks a check."""
        await self.opens_dialog("input", title=CHECK_EDGE_TITLE, placeholder="begins")
        subprocess.run(["sh", "-c", command], cwd=self.job.cwd, env=self.job.env, check=True)
        await self.opens_dialog("input", title=CHECK_EDGE_TITLE, placeholder="ended")

    async def asks(self, question="Which one?", **more):
        await self.says("", ("caller_ask", {"question": question, **more}))
        placeholder = json.dumps({"question": question, **more})
        return await self.opens_dialog("input", title=ASK_TITLE, placeholder=placeholder)

    async def opens_dialog(self, method, **fields):
        ask_id = f"{self.job.launch}-{next(self._calls)}"
        self._emit("extension_ui_request", id=ask_id, method=method, **fields)
        await rest()
        return ask_id

    async def crashes(self, code=-9):
        self._exit(code)
        await rest()

    async def loses_its_keeper(self):
        self._exit(None)
        await rest()

    def loses_its_supervisor(self):
        self._listener = None
        if self.is_at_work:
            self._entry("subagent_orphaned", {})
        self.alive, self.released = False, True

    def saves_unfinished(self, text, *calls):
        """What Pi writes at EOF of a message that was still streaming."""
        parts = [{"type": "toolCall", "id": "half", "name": n, "arguments": a} for n, a in calls]
        message = {"role": "assistant", "content": [{"type": "text", "text": text}, *parts]}
        self._save({"type": "message", "message": message | {"stopReason": "aborted"}})

    def _read(self, command):
        if not self.alive or self.frozen:
            return
        kind, text = command["type"], command.get("message", "")
        if kind == "get_state":
            provider, _, model = self.job.argv[self.job.argv.index("--model") + 1].partition("/")
            state = {"model": {"provider": provider, "id": model}, "thinkingLevel": "off"}
            self._emit("response", id=command["id"], success=True, data=state)
        elif kind == "extension_ui_response":
            self.answers.append(command.get("value", command.get("confirmed")))
        elif kind == "abort":
            self._emit("response", id="abort", success=True)
        elif text.startswith("/subagent-control"):
            control = json.loads(text.partition(" ")[2])
            self._closing = control["closing"]
            if control["launch"]:
                self.assignment = control["launch"]
                self.max_turns = self.assignment["maxTurns"]
                self._entry("subagent_launch", self.assignment["entry"])
        elif kind == "prompt" and self.reads_prompts:
            self.prompts.append(text)
            self._message("user", text)
            self._emit("response", id="prompt", success=True, data={"disposition": "started"})

    def _message(self, role, content, **more):
        message = {"role": role, "content": content, **more}
        if self.alive:
            self._save({"type": "message", "message": message})
        self._emit("message_end", message=message)

    def _entry(self, custom_type, data):
        entry = {"type": "custom", "customType": custom_type, "data": data}
        if self.alive:
            self._save(entry)
        self._emit("entry_appended", entry=entry)

    def _save(self, entry):
        with open(self.job.session_file, "a") as file:
            file.write(json.dumps(entry, separators=(",", ":")) + "\n")

    def _emit(self, kind, **fields):
        if self.alive and self._listener:
            line = json.dumps({"type": kind, **fields}, separators=(",", ":"))
            self._listener.output(line.encode() + b"\n")

    def _exit(self, code):
        if self.alive:
            self.alive = False
            self._listener.exited(code)


class FakeRunner:
    """One connection of a client's runner to one supervisor."""

    def __init__(self, rig, client, secrets=None):
        self.client, self.secrets, self.gone = client, secrets, False
        self._rig, self._callbacks, self._cut_off = rig, [], False

    async def run(self, job):
        await self._take(job)
        children = {child.job.launch: child for child in self._rig.children}
        match job:
            case jobs.Probe(command, cwd, env):
                return self._rig.profile(command=command, cwd=cwd, env=env)
            case jobs.CheckSandbox():
                return self._rig.sandbox_problem
            case jobs.Census(trees):
                return [() for _ in trees]
            case jobs.ListLeftovers(family):
                return jobs.Leftovers(children[family.launch].leftovers)
            case jobs.Sweep(family) if child := children.get(family.launch):
                return jobs.Leftovers(child.leftovers + child.late_leftovers, (), child.survivors)
            case jobs.Sweep():
                return jobs.Leftovers()
        if self._rig.between_steps and isinstance(job, jobs.WorktreeJob):
            return await self._step_through(SteppedJob(job))
        return work.perform(job)

    async def _step_through(self, stepped):
        """Like a real job, it goes on when its supervisor hangs up, unless it is interruptible."""
        self._rig.stepped_jobs.append(stepped)
        try:
            await self._rig.finish(stepped)
        except asyncio.CancelledError:
            stepped.is_called_off = True
            if stepped.job.interruptible:
                stepped.kill()
            self._rig.go_on_with(self._rig.finish(stepped))
            raise
        if stepped.is_killed:
            raise RunnerLost("The runner died in the middle of its work.")
        return stepped.result()

    async def spawn(self, job, listener):
        await self._take(job)
        self._rig.children.append(child := FakeChild(job, listener, self.client))
        child.reads_prompts = self._rig.children_read_prompts
        return child

    async def hold(self, secrets):
        await self._take(None)
        self.secrets = secrets

    def when_gone(self, callback):
        self._callbacks.append(callback)

    def dismiss(self):
        if not self.gone and not self._cut_off:
            self.gone = True
            for callback in self._callbacks:
                callback()

    def cut_off(self):
        """Its supervisor has died, so nothing that it still asks for is done."""
        self._cut_off = True

    async def _take(self, job):
        await asyncio.sleep(0)
        if self.gone:
            raise NotTaken("The runner has gone.")
        if error := self._rig.failing_jobs.get(type(job)):
            raise error
        if gate := self._rig.held_jobs.get(type(job)):
            await gate.wait()
        if self._cut_off:
            await asyncio.Event().wait()
