"""The real supervisor, without its socket, between fake clients and fake runners."""

import asyncio
import gc
import itertools
import logging
import os
import sqlite3
import sys

from pi_subagents.supervisor.data import answer_type, dumps, loads
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.launches.causes import Cause
from pi_subagents.supervisor.locations import Home
from pi_subagents.supervisor.pi.profile import Model, Profile
from pi_subagents.supervisor.protocol import events, requests
from pi_subagents.supervisor.service.supervisor import Supervisor
from pi_subagents.supervisor.system import pid_namespace
from pi_subagents.supervisor.timings import Timings
from tests.support.clock import rest
from tests.support.fake_runner import FakeRunner
from tests.support.folders import Folders, entry
from tests.support.stepping import make_jobs_pause

MODELS = (
    Model("scripted", "large", ("off", "low", "medium", "high")),
    Model("scripted", "small"),
    Model("scripted", "unpriced", priced=False),
)
LONGEST_WAIT_SECONDS = 900


class _Peer:
    congested = False

    def __init__(self, client):
        self._client = client

    def send(self, event):
        event = loads(dumps(event), events.ANY_EVENT)
        asyncio.get_running_loop().call_soon(self._client.hear, self, event)


class FakeClient:
    """A shell or a console."""

    def __init__(self, rig, env, cwd=None):
        self.rig, self.env, self.cwd = rig, rig.env | env, str(cwd or rig.project)
        self.id = f"{os.getpid()}-{pid_namespace()}-{next(rig.numbers)}"
        self.peer = self.runner = None
        self.updates, self.problems, self.notices = [], [], []

    async def connect(self):
        self.peer = _Peer(self)
        info = requests.ClientInfo(self.id, self.cwd, self.env, "PI_SESSION_ID" in self.env)
        self.rig.supervisor.connect(self.peer, info)
        return self

    async def disconnect(self):
        peer, self.peer = self.peer, None
        self.rig.supervisor.disconnect(peer)
        await rest()

    async def request(self, request):
        await asyncio.sleep(0)  # After what it has told, as on one socket.
        async with asyncio.timeout(LONGEST_WAIT_SECONDS):
            reply = await self.rig.supervisor.handle(request, self.peer)
        await rest()
        return loads(dumps(reply), answer_type(request))

    def hear(self, peer, event):
        if peer is self.peer:
            self.on_event(event)

    def on_event(self, event):
        match event:
            case events.RunnerWanted():
                self.offer(FakeRunner(self.rig, self))
            case events.Updated(update):
                self.updates.append(update)
                self.problems += update.problems
            case events.Problem(text):
                self.problems.append(text)
            case events.Notice(text):
                self.notices.append(text)

    def offer(self, runner):
        self.runner = runner
        self.rig.supervisor.runners.runner_connected(self.id, runner, runner.secrets)

    async def kill_runner(self):
        self.runner.dismiss()
        await rest()

    async def launch(self, name="test-worker", task="Work", parent=None, private=False, **more):
        fields = {"task": task, **more} if "sessionFile" in more else entry(name, task, **more)
        return (await self.request(requests.Start(fields, parent, private=private))).row

    async def watch(self):
        await self.request(requests.Watch(None, answers=True))
        return self

    async def row(self, child):
        return await self.request(requests.Find(child))

    async def result(self, child):
        return await self.request(requests.WaitForResult(child))

    async def states(self):
        return {row.name: row.state for row in await self.request(requests.Status(None))}

    async def history(self):
        return await self.request(requests.History(None, 250))


class FakeParent(FakeClient):
    """A Pi with our extension. Like that, it places each message once, unless it is `busy`."""

    def __init__(self, rig, session, env, profile):
        super().__init__(rig, env)
        self.session, self.profile = str(rig.root / "sessions" / f"{session}.jsonl"), profile
        self.placed = rig.sessions.setdefault(self.session, [])
        self.received, self.batches, self.lifecycle, self.asked_to_go_on = [], [], [], []
        self.busy, self._held, self.wakes, self._is_quitting = False, {}, 0, False

    async def connect(self):
        await super().connect()
        await self.request(self._describe())
        return self

    def _describe_if_changed(self):
        if self._description() != self._described:
            self._tell(self._describe())

    def _describe(self):
        self._described = self._description()
        return self._described

    def _description(self):
        profile = self.rig.profile(session_file=self.session, env=self.env, **self.profile)
        return requests.Describe(profile)

    def on_event(self, event):
        match event:
            case events.HookDue(launch):
                self._describe_if_changed()
                self._tell(requests.HookRan(launch, {"env": {}, "extensions": []}))
            case events.ProfileWanted():
                self._tell(self._describe())
            case events.DormantFound(count):
                self.asked_to_go_on.append(count)
            case events.LifecycleChanged(data):
                self.lifecycle.append(data.status)
            case events.MailDue(items, held, waiting):
                self.received += items
                self.batches += [[mail.details["name"] for mail in items]] if items else []
                due = self._held | {mail.id: mail for mail in items}
                self._held = {each: due[each] for each in held if each in due}
                ready = [mail for mail in self._held.values() if mail.id not in waiting]
                wakes = any(mail.wake and mail not in self.placed for mail in ready)
                if not self.busy and wakes and not self._is_quitting:
                    self.wakes += 1
                    self.place()
                elif not self.busy:
                    self.place(ready)
            case _:
                super().on_event(event)

    def place(self, mails=None):
        mails = list(self._held.values()) if mails is None else mails
        self.placed += [mail for mail in mails if mail not in self.placed]
        self._tell(requests.Placed(tuple(self._held.pop(mail.id).id for mail in mails)))

    def mail(self, kind="subagent_result"):
        return [mail for mail in self.placed if mail.custom_type == kind]

    def results(self):
        return {mail.details["name"]: mail.details for mail in self.mail()}

    async def tool(self, action, **arguments):
        reply = await self.request(requests.Call({"action": action, **arguments}))
        if reply.wait:
            reply = await self.request(requests.Wait(reply.wait))
        if reply.hands_over:
            self.place()
        return reply.details | {"text": reply.text}

    async def start(self, name="test-worker", task="Work", **more):
        """Returns the started record."""
        fields = {"task": task, **more} if "sessionFile" in more else entry(name, task, **more)
        return await self.tool("start", **fields)

    async def delegate(self, text="Done.", **more):
        """Returns the result of a child that answers at once."""
        started = await self.start(**more)
        await self.rig.child(started["name"]).finishes(text)
        await asyncio.sleep(0.1)
        return self.results()[started["name"]]

    async def refusal(self, action="start", **arguments):
        try:
            reply = await self.tool(action, **arguments)
        except Refusal as refusal:
            return str(refusal)
        raise AssertionError(f"It was not refused: {reply}")

    async def reload(self):
        self._describe_if_changed()
        await self.request(requests.Reloading())
        await self.disconnect()

    async def close(self):
        """As Pi quits."""
        self._is_quitting = True
        self._describe_if_changed()
        await self.request(requests.Leave())
        await self.disconnect()

    def _tell(self, request):
        async def tell(supervisor, peer):
            if peer is self.peer:
                await supervisor.handle(request, peer)

        self.rig.tasks.add(asyncio.create_task(tell(self.rig.supervisor, self.peer)))


class Rig(Folders):
    def __init__(self, root):
        self.root, self.project, self.home = root, root / "project", Home(root / "agent")
        self.env = {"PATH": os.environ["PATH"], "HOME": str(root)}
        self.env["PI_SUBAGENT_PI_COMMAND"] = sys.executable  # It is only looked for, never run.
        self.project.mkdir(parents=True)
        self.home.make_state()
        self.numbers, self.sessions = itertools.count(), {}
        self.clients, self.children, self.tasks = [], [], set()
        self.held_jobs, self.failing_jobs, self.children_read_prompts = {}, {}, True
        self.sandbox_problem = self.between_steps = None
        self.stepped_jobs = []
        self._errors = _Errors()
        self._tests_own = asyncio.all_tasks()
        self._supervisor = None

    @property
    def supervisor(self):
        """It starts at its first use, so that a test can first put a store in its way."""
        if self._supervisor is None:
            self._supervisor = Supervisor(self.home, Timings())
        return self._supervisor

    def profile(self, **fields):
        defaults = {"cwd": str(self.project), "model": "scripted/large", "models": MODELS}
        return Profile("1.11.0", **defaults | fields)

    async def shell(self, **env):
        self.clients.append(FakeClient(self, env))
        return await self.clients[-1].connect()

    async def pi(self, session=None, env=None, **profile):
        session = session or f"parent-{next(self.numbers)}"
        self.clients.append(FakeParent(self, session, env or {}, profile))
        return await self.clients[-1].connect()

    def child(self, name="test-worker"):
        return next(child for child in reversed(self.children) if child.name == name)

    def running(self):
        return [child.name for child in self.children if child.alive]

    def allow_spares(self):
        """Pi is then a script for Node. Call it before there is a client."""
        self.write("pi/index.js", "")
        self.env["PI_SUBAGENT_PI_COMMAND"] = str(self.script("pi/cli.js", ""))
        self.env["PATH"] = f"{self.script('pi/node', '').parent}:{self.env['PATH']}"

    def hold(self, job_type):
        """Jobs of this type do not begin until the returned event is set."""
        self.held_jobs[job_type] = asyncio.Event()
        return self.held_jobs[job_type]

    def interleave(self, monkeypatch, between_steps):
        """Jobs on worktrees then await this before each step, and others run meanwhile."""
        make_jobs_pause(monkeypatch)
        self.between_steps = between_steps

    async def finish(self, stepped):
        while stepped.advance():
            await asyncio.sleep(0.01 if stepped.next_step == "wait" else 0)
            await self.between_steps(stepped)

    def go_on_with(self, work):
        """It outlives a supervisor."""
        self._tests_own.add(task := asyncio.create_task(work))
        return task

    def kill_supervisor(self):
        """As SIGKILL does: nothing more is stored, sent or done."""
        dead, self._supervisor = self.supervisor, None
        database = dead.store.database
        database._db.backup(nowhere := sqlite3.connect(":memory:"))
        database._db.close()
        database._db = nowhere
        for child in self.children:
            child.loses_its_supervisor()
        self._were_connected = [client for client in self.clients if client.peer]
        for client in self.clients:
            client.peer = None
            if client.runner:
                client.runner.cut_off()
        for task in asyncio.all_tasks() - self._tests_own - {asyncio.current_task()}:
            task.cancel()
        for timer in asyncio.get_running_loop()._scheduled:
            timer.cancel()
        dead.launches._records.live = list  # Cancelled tasks still unwind, and must admit nobody.

    async def restart(self, *, without=()):
        """A new supervisor. All runners and clients come back, apart from those clients'."""
        if self._supervisor:
            self.kill_supervisor()
        supervisor = self.supervisor
        for client in (each for each in self.clients if each not in without):
            if client.runner and not client.runner.gone and client.runner.secrets:
                client.offer(FakeRunner(self, client, client.runner.secrets))
            if client in self._were_connected:
                await client.connect()
        await rest()
        return supervisor

    async def reboot(self):
        """No client or runner comes back."""
        await self.restart(without=self.clients)
        self.clients = []

    def stored(self):
        """Every byte that the store's files hold."""
        return b"".join(path.read_bytes() for path in self.home.state.glob("launches.sqlite*"))

    async def __aenter__(self):
        logging.getLogger().addHandler(self._errors)
        return self

    async def __aexit__(self, failure, *_):
        """Whatever the test left going must be able to end, and to leave nothing behind."""
        try:
            if self._supervisor and not failure:
                for gate in self.held_jobs.values():
                    gate.set()
                launches = self.supervisor.launches
                launches.stop((each.id for each in launches.live()), Cause.SHUTDOWN)
                await self.supervisor.pool.close()
                await asyncio.sleep(Timings().longest_cleanup + Timings().reconnect)
                assert not self.supervisor.launches.busy
                assert [c.name for c in self.children if c.alive or not c.released] == []
                gc.collect()  # A task's unheard exception is logged only when it is collected.
                assert self._errors.found == []
        finally:
            logging.getLogger().removeHandler(self._errors)
            if self._supervisor:
                self.supervisor.close()
            while left := asyncio.all_tasks() - self._tests_own - {asyncio.current_task()}:
                for task in left:
                    task.cancel()
                await asyncio.wait(left, timeout=1)


class _Errors(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.found = []

    def emit(self, record):
        if record.exc_info:
            self.found.append(self.format(record))
