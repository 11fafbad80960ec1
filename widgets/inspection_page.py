"""An inspection as lines of a given width, for the console and the command line alike."""

import heapq
import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from rich.cells import cell_len

from pi_subagents.supervisor.data import Inspection, Member, Phase, State, Told, ToolCall, Turn
from pi_subagents.supervisor.text import counted, dollars, one_line, tokens
from pi_subagents.widgets import charts
from pi_subagents.widgets.charts import Ink, Piece, fitted
from pi_subagents.widgets.figures import cost_of, lapse, partly, percent

_PHASES: dict[Phase, str] = {
    "steps": "waiting for steps",
    "queue": "in the queue",
    "preparing": "preparing",
    "starting": "starting",
    "model": "in the model",
    "tools": "in tools",
    "compaction": "compacting",
    "provider": "provider's errors",
    "answer": "awaiting an answer",
    "children": "awaiting children",
    "background": "awaiting other work",
    "check": "being checked",
    "review": "being reviewed",
    "finishing": "finishing",
    "unexplained": "unexplained",
}
_BEFORE_ITS_TURN = ("steps", "queue")
_OTHER_COSTS = {
    "unexplained": "unexplained",
    "reviewers": "reviewers",
    "children": "own children",
    "pruned": "pruned children",
}
_LABEL_CELLS = 19
_MOST_BAR_CELLS = 30
_WIDE = 72
"""Below this width, a turn's tokens show only when it is unfolded."""
_HEADING_EVERY = 40
_LONG_BATCH = 12
_EXTREMES = 3


class Line(NamedTuple):
    pieces: Sequence[Piece] = ()
    detail: str = ""
    """What it unfolds to."""
    member: str = ""
    """The id of the child that it leads to."""

    @property
    def text(self) -> str:
        return "".join(text for text, _ in self.pieces)


_Lines = Iterator[Line | Callable[[], Line]]


class Page:
    """A turn's or a member's line is made when it is wanted, since there may be thousands."""

    def __init__(self, inspection: Inspection, width: int) -> None:
        self.inspection, self.width = inspection, max(width, 30)
        self._axis = charts.Axis(span for each in inspection.members for span in each.spans)
        parts = [self._time, self._cost, self._extremes, self._timeline, self._told, self._turns]
        if inspection.is_batch and len(self._top) <= _LONG_BATCH:
            parts = [self._timeline, self._time, self._cost]
        self._lines = list(self._notes())
        for lines in filter(None, (list(part()) for part in parts)):
            self._lines += [Line(), *lines] if self._lines else lines

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, index: int) -> Line:
        line = self._lines[index]
        return line if isinstance(line, Line) else line()

    @property
    def title(self) -> str:
        first, *_ = top = self._top
        if not self.inspection.is_batch:
            return one_line(f"{first.name} · {first.state} · {first.agent} · {first.model}")
        done = sum(each.state is State.COMPLETED for each in top)
        return one_line(f"{self.inspection.name} · {done:,} of {len(top):,} completed")

    @property
    def _top(self) -> list[Member]:
        return [each for each in self.inspection.members if not each.depth]

    def _prose(self, words: str) -> Iterator[Line]:
        return (Line([(each, "muted")]) for each in textwrap.wrap(words, self.width))

    def _notes(self) -> _Lines:
        for note in self.inspection.notes:
            yield from self._prose(note)

    def _share(self, label: str, figures: str, share: float) -> Line:
        text = f"{label:<{_LABEL_CELLS}}{figures} "
        bar = charts.bar(share, min(_MOST_BAR_CELLS, self.width - len(text)))
        return Line([(text, ""), (bar, "primary")])

    def _time(self) -> _Lines:
        seconds, top, is_batch = self.inspection.seconds, self._top, self.inspection.is_batch
        # Summed over a long queue, the waits would dwarf all the work.
        apart = _BEFORE_ITS_TURN if is_batch else ()
        whole = sum(spent for phase, spent in seconds.items() if phase not in apart)
        if is_batch:
            yield _heading("Time", lapse(self._axis.seconds), f"{lapse(whole)} of work in all")
        else:
            launches = f"in {top[0].launches} launches" if top[0].launches > 1 else ""
            yield _heading("Time", lapse(whole), launches)
        for phase, label in _PHASES.items():
            if (spent := seconds.get(phase, 0)) < 0.05:
                continue
            if phase in apart:
                yield Line([(f"{label:<{_LABEL_CELLS}}{lapse(spent):>9}", "muted")])
            else:
                share = spent / whole
                yield self._share(label, f"{lapse(spent):>9}{percent(share):>7}", share)
        if not is_batch and abs(whole - top[0].row_seconds) >= 1:
            yield from self._prose(
                f"Its row shows {lapse(top[0].row_seconds)}, since that leaves out the time"
                " before a start and an earlier launch's pauses."
            )

    def _cost(self) -> _Lines:
        used, total, costs = self.inspection.used, self.inspection.total, self.inspection.costs
        served = "" if used.cached is None else f"{percent(used.cached)} of input from the cache"
        yield _heading("Cost", cost_of(total.cost, total.without_price), served)
        counts = {
            "input": ("new input", used.input_tokens),
            "cacheRead": ("cached input", used.cache_read_tokens),
            "cacheWrite": ("written to cache", used.cache_write_tokens),
            "output": ("output", used.output_tokens),
        }
        is_split = any(costs[name] for name in counts) or used.cost == 0
        for name, (label, count) in counts.items():
            shown = partly(tokens(count), 0 if name == "output" else used.without_input)
            cost = dollars(costs[name] if is_split else None)
            yield self._share(label, f"{cost:>9}{shown:>7}", costs[name] / (total.cost or 1))
        for name, label in _OTHER_COSTS.items():
            if name in costs:
                figures = f"{dollars(costs[name]):>9}{'':>7}"
                yield self._share(label, figures, costs[name] / (total.cost or 1))
        if costs.keys() & {"reviewers", "children", "pruned"} and not self.inspection.is_batch:
            yield from self._prose(f"Its row shows its own {dollars(used.cost)}.")
        if total.without_price:
            yield from self._prose("? stands for the cost on a model that has no price.")

    def _extremes(self) -> _Lines:
        if len(top := self._top) <= _LONG_BATCH:
            return
        yield _heading("Slowest")
        for each in heapq.nlargest(_EXTREMES, top, key=_seconds_at_work):
            yield _named(each, f"{lapse(_seconds_at_work(each)):>9}")
        if self.inspection.used.cost:
            yield _heading("Dearest")
            for each in heapq.nlargest(_EXTREMES, top, key=lambda each: each.used.cost or 0):
                yield _named(each, f"{dollars(each.used.cost):>9}")

    def _timeline(self) -> _Lines:
        members, axis = self.inspection.members, self._axis
        if not axis.seconds:
            return
        left_out = f"without {lapse(axis.idle)} when none was live" if axis.idle >= 1 else ""
        yield _heading("Timeline", "", left_out)
        yield from map(Line, charts.legend(members, self.width))
        longest = max(cell_len(each.name) + each.depth for each in members)
        names = min(max(longest, 7), self.width // 4) + 2
        cells = self.width - names - len(self._figures("", "", "")) - 1
        scale = f"{'':<{names}} 0{lapse(axis.seconds):>{cells - 1}}"
        heading = Line([(scale + self._figures("TIME", "COST", "CACHE"), "muted")])
        for index, member in enumerate(members):
            if index % _HEADING_EVERY == 0:
                yield heading
            if index == 0 and len(self._top) > _LONG_BATCH:
                counts = axis.at_once(self._top, cells)
                yield Line(
                    [
                        (fitted("  at once", names + 1), "muted"),
                        (charts.sparkline(counts, cells), "primary"),
                        (f"  up to {max(counts):.0f}", "muted"),
                    ]
                )
            yield partial(self._member, member, names, cells)

    def _figures(self, time: str, cost: str, cached: str) -> str:
        return (f"{time:>7}" if self.width >= _WIDE else "") + f"{cost:>8}{cached:>6}"

    def _member(self, member: Member, names: int, cells: int) -> Line:
        used, (mark, ink) = member.used, charts.mark_of(member.state)
        name = fitted(" " * member.depth + one_line(member.name), names - 2, keeps_end=True)
        figures = self._figures(
            lapse(_seconds_at_work(member)),
            cost_of(used.cost, used.without_price),
            percent(used.cached) if used.cached is not None or used.without_input else "",
        )
        lane = self._axis.lane(member.spans, cells)
        return Line([(mark, ink), (f" {name} ", ""), *lane, (figures, "")], member=member.id)

    def _told(self) -> _Lines:
        if (told := self.inspection.told) is None:
            return
        yield _heading("What it was told", "", "in characters")
        for label, detail, gist in _parts_of(told):
            text = f"{label:<{_LABEL_CELLS}}{tokens(len(detail)) if detail else '?':>9}  "
            gist = fitted(one_line(gist), self.width - len(text)).rstrip()
            yield Line([(text, ""), (gist, "muted")], detail)

    def _turns(self) -> _Lines:
        turns, rest = self.inspection.turns, self.inspection.cost_in_no_turn
        if sizes := [each.context_tokens for each in turns if each.context_tokens]:
            window = self.inspection.members[0].context_window
            yield _heading("Context", "", f"up to {tokens(max(sizes))} of {tokens(window)} tokens")
            widened = [each for each in sizes for _ in range(3)]
            yield Line([(charts.sparkline(widened, self.width), "primary")])
            yield Line()
        calls = [(n, call) for n, turn in enumerate(turns, 1) for call in turn.calls]
        if largest := [each for each in calls if each[1].is_largest]:
            yield _heading("Largest results", "", "in characters")
            for number, call in sorted(largest, key=lambda each: -(each[1].characters or 0)):
                text = f"{f'turn {number}':<10}{tokens(call.characters):>7} "
                words = fitted(_words(call), self.width - len(text) - 2).rstrip()
                yield Line([(text, ""), ("◆ ", "primary"), (words, "")])
            yield Line()
        if turns or rest:
            yield _heading("Turns", f"{len(turns):,}")
        if abs(rest) >= 0.0005:
            more = (
                "Its row has {} that is in no turn."
                if rest > 0
                else "They hold {} more than its row."
            )
            yield from self._prose(more.format(dollars(abs(rest))))
        names = ("#", "MODEL", "TOOLS", "NEW", "CACHED", "WRITTEN", "OUT", "COST", "CONTEXT")
        for index, turn in enumerate(turns):
            if is_resumed := index > 0 and turn.launch != turns[index - 1].launch:
                yield Line([("resumed", "muted")])
            if index % _HEADING_EVERY == 0 and not is_resumed:
                yield Line([(self._columns(names), "muted")])
            yield partial(self._turn, index + 1, turn)

    def _columns(self, cells: Sequence[str]) -> str:
        digits, is_wide = len(str(len(self.inspection.turns))), self.width >= _WIDE
        widths = (digits, 6, 6, *((5, 6, 7, 5) if is_wide else (0, 0, 0, 0)), 6, 7)
        return " ".join(cell.rjust(n) for cell, n in zip(cells, widths, strict=True) if n)

    def _turn(self, number: int, turn: Turn) -> Line:
        counts = (turn.input_tokens, turn.cache_read_tokens, turn.cache_write_tokens)
        figures = self._columns(
            (
                str(number),
                lapse(turn.model_seconds),
                lapse(turn.tool_seconds) if turn.calls else "",
                *map(tokens, (*counts, turn.output_tokens)),
                dollars(turn.cost),
                tokens(turn.context_tokens) if turn.context_tokens else "",
            )
        )
        mark = " ◆ " if any(each.is_largest for each in turn.calls) else "   "
        gist = fitted(_gist(turn), self.width - len(figures) - len(mark)).rstrip()
        ink: Ink = "bad" if turn.error else "muted"
        return Line([(figures, ""), (mark, "primary"), (gist, ink)], _detail(turn))


def _heading(name: str, figure: str = "", remark: str = "") -> Line:
    return Line(
        [(f"{name} {figure}".rstrip(), "bold"), (f" · {remark}" if remark else "", "muted")]
    )


def _named(member: Member, figure: str) -> Line:
    name = fitted(one_line(member.name), _LABEL_CELLS, keeps_end=True)
    return Line([(name + figure, "")], member=member.id)


def _seconds_at_work(member: Member) -> float:
    """The last in a queue would otherwise always be the slowest."""
    return sum(spent for phase, spent in member.seconds.items() if phase not in _BEFORE_ITS_TURN)


def _parts_of(told: Told) -> Iterator[tuple[str, str, str]]:
    """Each one's label, text and gist. The gist names the largest parts first."""
    for label, parts in (("system prompt", told.system_prompt), ("tools", told.tools)):
        largest = sorted(parts, key=lambda name: -len(parts[name]))
        gist = ", ".join(f"{name} {tokens(len(parts[name]))}" for name in largest)
        yield label, "\n\n".join(parts.values()), gist or "not in its transcript"
    for number, task in enumerate(told.tasks, 1):
        yield "task" if number == 1 else f"task {number}", task, task


def _words(call: ToolCall) -> str:
    images = f"({counted(call.images, 'image')})" if call.images else ""
    return one_line(f"{call.tool} {images} {call.argument}")


def _gist(turn: Turn) -> str:
    if turn.error or not turn.calls:
        return one_line(turn.error or ("answered" if turn.kind == "reply" else turn.kind))
    first = max(turn.calls, key=lambda each: (each.is_largest, each.seconds or 0))
    return (f"{len(turn.calls)} calls: " if turn.calls[1:] else "") + _words(first)


def _detail(turn: Turn) -> str:
    used = (
        f"{turn.input_tokens:,} new, {turn.cache_read_tokens:,} cached,"
        f" {turn.cache_write_tokens:,} written, {turn.output_tokens:,} out"
    )
    lines = [" · ".join(filter(None, (turn.model, used, turn.error)))]
    for call in turn.calls:
        result = "no result" if call.characters is None else counted(call.characters, "character")
        facts = (lapse(call.seconds), result, "failed" if call.failed else "")
        lines.append(f"{'◆ ' * call.is_largest}{_words(call)} · {' · '.join(filter(None, facts))}")
    return "\n".join(lines)
