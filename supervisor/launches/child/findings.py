"""What a child has said, and how much of it belongs in its report.

Models write their findings beside a call and then say "Done.", and an extension may cause one more
turn after a full answer. Only a text's position and length count, so this holds in any language.
"""

BRIEF_CHARACTERS = 400


class Findings:
    def __init__(self) -> None:
        self.last = self._before_last = self._longest = ""
        self.answers: set[str] = set()
        self._in_order: list[str] = []
        """The texts that may yet go into the report."""

    def add(self, text: str, *, is_answer: bool = False) -> None:
        """An answer is a text with which the child meant to end."""
        if not (text := text.strip()):
            return
        if text != self.last:
            self._before_last, self.last = self.last, text
        if len(text) >= max(BRIEF_CHARACTERS, len(self._longest)):
            self._longest = text
        if is_answer:
            self.answers.add(text)
        self._in_order = [*self._among(self._longest, self._before_last, but=text), text]

    def report(self, given: str = "") -> str:
        """`given` is what the child put in `subagent_done`."""
        main = given or self.last
        before = self._before_last if main == self.last else self.last
        others = (self._longest, before) if len(main) < BRIEF_CHARACTERS else ()
        return "\n\n".join([*self._among(*others, but=main), main])

    def _among(self, *others: str, but: str) -> list[str]:
        """The answers and these others, in the order in which they were said."""
        return [e for e in self._in_order if e != but and (e in self.answers or e in others)]
