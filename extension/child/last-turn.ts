/**
 * Keeps a child from spending more once its work is over: at its turn limit, and after its last answer.
 * Both are decided here because a word from the supervisor would come a turn late.
 */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

const REPORT_NOW = "You have reached your limit of turns. Report now: what you found, and what is left to do. Call no other tool.";
const REPORTING_TOOLS = ["subagent_done", "caller_ping"];

/** The result tells whether another turn may follow this one. */
export function limitTurns(pi: ExtensionAPI, limit: () => number | null, isFinished: () => boolean): () => boolean {
	let turns = 0;
	let told = false;
	pi.on("turn_start", (_, ctx) => {
		if (turns <= (limit() ?? Infinity)) return;
		if (!told && !isFinished()) pi.appendEntry("subagent_turn_limit");
		ctx.abort();
	});
	pi.on("turn_end", (event) => {
		if (event.outcome === "completed") turns++;
		const hasReported = event.toolResults.some(({ toolName, isError }) => REPORTING_TOOLS.includes(toolName) && !isError);
		if (turns !== limit() || !event.toolResults.length || hasReported) return undefined;
		told = true;
		const notice = { type: "custom_message" as const, customType: "subagent_turn_limit", content: REPORT_NOW, display: true };
		return { entries: [...event.entries, notice] };
	});
	pi.on("tool_call", ({ toolName, parentToolCallId }) => (told && !parentToolCallId && !REPORTING_TOOLS.includes(toolName) ? { block: true, reason: REPORT_NOW } : undefined));
	return () => turns < (limit() ?? Infinity);
}

/** Near its window Pi compacts between its last answer and its settle. It does so again before any later run. */
export function skipLastCompaction(pi: ExtensionAPI): void {
	let runHasEnded = false;
	pi.on("agent_end", () => void (runHasEnded = true));
	pi.on("agent_start", () => void (runHasEnded = false));
	pi.on("agent_settled", () => void (runHasEnded = false));
	pi.on("session_before_compact", ({ reason, willRetry }, ctx) => {
		const isOfNoUse = runHasEnded && reason !== "manual" && !willRetry && !ctx.hasPendingMessages();
		return isOfNoUse ? { cancel: true } : undefined;
	});
}
