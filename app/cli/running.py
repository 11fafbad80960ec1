"""`run`: a script or a plan, which goes on where it stopped and pays for nothing twice."""

import asyncio
import fcntl
import hashlib
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from pi_subagents.app.cli.output import Exit, json_option, unattended_options, warn, with_client
from pi_subagents.app.cli.results import confirming, gather, print_results
from pi_subagents.supervisor import tally
from pi_subagents.supervisor.client import Client
from pi_subagents.supervisor.data import Json, Unattended
from pi_subagents.supervisor.errors import Refusal
from pi_subagents.supervisor.locations import RUN_VARIABLE

MAX_PLAN_BYTES = 4 << 20
_NO_FIELDS = {"confirm", "max_cost", "self"}


@click.command(epilog="Example: pi-subagents-tui run examples/convert.yaml")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("arguments", nargs=-1)
@click.option("--fresh", is_flag=True, help="Start anew, also if the last run did not finish.")
@click.option("--yes", is_flag=True, help="Agree to start a project's definitions.")
@unattended_options
@json_option
@with_client
async def run(
    client: Client,
    /,
    *,
    file: Path,
    arguments: Sequence[str],
    fresh: bool,
    yes: bool,
    no_ask: bool,
    max_cost: float | None,
    as_json: bool,
) -> int:
    """Run a .py script or a .yaml list of entries. An unfinished run is continued."""
    is_script = file.suffix.lower() == ".py"
    if not is_script and (arguments or file.suffix.lower() not in (".yaml", ".yml", ".json")):
        raise click.UsageError("FILE is a .py script, or a .yaml plan, which takes no arguments.")
    if is_script and (no_ask or max_cost):
        raise click.UsageError("A script gives no_ask to its Client, and max_cost to each start.")
    client.unattended = Unattended(no_ask=no_ask, is_awaited=True)
    plan = {} if is_script else _plan_in(file)
    with _this_run(client, file, arguments, plan, fresh=fresh) as record:
        if is_script:
            script = await asyncio.create_subprocess_exec(
                sys.executable, "--", file, *arguments, env=client.env
            )
            code = await script.wait()
        else:
            with confirming(yes=yes) as confirm:
                started = await client.start_batch(confirm=confirm, max_cost=max_cost, **plan)
            record.write_text(json.dumps(json.loads(record.read_text()) | {"plan": plan}))
            warn(" ".join((f"{tally.of(started.rows)}.", *started.notes)))
            code = print_results(
                await gather(client, [started.batch]), as_json=as_json, single=False
            )
        if code == Exit.OK:
            record.unlink()
        else:
            warn("The same command continues this run.")
    return code if code >= 0 else 128 - code


@contextmanager
def _this_run(
    client: Client, file: Path, arguments: Sequence[str], plan: Json, *, fresh: bool
) -> Iterator[Path]:
    """Gives the client the run's id, and yields the file that holds it while it is unfinished."""
    digest = hashlib.sha256(json.dumps([client.cwd, str(file.resolve()), *arguments]).encode())
    path = client.home.state / "runs" / f"{digest.hexdigest()[:32]}.json"
    client.home.make_state()
    path.parent.mkdir(exist_ok=True)
    with path.open("a+") as record:
        try:
            fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refusal(f"{file} is being run already.") from None
        if fresh or not (text := path.read_text()):
            record.truncate(0)
            record.write(
                text := json.dumps({"version": 1, "run": os.urandom(8).hex(), "plan": None})
            )
            record.flush()
        elif json.loads(text)["plan"] not in (plan, None):
            raise Refusal(
                f"{file} has changed since its unfinished run. --fresh runs all of it anew;"
                " `start --resume BATCH MESSAGE` goes on with the old one."
            )
        else:
            warn(
                f"Continuing the unfinished run of {file}. Nothing is paid for twice;"
                " --fresh starts anew."
            )
        client.env[RUN_VARIABLE] = json.loads(text)["run"]
        yield path


def _plan_in(file: Path) -> Json:
    """A list of entries, or a call with `children` and their defaults."""
    import yaml  # Other commands start without it.

    from pi_subagents.supervisor import plain_yaml

    if file.stat().st_size > MAX_PLAN_BYTES:
        raise Refusal(f"{file} is larger than 4 MB.")
    try:
        root = plain_yaml.compose(file.read_text("utf-8-sig"))
        plan = root and plain_yaml.value_of(root)
    except UnicodeDecodeError as error:
        raise Refusal(f"{file} is not UTF-8. Save it as UTF-8.") from error
    except plain_yaml.TooLarge as error:
        raise Refusal(f"{file} {error}.") from error
    except yaml.YAMLError as error:
        raise Refusal(
            f"{file} is not valid YAML. Put quotes around text that holds `: `,"
            f" or begins with @ or a brace.\n{error}"
        ) from error
    if isinstance(plan, list):
        return {"children": plan}
    if (
        not isinstance(plan, dict)
        or not isinstance(plan.get("children"), list)
        or plan.keys() & _NO_FIELDS
    ):
        raise Refusal(f"{file} must hold a list of entries, each with a task.")
    return plan
