"""The jobs that run git."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pi_subagents.supervisor.data import Diff, LastLook, MergeOutcome, Worktree
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.pi import session_file
from pi_subagents.supervisor.runner import jobs, sessions, sweep
from pi_subagents.supervisor.runner.jobs import FinishedWork, Identity, ProcessTree
from pi_subagents.supervisor.sandbox.paths import SCRATCH
from pi_subagents.supervisor.worktrees import (
    combining,
    commands,
    litter,
    migration,
    removal,
    work,
)
from pi_subagents.supervisor.worktrees.changes import changes
from pi_subagents.supervisor.worktrees.files.git import folder_lock
from pi_subagents.supervisor.worktrees.making import making
from pi_subagents.supervisor.worktrees.making.copy import Options
from pi_subagents.supervisor.worktrees.merging import merge, pull_request, scratch, undoing
from pi_subagents.supervisor.worktrees.merging.catching_up import catch_up
from pi_subagents.supervisor.worktrees.patch import patch
from pi_subagents.supervisor.worktrees.watching import Watcher
from pi_subagents.supervisor.worktrees.worktree import exists

_DIFFS_AT_ONCE = 4


def perform_on_worktree(
    job: jobs.WorktreeJob[Any], is_called_off: Callable[[], bool], adopter: Identity | None
) -> object:
    match job:
        case jobs.LocateCheckout(cwd, env, agent_dir):
            return job.result(making.locate(cwd, env, agent_dir))
        case jobs.PrepareWorktree(tree, env, file, copy_of, skills):
            log = partial(session_file.append_custom, Path(file), "subagent_setup")
            with sessions.lock(Path(file), sessions.HANDOVER_SECONDS):
                for each in filter(None, (tree, copy_of)):
                    migration.upgrade(each, env)
                options = Options(job.trusted, log, skills, copy_of)
                return job.result(making.prepare(tree, env, options))
        case jobs.NoteCheck(tree, env):
            litter.note_check(tree, env, has_ended=job.has_ended)
        case jobs.InspectWorktree(tree, env, file):
            with sessions.lock_if_there(Path(file), sessions.HANDOVER_SECONDS):
                # A job that outlived the last supervisor may have removed it.
                gone = making.abandon(tree, env) if not job.used or not exists(tree) else None
                if gone and (gone.pruned or not job.used):
                    return job.result(gone)
                migration.upgrade(tree, env)
                return job.result(removal.inspect(tree, env, stays=job.stays))
        case jobs.ListChanges(wanted, env):
            with ThreadPoolExecutor(_DIFFS_AT_ONCE) as threads:
                return job.result(list(threads.map(partial(_diff, env=env), wanted)))
        case jobs.MakePatch(children, env):
            for each in children.values():
                migration.upgrade(each, env)
            return job.result(patch(children, env, binary=job.binary))
        case jobs.ReadDestination(tree, env, options):
            return job.result(merge.destination(tree, env, options))
        case jobs.MergeWorktrees():
            return job.result(_merge(job, is_called_off, adopter))
        case jobs.OpenPullRequest(spec, options, title):
            with _scratch(spec, is_called_off, adopter) as made:
                return job.result(pull_request.open_one(made, options, title))
        case jobs.LookLast():
            return job.result(_look_last(job))
        case jobs.CatchUpWorktree(child, others, env, branch):
            with _locked([child, *others], env) as by_name:
                own = by_name.pop(child.name)
                return job.result(catch_up(child.name, own, by_name, env, branch))
        case jobs.ReadLastMerge(checkout, env):
            return job.result(undoing.last(checkout, env))
        case jobs.UndoLastMerge(checkout, env, worktrees):
            migration.upgrade_journal(checkout, worktrees, env)
            return job.result(undoing.undo(checkout, env))
        case jobs.RecoverMerge(tree, env):
            undoing.recover(tree.checkout, env)
            with _turn(tree):
                if os.path.lexists(scratch.beside(tree).path):
                    scratch.clear(tree, env)
        case jobs.DiscardWorktree(child, env):
            _require_closed(child)
            with removal.lock(child.worktree):
                removal.remove(child.worktree, env)
        case jobs.ClearUp(halfway, stores, env):
            for each in halfway:
                with removal.lock(each):
                    if not exists(each):
                        removal.remove(each, env)
            for store in stores:
                removal.remove_store(store)
        case jobs.Notify(command, line, env):
            return job.result(commands.notify(command, line, env))
        case jobs.RunCheck(argv, cwd, env, is_read_only=True):
            with tempfile.TemporaryDirectory(prefix="pi-subagent-") as folder:
                env = env | {SCRATCH: folder, "TMPDIR": folder}
                return job.result(commands.check(argv, cwd, env, Watcher(is_called_off)))
        case jobs.RunCheck(argv, cwd, env):
            return job.result(commands.check(argv, cwd, env, Watcher(is_called_off)))
    return None


def _diff(wanted: jobs.WantedDiff, env: jobs.Env) -> Diff:
    try:
        migration.upgrade(wanted.worktree, env)
        snapshot, files = changes(wanted.worktree, env, wanted.since)
    except Refusal as refusal:
        return Diff(wanted.child, wanted.name, error=str(refusal))
    return Diff(wanted.child, wanted.name, snapshot, tuple(files))


def _merge(
    job: jobs.MergeWorktrees, is_called_off: Callable[[], bool], adopter: Identity | None
) -> MergeOutcome:
    titles = {each.name: each.title for each in job.children}
    with (
        _locked(job.children, job.scratch.env) as children,
        _scratch(job.scratch, is_called_off, adopter) as made,
    ):
        order = merge.Order(
            children, job.options, job.checked_out, titles, job.check, job.merged_before
        )
        return merge.merge(order, made)


@contextmanager
def _scratch(
    spec: jobs.ScratchSpec, is_called_off: Callable[[], bool], adopter: Identity | None
) -> Iterator[scratch.Scratch]:
    tree = ProcessTree(scratch.name_for(spec.sibling.checkout), adopter)
    trees = work.trees_of(spec.sibling, spec.env | {sweep.MARKER: tree.launch})
    end_processes = partial(sweep.sweep, tree, spec.spared, spec.deadlines)
    with _turn(spec.sibling):
        (progress := Path(spec.progress)).mkdir(exist_ok=True)
        watcher = Watcher(is_called_off, progress)
        yield scratch.Scratch(trees, spec.sibling, spec.trusted, watcher, end_processes)


def _turn(worktree: Worktree) -> AbstractContextManager[None]:
    """A dead supervisor's merge may still be on its way out."""
    (turn := Path(worktree.store, "merging")).mkdir(exist_ok=True)
    return folder_lock(str(turn))


def _look_last(job: jobs.LookLast) -> LastLook:
    name, worktree = job.child.name, job.child.worktree
    with _locked([job.child], job.env):
        own = work.of(worktree, trees := work.trees_of(worktree, job.env))
        look = removal.last_look(name, own)
        if job.is_later and not combining.is_still_kept(trees, own):
            return replace(look, left=(*look.left, "Its work is no longer in the checkout."))
        if job.removes and look.may_go and not removal.remove_unless_touched(own):
            return replace(look, is_landed=False)
    return look


@contextmanager
def _locked(children: Sequence[FinishedWork], env: jobs.Env) -> Iterator[dict[str, Worktree]]:
    for child in children:
        _require_closed(child)
        migration.upgrade(child.worktree, env)
    with ExitStack() as stack:
        for child in sorted(children, key=lambda each: each.worktree.path):
            stack.enter_context(removal.lock(child.worktree))
        yield {child.name: child.worktree for child in children}


def _require_closed(child: FinishedWork) -> None:
    """The user may have opened one of its children in a Pi of their own."""
    for file in child.session_files:
        with sessions.lock_if_there(Path(file)):
            pass
