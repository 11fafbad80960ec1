"""Which question of each child the parent's model has seen, and so which one its `send` answers."""

from pi_subagents.supervisor.launches import events
from pi_subagents.supervisor.launches.events import LaunchEvent
from pi_subagents.supervisor.launches.service import Launches
from pi_subagents.supervisor.mail import messages
from pi_subagents.supervisor.mail.outbox import Outbox


class ShownQuestions:
    def __init__(self, launches: Launches, outbox: Outbox) -> None:
        self._shown: dict[str, str] = {}
        """For each launch, the last ask that the model has seen and does not know to be closed."""
        self._mailed: dict[str, tuple[str, str]] = {}
        """The launch and ask of each question's mail. It may be placed after it has closed."""
        launches.events.subscribe(self._on_event)
        outbox.placements.subscribe(self._on_placed)

    def show(self, launch_id: str, ask_id: str) -> None:
        self._shown[launch_id] = ask_id

    def take(self, launch_id: str) -> str | None:
        return self._shown.pop(launch_id, None)

    def askers(self) -> set[str]:
        """The live launches that have ever put a question to their parent."""
        return {launch_id for launch_id, _ in self._mailed.values()}

    def _on_event(self, event: LaunchEvent) -> None:
        launch_id = event.launch.id
        if isinstance(event, events.QuestionForParent):
            self._mailed[messages.question_id(event.ask.id)] = launch_id, event.ask.id
        elif isinstance(event, events.Ended):
            self._shown.pop(launch_id, None)
            self._mailed = {k: asked for k, asked in self._mailed.items() if asked[0] != launch_id}

    def _on_placed(self, mail_ids: list[str]) -> None:
        for mail_id in mail_ids:
            if mail_id in self._mailed:
                self.show(*self._mailed[mail_id])
            for launch_id, ask_id in list(self._shown.items()):
                if mail_id == messages.closing_id(ask_id):
                    del self._shown[launch_id]
