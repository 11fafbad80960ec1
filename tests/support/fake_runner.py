"""A runner that starts no process. Its children do what a test says; files and git are real."""

import asyncio
import itertools
import json
import subprocess

from pi_subagents.supervisor.drivers.pi.session import PREFIX_KEY
from pi_subagents.supervisor.runner import jobs, work
from pi_subagents.supervisor.runner.interface import NotTaken, RunnerLost
from tests.support.clock import rest
from tests.support.imitated_pi import EDGE_TITLE, ImitatedPi
from tests.support.stepping import SteppedJob

_pids = itertools.count(10_000_000)  # Above any real one.


class FakeChild(ImitatedPi):
    """Lives in the test's process, and says what the test has it say."""

    def __init__(self, job, listener, client):
        super().__init__()
        self.job, self.client, self.was_spare = job, client, job.session_file is None
        self.first_env = job.env
        self.spawned = jobs.Spawned((next(_pids), 0), (next(_pids), 0))
        self.prompts, self.answers, self.signals = [], [], []
        self.alive, self.frozen, self.released = True, False, False
        self.reads_prompts, self.has_sent = True, False
        self.leftovers, self.late_leftovers, self.survivors = (), (), ()
        self._listener = listener

    argv = property(lambda self: self.job.argv)
    cwd = property(lambda self: self.job.cwd)
    env = property(lambda self: self.job.env)
    max_turns = property(lambda self: self.assignment["maxTurns"])
    orders = property(lambda self: self.assignment["orders"]["shared"])

    @property
    def name(self):
        return self.job.env["PI_SUBAGENT_NAME"] if self.job.session_file else "a spare"

    @property
    def is_at_work(self):
        return self.alive and bool(self.prompts) and self._expects_input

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

    async def is_about_to_send(self, digest="shared", size=40_000):
        """Its first request, as our extension tells it for a model with a price for cache reads."""
        prefix = json.dumps({"digest": digest, "size": size, "lifetimeSeconds": 300})
        await self.opens_dialog("setStatus", statusKey=PREFIX_KEY, statusText=prefix)

    async def streams(self, text):
        """The start of a reply, which `says` ends."""
        self._stream(text)
        await rest()

    async def says(self, text, *calls, stop=None, cost=0, error=None):
        """One assistant message. `calls` are pairs of a tool and its arguments.

        They run until `tool_ends` or the next message, unless a check or a schema judges one.
        """
        for call in list(self._calls):
            self._return(call, "ok")
        usage = {"output": 10, "totalTokens": 100, "cost": {"total": cost}}
        made = self._reply(text, calls, stop, usage=usage, errorMessage=error)
        for call, (name, _) in list(self._calls.items()):
            if name == "subagent_done" and self._is_judged:
                self._execute(call)
        await rest()
        return made

    async def prints(self, call, text):
        self._emit("tool_execution_update", toolCallId=call, partialResult={"content": text})
        await rest()

    async def tool_ends(self, call, text="ok", *, error=False, **more):
        self._return(call, text, error=error, **more)
        await rest()

    async def uses(self, tool, result="ok", *, saying="", error=False, ms=0, **arguments):
        (call,) = await self.says(saying, (tool, arguments))
        await self.tool_ends(call, result, error=error, durationMs=ms)

    async def settles(self, state="done", *tasks, commands=()):
        self._settle(state, tasks, commands)
        await rest()

    async def finishes(self, text="Done.", **options):
        """Under a check or a schema, it goes on if that sends the answer back."""
        if not await self.says(text, **options):
            await self.settles()

    async def gives(self, data):
        await self.says("", ("subagent_done", {"data": data}))

    async def runs(self, command):
        """A real shell command in its folder, and then its answer."""
        subprocess.run(["sh", "-c", command], cwd=self.cwd, env=self.env, check=True)
        await self.finishes()

    async def is_checked(self, command):
        """A real shell command, between the words with which our extension marks a check."""
        await self.opens_dialog("input", title=EDGE_TITLE, placeholder="begins")
        subprocess.run(["sh", "-c", command], cwd=self.cwd, env=self.env, check=True)
        await self.opens_dialog("input", title=EDGE_TITLE, placeholder="ended")

    async def asks(self, question="Which one?", **more):
        (call,) = await self.says("", ("caller_ask", {"question": question, **more}))
        dialog = self._execute(call) if call in self._calls else None
        await rest()
        return dialog

    async def opens_dialog(self, method, **fields):
        dialog = self._open_dialog(method, **fields)
        await rest()
        return dialog

    async def crashes(self, code=-9):
        self._exit(code)
        await rest()

    async def loses_its_keeper(self):
        self._exit(None)
        await rest()

    def loses_its_supervisor(self):
        self._listener = None
        self._lose_input()
        self.alive, self.released = False, True

    def saves_unfinished(self, text, *calls):
        """What Pi writes at EOF of a message that was still streaming."""
        self.alive = True
        self._reply(text, calls, "aborted")
        self.alive = False

    def _read(self, command):
        if not self.alive or self.frozen:
            return
        if command["type"] == "extension_ui_response":
            self.answers.append(command.get("value", command.get("confirmed")))
        super()._read(command)

    def _control(self, control):
        self.has_sent |= control["maySend"]
        super()._control(control)

    def _prompted(self, command, text):
        if self.reads_prompts:
            self.prompts.append(text)
            super()._prompted(command, text)

    def _save(self, entry):
        if self.alive:
            super()._save(entry)

    def _output(self, line):
        if self.alive and self._listener:
            self._listener.output(line.encode())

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
                return [jobs.ProcessTree(tree.launch) for tree in trees]
            case jobs.ListLeftovers(tree):
                return jobs.Leftovers(children[tree.launch].leftovers)
            case jobs.Sweep(tree) if child := children.get(tree.launch):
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
