"""Turns a model's name, family or class into one exact model that the parent can use.

Pi's own `--model` matches fuzzily and may pick a provider with no credentials, so it is only ever
given an exact `provider/id`.
"""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from pi_subagents.supervisor.errors import Refusal, listing
from pi_subagents.supervisor.pi.profile import Model, Profile
from pi_subagents.supervisor.settings import THINKING_LEVELS as THINKING_LEVELS
from pi_subagents.supervisor.settings import Settings
from pi_subagents.supervisor.text import one_line

NO_WISH = ("default", "auto", "any")
"""What models put in a field that they should have left out."""


def choose(wanted: str, thinking: str, profile: Profile, settings: Settings) -> tuple[Model, str]:
    """The model and thinking level for a launch; an empty wish leaves the choice to us."""
    classes = {name.lower(): models for name, models in settings.model_classes.items()}
    if members := classes.get(wanted.lower()):
        return _first_usable(f'class "{wanted}"', members, thinking, profile, settings)
    if not wanted and settings.model_pool:
        return _first_usable("modelPool", settings.model_pool, thinking, profile, settings)
    model, suffix = _find(wanted or "inherit", profile)
    if model is None:
        missing = f'No model "{one_line(wanted, 80)}"' if wanted else "No model"
        raise Refusal(f"{missing} that Pi has credentials for. {_choices(profile, settings)}")
    if not _affordable(model, settings):
        raise Refusal(
            f"{model.reference} has no price, so maxCostUsd could not limit it."
            " If it is free, add it to freeModels."
        )
    return model, thinking or suffix or profile.thinking


def level_after(wanted: str) -> str:
    """The thinking level of `opus:high`. An id such as `qwen3:8b` has none."""
    name, _, suffix = wanted.lower().rpartition(":")
    return suffix if name and suffix in THINKING_LEVELS else ""


def is_at_hand(wanted: str, profile: Profile, settings: Settings) -> bool:
    classes = {name.lower(): models for name, models in settings.model_classes.items()}
    return any(_find(each, profile)[0] for each in classes.get(wanted.lower(), [wanted]))


def matches(pattern: str, model: Model) -> bool:
    """A glob for `provider/id` or the id, or else a provider's name."""
    return _matches(pattern, model.provider, model.id)


@lru_cache(maxsize=1_024)  # It is asked for each queued launch at each review.
def _matches(pattern: str, provider: str, model_id: str) -> bool:
    pattern = pattern.strip().lower()
    names = (f"{provider}/{model_id}".lower(), model_id.lower())
    is_exact = pattern in (*names, provider.lower())
    return is_exact or any(fnmatchcase(name, pattern) for name in names)


def is_no_wish(wanted: str, profile: Profile, settings: Settings) -> bool:
    """A class, or a router's model, may really be called `auto`."""
    names = (*settings.model_classes, *(model.id for model in profile.models))
    return wanted.lower() in NO_WISH and all(name.lower() != wanted.lower() for name in names)


def is_absent_family(wanted: str, profile: Profile, settings: Settings) -> bool:
    """Such as `sonnet`, for a user of another provider. An exact name has a digit or a provider."""
    is_class = any(name.lower() == wanted.lower() for name in settings.model_classes)
    is_family = re.fullmatch(r"[^\d/]+", wanted) is not None
    return is_family and not is_class and _find(wanted, profile)[0] is None


def is_priced(model: Model, settings: Settings) -> bool:
    """Pi shows a missing price as zero, so only the user can say that a model is free."""
    free = {name.lower() for name in settings.free_models}
    return model.priced or not free.isdisjoint({model.reference.lower(), model.id.lower()})


def require_price(model: Model, settings: Settings) -> None:
    if not is_priced(model, settings):
        raise Refusal(
            f"{model.reference} has no price, so its cost cannot be capped. If it is free, add it"
            " to freeModels."
        )


def _affordable(model: Model, settings: Settings) -> bool:
    return settings.max_cost_usd is None or is_priced(model, settings)


def _first_usable(
    source: str, entries: Sequence[str], thinking: str, profile: Profile, settings: Settings
) -> tuple[Model, str]:
    for entry in entries:
        model, suffix = _find(entry, profile)
        level = thinking or suffix
        if model and _affordable(model, settings) and (not level or level in model.levels):
            return model, level or profile.thinking
    needs = f" with thinking {thinking}" if thinking else ""
    raise Refusal(
        f"No model of {source} ({listing(entries)}) is usable{needs}. {_choices(profile, settings)}"
    )


def _choices(profile: Profile, settings: Settings) -> str:
    if not profile.models:
        return "Pi has none: log in with /login."
    ranked = sorted(profile.models, key=lambda model: _preference(model, profile), reverse=True)
    return f"Choices: {listing([*settings.model_classes, *(m.reference for m in ranked)])}."


def _find(wanted: str, profile: Profile) -> tuple[Model | None, str]:
    """The best match, and the thinking level of a `:high` suffix."""
    suffix = level_after(wanted)
    name = wanted.lower().rpartition(":")[0] if suffix else wanted.lower()
    if name in ("inherit", "same", "current", "parent"):
        name = (profile.model or "").lower()
    provider, _, family = name.rpartition("/")
    of_provider = (model for model in profile.models if provider in ("", model.provider.lower()))
    found = (
        [model for model in profile.models if model.reference.lower() == name]
        or [model for model in profile.models if model.id.lower() == name]
        or [model for model in of_provider if _in_family(model, family)]
    )
    best = max(found, key=lambda m: (_preference(m, profile), _plainest_newest(m)), default=None)
    return best, suffix


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", name.lower())


def _in_family(model: Model, family: str) -> bool:
    """Whole words only: `sonnet` finds `claude-sonnet-4-5`, and `son` finds nothing."""
    words = _words(family)
    return bool(words) and f" {' '.join(words)} " in f" {' '.join(_words(model.id))} "


def _preference(model: Model, profile: Profile) -> tuple[bool, bool]:
    same_provider = (profile.model or "").startswith(f"{model.provider}/")
    return model.reference in profile.scoped_models, same_provider


def _plainest_newest(model: Model) -> tuple[int, list[int], int]:
    words = _words(model.id)
    return -sum(word.isalpha() for word in words), version_of(model), -len(words)


def version_of(model: Model) -> list[int]:
    """Without its date."""
    return [int(word) for word in _words(model.id) if word.isdigit() and len(word) < 3]
