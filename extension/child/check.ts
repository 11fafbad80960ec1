/** Has a child's data and work checked when it would finish. A failure goes back to it as its call's error. */

import { randomUUID } from "node:crypto";
import type { ExtensionAPI, ExtensionContext, ExtensionToolContext } from "@earendil-works/pi-coding-agent";
import type { Assignment, CheckEntry, Ran, Validated } from "../shared/protocol.ts";

const CHECK_TITLE = "pi-subagents-tui:check";
const EDGE_TITLE = "pi-subagents-tui:check-edge";
const TRIES = 3;
const SECONDS = 600;
const OUTPUT_CHARACTERS = 16_000;

export class Checking {
	private attempts = 0;
	private dataAttempts = 0;

	/** An answer in plain text gets a `subagent_done` call added, which costs no request. */
	constructor(
		private pi: ExtensionAPI,
		private assignment: () => Assignment | undefined,
		wouldFinish: (ctx: ExtensionContext) => boolean,
	) {
		pi.on("message_end", ({ message }, ctx) => {
			if (!(assignment()?.check || assignment()?.schema) || message.role !== "assistant" || message.stopReason !== "stop" || !wouldFinish(ctx)) return undefined;
			if (!message.content.some((part) => part.type === "text" && part.text.trim())) return undefined;
			const call = { type: "toolCall" as const, id: randomUUID().replaceAll("-", "").slice(0, 9), name: "subagent_done", arguments: {} };
			return { message: { ...message, content: [...message.content, call], stopReason: "toolUse" as const } };
		});
	}

	/** Throws if the child is to try again. */
	async run(ctx: ExtensionToolContext, given: object, signal: AbortSignal | undefined, { mayRetry }: { mayRetry: boolean }): Promise<void> {
		if (this.assignment()?.schema) {
			const answer = await ctx.ui.input(CHECK_TITLE, JSON.stringify(given), { signal });
			if (!answer) throw new Error("Aborted.");
			const validated: Validated = JSON.parse(answer);
			this.pi.appendEntry("subagent_data", validated);
			if (validated.faults && mayRetry && ++this.dataAttempts < TRIES) throw new Error(`Call subagent_done again, with data that matches the schema.\n${validated.faults}`);
			if (validated.faults) return;
		}
		const check = this.assignment()?.check;
		if (!check) return;
		const { command } = check;
		const note = (state: CheckEntry["state"], { exitCode, output }: Ran) =>
			this.pi.appendEntry("subagent_check", { state, command, attempt: this.attempts, exitCode, output } satisfies CheckEntry);
		this.attempts++;
		note("running", { exitCode: 0, output: "" });
		// The supervisor looks at a worktree before and after, so that what the check makes is no work.
		const isIsolated = this.assignment()?.isolation;
		if (isIsolated) await ctx.ui.input(EDGE_TITLE, "begins", { signal });
		const ran = check.byUser ? await inRunner(ctx, signal) : await throughGates(ctx, command);
		if (isIsolated) await ctx.ui.input(EDGE_TITLE, "ended", { signal });
		if (signal?.aborted) throw new Error("Aborted.");
		if (ran.exitCode === 0) return note("passed", ran);
		if (ran.exitCode === null || !mayRetry || this.attempts >= TRIES) return note("failed", ran);
		note("retrying", ran);
		throw new Error(`You are not done: the check \`${command}\` failed (try ${this.attempts} of ${TRIES}). Fix the cause, then report again.\n\n${ran.output}`);
	}
}

async function inRunner(ctx: ExtensionToolContext, signal?: AbortSignal): Promise<Ran> {
	const answer = await ctx.ui.input(CHECK_TITLE, "", { signal });
	return answer ? JSON.parse(answer) : { exitCode: null, output: "It could not be run." };
}

/** As the model's own `bash` call, so that permission extensions see it. A blocked one has no exit code. */
async function throughGates(ctx: ExtensionToolContext, command: string): Promise<Ran> {
	const { result, isError } = await ctx.executeTool("bash", { command, timeout: SECONDS });
	const output = result.content.map((part) => (part.type === "text" ? part.text : "")).join("\n").slice(-OUTPUT_CHARACTERS);
	const status = /Command (?:exited with code (\d+)|timed out)[^\n]*\s*$/.exec(output);
	return { exitCode: !isError ? 0 : status ? Number(status[1] ?? 124) : null, output };
}
