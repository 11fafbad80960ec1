"""Watches folders for changed files."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from pathlib import Path


async def changes_in(*folders: Path) -> AsyncGenerator[list[Path], None]:
    """The paths of each burst of changes. Subfolders are not watched."""
    from watchfiles import awatch  # Slow to import, and not needed for a first paint.

    stop = asyncio.Event()
    watch = partial(
        awatch,
        *folders,
        watch_filter=None,
        debounce=400,
        step=200,
        recursive=False,
        stop_event=stop,
    )
    try:
        for polls in (None, True):
            # The system may have no watches left, which watchfiles reports in either way.
            with suppress(*(() if polls else (OSError, RuntimeError))):
                bursts = watch(force_polling=polls, poll_delay_ms=1_000)
                # A cancellation, and so a quit, would wait five seconds for the watching thread.
                while burst := await asyncio.shield(anext(bursts, None)):
                    yield [Path(changed) for _, changed in burst]
                return
    finally:
        stop.set()
