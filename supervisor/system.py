"""What differs between Linux and macOS."""

import os
from contextlib import suppress

PROC = "/proc"


def may_share_stdin_with_parent() -> bool:
    """Without /proc, nothing can tell."""
    with suppress(OSError):
        return os.path.samestat(os.fstat(0), os.stat(f"{PROC}/{os.getppid()}/fd/0"))
    return True
