"""One launch for each item of an entry. An item is only ever text."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from pi_subagents.supervisor import naming
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.store.records import PLACEHOLDER, LaunchSpec
from pi_subagents.supervisor.text import one_line

MAX_ITEMS = 2_000
MAX_ITEM_CHARACTERS = 4_000
VARIABLE = "PI_SUBAGENT_ITEM"
LIST_SCHEMA = {
    "type": "array",
    "description": "The list that your task asks for. Each item is given to another helper.",
    "items": {"type": "string", "maxLength": MAX_ITEM_CHARACTERS},
    "maxItems": MAX_ITEMS,
}
_SHELL_PIECES = re.compile(r"""\$?\{item\}|\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_RUNS_TEXT = re.compile(r"(^|[\s;&|(/])(eval|ssh|\w*sh(\s+-\w+)*\s+-\w*c)\s")
_ONE_WORD = re.compile(r"(?:[\w./:=@+-]|\$?\{item\})*")


def members(spec: LaunchSpec, items: Iterable[str], taken: Iterable[str]) -> list[LaunchSpec]:
    """They share their texts, which may be long."""
    group, names, specs = spec.step.group, {*taken, spec.step.group}, []
    template = spec.task if PLACEHOLDER in spec.task else f"{spec.task}\n\n{PLACEHOLDER}"
    step, placeholders = replace(spec.step, each=()), template.count(PLACEHOLDER)
    shared = replace(spec, template=template, placeholders=placeholders, step=step)
    for item in items:
        names.add(name := naming.numbered(naming.of_member(group, item), names))
        process = replace(spec.process, name=name, item=item)
        title = one_line(item, naming.TITLE_CHARACTERS)
        specs.append(replace(shared, process=process, title=title))
    return specs


def environment(item: str | None) -> dict[str, str]:
    """With a leading dash, a command would take it for an option."""
    if item is None:
        return {}
    return {VARIABLE: ("./" if item.startswith("-") else "") + item.replace("\0", "")}


def with_variable(command: str) -> str:
    """The check, with a reference to the variable wherever it names the item."""

    if PLACEHOLDER in command and _RUNS_TEXT.search(command):
        raise Refusal(f"A check with {PLACEHOLDER} cannot use eval, ssh or sh -c, which run text.")

    def refer(found: re.Match[str]) -> str:
        piece = found[0]
        if PLACEHOLDER not in piece:
            return piece
        word = piece[1:-1] if piece[0] in "'\"" else piece
        if not _ONE_WORD.fullmatch(word):  # It may be code, as for `node -e`.
            raise Refusal(f"In a check, {PLACEHOLDER} must stand outside longer quoted text.")
        return re.sub(r"\$?\{item\}", f'"${VARIABLE}"', word)

    return _SHELL_PIECES.sub(refer, command)
