"""Knows which prefixes the providers have cached, and has siblings wait for a cold one.

A provider can serve a prefix only once a reply to it has begun, so children that send together
would each pay for it in full. The first goes ahead. Nothing here is stored: a wrong guess costs
one miss or one short wait.
"""

import asyncio
import re
import time
from dataclasses import dataclass, field

from pi_subagents.supervisor.protocol.child import Prefix
from pi_subagents.supervisor.store.records import Launch

BYTES_PER_TOKEN = 4
LEAST_TOKENS = 1_024
_LEAST_TOKENS_OF = {
    re.compile(r"haiku-4[-.]5|opus-4[-.][56]"): 4_096,
    re.compile(r"opus-4[-.]7|3[-.]5-haiku|3-haiku"): 2_048,
}
"""The models for which Anthropic documents a higher minimum. Pi's catalog does not have it."""


@dataclass(eq=False)
class _Cached:
    lifetime: float
    warm_until: float = 0
    """By the wall clock, since a provider's cache expires while a laptop sleeps."""
    ahead: str | None = None
    """The launch whose request is to fill it."""
    may_follow: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_warm(self) -> bool:
        return time.time() < self.warm_until

    def let_follow(self) -> None:
        self.ahead = None
        self.may_follow.set()


class PromptCaches:
    def __init__(self) -> None:
        self._known: dict[tuple[str, ...], _Cached] = {}
        self._used_by: dict[str, _Cached] = {}

    def join(self, launch: Launch, prefix: Prefix, most_seconds: float) -> asyncio.Event | None:
        """Just before a process's first request. Returns what that must wait for, if anything."""
        process = launch.spec.process
        if prefix.size < _least_tokens(process.model.id) * BYTES_PER_TOKEN:
            return None
        in_use = set(self._used_by.values())
        self._known = {key: e for key, e in self._known.items() if e.is_warm or e in in_use}
        key = process.model.reference, process.thinking, process.credential, prefix.digest
        cached = self._known.setdefault(key, _Cached(prefix.lifetime_seconds))
        self._used_by[launch.id] = cached
        if cached.is_warm:
            return None
        if cached.ahead:
            return None if cached.may_follow.is_set() else cached.may_follow
        cached.ahead, cached.may_follow = launch.id, asyncio.Event()
        asyncio.get_running_loop().call_later(most_seconds, cached.may_follow.set)
        return None

    def note_reply(self, launch_id: str) -> None:
        """The model is writing, so the provider has read the whole request."""
        if cached := self._used_by.get(launch_id):
            cached.warm_until = time.time() + cached.lifetime
            cached.let_follow()

    def note_failure(self, launch_id: str) -> None:
        if (cached := self._used_by.get(launch_id)) and cached.ahead == launch_id:
            cached.let_follow()

    def leave(self, launch_id: str) -> None:
        """Its process will send no more."""
        self.note_failure(launch_id)
        self._used_by.pop(launch_id, None)


def _least_tokens(model_id: str) -> int:
    higher = (least for pattern, least in _LEAST_TOKENS_OF.items() if pattern.search(model_id))
    return next(higher, LEAST_TOKENS)
