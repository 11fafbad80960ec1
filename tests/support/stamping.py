"""Has the fake runner's children stamp their entries with the time, as Pi does."""

import time
from datetime import UTC, datetime

from tests.support.fake_runner import FakeChild
from tests.support.imitated_pi import ImitatedPi


def stamp(at=None):
    return datetime.fromtimestamp(at or time.time(), UTC).isoformat()


def usage(new=100, cached=0, written=0, output=10):
    """A token of any kind costs a tenth of a cent."""
    counts = {"input": new, "cacheRead": cached, "cacheWrite": written, "output": output}
    cost = {name: count / 1000 for name, count in counts.items()}
    whole = sum(counts.values())
    return counts | {"totalTokens": whole, "cost": cost | {"total": whole / 1000}}


def stamp_entries(monkeypatch):
    """A reply begins when the model is given its turn, and uses the child's `usage`."""
    save = FakeChild._save

    def take_turn(child):
        child.asked_at = time.time()

    def end_message(child, message):
        if message["role"] == "assistant":
            message = message | {"timestamp": child.asked_at * 1000}
            if message["stopReason"] not in ("error", "aborted"):
                message["usage"] = child.usage
            else:
                message.pop("usage", None)
        ImitatedPi._end_message(child, message)

    monkeypatch.setattr(FakeChild, "usage", usage(), raising=False)
    monkeypatch.setattr(FakeChild, "_take_turn", take_turn)
    monkeypatch.setattr(FakeChild, "_end_message", end_message)
    monkeypatch.setattr(
        FakeChild, "_save", lambda c, entry: save(c, entry | {"timestamp": stamp()})
    )
