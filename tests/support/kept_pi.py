"""A Pi process that can be the parent of many tests, since its start is most of their cost.

Each test gets a new session, for which Pi reads its settings, models and extensions afresh.
"""

import asyncio
import os
import subprocess


class KeptPi:
    """What `RpcPi` needs of a process, on whichever event loop runs now."""

    def __init__(self, cwd, env, arguments):
        self.place = cwd, dict(env)
        self._popen = subprocess.Popen(
            ["pi", "--mode", "rpc", *arguments],
            bufsize=0,
            cwd=cwd,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.pid, self.stdin, self.kill = self._popen.pid, self._popen.stdin, self._popen.kill

    @property
    def takes_commands(self):
        return self._popen.poll() is None and not self.stdin.closed

    def attach(self):
        self.stdout = asyncio.StreamReader(limit=1 << 28)
        asyncio.get_running_loop().add_reader(self._popen.stdout, self._read)
        return self

    def detach(self):
        asyncio.get_running_loop().remove_reader(self._popen.stdout)
        self.stdout.feed_eof()

    async def wait(self):
        while self._popen.poll() is None:
            await asyncio.sleep(0.02)

    def end(self):
        with self._popen:
            self._popen.kill()

    def _read(self):
        if data := os.read(self._popen.stdout.fileno(), 1 << 20):
            self.stdout.feed_data(data)
        else:
            self.detach()
