/** Prints this Pi's profile, for a launch that comes from no Pi session. Pi shuts down at EOF. */

import { writeSync } from "node:fs";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { commandLine, profileOf } from "./parent/profile.ts";
import { discoveredExtensions } from "./shared/discovery.ts";
import { exitBeforeOtherHooks } from "./shared/exiting.ts";

export default function probe(pi: ExtensionAPI): void {
	// At shutdown, every other extension has had its turn to register tools and providers.
	pi.on("session_shutdown", async (_, ctx) => {
		try {
			const discovered = commandLine.noExtensions ? await discoveredExtensions(ctx) : [];
			// The caller knows the environment, and this output passes through a file.
			writeSync(2, `\npi-subagents-tui profile:${JSON.stringify({ ...profileOf(pi, ctx), env: {}, discovered })}\n`);
		} catch (error) {
			writeSync(2, `\n${error}\n`);
		}
		await exitBeforeOtherHooks(ctx);
	});
}
