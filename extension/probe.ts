/** Prints this Pi's profile, for a launch that comes from no Pi session. Pi then exits at EOF. */

import { writeSync } from "node:fs";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { profileOf } from "./profile.ts";

export default function probe(pi: ExtensionAPI): void {
	// At shutdown, every other extension has had its turn to register tools and providers.
	pi.on("session_shutdown", (_, ctx) => {
		// The caller knows the environment, and this output passes through a file.
		writeSync(2, `\npi-subagents-tui profile:${JSON.stringify({ ...profileOf(pi, ctx), env: {} })}\n`);
	});
}
