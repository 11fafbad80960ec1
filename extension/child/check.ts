/** Has a child's data and work checked and reviewed when it would finish. A failure goes back to it as its call's error. */

import { randomUUID } from "node:crypto";
import type { ExtensionAPI, ExtensionContext, ExtensionToolContext } from "@earendil-works/pi-coding-agent";
import type { Assignment, Check, CheckEntry, Ran, Validated } from "../shared/protocol.ts";

const CHECK_TITLE = "pi-subagents-tui:check";
const EDGE_TITLE = "pi-subagents-tui:check-edge";
const REVIEW_TITLE = "pi-subagents-tui:review";
const TRIES = 3;
const SECONDS = 600;
const OUTPUT_CHARACTERS = 16_000;

export class Checking {
	private attempts = 0;
	private dataAttempts = 0;
	private isReviewOver = false;

	/** An answer in plain text gets a `subagent_done` call added, which costs no request. */
	constructor(
		private pi: ExtensionAPI,
		private assignment: () => Assignment | undefined,
		wouldFinish: (ctx: ExtensionContext) => boolean,
	) {
		pi.on("message_end", ({ message }, ctx) => {
			const isJudged = assignment()?.check || assignment()?.schema || assignment()?.isReviewed;
			if (!isJudged || message.role !== "assistant" || message.stopReason !== "stop" || !wouldFinish(ctx)) return undefined;
			if (!message.content.some((part) => part.type === "text" && part.text.trim())) return undefined;
			const call = { type: "toolCall" as const, id: randomUUID().replaceAll("-", "").slice(0, 9), name: "subagent_done", arguments: {} };
			return { message: { ...message, content: [...message.content, call], stopReason: "toolUse" as const } };
		});
		// Pi goes on with the calls behind `subagent_done` in the same reply, which no reviewer would see.
		pi.on("tool_call", () => (this.isReviewOver ? { block: true, reason: "You have reported, and your review is over." } : undefined));
	}

	/** Throws if the child is to try again. */
	async run(ctx: ExtensionToolContext, given: object, signal: AbortSignal | undefined, { mayRetry }: { mayRetry: boolean }): Promise<void> {
		const { schema, check, isReviewed } = this.assignment() ?? {};
		if (schema && !(await this.validate(ctx, given, signal, mayRetry))) return;
		if (check && !(await this.check(ctx, check, signal, mayRetry))) return;
		if (isReviewed) await this.review(ctx, signal, mayRetry);
	}

	private async validate(ctx: ExtensionToolContext, given: object, signal: AbortSignal | undefined, mayRetry: boolean): Promise<boolean> {
		const validated = await fromSupervisor<Validated>(ctx, CHECK_TITLE, JSON.stringify(given), signal);
		this.pi.appendEntry("subagent_data", validated);
		if (validated.faults && mayRetry && ++this.dataAttempts < TRIES) throw new Error(`Call subagent_done again, with data that matches the schema.\n${validated.faults}`);
		return !validated.faults;
	}

	/** The supervisor counts the rounds, since they outlive this process. Each fix has all its tries. */
	private async review(ctx: ExtensionToolContext, signal: AbortSignal | undefined, mayRetry: boolean): Promise<void> {
		const round = await fromSupervisor<{ state: string; text: string }>(ctx, REVIEW_TITLE, mayRetry ? "" : "last", signal);
		this.pi.appendEntry("subagent_review", round);
		this.isReviewOver = round.state !== "retrying";
		if (this.isReviewOver) return;
		this.attempts = this.dataAttempts = 0;
		throw new Error(round.text);
	}

	private async check(ctx: ExtensionToolContext, { command, byUser }: Check, signal: AbortSignal | undefined, mayRetry: boolean): Promise<boolean> {
		const note = (state: CheckEntry["state"], { exitCode, output }: Ran) =>
			this.pi.appendEntry("subagent_check", { state, command, attempt: this.attempts, exitCode, output } satisfies CheckEntry);
		this.attempts++;
		note("running", { exitCode: 0, output: "" });
		// The supervisor looks at a worktree before and after, so that what the check makes is no work.
		const isIsolated = this.assignment()?.isolation;
		if (isIsolated) await ctx.ui.input(EDGE_TITLE, "begins", { signal });
		const ran = byUser ? await inRunner(ctx, signal) : await throughGates(ctx, command);
		if (isIsolated) await ctx.ui.input(EDGE_TITLE, "ended", { signal });
		if (signal?.aborted) throw new Error("Aborted.");
		const passed = ran.exitCode === 0;
		if (passed || ran.exitCode === null || !mayRetry || this.attempts >= TRIES) {
			note(passed ? "passed" : "failed", ran);
			return passed;
		}
		note("retrying", ran);
		throw new Error(`You are not done: the check \`${command}\` failed (try ${this.attempts} of ${TRIES}). Fix the cause, then report again.\n\n${ran.output}`);
	}
}

async function fromSupervisor<T>(ctx: ExtensionToolContext, title: string, given: string, signal?: AbortSignal): Promise<T> {
	const answer = await ctx.ui.input(title, given, { signal });
	if (!answer) throw new Error("Aborted.");
	return JSON.parse(answer);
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
