"""Carries out what the console, the command line and the Python API ask."""

import os
import re
import secrets

from pi_subagents.supervisor import protocol as p
from pi_subagents.supervisor import settings
from pi_subagents.supervisor.agents import catalog
from pi_subagents.supervisor.children import results
from pi_subagents.supervisor.children.child import Child
from pi_subagents.supervisor.children.outcome import Cause
from pi_subagents.supervisor.children.plan import Origin
from pi_subagents.supervisor.data import Json, Result, Roster, Row, Update
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import project_of
from pi_subagents.supervisor.parents import calls, launching, resuming
from pi_subagents.supervisor.parents.audience import Peer
from pi_subagents.supervisor.parents.parent import STANDING
from pi_subagents.supervisor.parents.registry import Registry
from pi_subagents.supervisor.pi import program
from pi_subagents.supervisor.pi.profile import Profile
from pi_subagents.supervisor.service import review
from pi_subagents.supervisor.text import one_line
from pi_subagents.supervisor.worktrees.worktree import source_of

MAX_HISTORY_PAGE = 5_000


async def handle(request: p.HumanRequest, peer: Peer, registry: Registry) -> object:
    shared = registry.shared
    match request:
        case p.Start():
            return await _start(request, registry)
        case p.Status(project):
            return registry.rows(project)
        case p.History(project, limit, offset):
            return shared.store.history(project, max(0, min(limit, MAX_HISTORY_PAGE)), offset)
        case p.Find(name, project):
            return _row_of(registry.find(name, project))
        case p.Send(name, project, message):
            return _send(registry.find_live(name, project), message, registry)
        case p.Stop(name, project):
            (child := registry.find_live(name, project)).handle(Cause.HUMAN)
            return child.row()
        case p.Finish(name, project):
            row = _row_of(registry.find(name, project))
            return await _finish(row.id if name == row.id else row.reported_by or row.id, registry)
        case p.Reopen(name, project):
            return await review.reopening(_row_of(registry.find(name, project)), registry)
        case p.Review(name, project, action, env):
            return await review.act(_row_of(registry.find(name, project)), action, env, registry)
        case p.Answer(ask, text):
            registry.asker(ask).answer(ask, text, "user")
        case p.Hold(ask):
            registry.asker(ask).hold(ask)
        case p.Pass(ask):
            registry.asker(ask).pass_question_on()
        case p.Agents(caller):
            return _roster(caller, registry)
        case p.Models(caller):
            profile = _open_pi(caller, registry) or await shared.probes.of_caller(
                caller.cwd, caller.env
            )
            return [model.reference for model in profile.models]
        case p.Watch(project, answers):
            first = Update(tuple(registry.rows(project)), complete=True, pis=registry.open_pis())
            shared.audience.join(peer, project, answers, first)
        case p.Follow(launch_id):
            shared.audience.follow(peer, shared.children.get(launch_id or ""))
    return None


def _row_of(found: Child | Row) -> Row:
    return found.row() if isinstance(found, Child) else found


async def _start(request: p.Start, registry: Registry) -> tuple[Row, tuple[str, ...]]:
    """The new row, and what the caller should know about the launch."""
    shared, caller = registry.shared, request.caller
    entry = calls.parse_entry(_with_defaults(request.entry), "The launch")
    parent = registry.parents.get(request.parent or "")
    attached = bool(parent and parent.line.peer)
    if parent and attached:
        profile = parent.profile
    else:
        profile = await shared.probes.of_caller(_folder_for(entry, caller, registry), caller.env)
        if request.parent and not request.parent.startswith(STANDING):
            # That Pi is closed; the result waits for it.
            parent = registry.parent(request.parent, project_of(profile.cwd), profile)
            parent.above = None
        else:
            parent = registry.standing(profile)
    origin = Origin(True, attached, request.private, metadata=request.metadata)
    (child,) = await launching.start(parent, profile, [entry], origin, request.confirmed)
    row = _row_of(registry.find(child.id, None))
    if not request.private:
        verb = "resumed" if entry.session_file else "started"
        registry.tell_parent(row, f"The user {verb} your subagent {row.name}: {entry.task}")
    return row, child.plan.notes


def _with_defaults(entry: Json) -> Json:
    """A person need not think of a name and a title."""
    given = {key: value for key, value in entry.items() if value not in (None, "")}
    if "sessionFile" in given:
        return given
    words = re.findall("[a-z0-9]{1,18}", str(given.get("agent", "")).lower())[:3] or ["agent"]
    name = "-".join([*words, secrets.token_hex(2)])
    return {"name": name, "title": one_line(str(given.get("task", "")), 60) or "-"} | given


def _folder_for(entry: calls.Entry, caller: p.Caller, registry: Registry) -> str:
    """A resume belongs to the project that the child worked for, wherever the caller is."""
    path = resuming.real_path(entry.session_file, caller.cwd) if entry.session_file else None
    known = registry.shared.store.by_file(str(path)) if path else None
    if known is None:
        return caller.cwd
    tree = known.row.worktree
    folder = str(source_of(tree)) if tree else known.row.cwd
    return folder if os.path.isdir(folder) else caller.cwd


def _send(child: Child, message: str, registry: Registry) -> str:
    if not message.strip():
        raise Refusal("The message is empty.")
    if question := child.asks.question:
        child.answer(question.id, message, "user")
        return "ask"
    delivery = child.send(results.from_user(message))
    if not child.origin.private:
        registry.tell_parent(child.row(), f"The user told your subagent {child.name}: {message}")
    return delivery


async def _finish(launch_id: str, registry: Registry) -> Result:
    shared = registry.shared
    await shared.until(lambda: launch_id not in shared.children)
    _, result = shared.store.by_id(launch_id) or (None, None)
    if result is None:
        raise Refusal(f"No result is stored for {launch_id}. See {shared.home.log}")
    return result


def _open_pi(caller: p.Caller, registry: Registry) -> Profile | None:
    project = project_of(caller.cwd)
    here = (pi.parent for pi in registry.open_pis() if pi.project == project)
    return next((registry.parents[key].profile for key in here), None)


def _roster(caller: p.Caller, registry: Registry) -> Roster:
    home, pi = registry.shared.home, _open_pi(caller, registry)
    trust = pi.trust if pi else program.saved_trust(home.agent_dir, caller.cwd)
    found = catalog.load(home.definitions, caller.cwd, trust)
    problems = found.problems + settings.load(home.settings(caller.env), caller.env).problems
    return Roster(found.agents(pi.tools if pi else ()), problems, tuple(map(str, found.folders)))
