"""Makes paths read-only for this process alone, in a Linux mount namespace of its own."""

import ctypes
import os
import struct
from contextlib import suppress

from pi_subagents.supervisor.sandbox.paths import Policy, is_within

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_SYS_MOUNT_SETATTR, _AT_FDCWD, _MOUNT_ATTR_RDONLY = 442, -100, 1
_libc = ctypes.CDLL(None, use_errno=True)


def protect(policy: Policy) -> None:
    """A mount point cannot be renamed either, so nobody can put another `.git` in its place."""
    folder = os.getcwd()
    for path in policy.protected:
        if os.path.basename(path) in (".pi", "hooks"):  # Only what exists can be mounted.
            with suppress(OSError):
                os.mkdir(path)
    pinned = [
        path
        for path in policy.writable
        if any(is_within(path, each) or is_within(each, path) for each in policy.protected)
    ]
    paths = sorted(filter(os.path.exists, {*pinned, *policy.protected} - {"/"}), key=len)
    _enter_namespace()
    for place in map(os.fsencode, paths):
        _check(_libc.mount(place, place, None, _MS_BIND | _MS_REC, None))
    for path in (each for each in paths if each in policy.protected):
        settings = struct.pack("QQQQ", _MOUNT_ATTR_RDONLY, 0, 0, 0)
        size = ctypes.c_size_t(len(settings))
        _check(_libc.syscall(_SYS_MOUNT_SETATTR, _AT_FDCWD, os.fsencode(path), 0, settings, size))
    os.chdir(folder)  # Onto the new mounts.


def _enter_namespace() -> None:
    user, group = os.getuid(), os.getgid()
    if _libc.unshare(_CLONE_NEWNS) != 0:
        _check(_libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS))
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, content in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(content)
    _check(_libc.mount(None, b"/", None, _MS_REC | _MS_SLAVE, None))


def _check(result: int) -> None:
    if result != 0:
        cause = os.strerror(ctypes.get_errno())
        raise OSError(f"this system gives no mount namespace to protect .git with ({cause})")
