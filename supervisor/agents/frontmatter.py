"""Reads a definition's frontmatter as people write it, which is often not quite YAML.

Valid YAML is read as YAML, with every scalar as text (`off` is not false). Anything else is cut
into one chunk a key, and a chunk that is still not YAML is plain text.
"""

import re
import textwrap
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import yaml

from pi_subagents.supervisor import plain_yaml

MAX_CHARACTERS = 32_000

_FENCED = re.compile(r"(\s*---[ \t]*\n)(.*?)^(?:---+|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_KEY = re.compile(r"""([ \t]*)["']?([A-Za-z][\w-]*)["']?[ \t]*[:=：](.*)""")
_SPEAKERS = ("user", "assistant")


class Unreadable(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(frozen=True)
class Field:
    key: str
    """As written."""
    value: object
    line: int


def normal(key: str) -> str:
    """`disallowedTools`, `disallowed_tools` and `Disallowed-Tools` are one key."""
    return re.sub(r"[-_\s]", "", key).lower()


def split(text: str, known: Collection[str]) -> tuple[list[Field], str] | None:
    """The fields and the body, or None for a file with no frontmatter."""
    fenced = _FENCED.match(text)
    if fenced is None:
        if re.match(r"\s*---[ \t]*\n", text):
            raise Unreadable(1, "the frontmatter has no closing --- line")
        return None
    if len(fenced[2]) > MAX_CHARACTERS:
        raise Unreadable(1, f"the frontmatter is longer than {MAX_CHARACTERS:,} characters")
    source, first_line = textwrap.dedent(fenced[2]), fenced[1].count("\n") + 1
    fields = _as_yaml(source, first_line) or list(_loosely(source, first_line, known))
    return fields, text[fenced.end() :].strip()


def _as_yaml(source: str, first_line: int) -> list[Field]:
    """Nothing, unless the source is a valid mapping."""
    try:
        root = plain_yaml.compose(source)
        if not isinstance(root, yaml.MappingNode):
            return []
        return [
            Field(k.value, plain_yaml.value_of(v, k.value), first_line + k.start_mark.line)
            for k, v in root.value
            if isinstance(k, yaml.ScalarNode)
        ]
    except plain_yaml.TooLarge as error:
        raise Unreadable(first_line, f"the frontmatter {error}") from error
    except (yaml.YAMLError, ValueError):
        return []


def _loosely(source: str, first_line: int, known: Collection[str]) -> Iterator[Field]:
    chunks: list[tuple[str, int, list[str]]] = []
    for number, line in enumerate(source.split("\n"), first_line):
        match = _KEY.fullmatch(line)
        if match and _starts_field(match, chunks[-1][2] if chunks else [""], known):
            chunks.append((match[2], number, [match[3].strip()]))
        elif chunks:
            chunks[-1][2].append(line.expandtabs(2))
        elif line.strip() and not line.startswith("#"):
            raise Unreadable(number, "expected `key: value`")
    for key, number, lines in chunks:
        value = "\n".join(lines).strip(" ")
        parsed = _as_yaml(f"{key}: {value}", number)
        yield parsed[0] if len(parsed) == 1 else Field(key, value.strip(), number)


def _starts_field(match: re.Match[str], so_far: list[str], known: Collection[str]) -> bool:
    indent, key, _ = match.groups()
    if indent and so_far[0][:1] in ("", "|", ">"):
        return False  # It belongs to the block or the mapping above.
    if normal(key) in known:
        return True  # A restriction must never vanish into a description.
    in_example = sum(line.count("<example") - line.count("</example") for line in so_far) > 0
    return not indent and not in_example and key[0].islower() and key not in _SPEAKERS
