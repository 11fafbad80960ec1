"""The lines of a child's row, and of a batch's heading."""

import time

from rich.style import Style
from textual.strip import Strip

from pi_subagents.supervisor import text
from pi_subagents.supervisor.data import Row, State
from pi_subagents.supervisor.tally import Tally
from pi_subagents.widgets.palette import BOLD, Palette, Span, spread

QUIET_SECONDS = 5
_BAR_CELLS = 10
_MARKS = {
    State.QUEUED: "○",
    State.PREPARING: "◔",
    State.STARTING: "◌",
    State.RUNNING: "●",
    State.RETRYING: "↻",
    State.COMPACTING: "≡",
    State.WAITING: "◐",
    State.PARKED: "‖",
    State.ASKING: "?",
    State.STOPPING: "■",
    State.COMPLETED: "✓",
    State.FAILED: "✗",
    State.CANCELLED: "□",
    State.TIMED_OUT: "!",
    State.IDLE: "–",
}


def _ink(row: Row, palette: Palette) -> Style:
    if row.asks:
        return palette.attention + BOLD
    if row.state in (State.FAILED, State.TIMED_OUT, State.RETRYING):
        return palette.bad
    return {State.RUNNING: palette.primary, State.COMPLETED: palette.good}.get(
        row.state, palette.muted
    )


def of_child(
    row: Row, depth: int, height: int, width: int, palette: Palette, *, chosen: bool
) -> list[Strip]:
    now, ink, muted = time.time(), _ink(row, palette), palette.muted
    edge: Span = ("▌" if chosen else " ", palette.primary)
    indent: Span = ("  " * (depth + 1), None)
    name, _, model = text.one_line(row.label).partition(" ")
    label: list[Span] = [
        edge,
        ("  " * (depth - 1) + "└ " if depth else "", muted),
        (f"{'?' if row.asks else _MARKS[row.state]} ", ink),
        (name, palette.attention + BOLD if row.asks else BOLD if row.live else None),
        (f" {model}", muted),
    ]
    state: Span = (f"{row.state}", ink)
    elapsed, cost = row.total_time(now), text.dollars(row.total_cost)
    words = ("side chat: " if row.private and row.live else "") + row.title
    title: Span = (
        text.one_line(words, max(16, width // 4) if row.activity and height < 3 else 200),
        None if row.live else muted,
    )
    doing: Span = (row.activity, ink if row.asks else muted)
    remark = [_remark(row, now, palette), (" ", None)]
    dot: Span = (" · " if row.activity else "", muted)
    about: Span = (f"{text.one_line(row.agent, 16)} {text.moment(row.started_at, now)} ", muted)
    if height == 1:
        last: Span = (f" {elapsed:>6} {cost:>6} " if width >= 70 else " ", muted)
        return [
            spread(
                [*label[:-1], (" ", None), doing if row.activity else title],
                [remark[0] if remark[0][0] else state, last],
                width,
            )
        ]
    if height == 2:
        figures: Span = (f" {elapsed:>6} {row.context:>10} {cost:>6} ", muted)
        return [
            spread(label, [state, figures], width),
            spread(
                [edge, indent, title, dot, doing], [*(remark if remark[0][0] else ()), about], width
            ),
        ]
    figures = (f"{elapsed} {row.context} {cost} ", muted)
    return [
        spread(label, [about], width),
        spread([edge, indent, title], [figures], width),
        spread([edge, indent, state, dot, doing], remark, width),
    ]


def of_batch(
    batch: Tally,
    depth: int,
    height: int,
    width: int,
    palette: Palette,
    *,
    folded: bool,
    chosen: bool,
) -> list[Strip]:
    edge: Span = (("▌" if chosen else " ") + "  " * depth, palette.primary)
    filled = _BAR_CELLS * batch.ended // batch.total
    ink = palette.bad if batch.has_failures else palette.muted
    name: Span = (f"{'▸' if folded else '▾'} {text.one_line(batch.name)}", BOLD)
    bar: list[Span] = [
        ("━" * filled, palette.primary),
        ("─" * (_BAR_CELLS - filled), palette.muted),
    ]
    figures: Span = (f" {batch.ended:,}/{batch.total:,} {batch.cost:>6} ", palette.muted)
    if height == 1:
        return [spread([edge, name, (f"  {batch.counts}", ink)], [figures], width)]
    lines = [
        spread([edge, name], [*bar, figures], width),
        spread([edge, (f"  {batch.counts}", ink)], [], width),
    ]
    return lines + [spread([edge], [], width)] * (height - len(lines))


def fate_of(row: Row) -> str:
    """What became of the worktree that this row stands for, if that is settled."""
    tree = row.worktree
    if not tree or tree.writer.session_file != row.session_file or tree.in_use:
        return ""
    if not tree.merged and not tree.pruned:
        return ""
    if not tree.merged and tree.discarded_at:
        return "merged in part, rest discarded" if tree.merged_at else "discarded"
    if tree.pull_request:
        number = tree.pull_request.rstrip("/").rpartition("/")[2]
        return f"pull request #{number}" if number.isdigit() else "in a pull request"
    if tree.merged_into:
        return f"merged into {tree.merged_into}"
    return "merged" if tree.merged and (tree.merged_at or not tree.pruned) else ""


def review_of(row: Row) -> str:
    if (review := row.review) is None:
        return ""
    if review.approved:
        return "approved"
    if row.live:
        return f"review {review.rounds}: {text.counted(len(review.findings), 'finding')}"
    return "not approved"


def _remark(row: Row, now: float, palette: Palette) -> Span:
    if row.loop:
        return text.one_line(f"! {row.loop}", 44), palette.bad
    if row.overlap:
        return text.one_line(f"! {row.overlap}", 44), palette.bad
    if not row.live and not row.processes and (fate := fate_of(row)):
        return text.one_line(fate, 32), palette.muted
    if row.worktree and row.worktree.named_checkout and not row.worktree.merged:
        return "! a command named the checkout", palette.bad
    if row.processes:
        return text.one_line(f"runs {', '.join(row.processes)}", 44), palette.primary
    if row.review and not row.review.approved and row.check not in ("failed", "running"):
        return review_of(row), palette.primary if row.live else palette.bad
    if row.check == "failed" or (row.check and row.live):
        return f"check {row.check}", palette.bad if row.check == "failed" else palette.primary
    if row.queued_messages:
        fate = "queued" if row.live else "unread"
        return f"{text.counted(len(row.queued_messages), 'message')} {fate}", palette.primary
    if row.decisions:
        return f"parent decided {len(row.decisions)}×", palette.attention
    if (worktree := row.shown_worktree) and not row.live and not worktree.in_use:
        if worktree.merged_at:
            return "merged in part, to review", palette.primary
        if not worktree.ready:
            return "worktree not ready", palette.primary
        if passed := review_of(row) or (row.check and "check passed"):
            return f"{passed}, to review", palette.primary
        return "worktree to review", palette.primary
    if row.unseen and not row.has_failed:
        return "unread", palette.primary
    if passed := review_of(row) or (row.check and "check passed"):
        return passed, palette.good
    if row.worktree and row.worktree.pruned and row.worktree.writer.id == row.id:
        return "left no changes", palette.muted
    quiet = now - row.last_event_at
    shows = (
        row.live
        and row.state not in (State.QUEUED, State.PREPARING, State.PARKED)
        and quiet >= QUIET_SECONDS
    )
    if row.kept and row.live and not shows:
        return "outlives Pi", palette.muted
    if row.cached is not None and not shows:
        return f"fork, {row.cached:.0%} cached", palette.muted
    return f"quiet {text.duration(quiet)}" if shows else "", palette.muted
