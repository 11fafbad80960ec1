"""Fits the mail that is delivered together into the room that a parent's context has for it.

Short messages stay whole and long ones are cut evenly. Room is counted in bytes of UTF-8, which
follow tokens more closely than characters do.
"""

from collections.abc import Sequence

SMALLEST_SHARE = 600
"""A headline and a path."""


def size_of(text: str) -> int:
    return len(text.encode(errors="replace"))


def shares(sizes: Sequence[int], room: int) -> list[int]:
    """The bytes for each of the first messages. Those that find no room wait for another turn."""
    admitted: list[int] = []
    needed = 0
    for size in sizes:
        needed += min(size, SMALLEST_SHARE)
        if admitted and needed > room:
            break
        admitted.append(size)
    for shorter, size in enumerate(sorted(admitted)):
        if size > (even := max(room // (len(admitted) - shorter), SMALLEST_SHARE)):
            return [min(each, even) for each in admitted]
        room -= size
    return admitted


def cut(message: str, share: int, path: str) -> str:
    """Its last paragraph says how to go on, so that stays if there is room."""
    ending = f"\n\n[Cut to fit your context. All of it is in {path}]"
    if size_of(last := message.rpartition("\n\n")[2]) <= share // 3:
        ending += f"\n\n{last}"
    kept = max(share - size_of(ending), SMALLEST_SHARE // 4)
    return message.encode(errors="replace")[:kept].decode(errors="ignore") + ending
