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
AS_HOOKS_ARE_CALLED = """
const hooks = require("node:async_hooks"), { createHook } = hooks;
hooks.createHook = ({ init, ...others }) => createHook({
  ...others,
  init(id, type, trigger, resource) { %s; init(id, type, trigger, resource); },
});"""
# Node needs a timer's real fields, so the hook is shown a view of it.
TIMERS_WITH = (
    AS_HOOKS_ARE_CALLED
    % """const timer = resource, changed = () => ({ ...timer, %s });
    if (type === "Timeout") resource = new Proxy(timer, { get: (_, name) => changed()[name] })"""
)
OTHER_NODES = {
    "no call sites": 'delete require("node:util").getCallSites',
    "call sites that throw": 'require("node:util").getCallSites = () => { throw new Error(); }',
    "call sites without scriptName": 'require("node:util").getCallSites = () => [{ url: "a" }]',
    "hooks that are never called": AS_HOOKS_ARE_CALLED % "return",
    "another name for timers": AS_HOOKS_ARE_CALLED % 'type = type.replace("Timeout", "Timer")',
    "another name for file requests": AS_HOOKS_ARE_CALLED % 'type = type.replace("FSREQ", "FS")',
    "another name for hashes": AS_HOOKS_ARE_CALLED % 'type = type.replace("REQUEST", "JOB")',
    "another name for compressions": AS_HOOKS_ARE_CALLED % 'type = type.replace("ZLIB", "ZIP")',
    "no ondone": AS_HOOKS_ARE_CALLED % 'if (type.endsWith("REQUEST")) resource = Object',
    "no buffer": AS_HOOKS_ARE_CALLED % 'if (type === "ZLIB") resource = Object',
    "no _idleStart": TIMERS_WITH % "_idleStart: undefined",
    "no _idleTimeout": TIMERS_WITH % "_idleTimeout: undefined",
    "_idleStart in microseconds": TIMERS_WITH % "_idleStart: timer._idleStart * 1000",
    "_idleTimeout in seconds": TIMERS_WITH % "_idleTimeout: timer._idleTimeout / 1000",
}
PI = """
import {{ writeFileSync }} from "node:fs";
const {{ canWatch, untilStill }} = await import({activity});
const extension = (await import("../extension.cjs")).default;
let isDone = false;
extension(() => (isDone = true));
setTimeout(() => writeFileSync("news", ""), 100); // Pi's own timers are not waited for.
await untilStill(600_000);
console.log(JSON.stringify({{ canWatch, isDone }}));
process.exit();
"""


def when_still(code, folder, path, preload=""):
    (folder / "extension.cjs").write_text(f"""
        const fs = require("node:fs"), crypto = require("node:crypto"), zlib = require("node:zlib");
        module.exports = (done) => {{ {code}; }};""")
    (script := folder / "pi/cli.mjs").parent.mkdir()
    script.write_text(PI.format(activity=json.dumps(str(EXTENSION / "child/activity.ts"))))
    (folder / "pi/preload.cjs").write_text(preload)  # Anywhere else, it would be an extension.
    command = ["node", "--require", "./pi/preload.cjs", script]
    return json.loads(subprocess.check_output(command, cwd=folder, env={"PATH": path}, timeout=60))


@pytest.mark.parametrize("kind", UNDER_WAY)
def test_it_waits_for_what_an_extension_has_begun(tmp_path, pi_path, kind):
    assert when_still(UNDER_WAY[kind], tmp_path, pi_path)["isDone"]


@pytest.mark.parametrize("code", ["", "setTimeout(done, 700_000)"], ids=["nothing", "a far timer"])
def test_it_does_not_wait_when_nothing_could_happen_in_time(tmp_path, pi_path, code):
    assert not when_still(code, tmp_path, pi_path)["isDone"]


@pytest.mark.parametrize(
    "preload", ["", TIMERS_WITH % ""], ids=["as it is", "behind a preload that changes nothing"]
)
def test_watching_is_proven_on_the_real_node(tmp_path, pi_path, preload):
    assert when_still("", tmp_path, pi_path, preload)["canWatch"]


@pytest.mark.parametrize("change", OTHER_NODES)
def test_a_node_that_works_otherwise_is_not_watched(tmp_path, pi_path, change):
    assert not when_still("", tmp_path, pi_path, OTHER_NODES[change])["canWatch"]
