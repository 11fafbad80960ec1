"""What a reviewer gives, as `{approved, findings}`. Whatever has one reasonable reading gets it."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from pi_subagents.supervisor.calls import values
from pi_subagents.supervisor.calls.spelling import decoded, is_blank, is_placeholder
from pi_subagents.supervisor.data import Finding, Json, ReviewResult, Validated, dumps
from pi_subagents.supervisor.launches import checks
from pi_subagents.supervisor.locations import is_inside, project_of
from pi_subagents.supervisor.store.records import Launch

SCHEMA: Json = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "findings": {
            "type": "array",
            "items": {
                "type": "object",
                "properties": {
                    "file": {"type": "string"},
                    "line": {"type": "integer"},
                    "text": {"type": "string"},
                },
                "required": ["text"],
            },
        },
    },
    "required": ["approved", "findings"],
}
MOST_FINDINGS = 50
FINDING_CHARACTERS = 2_000
_FENCED = re.compile(r"```\w*\n(.*?)```", re.DOTALL)
_BULLET = re.compile(r"^(?:[-*•]|\d+[.)])\s+", re.MULTILINE)
_PLACED = re.compile(
    r"[`*]*([^\n:`*]+):L?(\d{1,9})(?:[-:–]\d+)?[`*]*(?:\s*[:–—-])?\s*(.*)", re.DOTALL
)
_FILE_KEYS = ("file", "path", "filename", "location")
_LINE_KEYS = ("line", "lines", "linenumber", "line_number")


def of(reviewer: Launch) -> ReviewResult | None:
    """Only a reviewer that has completed has given one."""
    if reviewer.has_completed and reviewer.ending and (own := reviewer.spec.round):
        with suppress(msgspec.ValidationError, TypeError):
            return msgspec.convert(reviewer.ending.data | {"rounds": own.number}, ReviewResult)
    return None


async def answer(reviewer: Launch, arguments: str, said: str) -> str:
    """In place of the validation of its data. `said` is its last text."""
    try:
        given = dict(json.loads(arguments))
        folders = Folders(project_of(reviewer.cwd), os.path.realpath(reviewer.cwd))
        return dumps(read(given, said, folders))
    except (ValueError, TypeError, RecursionError) as error:
        return dumps(Validated(None, str(error)))


@dataclass(frozen=True)
class Folders:
    top: str
    """Of the checkout or the worktree."""
    cwd: str

    def from_top(self, path: str) -> str:
        """A reviewer may write it as the diff does, from its own folder, or whole."""
        if not (path := path.replace("\0", "").strip(" `")):
            return ""
        readings = [os.path.join(each, path) for each in (self.top, self.cwd)]
        readings += [os.path.join(self.top, path[2:])] if path[:2] in ("a/", "b/") else []
        found = os.path.normpath(next(filter(os.path.lexists, readings), readings[0]))
        inside = (each for each in (found, os.path.realpath(found)) if is_inside(each, self.top))
        return next((os.path.relpath(each, self.top) for each in inside), path)


def read(given: Json, said: str, folders: Folders) -> Validated:
    """`given` are the arguments of its `subagent_done`."""
    places = checks.candidates(given, said)
    objects = [each for place in places for each in _objects_in(place)]
    try:
        answers = {values.truth(each.get("approved")) for each in objects if _has_a_say(each)}
    except ValueError:
        answers = set()
    stated = (each for place in places if not _may_only_quote(place) for each in _objects_in(place))
    if len(answers) != 1 or (True in answers and not any(map(_has_a_say, stated))):
        return Validated(None, "data.approved must be true or false.")
    (approved,), fields = answers, next(filter(_has_a_say, objects))
    findings = [_finding(each, folders) for each in _listed(fields.get("findings"))]
    if not (findings := [each for each in findings if each.text]) and not approved:
        report = given.get("report") or said
        if not isinstance(report, str) or not report.strip() or any(_objects_in(report)):
            return Validated(None, "data.findings must say what is to be fixed.")
        findings = [Finding(report.strip()[:FINDING_CHARACTERS])]
    kept = msgspec.to_builtins(findings[:MOST_FINDINGS])
    return Validated({"approved": approved, "findings": kept}, "")


def _has_a_say(fields: Json) -> bool:
    return fields.get("approved") is not None


def _objects_in(given: object) -> Iterator[Json]:
    for each in (given, *_FENCED.findall(given)) if isinstance(given, str) else (given,):
        if isinstance(value := decoded(each), dict):
            yield {str(key).lower(): field for key, field in value.items()}


def _may_only_quote(place: object) -> bool:
    """Whether it is prose that goes on behind its last block."""
    is_prose = isinstance(place, str) and not isinstance(decoded(place), dict)
    return is_prose and not str(place).rstrip().endswith("```")


def _listed(findings: object) -> list[object]:
    if isinstance(findings := decoded(findings), str):
        text = findings.strip()
        findings = _BULLET.split(text) if _BULLET.match(text) else text.splitlines()
    listed = findings if isinstance(findings, list) else [findings]
    return [each for each in map(decoded, listed) if not _says_nothing(each)]


def _says_nothing(value: object) -> bool:
    return is_blank(value) or is_placeholder(value) or str(value).lower() in ("none", "false")


def _finding(given: object, folders: Folders) -> Finding:
    """Whatever else it put in a finding, such as a severity, is part of the text."""
    fields = given if isinstance(given, dict) else {"text": given}
    fields = {str(key).lower(): value for key, value in fields.items() if not _says_nothing(value)}
    file = str(next((fields.pop(key) for key in _FILE_KEYS if key in fields), ""))
    lines = str(next((fields.pop(key) for key in _LINE_KEYS if key in fields), ""))
    main = fields.pop("text", None) or (fields.popitem()[1] if len(fields) == 1 else "")
    labelled = (f"{key}: {values.prose(value) or value}" for key, value in fields.items())
    text = "\n".join(filter(None, (values.prose(main), *labelled)))
    if placed := _PLACED.fullmatch(file):
        file, lines = placed[1], lines or placed[2]
    elif not file and (placed := _PLACED.fullmatch(text)) and _is_a_file(placed[1], folders):
        file, lines, text = placed[1], placed[2], placed[3] or text
    number = re.search(r"\d{1,9}", lines)
    line = int(number[0]) or None if number else None
    return Finding(text[:FINDING_CHARACTERS], folders.from_top(file[:1_000]), line)


def _is_a_file(words: str, folders: Folders) -> bool:
    """As against the start of "At 10:30 it fails"."""
    is_there = os.path.lexists(os.path.join(folders.top, folders.from_top(words[:1_000])))
    return is_there or re.fullmatch(r"\S*[./]\S*", words) is not None
