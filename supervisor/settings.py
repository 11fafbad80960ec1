"""The user's settings file. A mistake in it never lifts a limit."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from pi_subagents.supervisor import amounts
from pi_subagents.supervisor.data import Data, Json, Sandbox
from pi_subagents.supervisor.errors import Refusal, nearest
from pi_subagents.supervisor.locations import Home, write_atomically
from pi_subagents.supervisor.text import one_line

MAX_BYTES = 1 << 20
_Concurrency = Annotated[int, Meta(ge=1, le=256)]
_Amount = Annotated[float, Meta(gt=0, le=1e6)]
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])")

TURN_KEYS = ("maxturns", "defaultmaxturns", "maxsteps", "maxiterations", "maxiter", "turnlimit")
"""`maxTurns` as other products spell it, without capitals and separators."""
COST_KEYS = ("maxcostusd", "maxcost", "maxbudgetusd", "budgetusd", "costlimit", "maxusd")
THINKING_LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")

SHARED_DAEMONS = (
    *("tmux", "screen", "SCREEN", "zellij"),
    *("ssh-agent", "gpg-agent", "dirmngr", "keyboxd", "scdaemon", "ssh: * [[]mux]*"),
    *("sccache", "watchman", "adb", "bazel(*)*", "java * *.GradleDaemon*"),
    *("java * *.KotlinCompileDaemon*", "git*fsmonitor--daemon*", "git*credential-cache--daemon*"),
)


class Pin(Data, frozen=True):
    """What the user has fixed for one agent, in place of what its definition says."""

    model: str = ""
    thinking: str = ""
    max_turns: Annotated[int, Meta(ge=0)] | None = None
    max_cost_usd: _Amount | None = None
    enabled: bool | None = None


class Settings(Data, frozen=True):
    max_concurrent: _Concurrency = 8
    max_depth: Annotated[int, Meta(ge=1, le=8)] = 1
    idle_minutes: _Amount = 60
    max_minutes: _Amount | None = None
    max_turns: Annotated[int, Meta(ge=0)] | None = None
    max_cost_usd: _Amount | None = None
    free_models: tuple[str, ...] = ()
    ask_head_start_seconds: Annotated[float, Meta(ge=0, le=1e6)] = 20
    deliver: Literal["followUp", "steer"] = "followUp"
    join_minutes: Annotated[float, Meta(ge=0, le=1e6)] = 5
    park_hours: Annotated[float, Meta(ge=0, le=1e4)] = 6
    fallback_model: str = ""
    notify: str = ""
    model_classes: dict[str, Annotated[tuple[str, ...], Meta(min_length=1)]] = {}
    model_pool: tuple[str, ...] = ()
    model_slots: dict[str, _Concurrency] = {}
    agents: dict[str, Pin] = {}
    """By name in lower case."""
    keep_processes: tuple[str, ...] = SHARED_DAEMONS
    sandbox: Sandbox = "none"
    child_tools: tuple[str, ...] = ()
    exclude_extensions: tuple[str, ...] = ()
    agent_folders: tuple[str, ...] = ()
    confirm_project_agents: bool = False
    activation: Literal["always", "on-demand"] = "always"


_FIELDS = {each.encode_name: each for each in msgspec.structs.fields(Settings)}
_PIN_FIELDS = {each.encode_name: each for each in msgspec.structs.fields(Pin)}
_SPELLINGS = dict.fromkeys(TURN_KEYS, "maxTurns") | dict.fromkeys(COST_KEYS, "maxCostUsd")
_BY_LOWER_CASE = {key.lower(): key for key in _FIELDS} | _SPELLINGS
_PIN_KEYS = {key.lower(): key for key in _PIN_FIELDS} | _SPELLINGS | {"thinkinglevel": "thinking"}
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_LIMITS = (
    "maxConcurrent",
    "idleMinutes",
    "maxMinutes",
    "maxTurns",
    "maxCostUsd",
    "modelSlots",
    "agents",
    "sandbox",
    "confirmProjectAgents",
)
"""The settings whose default may allow more than the user meant."""


class SettingsSource(Data, frozen=True):
    """Where one caller's settings come from: its file, and what outranks the file."""

    path: str
    concurrency_variable: str = ""
    concurrency_flag: str = ""
    allow_nesting: bool = False


@dataclass(frozen=True)
class Loaded:
    settings: Settings
    values: Json | None
    """The file's good values, to be remembered. None if there are none, and no earlier ones."""
    causes: tuple[str, ...]
    """What is wrong with the file or with an override."""
    refusal: str | None
    """Why nothing may be launched: a limit cannot be read, and has no last good value."""

    @property
    def problems(self) -> tuple[str, ...]:
        """The causes, with what follows from them."""
        if self.refusal:
            return (self.refusal,)
        consequence = "The last good value, or else the default, applies."
        return tuple(f"{cause} {consequence}" for cause in self.causes)


@dataclass
class _Reading:
    values: Json | None = None
    """None for a file that gave nothing."""
    bad_keys: set[str] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)


def source_for(home: Home, env: Mapping[str, str], concurrency_flag: str = "") -> SettingsSource:
    return SettingsSource(
        str(home.settings(env)),
        env.get("PI_SUBAGENT_MAX_SUBAGENTS", ""),
        concurrency_flag,
        allow_nesting=env.get("PI_SUBAGENT_ALLOW_NESTING") == "1",
    )


def load(source: SettingsSource, last_good: Json | None = None) -> Loaded:
    """What cannot be read keeps its value in `last_good`, the `values` of an earlier load."""
    path = Path(source.path)
    try:
        reading = _parse(path, _read(path))
    except Refusal as error:
        reading = _Reading(problems=[str(error)])
    if reading.values is None and not reading.problems and last_good and path.exists():
        reading = _Reading(problems=[f"{path} is empty. To have the defaults, write {{}} in it."])
    problems, broken = list(reading.problems), reading.values is None and bool(reading.problems)
    values = last_good if broken else None
    if reading.values is not None:
        kept = {key: value for key, value in (last_good or {}).items() if key in reading.bad_keys}
        values = kept | reading.values
    unknown = [key for key in _LIMITS if key in reading.bad_keys and key not in (values or {})]
    refusal = None
    if unknown or (broken and last_good is None):
        refusal = f"{' '.join(problems)} Nothing is launched until the file is corrected."
    settings = _with_overrides(values or {}, source, problems)
    return Loaded(settings, values, tuple(problems), refusal)


def save(path: Path, key: str, items: list[str]) -> None:
    """Set one list and keep the rest, comments too. A broken file is left alone."""
    text = _read(path)
    text = text if _plain_json(text).strip() else f"{text}{{\n}}\n"
    values, plain, entry = _decode(path, text), _plain_json(text), json.dumps(items)
    spelled = "[-_]?".join(key)
    if keys := list(re.finditer(rf'(?<!\\)"\s*{spelled}\s*"\s*:\s*', plain, re.IGNORECASE)):
        start = keys[-1].end()
        _, end = json.JSONDecoder().raw_decode(plain, start)
    else:
        start = end = plain.index("{") + 1
        entry = f'\n  "{key}": {entry}{"," if values else ""}'
    try:
        write_atomically(path, text[:start] + entry + text[end:])
    except OSError as error:
        raise Refusal(f"Cannot write {path}: {error.strerror}.") from error


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise Refusal(f"{path} is larger than 1 MB.")
    return content.decode(json.detect_encoding(content), errors="replace")


def _plain_json(text: str) -> str:
    """Comments and trailing commas as spaces, so that errors and edits keep their positions."""
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = pattern.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
    return text


def _decode(path: Path, text: str) -> Json:
    try:
        values = json.loads(_plain_json(text), object_pairs_hook=_joined)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(values, dict):
        raise Refusal(f"{path} must hold one JSON object.")
    return values


def _joined(pairs: list[tuple[str, object]]) -> Json:
    """An object that is written twice, as when a second `agents` is pasted in, has both parts."""
    values: Json = {}
    for key, value in pairs:
        if isinstance(before := values.get(key), dict) and isinstance(value, dict):
            value = _joined([*before.items(), *value.items()])
        values[key] = value
    return values


def _lower_case(name: str) -> str:
    return re.sub(r"[-_\s]", "", name[:200]).lower()


@lru_cache(maxsize=16)
def _parse(path: Path, text: str) -> _Reading:
    if not (plain := _plain_json(text).lower()).strip():
        return _Reading()
    try:
        written = _decode(path, text)
    except Refusal as error:
        named = {key for key in _LIMITS if re.search(rf"(?<![\w/]){key.lower()}", plain)}
        return _Reading(None, named, [str(error)])
    values: Json = {}
    reading = _Reading(values)
    for name, value in written.items():
        lower_case = _lower_case(name)
        if key := _BY_LOWER_CASE.get(lower_case):
            try:
                checked = _checked(key, value, f"{path}: {key}")
                if values.setdefault(key, checked) != checked:
                    del values[key]
                    raise Refusal(f"{path}: {key} is given twice, with different values.")
            except Refusal as error:
                reading.bad_keys.add(key)
                reading.problems.append(str(error))
        elif name != "$schema":
            problem = f'{path}: there is no setting "{one_line(name)}".'
            if near := nearest(lower_case, _BY_LOWER_CASE, cutoff=0.75):
                reading.bad_keys.add(meant := _BY_LOWER_CASE[near])
                problem += f' Did you mean "{meant}"?'
            reading.problems.append(problem)
    return reading


def _checked(key: str, value: object, where: str) -> object:
    if key == "agents" and isinstance(value, dict):
        return _pins(value, where)
    if key == "modelSlots" and isinstance(value, dict):
        return {
            e: _checked("maxConcurrent", n, f'{where}: "{one_line(e)}"') for e, n in value.items()
        }
    if key in ("agents", "modelSlots") and value in (None, []):
        return {}
    kind = (_FIELDS | _PIN_FIELDS)[key].type
    if isinstance(value, str) and key == "maxCostUsd":
        value = amounts.dollars_in(value) or value
    if isinstance(value, str):
        value = next((c for c in get_args(kind) if str(c).lower() == value.strip().lower()), value)
    try:
        return msgspec.convert(value, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Refusal(f"{where} cannot be {one_line(json.dumps(value), 60)} ({error}).") from error


def _pins(written: Json, where: str) -> Json:
    """A bare model stands for `model`, and a bare true or false for `enabled`."""
    pins: Json = {}
    for name, given in written.items():
        place, pin = f'{where}: "{one_line(name, 80)}"', pins.setdefault(name.strip().lower(), {})
        if isinstance(given, str | bool):
            given = {"enabled" if str(given).lower() in _TRUTHS else "model": given}
        if not isinstance(given, dict | None):
            raise Refusal(f'{place} must be an object, such as {{"model": "haiku"}}.')
        for spelled, value in (given or {}).items():
            key, checked = _pinned(spelled, value, place)
            if checked is not None and pin.setdefault(key, checked) != checked:
                raise Refusal(f"{place} has {key} twice, with different values.")
    return pins


def _pinned(spelled: str, value: object, place: str) -> tuple[str, object]:
    word = str(value).strip().lower()
    if _lower_case(spelled) in ("disabled", "disable") and word in _TRUTHS:
        return "enabled", not _TRUTHS[word]
    if (key := _PIN_KEYS.get(_lower_case(spelled))) is None:
        keys = ", ".join(_PIN_FIELDS)
        raise Refusal(f'{place} cannot have "{one_line(spelled, 80)}", only {keys}.')
    if value is None or not word:
        return key, None
    if key == "thinking":
        if (level := {"false": "off", "none": "off"}.get(word, word)) not in THINKING_LEVELS:
            raise Refusal(f"{place}: thinking must be one of {', '.join(THINKING_LEVELS)}.")
        return key, level
    value = _TRUTHS.get(word, value) if key == "enabled" else value
    return key, _checked(key, value.strip() if isinstance(value, str) else value, f"{place}: {key}")


def _with_overrides(values: Json, source: SettingsSource, problems: list[str]) -> Settings:
    values = dict(values)
    for where, value in (
        ("PI_SUBAGENT_MAX_SUBAGENTS", source.concurrency_variable),
        ("--subagent-concurrency", source.concurrency_flag),
    ):
        try:
            if value:
                values["maxConcurrent"] = _checked("maxConcurrent", value, where)
        except Refusal as error:
            problems.append(str(error))
    settings = msgspec.convert(values, Settings)
    if source.allow_nesting:
        return replace(settings, max_depth=max(2, settings.max_depth))
    return settings
