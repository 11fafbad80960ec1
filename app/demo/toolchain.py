"""Finds a Pi for the demo and the tests, or fetches the pinned one into the user's cache."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import NAME
from pi_subagents.supervisor.pi.profile import OLDEST_PI, version_key

PI_PACKAGE = "@earendil-works/pi-coding-agent"
PINNED_PI = "1.11.0"
OLDEST_NODE = "22.19.0"


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / NAME


def path_with_pi() -> str:
    """A PATH on which `pi` is a release that we support."""
    path = os.environ.get("PATH", os.defpath)
    if _has("pi", OLDEST_PI, path):
        return path
    return os.pathsep.join((str(pinned_pi() / ".bin"), path_with_node()))


def pinned_pi() -> Path:
    return packages(f"pi-{PINNED_PI}", f"{PI_PACKAGE}@{PINNED_PI}")


def path_with_node() -> str:
    path = os.environ.get("PATH", os.defpath)
    if _has("node", OLDEST_NODE, path) and shutil.which("npm", path=path):
        return path
    folder = from_conda_forge("node", f"nodejs >={OLDEST_NODE},<23")
    return os.pathsep.join((str(folder / "bin"), path))


def from_conda_forge(name: str, spec: str) -> Path:
    """A cache folder that holds this package."""
    with _fetching(folder := cache() / name, f"{spec} from conda-forge") as needed:
        if needed:
            asyncio.run(_install(spec, folder))
    return folder


def packages(name: str, *specs: str) -> Path:
    """The `node_modules` of a cache folder that holds these npm packages."""
    folder, env = cache() / name, os.environ | {"PATH": path_with_node()}
    with _fetching(folder, f"{' '.join(specs)} from npm") as needed:
        options = ("--prefix", str(folder), "--ignore-scripts", "--no-audit", "--no-fund")
        command = ["npm", "install", *options, *specs]
        if needed and subprocess.run(command, env=env, stdout=sys.stderr).returncode != 0:
            raise Refusal(f"npm could not install {' '.join(specs)}; its own words are above.")
    return folder / "node_modules"


@contextmanager
def _fetching(folder: Path, what: str) -> Iterator[bool]:
    """Whether a folder must be fetched. An interrupted fetch does not count, and two never mix."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if needed := not (folder / ".complete").exists():
            print(f"Fetching {what} into {folder}", file=sys.stderr)
        yield needed
        (folder / ".complete").touch()


async def _install(spec: str, folder: Path) -> None:
    try:
        import rattler
    except ImportError:
        raise Refusal(
            f"Pi needs Node {OLDEST_NODE} or later. Install it, or install {NAME} with its"
            " `demo` extra, which can fetch it."
        ) from None
    try:
        records = await rattler.solve(
            ["conda-forge"],
            [spec],
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, folder, show_progress=True)
    except Exception as error:  # rattler's errors have no common base.
        raise Refusal(f"Could not fetch {spec}: {error}") from error


def _has(program: str, oldest: str, path: str) -> bool:
    if (found := shutil.which(program, path=path)) is None:
        return False
    done = subprocess.run([found, "--version"], capture_output=True, text=True, errors="replace")
    return done.returncode == 0 and version_key(done.stdout) >= version_key(oldest)
