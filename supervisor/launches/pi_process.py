"""Speaks Pi's RPC protocol with one child's process: its boot, its events and its exit."""

import asyncio
import logging
import signal
from collections.abc import Callable
from contextlib import suppress

import msgspec

from pi_subagents.supervisor.data import Data, Json, dumps
from pi_subagents.supervisor.launches.lifecycle_events import Exited, Failed, Input, LifecycleEvent
from pi_subagents.supervisor.launches.outcome import Cause
from pi_subagents.supervisor.pi import events as pi
from pi_subagents.supervisor.pi import program
from pi_subagents.supervisor.pi.profile import Model
from pi_subagents.supervisor.protocol.child import RESTARTING, Control
from pi_subagents.supervisor.runner.interface import Process

log = logging.getLogger(__name__)

STDERR_TAIL_BYTES = 2_000


class PiState(Data, frozen=True):
    model: Model | None = None
    thinking_level: str = ""


class PiProcess:
    """What it hears is kept until someone listens, since a spare has no child yet."""

    process: Process
    state: PiState

    def __init__(self) -> None:
        self.gone = asyncio.Event()
        self._heard: list[Input] = []
        self._listener: Callable[[Input], None] = self._heard.append
        self._lines = pi.Lines()
        self._stderr = b""
        self._early_dialog = self._unread_settings = ""
        self._ready = self._corrected = self._is_restarting = False
        self._starts = 1
        self._early_controls: list[Control] = []
        """A Pi that starts anew must be told these again."""

    def require(self, model: Model, thinking: str) -> None:
        """It is ready once it has confirmed this model."""
        self.state = PiState(model, thinking)
        self._model, self._thinking = model, thinking
        self._ask_for_state()

    @property
    def pid(self) -> int:
        return self.process.spawned.pi[0]

    @property
    def last_words(self) -> str:
        words = self._stderr.decode(errors="replace").strip()
        if self._early_dialog and not self._ready:
            words += f' An extension opened the dialog "{self._early_dialog}" while Pi started.'
        if not self._ready and "extension" in words.lower():
            words += f" {program.EXCLUDING}"
        return words.strip()

    def listen(self, listener: Callable[[Input], None]) -> None:
        self._listener = listener
        while self._heard:
            listener(self._heard.pop(0))

    def write(self, command: Json) -> None:
        self.process.write(dumps(command).encode() + b"\n")

    def control(self, message: Control) -> None:
        """Tell our extension in the child something. Pi runs a command at once, busy or not."""
        if not self._ready:
            self._early_controls.append(message)
        if not self._is_restarting:
            self._tell(message)

    def _ask_for_state(self) -> None:
        self.write({"id": "state", "type": "get_state"})

    def _tell(self, message: Control) -> None:
        self.write({"type": "prompt", "message": f"/subagent-control {dumps(message)}"})

    def close(self) -> None:
        """Pi's orderly shutdown. Without the word first, the child takes itself for an orphan."""
        self.control(Control(closing=True))
        self.process.close_input()

    def signal(self, number: signal.Signals) -> None:
        self.process.signal(number)

    # As the process's listener.

    def output(self, data: bytes) -> None:
        for event in filter(None, map(pi.parse, self._lines.feed(data))):
            try:
                self._hear(event)
            except Exception:  # One odd event must not cost the ones behind it.
                log.exception("Could not handle a %s", type(event).__name__)

    def errors(self, data: bytes) -> None:
        if not self._ready:
            unread = program.UNREAD_SETTINGS.search((self._stderr + data).decode(errors="replace"))
            self._unread_settings = unread[0] if unread else self._unread_settings
        self._stderr = (self._stderr + data)[-STDERR_TAIL_BYTES:]
        if self._is_restarting and RESTARTING in self._stderr:
            self._is_restarting, self._stderr, self._unread_settings = False, b"", ""
            self._ask_for_state()
            for message in self._early_controls:
                self._tell(message)

    def exited(self, code: int | None) -> None:
        self.gone.set()
        if code is None:
            self._listener(Cause.RUNNER_LOST)
        self._listener(Exited(code or 0, self.last_words))

    def _hear(self, event: pi.Event) -> None:
        match event:
            case pi.Response(id="state"):
                # What Pi wrote to stderr before may be in this same pass of the event loop.
                asyncio.get_running_loop().call_soon(self._confirm, event)
            case pi.Response(id="set_model"):
                self.write({"type": "set_thinking_level", "level": self._thinking})
                self._ask_for_state()
            case _:
                if isinstance(event, pi.UiRequest) and event.method != "setTitle":
                    self._early_dialog = event.title or self._early_dialog
                self._listener(event)

    def _confirm(self, response: pi.Response) -> None:
        """An extension may have switched the model at start-up; the parent's choice stands."""
        with suppress(msgspec.ValidationError):
            self.state = msgspec.convert(response.data, PiState)
        wanted, actual = self._model, self.state.model
        if program.LOCKED in self._unread_settings and self._starts < program.STARTS:
            self._starts += 1
            self._is_restarting = True
            self._tell(Control(restart=True))
        elif self._unread_settings:
            cause = "It was not run, since Pi could not read its settings, which may hold a gate."
            self._listener(Failed(f"{cause} {self._unread_settings}"))
        elif actual and actual.reference == wanted.reference:
            self._ready = True
            self._listener(LifecycleEvent.READY)
        elif self._corrected:
            self._listener(Failed(f"The child cannot use {wanted.reference}. {self.last_words}"))
        else:
            self._corrected = True
            model = {"provider": wanted.provider, "modelId": wanted.id}
            self.write({"id": "set_model", "type": "set_model", **model})
