"""Holds a child's `data` to its JSON Schema. A pattern may take any time, so this is a job."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from pi_subagents.supervisor.data import Json, Validated
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.text import one_line

_SHOWN_FAULTS = 10
_FENCED = re.compile(r"```\w*\n(.*?)```", re.DOTALL)


def validate(schema: Json, candidates: Sequence[object]) -> Validated:
    """The first that matches, or else the first with its faults. No `$ref` is fetched."""
    kind = validators.validator_for(schema, Draft202012Validator)
    try:
        kind.check_schema(schema)
        validator = kind(schema, registry=Registry())
        judged = [
            (value, list(islice(validator.iter_errors(value), _SHOWN_FAULTS)))
            for candidate in candidates
            for value in _readings(candidate, schema)
        ]
    except SchemaError as error:
        raise Refusal(f"schema is no JSON Schema: {one_line(error.message)}") from error
    except Unresolvable as error:
        raise Refusal(f"schema refers to what it does not hold: {one_line(error.ref)}") from error
    if not judged:
        return Validated(None, "data is missing.")
    value, errors = next((each for each in judged if not each[1]), judged[0])
    faults = (f"data{error.json_path[1:]}: {one_line(error.message)}" for error in errors)
    return Validated(value, "\n".join(faults))


def _readings(given: object, schema: Json) -> Iterator[Any]:
    """Models often write JSON inside a string."""
    if isinstance(given, str) and schema.get("type") != "string":
        for text in (given, *_FENCED.findall(given)):
            with suppress(ValueError, RecursionError):
                yield json.loads(text)
    yield given
