"""How plain data is declared, written and read. On the wire, field names are camelCase."""

import json
from functools import reduce
from operator import or_
from typing import Any, TypeVar, get_args

import msgspec

Json = dict[str, Any]


T = TypeVar("T")


class Data(msgspec.Struct, frozen=True, rename="camel"):
    """Immutable and typed; `msgspec.convert` makes one from parsed JSON."""


def dumps(value: object) -> str:
    # The standard encoder, since msgspec's rejects the lone surrogates that models produce.
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":"))


def loads(text: str | bytes, kind: type[T]) -> T:
    return msgspec.convert(json.loads(text), kind)


def answer_type(asked: Data | type[Data]) -> Any:
    """The `T` of a `Request[T]` or a `Job[T]`."""
    return get_args(asked.__orig_bases__[0])[0]  # type: ignore[union-attr]


def union_of(family: type[Data]) -> Any:
    """Every kind of message that derives from this one, as a type that msgspec can read."""
    kinds = family.__subclasses__()
    return reduce(or_, map(union_of, kinds)) if kinds else family
