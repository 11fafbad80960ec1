"""Watches folders for changed files."""

import asyncio
from collections.abc import AsyncGenerator
from pathlib import Path


async def changes_in(*folders: Path) -> AsyncGenerator[list[Path], None]:
    """The paths of each burst of changes. Subfolders are not watched."""
    from watchfiles import awatch  # Slow to import, and not needed for a first paint.

    stop = asyncio.Event()
    bursts = awatch(
        *folders, watch_filter=None, debounce=400, step=200, recursive=False, stop_event=stop
    )
    try:
        # A cancellation would wait up to five seconds for the watching thread, and so would a quit.
        while burst := await asyncio.shield(anext(bursts, None)):
            yield [Path(changed) for _, changed in burst]
    finally:
        stop.set()
