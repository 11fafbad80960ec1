"""How a result and a batch's tally read to a model: what it can act on, and each thing once.

A child goes by its name, since its id changes with each resume.
"""

import json
from collections.abc import Sequence

from pi_subagents.supervisor import tally, text
from pi_subagents.supervisor.data import Result, ReviewResult, Row, State, Worktree
from pi_subagents.supervisor.errors import listing
from pi_subagents.supervisor.text import counted
from pi_subagents.supervisor.worktrees import worktree as worktrees
from pi_subagents.supervisor.worktrees.worktree import command

_NAMED = 10
_NAMED_FINDINGS = 50


def headline(result: Result) -> str:
    return f"Subagent {result.name}: {result.status} ({figures(result)})."


def figures(result: Result) -> str:
    cost, total = text.dollars(result.cost), text.dollars(result.total_cost)
    in_all = "" if result.total_cost is None or total == cost else f"{total} with its earlier runs"
    if result.review_cost:
        in_all = f"{text.dollars(result.review_cost)} for its reviews, {total} in all"
    return ", ".join(
        filter(None, (text.duration(result.elapsed / 1000), result.model, cost, in_all))
    )


def is_refuted(result: Result) -> bool:
    """Its check ran and failed, so what it says of its own work would only mislead."""
    has_run = result.check is not None and result.check.exit_code is not None
    return result.error == "check-failed" and has_run


def worded(result: Result, handle: str = "") -> str:
    """`handle` names its worktree in commands. Without one, they are left to a tally."""
    opening = " ".join(filter(None, (headline(result), cause(result))))
    footer = (_check(result), *result.notes, work(result, handle))
    paragraphs = (opening, verdict(result.review), _said(result), "\n".join(filter(None, footer)))
    return "\n\n".join(filter(None, paragraphs))


def cause(result: Result) -> str:
    """That of a failed review goes on with some findings, which `verdict` gives more fully."""
    message = (result.error_message or "").rstrip()
    if result.error == "review-failed" and result.review and result.review.findings:
        return message.partition("\n")[0].rstrip(":.") + "."
    return message


def verdict(review: ReviewResult | None) -> str:
    if review is None or not (review.approved or review.findings):
        return ""  # Its error says why there is no approval.
    rounds = counted(review.rounds, "round")
    lines = ["These findings of its reviewer are open:"]
    if review.approved:
        lines = [
            f"Its reviewer approved after {rounds}{', and noted:' if review.findings else '.'}"
        ]
    for each in review.findings[:_NAMED_FINDINGS]:
        place = f"{each.file}:{each.line}" if each.file and each.line else each.file
        lines.append(f"- {text.one_line(f'{place}: {each.text}' if place else each.text, 2000)}")
    if more := review.findings[_NAMED_FINDINGS:]:
        lines.append(f"- and {len(more):,} more")
    return "\n".join(lines)


def work(result: Result, handle: str) -> str:
    """What its worktree holds, and what can be done with that."""
    if (tree := result.worktree) is None:
        return ""
    is_own = tree.writer.name in ("", result.name)
    whose = "Its worktree" if is_own else f"The worktree of {tree.writer.name}"
    place = f" ({tree.path})" if not tree.pruned and (handle or tree.ignored) else ""
    words = [f"{whose}{place}: {worktrees.contents(tree)}.", worktrees.fate(tree)]
    is_open = handle and not (tree.pruned or tree.merged or tree.in_use)
    if is_open and result.batch:
        words.append(f"It belongs to the batch {result.batch}.")
    lines = [" ".join(filter(None, (*words, *worktrees.cautions(tree, result.name))))]
    if is_open and result.status is not State.COMPLETED:
        again = ", and be reviewed again" if result.review else ""
        lines.append(f'To have it go on{again}: send a message to id "{result.name}".')
    if is_open:
        lines.append(worktrees.commands(handle, merges=tree.ready and worktrees.has_files(tree)))
    return "\n".join(lines)


def standing(ended: Sequence[Row], name: str, handle: str) -> str:
    """How a batch has ended. Failures come first. `handle` names it in commands."""
    ended = [row for row in ended if not row.reviews]
    total, failed = tally.of(ended, name), [row for row in ended if row.state in tally.BAD]
    failed.sort(key=lambda row: tally.BAD.index(row.state))
    lines = [f"Batch {name}: {total.counts} ({total.cost})."]
    lines += [f"- {row.name}: {row.state}. {row.latest}" for row in failed[:_NAMED]]
    if failed[_NAMED:]:
        lines.append(f"- and {listing((row.name for row in failed[_NAMED:]), 20)}")
    if failed:
        lines.append(f'To rerun only what did not complete, use send, id "{name}".')
    trees = {row.worktree.path: row.worktree for row in ended if row.worktree}
    return "\n".join([*lines, *_batchs_work(list(trees.values()), handle, by_id=handle != name)])


def _said(result: Result) -> str:
    if is_refuted(result):
        return ""
    report = result.report
    if report and result.status is not State.COMPLETED:
        report = f"Its last text:\n{report}"
    data = json.dumps(result.data, ensure_ascii=False)
    if result.data is not None and data != result.report:
        report = f"{report}\n\nIts data: {data}".strip()
    return report


def _check(result: Result) -> str:
    if (check := result.check) is None:
        return ""
    if is_refuted(result):
        more = " What the child said is left out; status with its name gives that."
        return f"The check's exit code was {check.exit_code}.{more if result.report else ''}"
    if check.passed:
        return "Its check passed."
    return "Its check has not passed." if check.attempts and result.error != "check-failed" else ""


def _batchs_work(trees: Sequence[Worktree], handle: str, *, by_id: bool) -> list[str]:
    """The batch's name would merge every ready one, so it is not offered while there are rivals."""

    def names(chosen: Sequence[Worktree]) -> str:
        return listing((each.writer.name for each in chosen), _NAMED)

    def handle_of(tree: Worktree) -> str:
        return tree.writer.id if by_id else tree.writer.name

    kept = [each for each in trees if not each.pruned and not each.merged]
    rivals = [each for each in kept if each.ready and each.has_rivals]
    ready = [each for each in kept if each.ready and not each.has_rivals]
    lines = []
    if merged := [each for each in trees if each.merged]:
        lines.append(f"Merged: {names(merged)}.")
    if ready:
        lines.append(f"Not merged: {names(ready)}.")
    if others := [each for each in kept if not each.ready]:
        lines.append(f"Not ready, so a merge leaves out all that is in them: {names(others)}.")
    if rivals:
        lines.append("These are rivals, so merge only the one that is chosen:")
        for each in map(handle_of, rivals[:_NAMED]):
            lines.append(f"- {command('changes', each)}, {command('merge', each)}")
        if rivals[_NAMED:]:
            lines.append(f"- and likewise {names(rivals[_NAMED:])}")
        if ready:
            lines.append(f"To merge what has no rival: {command('merge', *map(handle_of, ready))}")
        lines.append("The merge then gives the command that deletes the others.")
    elif kept:
        lines.append(worktrees.commands(handle, merges=bool(ready)))
    return lines
