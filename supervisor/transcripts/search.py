"""Finds text in children's transcripts."""

import asyncio
import json
from collections.abc import AsyncIterable, AsyncIterator
from pathlib import Path

from pi_subagents.supervisor.data import Data, Row
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.text import one_line
from pi_subagents.supervisor.transcripts.transcript import Transcript


class Hit(Data, frozen=True):
    id: str
    name: str
    match: str
    session_file: str
    agent: str
    started_at: float
    cost: float | None


async def search(rows: AsyncIterable[Row], needle: str) -> AsyncIterator[Hit]:
    """One hit for each child whose transcript holds the text."""
    async for row in rows:
        try:
            match = await asyncio.to_thread(last_match, Path(row.session_file), needle)
        except (OSError, Refusal):
            continue  # Its transcript was deleted.
        if match:
            yield Hit(
                row.id, row.name, match, row.session_file, row.agent, row.started_at, row.total_cost
            )


def last_match(path: Path, needle: str) -> str | None:
    """The words around the latest match in a session file, in any letter case."""
    needle = needle.lower()
    if needle.isascii():  # Most files hold no match, and their bytes show that quickly.
        escaped = json.dumps(needle)[1:-1].encode()
        with path.open("rb") as file:
            if not any(escaped in line.lower() for line in file):
                return None
    transcript = Transcript(path)
    transcript.read_all()
    for _, block in transcript.scan(reversed(transcript.span)):
        if block.holds(needle):
            text = f"{block.title} {block.argument} {block.body}"
            return one_line(text[max(0, text.lower().find(needle) - 30) :], 120)
    return None
