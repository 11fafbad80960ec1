"""The model and thinking level of one launch. Only a person outranks the `agents` setting."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace

from pi_subagents.supervisor.agents import models
from pi_subagents.supervisor.agents.definition import Definition
from pi_subagents.supervisor.calls.faults import BadField
from pi_subagents.supervisor.calls.parsing import CallEntry
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.pi.profile import Model, Profile
from pi_subagents.supervisor.protocol.child import LaunchEntry
from pi_subagents.supervisor.settings import Pin, Settings
from pi_subagents.supervisor.text import one_line


@dataclass(frozen=True)
class ModelChooser:
    definition: Definition
    overrides: Pin
    profile: Profile
    settings: Settings
    settings_path: str
    notes: list[str]

    def choose(self, entry: CallEntry, earlier: LaunchEntry) -> tuple[Model, str]:
        """`earlier` is what the session that it resumes had."""
        definition, pin, overrides = self.definition, self.definition.pin, self.overrides
        asked = "" if models.is_no_wish(entry.model, self.profile, self.settings) else entry.model
        level = entry.thinking or earlier.thinking or definition.thinking
        if pin.thinking:
            level = overrides.thinking or pin.thinking
        if pin.model:
            model, thinking = self._pinned(overrides.model or pin.model, level)
        else:
            model, thinking = self._free(entry, asked or earlier.model, level)
        if pin.model and asked and not self._leads_to(asked, model):
            self._tell_of_the_pin(f"the model {model.reference}", asked)
        asked_level = entry.thinking or models.level_after(asked)
        if pin.thinking and asked_level not in ("", thinking):
            self._tell_of_the_pin(f"thinking {thinking}", asked_level)
        if level and level not in model.levels:
            self.notes.append(
                f"{model.reference} has no thinking level {thinking}; the nearest is used."
            )
        return model, thinking

    def _pinned(self, wanted: str, level: str) -> tuple[Model, str]:
        """No other model stands in for it, since that may be the dear one that it is to avoid."""
        wanted = "" if models.is_no_wish(wanted, self.profile, self.settings) else wanted
        try:
            return models.choose(wanted, level, self.profile, self.settings)
        except Refusal as error:
            if self.overrides.model:
                raise
            name, path = self.definition.name, self.settings_path
            raise Refusal(f"{error} The agents setting in {path} gives it to {name}.") from error

    def _free(self, entry: CallEntry, asked: str, level: str) -> tuple[Model, str]:
        wanted, advice = asked or self.definition.model, ""
        if not asked and models.is_absent_family(wanted, self.profile, self.settings):
            self.notes.append(
                f'There is no "{wanted}" here, so it has its parent\'s model.'
                " The user can give that name a meaning in modelClasses."
            )
            wanted = "inherit"
        elif wanted and not asked and not models.is_at_hand(wanted, self.profile, self.settings):
            pin = json.dumps({self.definition.name: {"model": "inherit"}}, ensure_ascii=False)
            advice = f' The user can give it another with "agents": {pin} in {self.settings_path}.'
        try:
            return models.choose(wanted, level, self.profile, self.settings)
        except Refusal as error:
            mended = replace(entry, model="" if entry.model else "inherit")
            raise BadField(f"{error}{advice}", mended) from error

    def _leads_to(self, asked: str, model: Model) -> bool:
        with suppress(Refusal):
            return models.choose(asked, "", self.profile, self.settings)[0] == model
        return False

    def _tell_of_the_pin(self, holds: str, asked: str) -> None:
        self.notes.append(
            f'It has {holds}, not "{one_line(asked, 80)}": the user has fixed that for'
            f" {self.definition.name}, and no call can change it."
        )
