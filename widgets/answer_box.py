"""A draft beside a list of suggestions. It keeps the focus, so no key is lost between them."""

from textual import events

from pi_subagents.widgets.draft import Draft
from pi_subagents.widgets.roster_list import Choices


class AnswerBox(Draft):
    def __init__(self, text: str, placeholder: str, choices: Choices, *, has_numbers: bool) -> None:
        super().__init__(text, placeholder)
        self._choices, self._has_numbers = choices, has_numbers
        choices.can_focus = False

    def on_key(self, event: events.Key) -> None:
        choices, at = self._choices, self._choices.highlighted
        goes_down = event.key == "down" and (at is not None or self.cursor_at_end_of_text)
        if choices.option_count and (goes_down or (event.key == "up" and at is not None)):
            event.stop().prevent_default()
            index = -1 if at is None else at
            index = min(index + 1, choices.option_count - 1) if goes_down else index - 1
            choices.highlighted = index if index >= 0 else None
        elif event.is_printable or event.key == "backspace":
            number = event.character if self._has_numbers and not self.text else None
            numbers = [str(each + 1) for each in range(min(choices.option_count, 9))]
            choices.highlighted = numbers.index(number) if number in numbers else None

    def action_send(self) -> None:
        if self._choices.highlighted is None:
            super().action_send()
        else:
            self._choices.action_select()
