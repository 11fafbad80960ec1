"""Folders on other file systems. As a program, it serves one that ignores letter case."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from pi_subagents.app.demo import toolchain


@contextmanager
def on_another_mount(folder):
    """Gives a new folder, from which no file can be renamed into this one."""
    shared = Path("/dev/shm")
    if not shared.is_dir() or shared.stat().st_dev == folder.stat().st_dev:
        pytest.skip("This machine has no second file system at /dev/shm.")
    with tempfile.TemporaryDirectory(dir=shared) as other:
        yield Path(other)


@contextmanager
def ignoring_case(folder):
    """Has this empty folder keep the letter case of names and ignore it, as a Mac's disk does."""
    if Path(folder.parent, folder.name.swapcase()).exists():
        yield
        return
    if not os.access("/dev/fuse", os.W_OK) or not (os.getuid() == 0 or shutil.which("fusermount3")):
        pytest.skip("This machine cannot mount a FUSE file system.")
    with ThreadPoolExecutor() as thread:  # It runs an event loop of its own.
        fetched = thread.submit(toolchain.from_conda_forge, "libfuse", "libfuse3 >=3.17,<4")
    library = fetched.result() / "lib/libfuse3.so"
    (behind := folder.with_name(f"{folder.name}.behind")).mkdir()
    env = os.environ | {"FUSE_LIBRARY_PATH": str(library)}
    with subprocess.Popen([sys.executable, "-P", __file__, behind, folder], env=env) as server:
        try:
            while not os.path.ismount(folder):
                assert server.poll() is None, "The file system could not be mounted."
                time.sleep(0.01)
            yield
        finally:
            server.terminate()


@contextmanager
def bound_by_modes():
    """On Linux, takes from this thread root's right to overlook them."""
    if os.getuid() != 0:
        yield
        return
    if sys.platform != "linux":
        pytest.skip("Only Linux can take that right from root.")
    libc, header, sets = (
        ctypes.CDLL(None),
        (ctypes.c_uint32 * 2)(0x20080522, 0),
        (ctypes.c_uint32 * 6)(),
    )
    libc.capget(header, sets)
    effective, sets[0] = sets[0], sets[0] & ~0b110  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH
    assert libc.capset(header, sets) == 0
    try:
        yield
    finally:
        sets[0] = effective
        libc.capset(header, sets)


def _serve(behind, folder):
    import mfusepy

    def real(path):
        place = behind
        for name in filter(None, path.split("/")):
            if not os.path.lexists(f"{place}/{name}") and os.path.isdir(place):
                name = next((e for e in os.listdir(place) if e.lower() == name.lower()), name)
            place = f"{place}/{name}"
        return place

    class CaseIgnoring(mfusepy.Operations):
        use_ns = True

        def getattr(self, path, fh=None):
            status = os.fstat(fh) if fh else os.lstat(real(path))
            names = ("st_mode", "st_nlink", "st_size", "st_uid", "st_gid", "st_ino")
            times = {e: getattr(status, f"{e}_ns") for e in ("st_atime", "st_mtime", "st_ctime")}
            return {name: getattr(status, name) for name in names} | times

        def rename(self, old, new):
            source, target = real(old), real(new)
            spelled = os.path.join(os.path.dirname(target), os.path.basename(new))
            os.rename(source, spelled if source == target else target)

        def readdir(self, path, fh):
            return [(each.name, {"st_ino": each.inode()}, 0) for each in os.scandir(real(path))]

        def readlink(self, path):
            return os.readlink(real(path))

        def symlink(self, target, source):
            os.symlink(source, real(target))

        def mkdir(self, path, mode):
            os.mkdir(real(path), mode)

        def rmdir(self, path):
            os.rmdir(real(path))

        def unlink(self, path):
            os.unlink(real(path))

        def chmod(self, path, mode):
            os.chmod(real(path), mode)

        def chown(self, path, uid, gid):
            os.lchown(real(path), uid, gid)

        def utimens(self, path, times=None):
            omitted = times is None or any(
                each % 10**9 > 10**9 - 3 or each < 2**31 for each in times
            )
            os.utime(real(path), **({} if omitted else {"ns": times}), follow_symlinks=False)

        def truncate(self, path, length, fh=None):
            os.truncate(real(path), length)

        def create(self, path, mode, flags=os.O_RDWR):
            return os.open(real(path), flags | os.O_CREAT, mode)

        def open(self, path, flags):
            return os.open(real(path), flags)

        def read(self, path, size, offset, fh):
            return os.pread(fh, size, offset)

        def write(self, path, data, offset, fh):
            return os.pwrite(fh, data, offset)

        def release(self, path, fh):
            os.close(fh)

        def init_with_config(self, connection, config):
            # The kernel would remember each spelling for itself.
            config.use_ino, config.entry_timeout, config.attr_timeout = 1, 0, 0

    os.umask(0)
    with suppress(RuntimeError):  # That is how it reports SIGTERM.
        mfusepy.FUSE(CaseIgnoring(), folder, foreground=True, nothreads=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
