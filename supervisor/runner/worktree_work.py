"""The jobs that run git. Each that changes a worktree holds its child's session lock meanwhile."""

from pathlib import Path

from pi_subagents.supervisor.runner import jobs, sessions
from pi_subagents.supervisor.worktrees import making, worktree
from pi_subagents.supervisor.worktrees.changes import changes
from pi_subagents.supervisor.worktrees.merge import merge


def perform_on_worktree(job: jobs.WorktreeJob) -> object:
    match job:
        case jobs.LocateCheckout(cwd, env):
            return job.result(making.locate(cwd, env))
        case jobs.ReopenWorktree(tree, env):
            return job.result(making.reopened(tree, env))
        case jobs.PrepareWorktree(tree, env, session_file):
            with sessions.lock(Path(session_file), sessions.HANDOVER_SECONDS):
                making.prepare(tree, env)
            return None
        case jobs.InspectWorktree(tree, env, session_file):
            with sessions.lock_if_there(Path(session_file), sessions.HANDOVER_SECONDS):
                abandoned = None if job.used else making.abandon(tree, env)
                return job.result(abandoned or worktree.inspect(tree, env))
        case jobs.ListChanges(tree, env):
            return job.result(changes(tree, env))
        case jobs.MergeWorktree(tree, env, session_file):
            with sessions.lock_if_there(Path(session_file)):
                return job.result(merge(tree, env))
        case jobs.DiscardWorktree(tree, env, session_file):
            with sessions.lock_if_there(Path(session_file)):
                worktree.remove(tree, env, force=True)
            return None
