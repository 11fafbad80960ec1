"""The list of live children under an interactive Pi's editor."""

import asyncio
import time
from collections import Counter

from pi_subagents.supervisor import tally
from pi_subagents.supervisor.data import Row, State
from pi_subagents.supervisor.launches import events
from pi_subagents.supervisor.launches.events import LaunchEvent
from pi_subagents.supervisor.launches.rows import ended_row
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.parents.pis import ConnectedPi, Pis
from pi_subagents.supervisor.protocol.events import WidgetChanged
from pi_subagents.supervisor.store import labels
from pi_subagents.supervisor.store.store import Store
from pi_subagents.supervisor.text import one_line

REDRAW_SECONDS = 0.25
SHOWN_ROWS = 8
UNFOLDED_ROWS = 40


class Widgets:
    def __init__(self, store: Store, launches: Launches, pis: Pis) -> None:
        self._store, self._launches, self._pis = store, launches, pis
        self._ended: dict[str, dict[str, Row]] = {}
        """For each batch that is shown, its ended rows by session file."""
        launches.events.subscribe(self._on_event)
        self._shown: dict[ConnectedPi, WidgetChanged] = {}
        self._due = False
        self._clock: asyncio.TimerHandle | None = None
        self._finished = Counter[str]()
        """For each parent, the children outside batches that have ended since it last had none."""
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
            if (widget := self._widget(pi)) != self._shown.get(pi) and not pi.peer.congested:
                self._shown[pi] = widget
                pi.peer.send(widget)
        if self._clock:
            self._clock.cancel()
        is_held_up = any(pi.peer.congested for pi in interactive)
        if is_held_up or any(each.lines for each in self._shown.values()):
            self._clock = asyncio.get_running_loop().call_later(1, self._redraw)
        live = self._launches.live_where
        self._finished = Counter({k: n for k, n in self._finished.items() if live(parent=k)})
        self._ended = {batch: rows for batch, rows in self._ended.items() if live(batch=batch)}

    def _on_event(self, event: LaunchEvent) -> None:
        if not isinstance(event, events.Ended):
            return
        launch, batch = event.launch, event.launch.spec.step.batch
        if batch in self._ended:
            self._ended[batch][launch.session.path] = self._launches.row_of(launch)
        elif not batch and not launch.spec.private:
            self._finished[launch.spec.parent] += 1

    def _widget(self, pi: ConnectedPi) -> WidgetChanged:
        on_session = self._launches.live_where(parent=pi.caller.parent)
        rows = [self._launches.row(e.id) for e in on_session if self._pis.is_parent(pi, e)]
        batches = list(dict.fromkeys(row.batch for row in rows if row.batch))[:UNFOLDED_ROWS]
        headings = {batch: self._tally(batch, rows) for batch in batches}
        rows.sort(key=lambda row: (not row.asks, row.state is State.QUEUED, not row.waiting_on))
        finished = self._finished[pi.caller.parent] if rows else 0
        last = (f"✓ {finished:,} finished",) if finished else ()
        folded, unfolded = _lines(rows, headings, SHOWN_ROWS), _lines(rows, headings, UNFOLDED_ROWS)
        return WidgetChanged(folded + last, unfolded + last)

    def _tally(self, batch: str, live: list[Row]) -> str:
        if batch not in self._ended:
            members = self._store.members(labels.of_set(batch))
            ended = (ended_row(each, each.ending) for each in members if each.ending)
            self._ended[batch] = {row.session_file: row for row in ended}
        rows = self._ended[batch] | {row.session_file: row for row in live if row.batch == batch}
        return str(tally.of(rows.values()))


def _lines(rows: list[Row], headings: dict[str, str], most: int) -> tuple[str, ...]:
    shown = rows[:most]
    lines = [_line(row) for row in shown if not row.batch]
    for batch, heading in list(headings.items())[:most]:
        is_folded = any(row.batch == batch for row in rows[most:])
        lines.append(one_line(f"{'▸' if is_folded else '▾'} {heading}"))
        lines += [f"  {_line(row)}" for row in shown if row.batch == batch]
    if rows[most:]:
        where = "/agents" if most == UNFOLDED_ROWS else "Ctrl+O or /agents"
        lines.append(f"  and {len(rows) - most:,} more: {where}")
    return tuple(lines)


def _line(row: Row) -> str:
    """The model comes last, so that it is what a narrow pane cuts."""
    mark = "?" if row.asks else "•"
    doing = row.loop or row.activity or row.title
    if row.asks:
        doing = f"/agents to answer · {doing}"
    model = row.label.removeprefix(f"{row.name} ")
    return one_line(
        f"{mark} {row.name} · {row.state} {row.total_time(time.time())}"
        f" · {one_line(doing, 100)} · {model} · {row.context}",
        300,
    )
