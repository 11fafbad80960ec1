"""The line to one parent's Pi: mail that it has yet to place, its widget and its launch hook."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec

from pi_subagents.supervisor.children.plan import Additions
from pi_subagents.supervisor.data import Json, Row
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.parents.audience import Peer
from pi_subagents.supervisor.store import Mail
from pi_subagents.supervisor.text import one_line

WIDGET_SECONDS = 0.25
WIDGET_ROWS = 8


class Line:
    def __init__(self, held: Iterable[Mail], rows: Callable[[], list[Row]]) -> None:
        self.peer: Peer | None = None
        self.held = {mail.id: mail for mail in held}
        """Mail stays here, and is sent to each new connection, until its session file holds it."""
        self.hooked = False
        """An extension has been seen to answer the launch hook."""
        self.active: dict[str, Json] = {}
        """The latest lifecycle event of each live child."""
        self._rows = rows
        self._sent: set[str] = set()
        self._mail_timer: asyncio.TimerHandle | None = None
        self._widget_timer: asyncio.TimerHandle | None = None
        self._widget: list[str] | None = None
        self._hooks: dict[str, asyncio.Future[Json]] = {}

    def connect(self, peer: Peer | None) -> None:
        self.peer, self._sent, self._widget = peer, set(), None
        for event in self.active.values():
            self.send("lifecycle", data=event)
        for launch_id in self._hooks:
            self.send("prepare", launch=launch_id)
        self.deliver()

    def send(self, event: str, **fields: object) -> None:
        if self.peer:
            self.peer.send({"event": event, **fields})

    def announce(self, launch_id: str, event: Json) -> None:
        self.active[launch_id] = event
        self.send("lifecycle", data=event)

    def post(self, mail: Iterable[Mail], hold: float = 0) -> None:
        self.held.update((each.id, each) for each in mail)
        if not hold:
            self.deliver()
        elif self._mail_timer is None:
            self._mail_timer = asyncio.get_running_loop().call_later(hold, self.deliver)

    def remove(self, ids: Iterable[str]) -> None:
        for each in ids:
            self.held.pop(each, None)
            self._sent.discard(each)

    def deliver(self) -> None:
        """`held` lets the extension forget a question that has closed before it was placed."""
        if self._mail_timer:
            self._mail_timer.cancel()
            self._mail_timer = None
        if self.peer:
            new = [mail for mail in self.held.values() if mail.id not in self._sent]
            self._sent = set(self.held)
            self.send("mail", items=new, held=list(self.held))

    def redraw(self) -> None:
        if self.peer and self._widget_timer is None:
            self._widget_timer = asyncio.get_running_loop().call_later(WIDGET_SECONDS, self._draw)

    def _draw(self) -> None:
        self._widget_timer = None
        rows = sorted(self._rows(), key=lambda row: not row.asks)
        lines = [_widget_line(row) for row in rows[:WIDGET_ROWS]]
        if len(rows) > WIDGET_ROWS:
            lines.append(f"  and {len(rows) - WIDGET_ROWS} more: /agents")
        if lines != self._widget and self.peer and not self.peer.congested:
            self._widget = lines
            self.send("widget", lines=lines)

    async def additions(self, launch_id: str) -> Additions:
        """Runs `pi-subagents:child-launch:v1` in the parent, waiting for it if it is away."""
        self._hooks[launch_id] = answer = asyncio.get_running_loop().create_future()
        self.send("prepare", launch=launch_id)
        try:
            data = await answer
        finally:
            del self._hooks[launch_id]
        self.hooked = self.hooked or data != {"env": {}, "extensions": []}
        if "error" in data:  # Its text may hold paths or tokens, so it is not repeated.
            raise Refusal("An extension's child-launch hook rejected the launch.")
        with suppress(msgspec.ValidationError):
            found = msgspec.convert(data, Additions)
            named = all(found.extensions) and all(name and "=" not in name for name in found.env)
            if named and "\0" not in "".join((*found.env, *found.env.values(), *found.extensions)):
                return found
        raise Refusal("An extension's child-launch hook gave an invalid env or extensions.")

    def prepared(self, launch_id: str, data: Json) -> None:
        if (answer := self._hooks.get(launch_id)) and not answer.done():
            answer.set_result(data)


def _widget_line(row: Row) -> str:
    mark = "?" if row.asks else "•"
    return one_line(
        f"{mark} {row.label} · {row.state} · {row.context} · {row.activity or row.title}"
    )
