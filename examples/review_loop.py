"""Has a change made, and then reviewed and mended until it is approved.

pi-subagents-tui run examples/review_loop.py "Add a --verbose flag."
"""

import asyncio
import sys

from pi_subagents.supervisor.client import Client

ROUNDS = 5
VERDICT = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "faults": {"type": "string"}},
    "required": ["approved"],
}


async def main(task: str) -> int:
    async with Client() as client:

        async def completed(started):
            result = await client.wait(started.id)
            if result.status != "completed":
                sys.exit(f"{result.name}: {result.status}. {result.error_message}")
            return result

        work = await completed(await client.start("worker", task, key="write"))
        for number in range(1, ROUNDS + 1):
            question = f"Review the uncommitted change. It is meant to do this: {task}"
            review = await client.start(
                "reviewer", question, schema=VERDICT, key=f"review {number}"
            )
            verdict = (await completed(review)).data
            if verdict["approved"]:
                print(f"Approved in round {number}.")
                return 0
            faults = f"Mend what the review found: {verdict.get('faults')}"
            await completed(
                await client.start(None, faults, resume=work.session_file, key=f"mend {number}")
            )
    print(f"Not approved after {ROUNDS} rounds.")
    return 1


sys.exit(asyncio.run(main(sys.argv[1])))
