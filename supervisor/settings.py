"""The user's settings file. It is read at each use, so a saved change applies at once."""

import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from pi_subagents.supervisor.data import Data, Json
from pi_subagents.supervisor.errors import Refusal, suggestion
from pi_subagents.supervisor.locations import write_atomically
from pi_subagents.supervisor.text import one_line

MAX_BYTES = 1 << 20
_Concurrency = Annotated[int, Meta(ge=1, le=256)]
_Amount = Annotated[float, Meta(gt=0, le=1e6)]

SHARED_DAEMONS = (
    *("tmux", "screen", "SCREEN", "zellij"),
    *("ssh-agent", "gpg-agent", "dirmngr", "keyboxd", "scdaemon", "ssh: * [[]mux]*"),
    *("sccache", "watchman", "adb", "bazel(*)*", "java * *.GradleDaemon*"),
    *("java * *.KotlinCompileDaemon*", "git*fsmonitor--daemon*", "git*credential-cache--daemon*"),
)


class Settings(Data, frozen=True):
    max_concurrent: _Concurrency = 8
    max_depth: Annotated[int, Meta(ge=1, le=8)] = 1
    idle_minutes: _Amount = 60
    max_minutes: _Amount | None = None
    max_cost_usd: _Amount | None = None
    free_models: tuple[str, ...] = ()
    ask_head_start_seconds: Annotated[float, Meta(ge=0, le=1e6)] = 20
    deliver: Literal["followUp", "steer"] = "followUp"
    model_classes: dict[str, Annotated[tuple[str, ...], Meta(min_length=1)]] = {}
    model_pool: tuple[str, ...] = ()
    keep_processes: tuple[str, ...] = SHARED_DAEMONS
    confirm_project_agents: bool = False
    activation: Literal["always", "on-demand"] = "always"
    problems: tuple[str, ...] = ()
    """Not a setting: what was wrong with the file. Each bad value leaves its default."""


_FIELDS = {f.encode_name: f for f in msgspec.structs.fields(Settings) if f.name != "problems"}


def load(path: Path, env: Mapping[str, str], concurrency_flag: str | None = None) -> Settings:
    """The settings for a parent with this environment and `--subagent-concurrency`."""
    try:
        settings = _parse(path, _read(path))
    except Refusal as error:
        settings = Settings(problems=(f"{error} The defaults apply.",))
    if env.get("PI_SUBAGENT_ALLOW_NESTING") == "1":
        settings = replace(settings, max_depth=max(2, settings.max_depth))
    for source, value in (
        ("PI_SUBAGENT_MAX_SUBAGENTS", env.get("PI_SUBAGENT_MAX_SUBAGENTS")),
        ("--subagent-concurrency", concurrency_flag),
    ):
        if value:
            settings = _with(settings, "maxConcurrent", value, source)
    return settings


def save_pool(path: Path, pool: list[str]) -> None:
    """Set `modelPool` and keep the rest. A file that we cannot read is left alone."""
    kept = {k: v for k, v in _decode(path, _read(path)).items() if k.lower() != "modelpool"}
    try:
        write_atomically(path, json.dumps(kept | {"modelPool": pool}, indent=2) + "\n")
    except OSError as error:
        raise Refusal(f"Cannot write {path}: {error.strerror}.") from error


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise Refusal(f"{path} is larger than 1 MB.")
    return content


def _decode(path: Path, content: bytes) -> Json:
    try:
        values = json.loads(content if content.strip() else b"{}")
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(values, dict):
        raise Refusal(f"{path} must hold one JSON object.")
    return values


@lru_cache(maxsize=16)
def _parse(path: Path, content: bytes) -> Settings:
    settings = Settings()
    by_lower_case = {key.lower(): key for key in _FIELDS}
    for key, value in _decode(path, content).items():
        if known := by_lower_case.get(key.strip().lower()):
            settings = _with(settings, known, value, f"{path}: {known}")
        elif key != "$schema":
            problem = f'{path}: there is no setting "{one_line(key)}".{suggestion(key, _FIELDS)}'
            settings = replace(settings, problems=(*settings.problems, problem))
    return settings


def _with(settings: Settings, key: str, value: object, source: str) -> Settings:
    field = _FIELDS[key]
    if isinstance(value, str):
        value = next(
            (c for c in get_args(field.type) if str(c).lower() == value.strip().lower()), value
        )
    try:
        return replace(settings, **{field.name: msgspec.convert(value, field.type, strict=False)})
    except (msgspec.ValidationError, UnicodeError) as error:
        problem = f"{source} cannot be {one_line(json.dumps(value), 60)} ({error}); it is ignored."
        return replace(settings, problems=(*settings.problems, problem))
