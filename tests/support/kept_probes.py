"""`python kept_probes.py FOLDER COMMAND…`: runs a probe, or repeats its answer.

Real Pi gives each answer once. It is repeated only for the same command, environment and files.
"""

import hashlib
import os
import re
import sys

_NOT_READ_BY_PI = ("pi-subagents-tui", "pi-subagents-tui.json", "models-store.json", "sessions")
_NOT_READ_BY_PI += (".git", "agents")
_READ_BY_PI = ("js", "ts", ".json", ".lock", ".md")


def set_up():
    """Only the model's port differs between two new worlds."""
    for folder, folders, files in os.walk(os.environ["HOME"]):
        folders[:] = sorted(name for name in folders if name not in _NOT_READ_BY_PI)
        for name in sorted(files):
            if name.endswith(_READ_BY_PI) and name not in _NOT_READ_BY_PI:
                with open(path := os.path.join(folder, name), "rb") as file:
                    yield path, re.sub(rb"127\.0\.0\.1:\d+", b"", file.read())


def main(folder, *command):
    key = repr((command, os.getcwd(), sorted(os.environ.items()), list(set_up())))
    kept = os.path.join(folder, f"probe-{hashlib.sha256(key.encode()).hexdigest()}")
    if os.path.exists(kept):
        with open(kept, "rb") as file:
            sys.stdout.buffer.write(file.read())
        return
    import subprocess

    subprocess.run(command)
    # The product gives a probe one file for all of its output.
    said = os.pread(1, os.fstat(1).st_size, 0)
    if said.startswith(b"\npi-subagents-tui profile:"):
        with open(f"{kept}.{os.getpid()}", "wb") as file:
            file.write(said)
        os.replace(file.name, kept)


if __name__ == "__main__":
    main(*sys.argv[1:])
