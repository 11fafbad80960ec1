/** Keeps a child's tools as they were granted, whatever a preset does to the list. */

import { setTimeout as sleep } from "node:timers/promises";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export const OWN = ["subagent_done", "caller_ping", "caller_ask"];
const READING = ["grep", "find", "ls"];
const CONNECT_MS = 10_000;

/** By default an MCP tool is reached only through codemode, which a list of tools leaves out. */
export function keepTools(pi: ExtensionAPI, listed: () => string[], hasOwn: () => boolean): void {
	pi.on("before_agent_start", async () => {
		const wanted = [...(hasOwn() ? OWN : []), ...READING.filter((name) => listed().includes(name))];
		if (listed().some((name) => name.startsWith("mcp__"))) {
			const connected = Promise.allSettled((pi.getPendingNamespaces?.() ?? []).map(({ ready }) => ready));
			await Promise.race([connected, sleep(CONNECT_MS, undefined, { ref: false })]);
			// Pi has registered only those that the list names.
			wanted.push(...pi.getAllTools().filter(({ name, exposure }) => name.startsWith("mcp__") && exposure !== "hidden").map(({ name }) => name));
		}
		const active = pi.getActiveTools();
		if (wanted.some((name) => !active.includes(name))) pi.setActiveTools([...new Set([...active, ...wanted])]);
	});
}
