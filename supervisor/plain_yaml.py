"""YAML in which every scalar is text, so that `off` is not false and `1.10` not 1.1.

Only a JSON Schema needs numbers and truth values. Under a `schema` key they are read as JSON's are.
"""

import json
import re
from collections.abc import Iterator

import yaml

MAX_NESTING = 16
MAX_VALUES = 200_000
_JSON_SCALAR = re.compile(r"(?i:true|false|null)|-?(0|[1-9]\d{0,15})(\.\d+)?")


class TooLarge(Exception):
    pass


def compose(source: str) -> yaml.Node | None:
    depth = 0
    for event in yaml.parse(source, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_NESTING:
            raise TooLarge(f"nests deeper than {MAX_NESTING}")
    root: yaml.Node | None = yaml.compose(source, yaml.BaseLoader)
    return root


def value_of(node: yaml.Node, key: str = "") -> object:
    return _value(node, key, iter(range(MAX_VALUES)), depth=0, is_typed=False)


def _value(node: yaml.Node, key: str, room: Iterator[int], *, depth: int, is_typed: bool) -> object:
    if next(room, None) is None or depth > MAX_NESTING:  # Aliases can multiply, and form a ring.
        raise TooLarge(f"holds more than {MAX_VALUES:,} values, or an alias to itself")
    is_typed = is_typed or key.lower() == "schema"
    if isinstance(node, yaml.SequenceNode):
        return [_value(each, key, room, depth=depth + 1, is_typed=is_typed) for each in node.value]
    if isinstance(node, yaml.MappingNode):
        return {
            str(k.value): _value(v, str(k.value), room, depth=depth + 1, is_typed=is_typed)
            for k, v in node.value
        }
    is_bare = isinstance(node, yaml.ScalarNode) and not node.style
    if is_typed and is_bare and key != "type" and _JSON_SCALAR.fullmatch(node.value):
        return json.loads(node.value.lower())
    return node.value
