"""Comments on lines, and the request that takes them to the children that wrote those lines."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace
from textual.app import ComposeResult
from textual.binding import Binding
from textual.dom import DOMNode
from textual.widgets.selection_list import Selection

from pi_subagents.app.console.preferences import Comment
from pi_subagents.app.console.screens.dialogs import Prompt, app_of, resume, showing_refusal
from pi_subagents.app.console.screens.review.notes import Note
from pi_subagents.app.console.screens.review.reading import Reading
from pi_subagents.app.console.screens.review.sections import notes_of
from pi_subagents.app.console.screens.review.subject import Work
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.errors import listing
from pi_subagents.supervisor.text import counted, one_line
from pi_subagents.widgets.dialog import Dialog
from pi_subagents.widgets.draft import Draft
from pi_subagents.widgets.plain import plain, say
from pi_subagents.widgets.ticks import Ticks

_FINDINGS = "findings"
_LONGEST_QUOTE = 300


def comments_on(node: DOMNode, work: Work) -> tuple[Comment, ...]:
    return app_of(node).preferences.progress(work.path).comments


def unsent(node: DOMNode, work: Work) -> list[Comment]:
    return [each for each in comments_on(node, work) if not each.is_sent]


def keep_comments(node: DOMNode, work: Work, comments: Iterable[Comment]) -> None:
    app = app_of(node)
    progress = replace(app.preferences.progress(work.path), comments=tuple(comments))
    app.keep_progress(work.path, progress)


async def write_comment(node: DOMNode, work: Work, comment: Comment) -> bool:
    """A new one, which has no text yet, or one to reword. For workers."""
    app, key = app_of(node), "reworded" if comment.text else "comment"
    if comment.text:
        app.keep_draft(key, comment.text)
    title = f"Comment on {one_line(Note('', comment).place or work.row.name)}"
    if given := await app.push_screen_wait(Prompt(title, key, one_line(comment.quote))):
        others = (each for each in comments_on(node, work) if each != comment)
        keep_comments(node, work, (*others, replace(comment, text=given[0].strip())))
    if given or comment.text:
        app.keep_draft(key, "")
    return bool(given)


async def ask_for_fixes(
    node: DOMNode, client: Client, reading: Reading, chosen: Work, works: Sequence[Work]
) -> None:
    """Typed words go to `chosen`, and each comment to the child whose line it is on."""
    app, key = app_of(node), f"fix:{chosen.key}"
    findings = notes_of(chosen, (), reading)
    offers = [
        (f"{counted(len(comments), 'comment')} to {work.row.name}", work.key, True)
        for work in works
        if (comments := unsent(node, work))
    ]
    if findings:
        offers.append(
            (f"{counted(len(findings), 'finding')} to {chosen.row.name}", _FINDINGS, False)
        )
    if not (given := await app.push_screen_wait(FixDialog(chosen.row.name, key, offers))):
        return
    (words, ticked), asked = given, []
    for work in works:
        comments = unsent(node, work) if work.key in ticked else []
        parts = [_worded(each) for each in comments]
        if work.key == chosen.key:
            parts += [*(map(_quoted, findings) if _FINDINGS in ticked else ()), words]
        if (task := "\n\n".join(parts).strip()) and await _send(node, client, work, task):
            asked.append(work.row.name)
            progress = app.preferences.progress(work.path)
            app.keep_progress(work.path, progress.having_seen(reading.snapshot(work)))
            if comments:
                keep_comments(node, work, (replace(each, is_sent=True) for each in comments))
            if work.key == chosen.key:
                app.keep_draft(key, "")
    if asked:
        say(node, f"Asked {listing(asked, 5)} for a fix.")


async def _send(node: DOMNode, client: Client, work: Work, task: str) -> bool:
    with showing_refusal(node):
        if not (row := await client.find(work.row.id)).live:  # It may have ended meanwhile.
            return await resume(node, client, row, task, private=False)
        await client.send(row.id, task, may_answer=False)
        return True
    return False


def _worded(comment: Comment) -> str:
    quote = comment.quote[:_LONGEST_QUOTE].rstrip()
    place = Note("", comment).place
    lines = (place and f"On {place}", quote and f"> {quote}", comment.text)
    return "\n".join(filter(None, lines))


def _quoted(note: Note) -> str:
    return f"{note.author} found{f', on {note.place}' if note.place else ''}:\n{note.about.text}"


class FixDialog(Dialog[tuple[str, list[str]]]):
    """Gives the words, and what is to go along."""

    AUTO_FOCUS = "Draft"
    BINDINGS = [Binding("enter", "send", "Send", priority=True)]

    def __init__(self, name: str, key: str, offers: Sequence[tuple[str, str, bool]]) -> None:
        super().__init__(f"Ask {name} for a fix")
        self._key = key
        self._offers = Ticks(
            *(Selection(plain(words), value, on) for words, value, on in offers), compact=True
        )
        self._offers.display = bool(offers)

    def contents(self) -> ComposeResult:
        hint = (
            "Anything more? Tab goes to the list."
            if self._offers.display
            else "What should change?"
        )
        yield Draft(app_of(self).preferences.draft(self._key), hint)
        yield self._offers

    def on_text_area_changed(self, event: Draft.Changed) -> None:
        app_of(self).keep_draft(self._key, event.text_area.text)

    def action_send(self) -> None:
        if (words := self.query_one(Draft).text).strip() or self._offers.selected:
            self.dismiss((words, self._offers.selected))
