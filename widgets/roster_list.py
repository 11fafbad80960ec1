"""The definitions that can be launched, and what is known of each."""

from contextlib import suppress

from textual.binding import Binding
from textual.color import Color, ColorParseError
from textual.content import Content
from textual.widgets import OptionList

from pi_subagents.supervisor.data import Agent, Roster
from pi_subagents.supervisor.text import counted, one_line
from pi_subagents.supervisor.transcripts.blocks import Block
from pi_subagents.widgets.plain import MUTED, plain


class Choices(OptionList):
    BINDINGS = [
        Binding("j", "cursor_down", "Down", show=False),
        Binding("k", "cursor_up", "Up", show=False),
    ]

    def __init__(self, *options: Content) -> None:
        super().__init__(*options, markup=False, compact=True)


class RosterList(Choices):
    roster = Roster()

    @property
    def agent(self) -> Agent | None:
        index = self.highlighted
        return (
            self.roster.agents[index]
            if index is not None and index < len(self.roster.agents)
            else None
        )

    @property
    def is_on_offer(self) -> bool:
        return bool(self.roster.offered_folders) and self.highlighted == self.option_count - 1

    def show(self, roster: Roster) -> None:
        if roster == self.roster:
            return
        before, self.roster = self.agent, roster
        options = [_option(agent) for agent in roster.agents]
        if roster.problems:
            options.append(plain(f"! {counted(len(roster.problems), 'problem')}", "$text-error"))
        if roster.offered_folders:
            options.append(plain(f"+ {', '.join(roster.offered_folders)}", MUTED))
        self.set_options(options)
        names = [agent.name for agent in roster.agents]
        self.highlighted = names.index(before.name) if before and before.name in names else 0

    def details(self) -> list[Block]:
        agent = self.agent
        if self.is_on_offer:
            folders = ", ".join(self.roster.offered_folders)
            return [Block("user", "Other products' definitions", body=f"Enter adds {folders}.")]
        if agent is None:
            return [Block("error", "problem", body=problem) for problem in self.roster.problems]
        facts = {
            "source": f"{agent.scope}, {agent.path}" if agent.scope != "built-in" else agent.scope,
            "tools": agent.tools,
            "model": agent.model or "the pool's, or the parent's",
            "thinking": agent.thinking,
            "limits": agent.limits,
            "isolation": agent.isolation,
            "sandbox": agent.sandbox,
            "disabled": "yes" if agent.disabled else "",
            "pinned in your settings": ", ".join(agent.pinned),
            "ignored keys": ", ".join(agent.ignored),
        }
        lines = "\n".join(f"{name}: {value}" for name, value in facts.items() if value)
        return [
            Block("user", agent.name, agent.display_name, body=f"{agent.description}\n\n{lines}"),
            *(Block("error", "problem", body=problem) for problem in agent.problems),
        ]


def _option(agent: Agent) -> Content:
    colour = MUTED
    with suppress(ColorParseError, ValueError):
        colour = Color.parse(agent.color.lower()).hex6
    mark = (
        plain("◆ ", colour)
        if agent.usable and not agent.problems
        else plain("! " if agent.usable else "✗ ", "$text-error")
    )
    name = plain(one_line(agent.display_name or agent.name, 40))
    return Content.assemble(mark, name, plain(f"  {one_line(agent.description)}", MUTED))
