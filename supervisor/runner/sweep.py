"""Finds and ends what a child left running.

Pi gives each bash call its own process group, so no group signal reaches its leftovers. They are
known by being under the child's keeper, by a marker in their environment, by having been seen
there earlier, or by the session of the command that started them. Nothing else is ever signalled.
"""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import chain

import psutil
from msgspec.structs import replace

from pi_subagents.supervisor import daemon, system
from pi_subagents.supervisor.protocol.child import ProcessSession
from pi_subagents.supervisor.runner.jobs import (
    Deadlines,
    Identity,
    LastingProcess,
    Leftovers,
    ProcessTree,
)
from pi_subagents.supervisor.runner.wanted import is_named
from pi_subagents.supervisor.text import one_line

MARKER = "PI_SUBAGENT_LAUNCH"
POLL_SECONDS = 0.05
_CLOCK_DRIFT_SECONDS = 2
"""A creation time is reckoned from the boot time, which moves when the clock is corrected."""
_HANDOVER_SECONDS = 10
_UNREADABLE = (psutil.Error, *system.PSUTIL_FAULTS)


class _ProcessTable:
    """All living processes at one moment."""

    def __init__(self) -> None:
        self.processes: dict[int, psutil.Process] = {}
        self._children: dict[int, list[int]] = defaultdict(list)
        self._sessions: dict[int, set[int]] = defaultdict(set)
        for pid in psutil.pids():
            with suppress(*_UNREADABLE):
                process = psutil.Process(pid)
                with process.oneshot():
                    process.create_time()  # psutil keeps it, so it can be read after the exit too.
                    if process.status() != psutil.STATUS_ZOMBIE:
                        self._children[process.ppid()].append(pid)
                        self.processes[pid] = process
                        self._sessions[os.getsid(pid)].add(pid)

    def with_descendants(self, pids: Iterable[int]) -> set[int]:
        waiting, found = list(pids), set()
        while waiting:
            if (pid := waiting.pop()) not in found:
                found.add(pid)
                waiting += self._children[pid]
        return found

    def members(self, tree: ProcessTree, marked: Iterable[int] = ()) -> set[int]:
        keeper = self._living([tree.keeper] if tree.keeper else [])
        found = self.with_descendants({*marked, *keeper, *self._living(tree.seen)}) - keeper
        own = [each for each in tree.sessions if self._is_still(each, found)]
        found |= self.with_descendants(pid for each in own for pid in self._sessions[each.id])
        # A child's command may have started a supervisor or a runner, and those serve others.
        ours = [pid for pid in found if is_ours(self.processes[pid])]
        return found - self.with_descendants(ours) - {os.getpid()}

    def may_hold_more(self, session: ProcessSession, members: set[int]) -> bool:
        """A table is not read in an instant, and may miss a process that is just handing over."""
        is_recent = time.time() - session.until < _HANDOVER_SECONDS
        return is_recent or not members.isdisjoint(self._sessions[session.id])

    def _is_still(self, session: ProcessSession, known: set[int]) -> bool:
        """An id is reused only once its session is empty, so one process vouches for them all."""
        since, until = session.since - _CLOCK_DRIFT_SECONDS, session.until + _CLOCK_DRIFT_SECONDS
        pids = self._sessions[session.id]
        return any(
            pid in known or since < self.processes[pid].create_time() < until for pid in pids
        )

    def _living(self, identities: Iterable[Identity]) -> set[int]:
        known = ((pid, at) for pid, at in identities if pid in self.processes)
        return {pid for pid, at in known if _was_created_at(self.processes[pid], at)}


def _was_created_at(process: psutil.Process, at: float) -> bool:
    return abs(process.create_time() - at) < _CLOCK_DRIFT_SECONDS


def identify(pid: int) -> Identity:
    try:
        return pid, psutil.Process(pid).create_time()
    except _UNREADABLE:
        return pid, 0


def own_tree() -> ProcessTree:
    """What is under this process, and in the sessions of its children."""
    children, now = psutil.Process().children(), time.time()
    sessions = tuple(ProcessSession(each.pid, 0, now) for each in children)
    return ProcessTree("", identify(os.getpid()), sessions=sessions)


def census(trees: Iterable[ProcessTree]) -> list[ProcessTree]:
    table, counted = _ProcessTable(), []
    for tree in trees:
        members = table.members(tree)
        seen = tuple((pid, table.processes[pid].create_time()) for pid in sorted(members))
        sessions = tuple(each for each in tree.sessions if table.may_hold_more(each, members))
        counted.append(replace(tree, seen=seen, sessions=sessions))
    return counted


def find(
    tree: ProcessTree, spared: Collection[str], except_under: int = -1
) -> tuple[list[psutil.Process], Leftovers]:
    """The processes to stop, and those that go on: shared daemons, and what the child named."""
    table = _ProcessTable()
    marked = [pid for pid, each in table.processes.items() if marker_of(each) == tree.launch]
    members = table.members(tree, marked)
    shared = {pid for pid in members if _is_shared(table.processes[pid], spared)}
    own = members - table.with_descendants([*shared, except_under])
    named = {
        name: [pid for pid in own if _is_named(table.processes[pid], name)] for name in tree.wanted
    }
    wanted = [table.processes[pid] for pid in sorted(set(chain(*named.values())))]
    doomed = own - table.with_descendants(each.pid for each in wanted)
    return [table.processes[pid] for pid in sorted(doomed)], Leftovers(
        spared=names(table.processes[pid] for pid in sorted(shared)),
        lasting=tuple(map(_lasting, wanted)),
        unmatched=tuple(name for name, pids in named.items() if not pids),
    )


def list_leftovers(tree: ProcessTree, spared: Collection[str], pi: int) -> Leftovers:
    doomed, going_on = find(tree, spared, except_under=pi)
    return replace(going_on, stopped=names(doomed))


def is_running(identity: Identity) -> bool:
    with suppress(*_UNREADABLE):
        process = psutil.Process(identity[0])
        return _was_created_at(process, identity[1]) and _is_alive(process)
    return False


def sweep(
    tree: ProcessTree,
    spared: Collection[str],
    deadlines: Deadlines,
    is_called_off: Callable[[], bool] = lambda: False,
) -> Leftovers:
    """What exits by itself before SIGTERM is due was not stopped, and is not named."""
    began = time.monotonic()
    doomed, going_on = find(tree, spared)
    signalled: dict[psutil.Process, tuple[str, ...]] = {}
    while doomed and (passed := time.monotonic() - began) < deadlines.abandon:
        seen = {*tree.seen, *((each.pid, each.create_time()) for each in doomed)}
        tree = replace(tree, seen=tuple(seen))
        if passed >= deadlines.term:
            new = [each for each in doomed if each not in signalled]
            signalled |= {each: names([each]) for each in new}
            _signal(new, signal.SIGTERM)
        if passed >= deadlines.kill:
            _signal(doomed, signal.SIGKILL)
        next_step = min((at for at in (deadlines.term, deadlines.kill) if at > passed), default=0)
        time.sleep(POLL_SECONDS)
        while time.monotonic() - began < next_step and any(map(_is_alive, doomed)):
            time.sleep(POLL_SECONDS)
        if is_called_off():
            # The next supervisor sweeps too, and may then start this launch again under its marker.
            tree = replace(tree, launch="")
        doomed, _ = find(tree, spared)
    stopped = tuple(name for each in signalled.values() for name in each)
    return replace(going_on, stopped=stopped, survivors=names(doomed))


def names(processes: Iterable[psutil.Process]) -> tuple[str, ...]:
    """Programs only: an argument may be a key."""
    found = []
    for process in processes:
        with suppress(psutil.Error):
            try:
                name = one_line(process.name(), 40)
            except system.PSUTIL_FAULTS:  # For a long name it reads the command line.
                name = "a process"
            found.append(f"{name} (pid {process.pid})")
    return tuple(found)


def marker_of(process: psutil.Process) -> str | None:
    with suppress(*_UNREADABLE):
        return process.environ().get(MARKER)
    return None


def _signal(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(*_UNREADABLE):
            process.send_signal(number)  # psutil checks the creation time again.


def _is_alive(process: psutil.Process) -> bool:
    with suppress(*_UNREADABLE):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def is_ours(process: psutil.Process) -> bool:
    with suppress(*_UNREADABLE):
        words = process.cmdline()[1 + len(daemon.PYTHON_OPTIONS) :]
        return words[:2] in (["-m", daemon.SUPERVISOR], ["-m", daemon.RUNNER])
    return False


def _is_named(process: psutil.Process, name: str) -> bool:
    with suppress(*_UNREADABLE):
        return is_named(name, process.pid, process.cmdline())
    return False


def _lasting(process: psutil.Process) -> LastingProcess:
    is_piped = system.writes_to_a_socket(process.pid)  # Node's pipes are sockets.
    return LastingProcess("".join(names([process])), (process.pid, process.create_time()), is_piped)


def _is_shared(process: psutil.Process, spared: Collection[str]) -> bool:
    with suppress(*_UNREADABLE):
        program, *arguments = process.cmdline() or [""]
        program = os.path.basename(program) if os.path.isabs(program) else program
        forms = (process.name(), program, " ".join([program, *arguments]))
        return any(fnmatchcase(form, pattern) for form in forms for pattern in spared)
    return False
