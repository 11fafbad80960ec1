/** Other extensions' exit hooks may change the checkout: Pi's own example commits it. */

import { writeSync } from "node:fs";
import type { ExtensionContext, ModelRuntime } from "@earendil-works/pi-coding-agent";
import { reads } from "./reads.ts";

export const modelRuntime = (ctx: ExtensionContext) => (ctx.modelRegistry as unknown as { runtime: ModelRuntime }).runtime;

/** Call it in `session_shutdown`. Ours is the first extension, so no other hook has run. */
export async function exitBeforeOtherHooks(ctx: ExtensionContext): Promise<never> {
	try {
		await modelRuntime(ctx).settleCredentialWrites(); // A refreshed token must reach auth.json.
	} finally {
		process.exit(0);
	}
}

/** Becomes a new Pi with the same id and streams. It reads no input after the word on stderr. */
export async function startAnew(ctx: ExtensionContext, env: NodeJS.ProcessEnv): Promise<void> {
	await modelRuntime(ctx).settleCredentialWrites();
	if (!process.execve || process.versions.bun) process.exit(1); // Pi's own warning says why.
	process.emit("exit", 0); // An extension may hold a lock that it is about to take again.
	writeSync(2, "\npi-subagents-tui: restarting\n");
	process.execve(process.execPath, process.argv.toSpliced(1, 0, ...(reads?.nodeArguments ?? [])), env);
}
