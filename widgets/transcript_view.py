"""Shows a session file, with the message in progress at its end. The file is read off the loop."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from textual import work
from textual.message import Message

from pi_subagents.supervisor.data import Live
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.transcripts import blocks
from pi_subagents.supervisor.transcripts.blocks import Block
from pi_subagents.supervisor.transcripts.transcript import Transcript
from pi_subagents.widgets.file_watch import changes_in
from pi_subagents.widgets.pager import Listed
from pi_subagents.widgets.reader import Reader

LIVE_OUTPUT_LINES = 12


class _WithLive:
    """A transcript as it stood at one moment, and what it does not hold yet."""

    def __init__(self, transcript: Transcript, live: Live | None, queued: Iterable[str]) -> None:
        self._transcript, self._stop = transcript, transcript.span.stop
        self._outputs = {tool.id: tool.output for tool in live.tools} if live else {}
        self._tail: list[Block] = []
        if live and live.timestamp != transcript.last_spoken:
            if live.thinking.strip():
                self._tail.append(blocks.thinking(live.thinking))
            if live.text.strip():
                self._tail.append(blocks.speech(live.text))
        self._tail += [Block("notice", "not read yet", text) for text in queued]

    @property
    def span(self) -> range:
        return range(self._transcript.span.start, self._stop + len(self._tail))

    def block(self, index: int) -> Block:
        if index >= self._stop:
            return self._tail[index - self._stop]
        block = self._transcript.block(index)
        if block.kind != "tool" or block.open_call not in self._outputs:
            return block
        output = "\n".join(self._outputs[block.open_call].rstrip().split("\n")[-LIVE_OUTPUT_LINES:])
        return replace(block, summary="running", body=output or block.body, folded=not output)

    def scan(self, indexes: Iterable[int]) -> Iterator[tuple[int, Block]]:
        for index in indexes:
            saved = index < self._stop
            yield from self._transcript.scan([index]) if saved else [(index, self.block(index))]

    def read_all(self) -> None:
        self._transcript.read_all()


class TranscriptView(Reader):
    class Read(Message):
        """More of the file is known."""

    def __init__(self) -> None:
        super().__init__()
        self.transcript: Transcript | None = None
        self._live: Live | None = None
        self._queued: tuple[str, ...] = ()
        self._news = asyncio.Event()

    def open(self, path: Path | None, *, watch: bool = False, needle: str = "") -> None:
        """With `watch`, the file is followed by itself; otherwise call `catch_up`."""
        self.transcript, self._live, self._queued = None, None, ()
        self.workers.cancel_group(self, "file")
        if path is None:
            self.view.show(Listed())
            return
        self._read(path, needle)  # The old one stays up meanwhile, which saves a flash and a paint.
        if watch:
            self._watch(path)

    def catch_up(self, live: Live | None, queued: tuple[str, ...] = ()) -> None:
        self._live, self._queued = live, queued
        self._news.set()

    @work(group="file")
    async def _read(self, path: Path, needle: str) -> None:
        while True:
            try:
                self.transcript = transcript = await asyncio.to_thread(Transcript, path)
            except (Refusal, OSError) as error:
                self.view.show(Listed([Block("error", "no transcript", body=str(error))]))
                return
            self.view.show(_WithLive(transcript, self._live, self._queued))
            if needle:
                self.search_for(needle)
                needle = ""
            while not transcript.stale:
                self.post_message(self.Read())
                if transcript.whole:
                    await self._news.wait()
                else:
                    await asyncio.sleep(0.002)  # The screen's turn.
                    await asyncio.to_thread(transcript.read_older)
                if self._news.is_set():
                    self._news.clear()
                    await asyncio.to_thread(transcript.read_newer)
                elif len(self.view.page) == self.view.size.height and not transcript.whole:
                    continue  # Only history above the page has come in.
                self.view.swap(_WithLive(transcript, self._live, self._queued))

    @work(group="file")
    async def _watch(self, path: Path) -> None:
        # Not for each row that the cursor passes, nor before a first paint.
        await asyncio.sleep(0.3)
        self._news.set()
        with suppress(OSError):  # Its folder is gone, or the system has no watches left.
            async for changed in changes_in(path.parent):
                if any(each.name == path.name for each in changed):
                    self._news.set()
