"""The long texts of a spec. Thousands of launches may share one, on disk and in memory.

A stored launch has their digests instead, and a label for each, by which a prune finds them.
"""

import hashlib
import json
from collections import deque
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pi_subagents.supervisor.data import dumps
from pi_subagents.supervisor.store import labels, schema
from pi_subagents.supervisor.store.database import Database
from pi_subagents.supervisor.store.records import Launch

_LONG_TEXT_BYTES = 1_000
_IF_TEXT_IS_LOST = {
    "template": "[Lost with a damaged store.]",
    "role": "",
    "reviewers_role": "",
    "schema": None,
}
"""The fields of a spec that are stored apart if they are long, and what stays in their place."""


class _Text(NamedTuple):
    digest: str
    value: object
    record: str


class Texts:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._recent: deque[_Text] = deque(maxlen=16)
        """Launches that share a text come in a row, so only the first has it hashed or read."""

    def save(self, launch: Launch) -> str:
        """Returns the record of the rest. Each write repeats them, in case a file was damaged."""
        digests = {}
        for field in _IF_TEXT_IS_LOST:
            if text := self._if_long(getattr(launch.spec, field)):
                digests[field] = text.digest
                label = schema.insert_label(labels.of_text(text.digest), launch)
                for statement, values in (label, schema.insert_text(text.digest, text.record)):
                    subject = statement, launch.id, text.digest
                    self._database.write(statement, *values, subject=subject)
        spec = replace(launch.spec, **{field: _IF_TEXT_IS_LOST[field] for field in digests})
        return dumps(msgspec.to_builtins(replace(launch, spec=spec)) | {"texts": digests})

    def load(self, record: str) -> Launch:
        """A result outlives the loss of a text, but no child may start without one."""
        fields = json.loads(record)
        launch, texts = msgspec.convert(fields, Launch), {}
        for field, digest in dict(fields.get("texts", ())).items():
            if text := self._with_digest(digest):
                texts[field] = text.value
            elif launch.ending is None:
                raise ValueError(f"A text of {launch.name} was lost.")
        return replace(launch, spec=replace(launch.spec, **texts))

    def _if_long(self, value: object) -> _Text | None:
        if known := next((each for each in self._recent if each.value is value), None):
            return known
        if len(record := dumps(value)) < _LONG_TEXT_BYTES:
            return None
        self._recent.append(_Text(hashlib.sha256(record.encode()).hexdigest(), value, record))
        return self._recent[-1]

    def _with_digest(self, digest: str) -> _Text | None:
        if known := next((each for each in self._recent if each.digest == digest), None):
            return known
        for (record,) in self._database.read("SELECT record FROM texts WHERE digest = ?", digest):
            self._recent.append(_Text(digest, json.loads(record), record))
            return self._recent[-1]
        return None
