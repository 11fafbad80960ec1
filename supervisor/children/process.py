"""One `pi --mode rpc` process: its pipes, its boot and its exit."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Self, cast

import msgspec

from pi_subagents.supervisor.children.vocabulary import Exited, Failed, Input, Moment
from pi_subagents.supervisor.data import Data, Json, dumps
from pi_subagents.supervisor.pi import events as pi
from pi_subagents.supervisor.pi.profile import Model

log = logging.getLogger(__name__)

STDERR_TAIL_BYTES = 2_000
# A descendant may hold the pipes open for ever, so after the exit we read only this long.
DRAIN_SECONDS = 0.2
CROWD = 16
REST_SECONDS = 0.02

_running: set["PiProcess"] = set()


class PiState(Data, frozen=True):
    model: Model | None = None
    thinking_level: str = ""


class PiProcess(asyncio.SubprocessProtocol):
    """What it hears is kept until someone listens, since a standby has no child yet."""

    def __init__(self, model: Model, thinking: str) -> None:
        self.state = PiState(model, thinking)
        self.exited = asyncio.Event()
        self.pid = 0
        self._model, self._thinking = model, thinking
        self._heard: list[Input] = []
        self._listener: Callable[[Input], None] = self._heard.append
        self._lines = pi.Lines()
        self._stderr = b""
        self._early_dialog = ""
        self._ready = self._corrected = False

    @classmethod
    async def spawn(
        cls, argv: Sequence[str], cwd: str, env: Mapping[str, str], model: Model, thinking: str
    ) -> Self:
        _, process = await asyncio.get_running_loop().subprocess_exec(
            lambda: cls(model, thinking), *argv, cwd=cwd, env=env, start_new_session=True
        )
        return process

    @property
    def last_words(self) -> str:
        words = self._stderr.decode(errors="replace").strip()
        if self._early_dialog and not self._ready:
            words += f' An extension opened the dialog "{self._early_dialog}" while Pi started.'
        return words.strip()

    def listen(self, listener: Callable[[Input], None]) -> None:
        self._listener = listener
        while self._heard:
            listener(self._heard.pop(0))

    def write(self, command: Json) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(dumps(command).encode() + b"\n")

    def control(self, **fields: object) -> None:
        """Tell our extension in the child something. Pi runs a command at once, busy or not."""
        self.write({"type": "prompt", "message": f"/subagent-control {dumps(fields)}"})

    def close(self) -> None:
        """Pi's orderly shutdown. Without the word first, the child takes itself for an orphan."""
        self.control(closing=True)
        self._stdin.close()

    def signal(self, number: signal.Signals) -> None:
        if self._transport.get_returncode() is None:  # After that its id may be another's.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
        self._stdout = cast(asyncio.ReadTransport, self._transport.get_pipe_transport(1))
        self.pid = self._transport.get_pid()
        _running.add(self)
        self.write({"id": "state", "type": "get_state"})

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._stderr = (self._stderr + data)[-STDERR_TAIL_BYTES:]
            return
        for event in filter(None, map(pi.parse, self._lines.feed(data))):
            try:
                self._hear(event)
            except Exception:  # One odd event must not cost the ones behind it.
                log.exception("Could not handle a %s", type(event).__name__)
        self._rest_if_crowded()

    def _rest_if_crowded(self) -> None:
        """With many children, reading each token as it comes would take a core from the console."""
        if len(_running) > CROWD and self._stdout.is_reading() and not self._lines.unfinished:
            self._stdout.pause_reading()
            asyncio.get_running_loop().call_later(REST_SECONDS, self._stdout.resume_reading)

    def _hear(self, event: pi.Event) -> None:
        match event:
            case pi.Response(id="state"):
                self._confirm(event)
            case pi.Response(id="set_model"):
                self.write({"type": "set_thinking_level", "level": self._thinking})
                self.write({"id": "state", "type": "get_state"})
            case _:
                if isinstance(event, pi.UiRequest) and event.method != "setTitle":
                    self._early_dialog = event.title or self._early_dialog
                self._listener(event)

    def _confirm(self, response: pi.Response) -> None:
        """An extension may have switched the model at start-up; the parent's choice stands."""
        with suppress(msgspec.ValidationError):
            self.state = msgspec.convert(response.data, PiState)
        wanted, actual = self._model, self.state.model
        if actual and actual.reference == wanted.reference:
            self._ready = True
            self._listener(Moment.READY)
        elif self._corrected:
            self._listener(Failed(f"The child cannot use {wanted.reference}. {self.last_words}"))
        else:
            self._corrected = True
            model = {"provider": wanted.provider, "modelId": wanted.id}
            self.write({"id": "set_model", "type": "set_model", **model})

    def process_exited(self) -> None:
        asyncio.get_running_loop().call_later(DRAIN_SECONDS, self._finish)

    def connection_lost(self, exc: Exception | None) -> None:
        self._finish()

    def _finish(self) -> None:
        if not self.exited.is_set():
            self.exited.set()
            _running.discard(self)
            self._transport.close()
            self._listener(Exited(self._transport.get_returncode() or 0, self.last_words))
