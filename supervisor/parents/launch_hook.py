"""Runs `pi-subagents:child-launch:v1` in the parent, just before each child's process starts."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from pi_subagents.supervisor.data import Json
from pi_subagents.supervisor.drivers.interface import Additions
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.parents.pis import ConnectedPi, Pis
from pi_subagents.supervisor.protocol.events import HookDue
from pi_subagents.supervisor.store.records import Attachment, Launch

_UNTOUCHED: Json = {"env": {}, "extensions": []}


@dataclass
class _Waiting:
    launch: Launch
    answer: asyncio.Future[Json]
    asked: ConnectedPi | None = None


class LaunchHooks:
    def __init__(self, pis: Pis) -> None:
        self._pis = pis
        self._waiting: dict[str, _Waiting] = {}
        self._last: dict[str, Json] = {}
        """By client, what its hook last gave."""
        pis.changes.subscribe(lambda _: self._ask_all())

    def has_listener(self, client: str) -> bool:
        """Pi cannot tell, so this is known only once a listener has added something."""
        return self._last.get(client, _UNTOUCHED) != _UNTOUCHED

    def adds_nothing(self, client: str) -> bool:
        return self._last.get(client) == _UNTOUCHED

    def is_due(self, launch_id: str) -> bool:
        return launch_id in self._waiting

    async def run(self, launch: Launch) -> Additions:
        """If the parent is away, this waits for it."""
        if launch.spec.attachment is Attachment.NONE:
            return Additions()
        is_alone = launch.spec.attachment is Attachment.KEPT and not self._pis.parent_of(launch)
        if is_alone and launch.client in self._last:
            return _checked(self._last[launch.client])
        waiting = _Waiting(launch, asyncio.get_running_loop().create_future())
        self._waiting[launch.id] = waiting
        self._ask(waiting)
        try:
            data = await waiting.answer
        finally:
            del self._waiting[launch.id]
        if data != _UNTOUCHED or not self.has_listener(launch.client):
            self._last[launch.client] = data
        return _checked(data)

    def answered(self, launch_id: str, data: Json) -> None:
        if (waiting := self._waiting.get(launch_id)) and not waiting.answer.done():
            waiting.answer.set_result(data)

    def _ask_all(self) -> None:
        for waiting in self._waiting.values():
            self._ask(waiting)

    def _ask(self, waiting: _Waiting) -> None:
        pi = self._pis.parent_of(waiting.launch)
        if pi and pi is not waiting.asked:
            waiting.asked = pi
            pi.peer.send(HookDue(waiting.launch.id))


def _checked(data: Json) -> Additions:
    if "error" in data:  # Its text may hold paths or tokens, so it is not repeated.
        raise Refusal("An extension's child-launch hook rejected the launch.")
    with suppress(msgspec.ValidationError):
        found = msgspec.convert(data, Additions)
        named = all(found.extensions) and all(name and "=" not in name for name in found.env)
        if named and "\0" not in "".join((*found.env, *found.env.values(), *found.extensions)):
            return found
    raise Refusal("An extension's child-launch hook gave an invalid env or extensions.")
