"""`python -m pi_subagents.supervisor.runner AGENT_DIR CLIENT_ID`: one client's runner.

It has one thread and no event loop, so that it is small and safe to fork. It stays until the
supervisor dismisses it. If the supervisor dies, it takes its client's secrets to the next one.
"""

import gc
import os
import signal
import socket
import sys
import time
from collections.abc import Callable

import msgspec

from pi_subagents.supervisor import daemon
from pi_subagents.supervisor.data import dumps, loads
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import Home, require_own
from pi_subagents.supervisor.protocol import PROTOCOL
from pi_subagents.supervisor.protocol.requests import OfferRunner, Secrets
from pi_subagents.supervisor.runner import jobs, work

RECONNECT_SECONDS = 60
RETRY_SECONDS = 0.02
RESTART_SECONDS = 1.0
_MOST_DESCRIPTORS = 4


class RunnerProcess:
    def __init__(self, home: Home, client: str) -> None:
        self._home, self._client = home, client
        self._secrets: Secrets | None = None

    def run(self, ready: Callable[[], None]) -> None:
        supervisor = self._connect()
        ready()
        while supervisor:
            with supervisor:
                dismissed = self._serve(supervisor)
            supervisor = None if dismissed or self._secrets is None else self._reconnect()

    def _connect(self) -> socket.socket | None:
        supervisor = socket.socket(socket.AF_UNIX)
        offer = OfferRunner(PROTOCOL, self._client, self._secrets)
        try:
            require_own(path := self._home.socket.resolve())
            supervisor.connect(str(path))
            supervisor.sendall(dumps({"seq": 0, **msgspec.to_builtins(offer)}).encode() + b"\n")
        except (OSError, Refusal):
            supervisor.close()
            return None
        return supervisor

    def _reconnect(self) -> socket.socket | None:
        # A console that waits for the lock, or a live Pi, is left the time to be first.
        start_at = time.monotonic() + RESTART_SECONDS
        give_up = time.monotonic() + RECONNECT_SECONDS
        while time.monotonic() < give_up and self._home.state.exists():
            time.sleep(RETRY_SECONDS)
            if supervisor := self._connect():
                return supervisor
            if time.monotonic() >= start_at:
                daemon.start(daemon.SUPERVISOR, str(self._home.agent_dir))
                start_at = time.monotonic() + RESTART_SECONDS
        return None

    def _serve(self, supervisor: socket.socket) -> bool:
        """True if it was dismissed, and False if the supervisor went away."""
        try:
            while True:
                kind, fds, _, _ = socket.recv_fds(supervisor, 1, _MOST_DESCRIPTORS)
                if kind not in (jobs.RUN, jobs.HOLD_SECRETS):
                    return kind != b""  # Another version's refusal dismisses it too.
                with socket.socket(fileno=fds[0]) as channel:
                    if kind == jobs.RUN and os.fork() == 0:
                        supervisor.close()
                        work.serve(channel, fds[1:])
                    for fd in fds[1:]:
                        os.close(fd)
                    supervisor.sendall(kind)
                    if kind == jobs.HOLD_SECRETS:
                        self._hold(channel)
        except ConnectionError:
            return False

    def _hold(self, channel: socket.socket) -> None:
        with channel.makefile("rb") as lines:
            if (line := lines.readline()).endswith(b"\n"):
                self._secrets = loads(line, Secrets)
                channel.sendall(b'{"value":null}\n')


def main() -> None:
    ready = daemon.detach()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system then reaps each finished job.
    gc.freeze()  # A collection in a fork would copy the pages that it shares with us.
    RunnerProcess(Home(sys.argv[1]), sys.argv[2]).run(ready)


if __name__ == "__main__":
    main()
