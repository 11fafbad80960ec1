"""Unpacks what release 0.1.0 left in an agent folder, as recorded from a run of it.

That run had a parent with a read-only child that was resumed and then chatted with, a worktree
child, and a result that it never read. It also had three launches from a shell: one finished, one
running and one queued when the supervisor was killed. The sessions' system prompts are cut out.
"""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from pi_subagents.supervisor.locations import EXTENSION

RECORDED = Path(__file__).with_name("release-0.1.0")


def unpack(place):
    """`place` is a world or a rig."""
    place.repository()
    marks = {"@ROOT@": place.root, "@HEAD@": place.git("rev-parse", "HEAD")}
    marks |= {"@EXTENSION@": EXTENSION, "@PYTHON@": sys.executable}

    def read(path):
        text = path.read_text()
        for mark, value in marks.items():
            text = text.replace(mark, str(value))
        return text

    for path in RECORDED.rglob("*.jsonl"):
        place.write(path.relative_to(RECORDED), read(path))
    place.home.loader.unlink(missing_ok=True)
    place.write(place.home.loader, read(RECORDED / "loader.ts"))
    place.write("gate.ts", "export default () => {};")
    place.home.make_state()
    with closing(sqlite3.connect(place.home.database)) as database:
        database.executescript(read(RECORDED / "launches.sql"))
    (editor,) = RECORDED.rglob("old-editor-*")
    name = f"subagent-{editor.stem.rpartition('-')[2]}"
    place.git("worktree", "add", "-qb", f"pi-subagent/{name}", f".worktrees/{name}")
    place.write("project/.git/info/exclude", "/.worktrees/\n")
    place.write(f"project/.worktrees/{name}/new.txt", "new\n")
