"""A program in a real pseudo-terminal, and what its screen shows."""

import asyncio
import os
import shutil
import signal
import time
from contextlib import suppress

import pyte
from ptyprocess import PtyProcess


class Terminal:
    def __init__(self, command, cwd, env, size):
        env = env | {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
        argv = [shutil.which(command[0], path=env["PATH"]), *map(str, command[1:])]
        self.process = PtyProcess.spawn(argv, cwd, env, dimensions=size[::-1])
        self.process.delayafterclose = 0
        self.chunks = []
        """What it wrote, and when."""
        self._screen = pyte.Screen(*size)
        self._screen.report_device_status = lambda *_, **__: None
        self._stream, self._shown = pyte.ByteStream(self._screen), 0
        self.thaw()

    def _read(self):
        try:
            data = os.read(self.process.fd, 1 << 20)
        except OSError:
            data = b""
        if data:
            self.chunks.append((time.monotonic(), data))
        else:
            self.freeze()

    @property
    def output(self):
        return b"".join(data for _, data in self.chunks)

    @property
    def text(self):
        for _, data in self.chunks[self._shown :]:
            self._stream.feed(data)
        self._shown = len(self.chunks)
        return "\n".join(self._screen.display)

    async def shows(self, words, seconds=60):
        deadline = time.monotonic() + seconds
        while words not in self.text:
            assert time.monotonic() < deadline, f"{words!r} never appeared in:\n{self.text}"
            await asyncio.sleep(0.02)

    def type(self, keys):
        self.process.write(keys.encode())

    def freeze(self):
        """Stop reading, as a terminal does after Ctrl+S or on a dead network."""
        asyncio.get_running_loop().remove_reader(self.process.fd)

    def thaw(self):
        asyncio.get_running_loop().add_reader(self.process.fd, self._read)

    async def exit_code(self):
        while self.process.isalive():
            await asyncio.sleep(0.02)
        return self.process.exitstatus

    async def close(self):
        """Hang up, as closing the window does."""
        if not self.process.fileobj.closed:
            self.freeze()
            self.process.fileobj.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.exit_code(), 20)
        hung = self.process.isalive()
        if hung:
            self.process.kill(signal.SIGKILL)
        assert not hung, "It outlived its terminal."
