/** Tells the supervisor of the signs that children will be wanted, so that it can have spares ready. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { guarded } from "../shared/guard.ts";
import type { Json } from "../shared/json.ts";
import type { Link } from "./link.ts";

/** Time for the turn's own request to leave. */
const TURN_MS = 100;
/** A call that ends sooner than this has arrived whole. */
const CALL_MS = 25;
/** The lengths at which the supervisor acts: a task has begun, may give a name, or is a long one. */
const TASK_LENGTHS = [0, 16, 24, 32, 48, 64, 800];

/** It changes with each new field and each new entry, and as a task passes one of those lengths. */
function progressOf(call: Json): string {
	const entries = [call, call.children].flat() as (Json | undefined)[];
	const longerThan = (length: number) => entries.filter((entry) => (entry?.task || entry?.message)?.length > length).length;
	const fields = entries.flatMap((entry) => Object.keys(entry ?? {}));
	return [fields.length, call.action, call.each?.length, ...TASK_LENGTHS.map(longerThan)].join();
}

export function previewCalls(pi: ExtensionAPI, link: () => Link | undefined): void {
	let turnTimer: NodeJS.Timeout | undefined;
	let callTimer: NodeJS.Timeout | undefined;
	let progress = "";
	let latest: Json = {};
	const later = (ms: number, act: () => void) => setTimeout(guarded(act), ms).unref();

	pi.on("turn_start", () => {
		if (pi.getActiveTools().includes("subagent")) turnTimer = later(TURN_MS, () => link()?.tell("preview", { sign: "turn" }));
	});
	pi.on("message_update", ({ assistantMessageEvent: event }) => {
		const call = event.type === "toolcall_delta" ? event.partial.content[event.contentIndex] : undefined;
		if (call?.type !== "toolCall" || call.name !== "subagent") return;
		const before = progress;
		[latest, progress] = [call.arguments, `${call.id} ${progressOf(call.arguments ?? {})}`];
		if (progress === before) return;
		callTimer ??= later(CALL_MS, () => {
			callTimer = undefined;
			link()?.describe();
			link()?.tell("preview", { sign: "call", arguments: latest });
		});
	});
	pi.on("message_end", ({ message }) => {
		if (message.role !== "assistant") return;
		for (const timer of [turnTimer, callTimer]) clearTimeout(timer);
		callTimer = undefined;
	});
	pi.on("turn_end", () => {
		if (progress) link()?.tell("preview", { sign: "end" });
		progress = "";
	});
}
