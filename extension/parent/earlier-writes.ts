/** Pi runs a reply's calls at the same time, and a warm child starts sooner than a file is written. */

import { setTimeout as sleep } from "node:timers/promises";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

const WRITING = ["write", "edit", "bash"];
/** A command may run for long. A cold child would have read its files by then too. */
const MOST_MS = 500;

type Call = { ended?: Promise<void>; end?: () => void };

/** The result waits for the calls that stand before this one in its reply, and that may write. */
export function trackWrites(pi: ExtensionAPI): (callId: string) => Promise<void> {
	const calls = new Map<string, Call>();
	pi.on("tool_execution_start", ({ toolCallId, toolName, parentToolCallId }) => {
		if (parentToolCallId) return; // A script orders its calls itself.
		const call: Call = {};
		if (WRITING.includes(toolName)) call.ended = new Promise((resolve) => (call.end = resolve));
		calls.set(toolCallId, call);
	});
	pi.on("tool_execution_end", ({ toolCallId }) => {
		calls.get(toolCallId)?.end?.();
		calls.delete(toolCallId);
	});
	return async (callId) => {
		const position = Math.max(0, [...calls.keys()].indexOf(callId));
		const writes = [...calls.values()].slice(0, position).flatMap(({ ended }) => ended ?? []);
		if (writes.length) await Promise.race([Promise.all(writes), sleep(MOST_MS, undefined, { ref: false })]);
	};
}
