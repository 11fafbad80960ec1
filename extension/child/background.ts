/**
 * Processes that the model asked another extension's tool to run, and that are still running.
 * Such an extension wakes the model when one ends. A server that it starts for itself does not count.
 */

import type { ChildProcess } from "node:child_process";
import { subscribe } from "node:diagnostics_channel";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { guarded } from "../shared/guard.ts";

/** The texts in a call that may be a command line. */
function commandsIn(value: unknown, key = ""): string[] {
	if (typeof value === "string") return value.trim() && /(command|cmd)(_?line)?s?$|^script$/i.test(key) ? [value.trim()] : [];
	if (typeof value !== "object" || !value) return [];
	return Object.entries(value).flatMap(([inner, each]) => commandsIn(each, Array.isArray(value) ? key : inner));
}

export class Background {
	private asked = new Map<string, string[]>();
	private running = new Map<ChildProcess, string>();

	constructor(pi: ExtensionAPI, ended: () => void) {
		pi.on("tool_execution_start", ({ toolCallId, args }) => void this.asked.set(toolCallId, commandsIn(args)));
		pi.on("tool_execution_end", ({ toolCallId }) => void this.asked.delete(toolCallId));
		const watch = (message: unknown) => {
			const started = (message as { process: ChildProcess }).process;
			const commands = [...this.asked.values()].flat();
			if (!commands.length) return;
			started.once("spawn", () => {
				const command = commands.find((each) => started.spawnargs.join(" ").includes(each));
				if (command) this.running.set(started, command);
			});
			started.once("exit", guarded(() => this.running.delete(started) && ended()));
		};
		subscribe("child_process", guarded(watch));
	}

	get commands(): string[] {
		return [...this.running.values()];
	}
}
