"""What the child's extension takes for work under way. It needs only Node, and no Pi."""

import json
import subprocess

import pytest

from pi_subagents.supervisor.locations import EXTENSION

UNDER_WAY = {
    "a timer that holds nothing open": "setTimeout(done, 100).unref()",
    "a chain of reads": (
        "(async () => { for (let n = 0; n < 200; n++) await fs.promises.stat('.'); done(); })()"
    ),
    "a hash": "crypto.pbkdf2('a', 'b', 2e5, 32, 'sha256', done)",
    "a compression": "zlib.gzip(crypto.randomBytes(2e6), done)",
    "a watcher": "const watcher = fs.watch('.', () => { watcher.close(); done(); })",
}
PI = """
import {{ writeFileSync }} from "node:fs";
const {{ untilStill }} = await import({activity});
const extension = (await import("../extension.cjs")).default;
let isDone = false;
extension(() => (isDone = true));
setTimeout(() => writeFileSync("news", ""), 100); // Pi's own timers are not waited for.
await untilStill(600_000);
console.log(isDone);
process.exit();
"""


def is_done_when_still(code, folder, path):
    (folder / "extension.cjs").write_text(f"""
        const fs = require("node:fs"), crypto = require("node:crypto"), zlib = require("node:zlib");
        module.exports = (done) => {{ {code}; }};""")
    (script := folder / "pi/cli.mjs").parent.mkdir()
    script.write_text(PI.format(activity=json.dumps(str(EXTENSION / "child/activity.ts"))))
    said = subprocess.check_output(["node", script], cwd=folder, env={"PATH": path}, timeout=60)
    return json.loads(said)


@pytest.mark.parametrize("kind", UNDER_WAY)
def test_it_waits_for_what_an_extension_has_begun(tmp_path, pi_path, kind):
    assert is_done_when_still(UNDER_WAY[kind], tmp_path, pi_path)


@pytest.mark.parametrize("code", ["", "setTimeout(done, 700_000)"], ids=["nothing", "a far timer"])
def test_it_does_not_wait_when_nothing_could_happen_in_time(tmp_path, pi_path, code):
    assert not is_done_when_still(code, tmp_path, pi_path)
