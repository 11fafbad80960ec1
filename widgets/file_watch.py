"""Watches folders for changed files."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from pathlib import Path

POLL_SECONDS = 1


async def changes_in(*folders: Path) -> AsyncGenerator[list[Path], None]:
    """The paths of each burst of changes. Subfolders are not watched."""
    from watchfiles import awatch  # Slow to import, and not needed for a first paint.

    stop, polls = asyncio.Event(), None
    try:
        while True:
            bursts = awatch(
                *folders,
                watch_filter=None,
                debounce=400,
                step=200,
                recursive=False,
                stop_event=stop,
                force_polling=polls,
                poll_delay_ms=POLL_SECONDS * 1_000,
            )
            # The system may have no watches left, or a file's name may not be UTF-8.
            with suppress(OSError, RuntimeError, ExceptionGroup):
                # A cancellation, and so a quit, would wait five seconds for the watching thread.
                while burst := await asyncio.shield(anext(bursts, None)):
                    yield [Path(changed) for _, changed in burst]
                return
            await asyncio.sleep(POLL_SECONDS if polls else 0)
            polls = True
    finally:
        stop.set()
