"""Unpacks what earlier releases left in an agent folder and a project, as recorded from runs."""

import base64
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from pi_subagents.supervisor.locations import EXTENSION

RECORDED = Path(__file__).with_name("release-0.1.0")
SECOND = Path(__file__).with_name("release-0.2.0")


def unpack_second(rig):
    """Release 0.2.0 ran in a dirty project with a filter that strips `out` lines, and `eol=crlf`.

    `unmerged` has a commit and loose edits, and `empty` was removed. `two` failed in the worktree
    of `one`, `copy` began with the work of `source`, and `mender` has caught up with `helper`.
    `merged` was merged, resumed and merged again, which can be undone.
    """

    def placed(text):
        return text.replace("@ROOT@", str(rig.root)).replace("@PYTHON@", sys.executable)

    for name, file in json.loads((SECOND / "files.json").read_text()).items():
        content = (
            placed(file["text"]).encode() if "text" in file else base64.b64decode(file["base64"])
        )
        rig.write(name, "").write_bytes(content)
    with closing(sqlite3.connect(rig.home.database)) as database:
        database.executescript(placed((SECOND / "launches.sql").read_text()))


def unpack(place):
    """Release 0.1.0, into a world or a rig.

    That run had a parent with a read-only child that was resumed and then chatted with, a worktree
    child, and a result that it never read. It also had three launches from a shell: one finished,
    one running and one queued when the supervisor was killed. The system prompts are cut out.
    """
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
