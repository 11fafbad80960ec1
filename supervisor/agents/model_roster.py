"""The few models that a parent's model is told of. Only its settings and its model change them."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from pi_subagents.supervisor.agents import models
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.pi.profile import Model, Profile
from pi_subagents.supervisor.settings import Settings

CHARACTERS = 300
MOST = 5
_HEADING = "Values for model, with relative price: "
_Choice = tuple[str, Model]
"""A word that a call may give, and the model that it leads to."""


def line(profile: Profile, settings: Settings) -> str:
    """Nothing, if there is no choice to make."""
    default = next(_usable([""], profile, settings), None)
    named = (*settings.model_classes, *settings.model_pool, *profile.scoped_models)
    wanted = named or [each.reference for each in _relatives(profile)]
    choices = dict(_usable(("", *wanted), profile, settings))
    shown: list[_Choice] = []
    for choice in _by_use(list(choices.items()), settings):
        if len(shown) < MOST and len(_worded([*shown, choice], default, settings)) <= CHARACTERS:
            shown.append(choice)
    has_a_choice = len({model.reference for _, model in shown}) > 1
    return _worded(shown, default, settings) if has_a_choice else ""


def _usable(wishes: Iterable[str], profile: Profile, settings: Settings) -> Iterator[_Choice]:
    for wish in wishes:
        with suppress(Refusal):
            model, _ = models.choose(wish, "", profile, settings)
            word = wish if wish in settings.model_classes else model.reference
            if word.isprintable() and "<" not in word:
                yield word, model


def _by_use(choices: list[_Choice], settings: Settings) -> list[_Choice]:
    """The default, the user's classes, the cheapest, and then new prices before repeated ones."""
    prices = [model.price for _, model in choices]
    cheapest = min(filter(None, prices), default=0)

    def rank(place: int) -> tuple[bool, ...]:
        word, model = choices[place]
        is_repeated = prices.index(model.price) < place
        return place > 0, word not in settings.model_classes, is_repeated, model.price != cheapest

    return [choices[place] for place in sorted(range(len(choices)), key=rank)]


def _relatives(profile: Profile) -> list[Model]:
    """The newest of each family in the parent's series, such as `claude`, the newest first.

    A catalog also lists retired models and other makers', of which the cheapest would mislead.
    """
    own = next((each for each in profile.models if each.reference == profile.model), None)
    if own is None:
        return []
    maker = own.reference.rpartition("/")[0]
    made = {e.id: e for e in profile.models if e.reference.rpartition("/")[0] == maker}
    # A router lists variants such as `:free` and `:batch`, which have terms of their own.
    plain = [each for name, each in made.items() if name.rpartition(":")[0] not in made]
    series = _newest_of_each_family(e for e in plain if _series(e) == _series(own))
    return series if series[1:] else _newest_of_each_family(plain)


def _newest_of_each_family(among: Iterable[Model]) -> list[Model]:
    newest: dict[frozenset[str], Model] = {}
    for model in sorted(among, key=_newest_plainest):
        newest.setdefault(frozenset(re.findall("[a-z]+", model.id.lower())) - {"latest"}, model)
    return list(newest.values())


def _series(model: Model) -> str:
    return re.sub(r"[-_:\d][^/]*$", "", model.id.lower())


def _newest_plainest(model: Model) -> tuple[list[int], int, str]:
    major, minor, *_ = (*models.version_of(model), 0, 0)
    return [-major, -minor], len(model.id), model.id


def _worded(choices: list[_Choice], default: _Choice | None, settings: Settings) -> str:
    cheapest = min((model.price for _, model in choices if model.price > 0), default=0)

    def price(model: Model) -> str:
        if model.price > 0:
            times = model.price / cheapest
            return f"{times:.0f}x" if times >= 10 else f"{times:.2g}x"
        return "free" if models.is_priced(model, settings) and not model.priced else "no price"

    ordered = sorted(choices, key=lambda each: (each[1].price, each[0]))
    entries = (
        f"{word} ({price(model)}{', default' if (word, model) == default else ''})"
        for word, model in ordered
    )
    return _HEADING + ", ".join(entries)
