/** Sends a child's commands and file writes through `supervisor/sandbox`. */

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { type BashSpawnContext, createBashToolDefinition, type ExtensionAPI, type ExtensionContext } from "@earendil-works/pi-coding-agent";
import { guarded } from "../shared/guard.ts";
import type { Confinement } from "../shared/protocol.ts";

const quoted = (word: string) => `'${word.replaceAll("'", "'\\''")}'`;

export function confine(pi: ExtensionAPI, ctx: ExtensionContext, { mode, command }: Confinement): void {
	const [program, ...words] = command as [string, ...string[]];
	const scratch = mkdtempSync(join(tmpdir(), "pi-subagent-"));
	process.once("exit", guarded(() => rmSync(scratch, { recursive: true, force: true })));
	const own = mode === "read-only" ? { PI_SUBAGENT_SCRATCH: scratch, TMPDIR: scratch, GIT_OPTIONAL_LOCKS: "0" } : {};
	// `$0` is the user's shell. The model's text stays out of the line that starts the sandbox.
	const spawnHook = ({ command: text, cwd, env }: BashSpawnContext) => ({
		command: `exec ${[...command, "run", mode].map(quoted).join(" ")} "$0" -c "$PI_SUBAGENT_COMMAND"`,
		cwd,
		env: { ...env, ...own, PI_SUBAGENT_COMMAND: text },
	});
	const { shellPath, shellCommandPrefix: commandPrefix } = pi.getSettings();
	pi.registerTool(createBashToolDefinition(ctx.cwd, { shellPath, commandPrefix, spawnHook }));

	pi.on("tool_call", async ({ toolName, input }, { cwd }) => {
		if (toolName !== "write" && toolName !== "edit") return undefined;
		const path = String((input as { path?: unknown }).path);
		const asked = await pi.exec(program, [...words, "may-write", mode, path.startsWith("file://") ? fileURLToPath(path) : path], { cwd });
		return asked.code === 0 && !asked.killed ? undefined : { block: true, reason: asked.stderr.trim() };
	});
}
