"""Carries out what a parent's extension asks."""

import msgspec

from pi_subagents.supervisor import protocol as p
from pi_subagents.supervisor.agents import catalog
from pi_subagents.supervisor.children.outcome import Cause
from pi_subagents.supervisor.data import Json, Row
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.parents import launching, tool
from pi_subagents.supervisor.parents.audience import Peer
from pi_subagents.supervisor.parents.parent import Parent
from pi_subagents.supervisor.parents.registry import Registry
from pi_subagents.supervisor.text import one_line, printable

MENU_HISTORY = 200


async def handle(request: p.PiRequest, peer: Peer, registry: Registry) -> object:
    if isinstance(request, p.Describe):
        return registry.attach(peer, request.profile).settings().problems
    parent = registry.of_peer(peer)
    if parent is None:
        raise Refusal("This connection has not described a Pi.")
    match request:
        case p.Briefing():
            return _briefing(parent)
        case p.Call(arguments, confirmed, metadata):
            return await tool.call(parent, arguments, confirmed, metadata)
        case p.Wait(wait):
            return await tool.wait(parent, msgspec.convert(wait, tool.Wait))
        case p.HoldExit(wakeable):
            await tool.hold_exit(parent, wakeable)
        case p.Standby(dict() as arguments):
            await launching.stand_by(parent, arguments)
        case p.Standby():
            async with parent.admission:
                parent.standbys.drop()
        case p.Prepared(launch, data):
            parent.line.prepared(launch, data)
        case p.Placed(ids):
            parent.placed(ids)
        case p.Menu():
            return _menu(parent)
        case p.Leave():
            await _leave(parent)
    return None


def _briefing(parent: Parent) -> Json:
    profile, settings = parent.profile, parent.settings()
    found = catalog.load(parent.shared.home.definitions, profile.cwd, profile.trust)
    return {
        "roster": found.roster_message(),
        "onDemand": settings.activation == "on-demand",
        "problems": settings.problems,
    }


def _menu(parent: Parent) -> list[Json]:
    past = parent.shared.store.history(parent.project, MENU_HISTORY, 0)
    rows = [child.row() for child in parent.visible] + [r for r in past if r.parent == parent.key]
    return [_menu_item(row) for row in sorted(rows, key=lambda row: not row.asks)]


def _menu_item(row: Row) -> Json:
    ask = row.asks[0] if row.asks else None
    return {
        "label": one_line(
            f"{row.name} ({row.id}) · {row.state} · {row.activity or row.title}", 120
        ),
        "id": row.id,
        "live": row.live,
        "sessionFile": row.session_file,
        "parent": row.parent,
        "ask": ask
        and {"id": ask.id, "question": printable("\n".join((ask.question, *ask.options)))},
    }


async def _leave(parent: Parent) -> None:
    """The session is closing: its children end, and it waits, within bounds, for their cleanup."""
    shared = parent.shared
    async with parent.admission:
        parent.standbys.drop()
        parent.stop_all(Cause.PARENT_CLOSED)

    await shared.until(
        lambda: not parent.uncleared, shared.timings.kill + shared.timings.abandon + 1
    )
    parent.line.deliver()
