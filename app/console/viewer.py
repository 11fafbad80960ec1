"""`view FILE`: any Pi session file, opened at its end and followed."""

from pathlib import Path

from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Footer

from pi_subagents.app.console.base import BaseApp
from pi_subagents.supervisor.locations import Home
from pi_subagents.supervisor.text import counted, one_line
from pi_subagents.widgets.plain import MUTED, Caption, plain
from pi_subagents.widgets.transcript_view import TranscriptView


class ViewerApp(BaseApp):
    AUTO_FOCUS = "BlockView"

    def __init__(self, home: Home, path: Path) -> None:
        super().__init__(home)
        self._path, self._bar, self.reader = path, Caption(classes="bar"), TranscriptView()

    def compose(self) -> ComposeResult:
        yield self._bar
        yield self.reader
        yield Footer(compact=True)

    def on_mount(self) -> None:
        self.reader.open(self._path, watch=True)

    def on_transcript_view_read(self) -> None:
        if transcript := self.reader.transcript:
            facts = [transcript.header.cwd]
            if transcript.torn:
                facts.insert(0, f"{counted(transcript.torn, 'torn line')} skipped")
            if not transcript.whole:
                facts.append("reading…")
            about = plain(f"  {one_line(' · '.join(facts))}", MUTED)
            self._bar.set(Content.assemble(plain(one_line(self._path.name, 40), "bold"), about))
