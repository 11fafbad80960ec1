"""Keeps keys out of what we store: providers and crashes echo them, and flags may hold them."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

HIDDEN = "[hidden]"
_SHORTEST_SECRET = 8
_SECRET_WORDS = "KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL"
_SECRET_NAME = re.compile(_SECRET_WORDS, re.IGNORECASE)
_SECRET_FIELD = re.compile(f"{_SECRET_WORDS}|AUTH|ACCESS|REFRESH", re.IGNORECASE)
_SHAPES = re.compile(
    "|".join(
        (
            r"\b(?:sk-|gh[opsu]_|github_pat_|xox[a-z]-|AIza)[\w-]{16,}",
            r"(?<=://)[^\s/:@]*:[^\s/]+(?=@)",  # The user and password of a URL.
            r"(?<=://)[\w-]{20,}(?=@)",  # A token in their place.
            r"(?<=[Bb]earer )[\w.~+/-]{16,}",
        )
    )
)
_ASSIGNMENT = re.compile(rf"((?:{_SECRET_WORDS})=)[^\s&;\"']+", re.IGNORECASE)
_LONG_WORD = re.compile(r"(?<![\w/.-])[\w-]{20,}+(?![/\w])", re.ASCII)


def has_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def in_environment(env: Mapping[str, str]) -> list[str]:
    return [value for name, value in env.items() if has_secret_name(name)]


def in_pi_files(agent_dir: Path) -> Iterator[str]:
    """The keys, tokens and headers in Pi's own files."""
    for name in ("auth.json", "models.json"):
        try:
            text = (agent_dir / name).read_text("utf-8", errors="replace")
        except OSError:
            continue
        for field, value in re.findall(r'"([\w-]+)"\s*:\s*("(?:[^"\\\n]|\\["\\/])*")', text):
            if _SECRET_FIELD.search(field):
                yield json.loads(value, strict=False).removeprefix("Bearer ")


def mask(text: str, known: Collection[str] = ()) -> str:
    """The text without the known secrets, and without what is plainly one by its shape."""
    for secret in sorted(known, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, HIDDEN)
    return _ASSIGNMENT.sub(rf"\1{HIDDEN}", _SHAPES.sub(HIDDEN, text))


def mask_error(text: str, known: Collection[str] = ()) -> str:
    """As `mask`, and any long random word goes too: a key may come from a command of the user's."""
    return _LONG_WORD.sub(lambda w: HIDDEN if _looks_random(w[0]) else w[0], mask(text, known))


def _looks_random(word: str) -> bool:
    longest = max(re.split("[-_]", word), key=len)
    return len(longest) >= 16 and not longest.isalpha() and not longest.isdigit()
