"""The list of live children under an interactive Pi's editor."""

import asyncio

from pi_subagents.supervisor.data import Row
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.parents.children import children_of
from pi_subagents.supervisor.parents.pis import ConnectedPi, Pis
from pi_subagents.supervisor.protocol.events import WidgetChanged
from pi_subagents.supervisor.text import one_line

REDRAW_SECONDS = 0.25
SHOWN_ROWS = 8


class Widgets:
    def __init__(self, launches: Launches, pis: Pis) -> None:
        self._launches, self._pis = launches, pis
        self._shown: dict[ConnectedPi, tuple[str, ...]] = {}
        self._due = False
        launches.row_changes.subscribe(self._redraw_soon)
        pis.changes.subscribe(self._redraw_soon)

    def _redraw_soon(self, _: object) -> None:
        if not self._due:
            self._due = True
            asyncio.get_running_loop().call_later(REDRAW_SECONDS, self._redraw)

    def _redraw(self) -> None:
        self._due = False
        interactive = [pi for pi in self._pis.all() if pi.caller.profile.mode == "tui"]
        self._shown = {pi: lines for pi, lines in self._shown.items() if pi in interactive}
        for pi in interactive:
            if (lines := self._lines(pi)) != self._shown.get(pi) and not pi.peer.congested:
                self._shown[pi] = lines
                pi.peer.send(WidgetChanged(lines))

    def _lines(self, pi: ConnectedPi) -> tuple[str, ...]:
        children = children_of(pi, self._launches, self._pis)
        rows = sorted((self._launches.row(each.id) for each in children), key=lambda r: not r.asks)
        lines = [_line(row) for row in rows[:SHOWN_ROWS]]
        if len(rows) > SHOWN_ROWS:
            lines.append(f"  and {len(rows) - SHOWN_ROWS} more: /agents")
        return tuple(lines)


def _line(row: Row) -> str:
    mark = "?" if row.asks else "•"
    doing = row.loop or row.activity or row.title
    if row.asks:
        doing = f"/agents to answer · {doing}"
    return one_line(f"{mark} {row.label} · {row.state} · {row.context} · {doing}")
