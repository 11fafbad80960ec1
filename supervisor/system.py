"""What differs between Linux and macOS."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress

IS_MAC = sys.platform == "darwin"
PROC = "/proc"
HAS_SUBREAPERS = sys.platform == "linux"
SHOWS_ENVIRONMENTS = not IS_MAC
"""Of all the user's processes. Since Big Sur, a Mac hides those of Apple's own programs."""
CP_CLONES = "-c" if IS_MAC else "--reflink=always"
PSUTIL_FAULTS = (OSError, SystemError)
"""What psutil raises beside its own errors, on a Mac, for a command line or an environment."""
_PR_SET_CHILD_SUBREAPER = 36
CLIPBOARD_LOCALE = {"LC_ALL": "en_US.UTF-8"}
"""pbcopy reads its input in the locale's encoding, and as Mac Roman if there is none."""


def adopt_orphans() -> None:
    """Whatever is orphaned below this process then becomes its child, where the system can."""
    if HAS_SUBREAPERS:
        import ctypes  # Only a runner pays for the import.

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def pid_namespace() -> int:
    with suppress(OSError):
        return os.stat(f"{PROC}/self/ns/pid").st_ino
    return 0


def writes_to_a_socket(pid: int) -> bool:
    """Without /proc, nothing can tell."""
    with suppress(OSError):
        return os.readlink(f"{PROC}/{pid}/fd/1").startswith("socket:")
    return False


def may_share_stdin_with_parent() -> bool:
    """Without /proc, nothing can tell."""
    with suppress(OSError):
        return os.path.samestat(os.fstat(0), os.stat(f"{PROC}/{os.getppid()}/fd/0"))
    return True


def clipboard_commands(env: Mapping[str, str]) -> Iterator[tuple[str, ...]]:
    """Those that may reach the user's clipboard, best first. Over ssh, only forwarded X11 does."""
    is_remote = bool(env.get("SSH_CONNECTION") or env.get("SSH_TTY"))
    if IS_MAC and not is_remote:
        yield ("pbcopy",)
        return
    if env.get("WAYLAND_DISPLAY") and not is_remote:
        yield ("wl-copy", "--type", "text/plain;charset=utf-8")
    display = env.get("DISPLAY", "")
    if display and not (is_remote and display.startswith((":", "/", "unix:"))):
        yield ("xclip", "-selection", "clipboard")
        yield ("xsel", "--clipboard", "--input")


def user_folder(kind: str) -> str:
    """A Mac's `temp` or `cache` folder for this user, which Apple's programs prefer to $TMPDIR."""
    number = {"temp": 65537, "cache": 65538}[kind]  # _CS_DARWIN_USER_*_DIR, which Python lacks.
    with suppress(OSError):
        return (os.confstr(number) or "") if IS_MAC else ""
    return ""
