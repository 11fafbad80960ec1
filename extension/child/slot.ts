/** Has a child on a model of `modelSlots` wait for its slot before each request. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { hold } from "./hold.ts";

const SLOT_KEY = "pi-subagents-tui:slot";

export function askForSlots(pi: ExtensionAPI): void {
	pi.on("context", (_, ctx) => hold(ctx, SLOT_KEY, "wanted", ctx.signal));
	// A summary is a request that no `context` precedes.
	pi.on("session_before_compact", ({ signal }, ctx) => hold(ctx, SLOT_KEY, "wanted", signal));
}
