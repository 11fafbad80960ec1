"""Regenerates docs/console.svg from the demo: `.venv/bin/python scripts/screenshot.py`."""

import asyncio
import re
from pathlib import Path

from pi_subagents.app.demo import run, story


async def main():
    async with run.staged(pace=2) as (app, parent), app.run_test(size=(150, 34)) as pilot:
        await parent.prompt(story.REQUEST)
        while not app.main.board.asks or all(row.live for row in app.main.board.rows.values()):
            await pilot.pause(0.1)
        await pilot.press("escape")
        await pilot.pause(0.5)
        picture = app.export_screenshot()
    # The viewer's own monospace font is used, so that the picture loads nothing.
    picture = re.sub(r"\s*@font-face \{.*?\}", "", picture, flags=re.DOTALL)
    (Path(__file__).parents[1] / "docs" / "console.svg").write_text(picture, "utf-8")


asyncio.run(main())
