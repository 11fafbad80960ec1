"""The jobs that run git. Each that changes a worktree holds its child's session lock meanwhile."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from pi_subagents.supervisor.data import Worktree
from pi_subagents.supervisor.pi import session_file
from pi_subagents.supervisor.runner import jobs, sessions
from pi_subagents.supervisor.worktrees import commands, making, merge, work, worktree
from pi_subagents.supervisor.worktrees.catching_up import catch_up
from pi_subagents.supervisor.worktrees.changes import changes
from pi_subagents.supervisor.worktrees.scratch import Scratch


def perform_on_worktree(job: jobs.WorktreeJob, is_called_off: Callable[[], bool]) -> object:
    match job:
        case jobs.LocateCheckout(cwd, env, agent_dir):
            return job.result(making.locate(cwd, env, agent_dir))
        case jobs.ReopenWorktree(tree, env):
            return job.result(making.reopened(tree, env))
        case jobs.PrepareWorktree(tree, env, file):
            log = partial(session_file.append_custom, Path(file), "subagent_setup")
            with sessions.lock(Path(file), sessions.HANDOVER_SECONDS):
                return job.result(
                    making.prepare(
                        tree, env, making.SetUp(trusted=job.trusted, log=log, upon=job.upon)
                    )
                )
        case jobs.InspectWorktree(tree, env, file):
            with sessions.lock_if_there(Path(file), sessions.HANDOVER_SECONDS):
                abandoned = None if job.used else making.abandon(tree, env)
                return job.result(abandoned or work.inspect(tree, env, stays=job.stays))
        case jobs.ListChanges(tree, env):
            return job.result(changes(tree, env))
        case jobs.MergeWorktrees(children, env, options):
            scratch = Scratch(
                job.check, job.agent_dir, trusted=job.trusted, is_called_off=is_called_off
            )
            with _locked(children) as by_name:
                report = merge.merge(by_name, env, options, scratch)
            return job.result(report)
        case jobs.CatchUp(child, others, env):
            with _locked([child]), _locked(others) as by_name:
                return job.result(catch_up(child.name, child.worktree, by_name, env))
        case jobs.UndoMerge(checkout, env):
            return job.result(merge.undo(checkout, env))
        case jobs.RecoverMerge(checkout, env):
            merge.recover(checkout, env)
        case jobs.DiscardWorktree(tree, env, file):
            with sessions.lock_if_there(Path(file)):
                worktree.remove(tree, env)
        case jobs.Notify(command, line, env):
            return job.result(commands.notify(command, line, env))
        case jobs.RunCheck(argv, cwd, env):
            return job.result(commands.check(argv, cwd, env, is_called_off))
    return None


@contextmanager
def _locked(children: Iterable[jobs.FinishedWork]) -> Iterator[dict[str, Worktree]]:
    with ExitStack() as stack:
        for child in children:
            stack.enter_context(sessions.lock_if_there(Path(child.session_file)))
        yield {child.name: child.worktree for child in children}
