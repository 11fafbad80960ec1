"""Figures that may be unknown, in whole or in part. None of them is then shown as zero."""

from pi_subagents.supervisor.text import dollars, duration


def lapse(seconds: float | None) -> str:
    if seconds is None:
        return "?"
    return f"{seconds:.1f}s" if seconds < 59.95 else duration(round(seconds))


def percent(share: float | None) -> str:
    return "?" if share is None else f"{share:.0%}"


def partly(figure: str, unknown: int) -> str:
    """`unknown` counts the launches that the figure lacks."""
    return f"{figure}+?" if unknown and not figure.endswith("?") else figure


def cost_of(cost: float | None, without_price: int) -> str:
    return partly(dollars(cost if cost or not without_price else None), without_price)
