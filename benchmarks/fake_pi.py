"""A stand-in child that needs no model, for loads that real Pi cannot reach on a small machine.

A prompt's first word is its act: answer, ask, hang, crash, edit, litter, outage or replay FILE.
"""

import itertools
import json
import os
import subprocess
import sys
import threading
import time

from tests.support.imitated_pi import text_of
from tests.support.stand_in import StandIn

EVENTS_A_SECOND = 100
EDIT = 'f="$PWD/$PI_SUBAGENT_LAUNCH.txt"; echo $PI_SUBAGENT_LAUNCH > "$f"; echo "$f" >> ~/written'


class Load(StandIn):
    is_replaying = False

    def _take_turn(self):
        last = self.messages[-1]
        if last["role"] == "user":
            self._act(text_of(last))
        elif not self.is_replaying:
            self._finish(text_of(last))

    def _act(self, text):
        verb, *rest = text.removeprefix("[From the user] ").split()
        if verb == "litter" and not os.fork():
            os.setsid()
            os.closerange(0, 3)
            os.execvp("sleep", ["sleep", "300"])
        elif verb == "edit":
            subprocess.run(["sh", "-c", EDIT], check=True)
            self._finish("Done.")
        elif verb == "crash":
            os._exit(3)
        elif verb == "outage":
            seconds = rest[0] if rest[0].isdigit() else 1
            self._finish("", stop="error", errorMessage=f"429 Try again in {seconds}s.")
        elif verb == "ask":
            question = {"question": f"At {time.monotonic()} which?"}
            self._execute(*self._reply("", [("caller_ask", question)]))
        elif verb == "replay":
            self.is_replaying = True
            threading.Thread(target=self._replay, args=rest[:1], daemon=True).start()
        elif verb != "hang":
            self._finish("Done.")

    def _finish(self, text, **more):
        if calls := self._reply(text, **more):
            self._execute(*calls)
        else:
            self._settle()

    def _replay(self, path):
        with open(path) as file:
            events = [json.loads(line) for line in file]
        start = time.monotonic()
        for count, event in enumerate(itertools.cycle(events)):
            time.sleep(max(0, start + count / EVENTS_A_SECOND - time.monotonic()))
            with self._lock:
                self._emit(event["type"], **{k: v for k, v in event.items() if k != "type"})


if __name__ == "__main__":
    Load(sys.argv).serve()
