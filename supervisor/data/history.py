"""Sums over the history."""

from pi_subagents.supervisor import text
from pi_subagents.supervisor.data.base import Data


class Overview(Data, frozen=True):
    """The whole history, of which a console holds only some pages."""

    ended: int = 0
    needs: dict[str, int] = {}
    output_tokens: int = 0
    cost: float = 0
    cost_today: float = 0


class Spending(Data, frozen=True):
    name: str
    """Of a day, an agent or a model."""
    launches: int
    output_tokens: int
    cost: float
    input_tokens: int | None = None
    """Those that were neither read from the cache nor written to it. None if none is known."""
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    without_input: int = 0
    """How many of the launches have input that is not known, and so is in none of those."""
    without_price: int = 0
    """How many ran on a model with no price, and so are not in `cost`."""


class Pruning(Data, frozen=True):
    children: int
    size: int
    """The bytes of their transcripts."""
    spared: int
    unopened: int = 0
    """Those of `children` that only their parent has heard from."""
    worktrees: int = 0
    """Merged ones."""

    def __str__(self) -> str:
        noun = "child" if self.children == 1 else "children"
        words = f"{self.children:,} {noun} with {self.size / 1e6:,.1f} MB of transcripts"
        if self.unopened:
            words += f" ({self.unopened:,} read in Pi and never opened in the console)"
        if self.worktrees:
            words += f" and {text.counted(self.worktrees, 'merged worktree')}"
        if self.spared:
            words += f", sparing {self.spared:,} that are unmerged, unread or in use"
        return words
