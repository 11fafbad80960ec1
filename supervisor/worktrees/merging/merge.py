"""A merge: it adds each child's work to a plan, has that checked, and lands it.

All is worked out between trees. Nothing of the user's is touched until that has come out clean, and
has passed its check and their hooks.
"""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from pi_subagents.supervisor.data import (
    Destination,
    MergeOptions,
    MergeOutcome,
    MergeReport,
    Worktree,
)
from pi_subagents.supervisor.errors import NotMerged, Refusal, listing
from pi_subagents.supervisor.worktrees import combining, repository, work
from pi_subagents.supervisor.worktrees.files.git import Git
from pi_subagents.supervisor.worktrees.merging import branches, pull_request
from pi_subagents.supervisor.worktrees.merging.scratch import Scratch
from pi_subagents.supervisor.worktrees.merging.to_branch import ToBranch
from pi_subagents.supervisor.worktrees.merging.to_checkout import ToCheckout, require_at_rest

_MOST_EXPLAINED = 10


@dataclasses.dataclass(frozen=True)
class Order:
    children: Mapping[str, Worktree]
    """By name."""
    options: MergeOptions
    checked_out: str
    """The branch that the user believes they are on."""
    titles: Mapping[str, str] = dataclasses.field(default_factory=dict)
    check: Sequence[str] = ()
    """The command that runs `options.check`."""
    merged_before: Collection[str] = ()
    """The merged worktrees that one of these is a copy of."""


def destination(worktree: Worktree, env: Mapping[str, str], options: MergeOptions) -> Destination:
    repository.attached(worktree, env)
    git, branch = Git(worktree.checkout, env), options.branch
    if not branch:
        return Destination(git.branch())
    branches.require_usable(git, branch)
    if options.pull_request:
        pull_request.require_possible(git, branch)
    unpushed = pull_request.unpushed(git, branch) if options.pull_request else ()
    return Destination(git.branch(), bool(git.commit_of(branches.ref(branch))), tuple(unpushed))


def merge(order: Order, scratch: Scratch) -> MergeOutcome:
    try:
        return _merge(order, scratch)
    except NotMerged as stopped:
        message = f"Nothing was merged: {stopped.report.message}"
        return MergeOutcome(replace(stopped.report, message=message))
    except Refusal as refusal:
        raise Refusal(f"Nothing was merged: {refusal}") from refusal


def _merge(order: Order, scratch: Scratch) -> MergeOutcome:
    trees, options = scratch.trees, order.options
    scratch.watcher.begin("Combining the work.")
    scratch.clear_leftover()
    require_at_rest(trees.checkout, order.checked_out)
    works = work.of_all(order.children, trees, options.files)
    works = combining.in_order(trees, works, order.merged_before)
    with trees.with_history() as history:
        plan: ToBranch | ToCheckout
        if options.branch:
            plan = ToBranch(trees, history, options)
        else:
            plan = ToCheckout(trees, history, works.values(), options, order.checked_out)
        skipped = _add_all(plan, works, order, scratch)
        for place in options.files:
            if not any(combining.chosen(trees, each, [place]) for each in works.values()):
                raise Refusal(f"{place} is not among the changed files.")
        plan.require_landable()
        if options.check:
            scratch.check(order.check, plan.works.values(), plan.arrange)
        outcome = plan.land(scratch)
    return replace(outcome, report=_with_the_skipped(outcome.report, skipped))


def _add_all(
    plan: ToBranch | ToCheckout, works: Mapping[str, work.Work], order: Order, scratch: Scratch
) -> dict[str, Refusal]:
    """Returns why each was skipped."""
    skipped: dict[str, Refusal] = {}
    for name, each in works.items():
        scratch.watcher.require_wanted()
        built_on = {*each.began.others.values(), each.began.source and each.began.source.path}
        try:
            if lost := [other for other in skipped if works[other].worktree.path in built_on]:
                raise Refusal(f"{name} builds on {listing(lost)}.")
            combining.require_resolved(scratch.trees, name, each)
            plan.add(name, each, order.titles.get(name) or name)
        except Refusal as refusal:
            if not order.options.skip_conflicts:
                raise
            skipped[name] = refusal
    if not plan.works:
        raise next(iter(skipped.values()))
    return skipped


def _with_the_skipped(report: MergeReport, skipped: Mapping[str, Refusal]) -> MergeReport:
    if not skipped:
        return report
    causes = [str(each).partition("\n")[0] for each in skipped.values()][:_MOST_EXPLAINED]
    words = f"{report.message} Skipped {listing(skipped)}: {' '.join(causes)}"
    return replace(report, message=words, skipped=tuple(skipped))
