"""Text and figures as people see them, in the console, in Pi and on the command line."""

import re
from datetime import datetime

_COLOURS = re.compile(r"\x1b\[[0-9;:]*m")
_LINE_ENDS = re.compile(r"\r\n?|[\u2028\u2029]")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _stand_in(match: re.Match[str]) -> str:
    code = ord(match[0])
    return chr(0x2400 + code) if code < 0x20 else "\ufffd"


def printable(text: str) -> str:
    """Text that cannot steer a terminal. Colour codes go; other controls become visible."""
    return _UNPRINTABLE.sub(_stand_in, _LINE_ENDS.sub("\n", _COLOURS.sub("", text)))


def one_line(text: str, most: int = 200) -> str:
    """The start of `text`, printable, on one line of at most `most` characters."""
    text = text.lstrip()
    line = " ".join(printable(text[: most * 4]).split())
    return line if len(line) <= most and len(text) <= most * 4 else line[: most - 1] + "…"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(max(0, int(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def moment(at: float, now: float) -> str:
    """The time of day, or for another day its date."""
    then = datetime.fromtimestamp(at)
    return f"{then:%H:%M}" if then.date() == datetime.fromtimestamp(now).date() else f"{then:%b %d}"


def seconds_in(age: str) -> int | None:
    """Of an age such as 12h, 30d or 8w. A bare number is days."""
    given = re.fullmatch(r"(\d{1,6})\s*(h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?|)", age.strip().lower())
    return int(given[1]) * {"h": 3_600, "w": 604_800}.get(given[2][:1], 86_400) if given else None


def tokens(count: float | None) -> str:
    if count is None:
        return "?"
    if count < 1000:
        return f"{count:.0f}"
    if count < 99_950:
        return f"{count / 1000:.1f}k"
    return f"{count / 1000:.0f}k" if count < 999_500 else f"{count / 1e6:.1f}M"


def dollars(cost: float | None) -> str:
    """Unpriced usage is unknown, never zero."""
    if cost is None:
        return "$?"
    return f"${cost:.3f}" if 0 < cost < 0.1 else f"${cost:.2f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
