"""Starts a batch of children, all or none."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, contextmanager, suppress
from dataclasses import replace

from pi_subagents.supervisor.children.child import Child
from pi_subagents.supervisor.children.plan import Origin, Plan
from pi_subagents.supervisor.children.seat import Seat, new_launch_id
from pi_subagents.supervisor.data import Json, Worktree
from pi_subagents.supervisor.errors import NeedsConfirmation, Refusal
from pi_subagents.supervisor.parents import calls
from pi_subagents.supervisor.parents.calls import Entry
from pi_subagents.supervisor.parents.parent import Parent
from pi_subagents.supervisor.parents.planning import Planner
from pi_subagents.supervisor.pi import session_file
from pi_subagents.supervisor.pi.profile import Profile
from pi_subagents.supervisor.text import dollars
from pi_subagents.supervisor.worktrees import worktree as worktrees

MAX_LIVE_CHILDREN = 1_024


async def start(
    parent: Parent,
    profile: Profile,
    entries: Sequence[Entry],
    origin: Origin,
    confirmed: Collection[str] = (),
    batch: bool = False,
) -> list[Child]:
    """Returns once each child runs, is queued, or has failed to spawn."""

    def refusing(index: int | None = None) -> AbstractContextManager[None]:
        where = calls.position(index or 0, batch and index is not None)
        return _refusing_as("" if origin.by_human else f"{where}: ")

    async with parent.admission, AsyncExitStack() as undo:
        plans: list[Plan] = []
        for index, entry in enumerate(entries):
            with refusing(index):
                plans.append(await Planner(parent, profile).plan(entry))
                _require_unique(plans, parent)
        with refusing():
            _require_room(parent, len(plans))
        for plan in plans:
            if plan.confirmation and plan.confirmation not in confirmed:
                raise NeedsConfirmation(plan.confirmation)
        seated = []
        for index, plan in enumerate(plans):
            with refusing(index):
                plan, seat, worktree = await _seat(plan, parent, undo)
                seated.append((plan, seat, worktree, session_file.header(seat.path).id or seat.id))
        with refusing():
            _require_room(parent, len(plans))  # Seating wrote to the store.
        undo.pop_all()
        children = []
        for plan, seat, worktree, session_id in seated:
            children.append(
                child := Child(plan, origin, seat, worktree, parent, parent.shared.timings)
            )
            parent.adopt(child, seat.lease.size, session_id)
        parent.admit()
    await asyncio.gather(*(child.launched.wait() for child in children if child.admitted.is_set()))
    return children


async def stand_by(parent: Parent, arguments: Json) -> None:
    """Boot the children that an unfinished call describes. A fault is the call's own to report."""
    async with parent.admission:
        with suppress(Refusal):
            for entry in calls.streamed_entries(arguments):
                _require_room(parent, 1)
                if parent.line.hooked or len(parent.standbys) >= parent.free_slots:
                    return
                plan = await Planner(parent, parent.profile).plan(entry)
                _require_unique([plan], parent)
                if not plan.isolated and not plan.confirmation and parent.line.peer:
                    await parent.standbys.boot(plan.boot, parent.settings().keep_processes)


@contextmanager
def _refusing_as(where: str) -> Iterator[None]:
    try:
        yield
    except Refusal as error:
        raise Refusal(f"{where}{error}") from error
    except OSError as error:
        raise Refusal(f"{where}{error.filename}: {error.strerror}.") from error


def _require_unique(plans: list[Plan], parent: Parent) -> None:
    *earlier, boot = (plan.boot for plan in plans)
    if boot.resume and any(other.resume == boot.resume for other in earlier):
        raise Refusal(f"{boot.resume} is resumed twice in this batch.")
    if any(other.name == boot.name for other in earlier):
        raise Refusal(f'The name "{boot.name}" is used twice in this batch.')
    if any(child.name == boot.name for child in parent.visible):
        raise Refusal(f'A live child is already named "{boot.name}". Choose another name.')


def _require_room(parent: Parent, count: int) -> None:
    store = parent.shared.store
    store.flush()
    if store.problem:
        raise Refusal(f"Nothing was started, since its result could not be kept. {store.problem}")
    if parent.over_budget:
        spent = dollars(parent.root.cost)
        raise Refusal(f"The children have cost {spent}, which reaches maxCostUsd. Ask the user.")
    if len(parent.children) + count > MAX_LIVE_CHILDREN:
        raise Refusal(f"A parent can have {MAX_LIVE_CHILDREN:,} children running or queued.")
    if parent.above and not parent.above[1].lifecycle.listening:
        raise Refusal("You are ending, so you cannot start children.")


async def _seat(
    plan: Plan, parent: Parent, undo: AsyncExitStack
) -> tuple[Plan, Seat, Worktree | None]:
    boot, shared, worktree = plan.boot, parent.shared, None
    seat = None if plan.isolated else parent.standbys.take(boot)
    if seat is None:
        if boot.resume:
            parent.standbys.drop(boot.resume)
            await _cleanup_of(shared.seats.get(boot.resume), parent)
        launch_id = new_launch_id()
        if plan.isolated:
            if plan.worktree:
                worktree = await worktrees.restore(plan.worktree, boot.env)
            else:
                worktree = await worktrees.create(boot.cwd, launch_id, boot.env)
            undo.push_async_callback(worktrees.settle, worktree, boot.env)
            if boot.trust == "granted" and not boot.bounds.no_extensions:
                boot = replace(boot, project_extensions=worktrees.missing_extensions(worktree))
            if not plan.worktree and await worktrees.checkout_is_dirty(worktree, boot.env):
                unseen = "It starts from HEAD and does not see your uncommitted changes."
                plan = replace(plan, notes=(*plan.notes, unseen))
        seat = Seat(
            launch_id, boot, worktrees.folder_of(worktree) if worktree else boot.cwd, shared.store
        )
        shared.seats[seat.path] = seat
    undo.push_async_callback(parent.standbys.discard, seat)
    return plan, seat, worktree


async def _cleanup_of(seat: Seat | None, parent: Parent) -> None:
    """The last launch's result has gone, but its processes may still be ending."""
    if seat:
        timings = parent.shared.timings
        longest = timings.close + timings.kill + 2 * timings.abandon
        await parent.shared.until(seat.released.is_set, longest)
