"""A child reports as soon as nothing could wake it. Whatever could, within a second, still does."""

import pytest

from pi_subagents.app.demo.model import Reply
from tests.support.folders import custom

LATE = {
    "a timer": ("agent_settled", "setTimeout(wake, 200)"),
    "a timer from before the answer": ("message_start", "setTimeout(wakeIfIdle, 300)"),
    "a poll": ("session_start", "poll = setInterval(() => settled && wake(), 300)"),
    "a command": ("agent_end", 'pi.exec("sleep", ["0.2"]).then(wake)'),
    "a request": (
        "agent_end",
        'fetch(`${ctx.model.baseUrl}/chat/completions`, { method: "POST", body: JSON.stringify('
        '{ messages: [{ role: "user", content: "Slow" }] }) }).then((r) => r.text()).then(wake)',
    ),
}


@pytest.mark.parametrize("kind", LATE)
async def test_a_run_that_an_extension_starts_late_gives_the_result(world, kind):
    event, act = LATE[kind]
    world.extension(f"""
        if (!inChild) return;
        let armed, woken, settled, poll;
        const wake = () => {{
          poll?.close();
          if (!woken) pi.sendUserMessage("Try again.", {{ deliverAs: "followUp" }});
          woken = true;
        }};
        const wakeIfIdle = () => (settled ? wake() : setTimeout(wakeIfIdle, 300));
        pi.on("agent_settled", () => void (settled = true));
        pi.on("{event}", (_, ctx) => {{ if (!armed) {{ {act}; }} armed = true; }});""")
    world.model.on("Try again.", "The retry's answer.")
    world.model.on("Slow", Reply("Late.", delay=0.2))

    result = await (await world.pi()).delegate("Stalled.")
    assert result["report"].endswith("The retry's answer.")
    assert [each["data"]["state"] for each in custom(result["sessionFile"], "subagent_settle")] == [
        "done"
    ]
