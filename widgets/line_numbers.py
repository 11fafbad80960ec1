"""Which lines of the old and the new file a place in a diff stands for."""

import re
from typing import NamedTuple

HUNK = re.compile(r"^@@ -(\d+)(?:,\d+)? \+(\d+)", re.MULTILINE)


class Numbers(NamedTuple):
    old: int
    new: int


def after(text: str, before: Numbers | None) -> Numbers | None:
    """None until there has been a hunk's heading."""
    text = f"\n{text}"
    if (start := text.rfind("\n@@ ")) >= 0 and (hunk := HUNK.match(text, start + 1)):
        before, text = Numbers(int(hunk[1]), int(hunk[2])), text[hunk.end() :]
    if before is None:
        return None
    same = text.count("\n ")
    return Numbers(before.old + same + text.count("\n-"), before.new + same + text.count("\n+"))
