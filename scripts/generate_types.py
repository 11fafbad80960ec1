"""Writes `extension/shared/protocol.ts` from the Python types. With `--check`, only compares."""

import json
import sys
from pathlib import Path

from msgspec import inspect

from pi_subagents.supervisor.data import Ran, Validated, answer_type
from pi_subagents.supervisor.protocol import PROTOCOL, child, events, requests

TARGET = Path(__file__).parents[1] / "extension" / "shared" / "protocol.ts"
HEADING = "/** Generated from supervisor/protocol by scripts/generate_types.py. Do not edit. */"
USED = (
    *(requests.Hello, requests.Cancel, requests.RunnerFailed, *requests.PiRequest.__subclasses__()),
    *(requests.Start, requests.Send, requests.Retry, requests.Stop, requests.Answer),
)
PRIMITIVES = {
    inspect.StrType: "string",
    inspect.IntType: "number",
    inspect.FloatType: "number",
    inspect.BoolType: "boolean",
    inspect.NoneType: "null",
    inspect.AnyType: "any",
}


class Declarations:
    def __init__(self):
        self.interfaces = {}

    def of(self, python_type, *, sent):
        """What the extension sends may leave out a field with a default. What it gets is whole."""
        return self._type(inspect.type_info(python_type), sent)

    def _type(self, info, sent):
        match info:
            case inspect.UnionType():
                return " | ".join(self._type(each, sent) for each in info.types)
            case inspect.LiteralType():
                return " | ".join(map(json.dumps, info.values))
            case inspect.EnumType():
                return " | ".join(json.dumps(each.value) for each in info.cls)
            case inspect.ListType() | inspect.VarTupleType():
                return f"Array<{self._type(info.item_type, sent)}>"
            case inspect.TupleType():
                return f"[{', '.join(self._type(each, sent) for each in info.item_types)}]"
            case inspect.DictType():
                return f"Record<string, {self._type(info.value_type, sent)}>"
            case inspect.StructType():
                return self._interface(info, sent)
        return PRIMITIVES[type(info)]

    def _interface(self, info, sent):
        name = info.cls.__name__
        if name not in self.interfaces:
            lines = [f'event: "{info.tag}";'] if info.tag_field == "event" else []
            for field in info.fields:
                optional = "?" if sent and not field.required else ""
                lines.append(f"{field.encode_name}{optional}: {self._type(field.type, sent)};")
            body = "".join(f"\n\t{line}" for line in lines)
            self.interfaces[name] = f"export interface {name} {{{body}\n}}"
        return name


def generate():
    types = Declarations()
    exchanges = "".join(
        f"\t{each.__struct_config__.tag}: {{ fields: {types.of(each, sent=True)};"
        f" reply: {types.of(answer_type(each), sent=False)} }};\n"
        for each in USED
    )
    aliases = [
        f"export type Protocol = {PROTOCOL};",
        f"export type Event = {types.of(events.ANY_EVENT, sent=False)};",
        f"export interface Requests {{\n{exchanges}}}",
    ]
    for each in (
        child.Control,
        child.ProcessSession,
        child.SettleReport,
        child.CheckEntry,
        child.ProviderAnswer,
        child.Prefix,
        Validated,
        Ran,
    ):
        types.of(each, sent=False)
    return "\n\n".join([HEADING, *aliases, *types.interfaces.values()]) + "\n"


if "--check" not in sys.argv:
    TARGET.write_text(generate())
elif TARGET.read_text() != generate():
    sys.exit(f"{TARGET} is out of date. Run scripts/generate_types.py.")
