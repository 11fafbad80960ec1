"""Searches the transcripts of all children, past and present."""

import time

from textual import work
from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Input, OptionList, Static

from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.text import dollars, moment
from pi_subagents.supervisor.transcripts.search import search
from pi_subagents.widgets.dialog import Dialog
from pi_subagents.widgets.plain import MUTED, plain
from pi_subagents.widgets.roster_list import Choices

MOST_RESULTS = 200


class SearchDialog(Dialog[tuple[str, str]]):
    """Gives the chosen child's id, and what was sought."""

    def __init__(self, client: Client, *, everywhere: bool, total: int) -> None:
        super().__init__("Search all children")
        self._client, self._everywhere, self._total = client, everywhere, total
        self._found: list[tuple[str, str]] = []
        self._list, self._status = Choices(), Static()

    def contents(self) -> ComposeResult:
        yield Input(placeholder="Text to find, then Enter", compact=True)
        yield self._list
        yield self._status

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.value.strip():
            self._search(event.value)

    @work(exclusive=True)
    async def _search(self, needle: str) -> None:
        self._found.clear()
        self._list.clear_options()
        self._status.update(plain("Searching…", MUTED))
        async for hit in search(self._client.every_row(everywhere=self._everywhere), needle):
            self._found.append((hit.id, needle))
            about = f"{hit.agent} {moment(hit.started_at, time.time())} {dollars(hit.cost)}  "
            self._list.add_option(
                Content.assemble(
                    plain(f"{hit.name}  ", "bold"), plain(about, MUTED), plain(hit.match)
                )
            )
            if len(self._found) == 1:
                self._list.highlighted = 0
                self._list.focus()
            if len(self._found) == MOST_RESULTS:
                break
        first = "The first " if len(self._found) == MOST_RESULTS else ""
        self._status.update(plain(f"{first}{len(self._found)} of {self._total:,} match.", MUTED))

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._found[event.option_index])
