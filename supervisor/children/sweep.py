"""Finds and ends what a child left running.

Pi gives each bash call its own process group, and leftovers reparent to pid 1, so neither a group
signal nor a tree walk reaches them. They are known by a marker in their environment, or by having
been seen under the child. Nothing else is ever signalled. The scans block: run them in a thread.
"""

import asyncio
import os
import signal
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

import psutil

from pi_subagents.supervisor.children.timings import Timings
from pi_subagents.supervisor.text import one_line

MARKER = "PI_SUBAGENT_LAUNCH"
POLL_SECONDS = 0.1

Identity = tuple[int, float]
"""A pid and a creation time, since pids are reused."""


@dataclass(frozen=True)
class Leftovers:
    doomed: tuple[psutil.Process, ...] = ()
    spared: tuple[psutil.Process, ...] = ()


def identify(pid: int) -> set[Identity]:
    with suppress(psutil.Error):
        return {(pid, psutil.Process(pid).create_time())}
    return set()


def names(processes: Iterable[psutil.Process]) -> list[str]:
    """Programs only: an argument may be a key."""
    found = []
    for process in processes:
        with suppress(psutil.Error):
            found.append(f"{one_line(process.name(), 40)} (pid {process.pid})")
    return found


class _Census:
    def __init__(self) -> None:
        self.processes: dict[int, psutil.Process] = {}
        self._children: dict[int, list[int]] = defaultdict(list)
        for pid in psutil.pids():
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                with process.oneshot():
                    process.create_time()  # psutil keeps it, so it can be read after the exit too.
                    # A child's shell may have started this very supervisor.
                    if process.status() != psutil.STATUS_ZOMBIE and pid != os.getpid():
                        self._children[process.ppid()].append(pid)
                        self.processes[pid] = process

    def among(self, identities: Collection[Identity]) -> set[int]:
        return {
            pid
            for pid, created in identities
            if pid in self.processes and self.processes[pid].create_time() == created
        }

    def family(self, pids: Iterable[int]) -> Iterator[int]:
        waiting, seen = list(pids), set()
        while waiting:
            if (pid := waiting.pop()) not in seen:
                seen.add(pid)
                waiting += self._children[pid]
                yield pid


def families(groups: dict[str, set[Identity]]) -> dict[str, set[Identity]]:
    """Each group's members that still live, with their descendants."""
    census = _Census()
    return {
        key: {
            (pid, census.processes[pid].create_time()) for pid in census.family(census.among(ids))
        }
        for key, ids in groups.items()
    }


def find(
    launch_id: str, seen: Collection[Identity], keep: Collection[str], except_under: int = -1
) -> Leftovers:
    census = _Census()
    marked = {pid for pid, process in census.processes.items() if marker_of(process) == launch_id}
    own = set(census.family(marked | census.among(seen)))
    shared = {pid for pid in own if _is_shared(census.processes[pid], keep)}
    doomed = own - set(census.family([*shared, except_under]))
    return Leftovers(*(tuple(census.processes[pid] for pid in sorted(s)) for s in (doomed, shared)))


async def sweep(
    launch_id: str, seen: set[Identity], keep: Collection[str], timings: Timings, ended: float
) -> tuple[Leftovers, Leftovers]:
    """End the leftovers of a child that ended at loop time `ended`.

    Returns those found at first, and those that outlived even SIGKILL.
    """
    clock = asyncio.get_running_loop().time
    term_at = max(clock(), ended + timings.term)
    kill_at = max(term_at + timings.term, ended + timings.kill)
    first = left = await asyncio.to_thread(find, launch_id, seen, keep)
    termed: set[psutil.Process] = set()
    while left.doomed and clock() < kill_at + timings.abandon:
        seen = seen | {(process.pid, process.create_time()) for process in left.doomed}
        if clock() >= kill_at:
            _signal(left.doomed, signal.SIGKILL)
        elif clock() >= term_at:
            _signal(set(left.doomed) - termed, signal.SIGTERM)
            termed.update(left.doomed)
        next_step = min((at for at in (term_at, kill_at) if at > clock()), default=0)
        await asyncio.sleep(POLL_SECONDS)
        while clock() < next_step and any(map(_alive, left.doomed)):
            await asyncio.sleep(POLL_SECONDS)
        left = await asyncio.to_thread(find, launch_id, seen, keep)
    return first, left


def _signal(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)  # psutil checks the creation time again.


def _alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def marker_of(process: psutil.Process) -> str | None:
    with suppress(psutil.Error, OSError):
        return process.environ().get(MARKER)
    return None


def _is_shared(process: psutil.Process, keep: Collection[str]) -> bool:
    with suppress(psutil.Error):
        program, *arguments = process.cmdline() or [""]
        program = os.path.basename(program) if os.path.isabs(program) else program
        forms = (process.name(), program, " ".join([program, *arguments]))
        return any(fnmatchcase(form, pattern) for form in forms for pattern in keep)
    return False
