/** The `subagent` tool as the model sees it. Every character here is in every request. */

import type { ExtensionContext, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { asGiven, pastValidation } from "../shared/arguments.ts";
import type { Json } from "../shared/json.ts";
import { callCard, resultCard } from "./cards.ts";
import { type Fields, type Link, Lost, NeedsConfirmation, type Reply } from "./link.ts";
import type { Mailbox } from "./mailbox.ts";

export const DESCRIPTION = `Delegates work to helper agents, each of which sees only its task, and no images.
To start one, give agent and task, and leave out every other field.
It returns at once, and the report later wakes you. Do not poll, redo the work or state a result before it arrives.`;

const text = (description?: string) => ({ type: "string", ...(description && { description }) });
const number = (description: string) => ({ type: "number", description });
const names = { type: "array", items: text() };

const parameters = {
	type: "object",
	properties: {
		agent: text("A name from the subagent roster."),
		task: text("Complete instructions: the goal, what you already know, and what to report."),
		children: {
			type: "array",
			description: "Only to start several at once, in place of task. Other fields are their defaults.",
			items: {
				type: "object",
				properties: {
					name: text(),
					agent: text(),
					task: text(),
					each: { ...names, description: '"@name" is the list that that entry reports.' },
					after: { ...names, description: "Names to wait for. It gets their reports." },
					tools: names,
					isolation: text(),
					check: text(),
					review: text(),
					model: text(),
				},
			},
		},
		each: { ...names, description: "Only for one child per item, which replaces {item} in task." },
		action: { ...text("Leave out to start. send answers or steers a child, or resumes a finished one."), enum: ["start", "status", "send", "stop"] },
		id: text("Only for send, stop or status: a name that start gave."),
		message: text("Only for send."),
		wait: { type: "boolean", description: "Leave out unless you cannot go on without the report." },
		tools: { ...names, description: "Leave out unless it must have fewer tools." },
		isolation: text('Leave out unless it must edit on a git branch of its own: "worktree".'),
		check: text("Leave out unless a shell command must pass before it is done."),
		review: text("Leave out unless an agent must approve its work, in up to 3 rounds of fixes: that agent."),
		context: text('Leave out unless it needs this conversation: "fork".'),
		cwd: text("Leave out unless it works in a subfolder."),
		model: text("Leave out unless the user asked for a model, or a cheaper or better one."),
		thinking: text("Leave out unless the user asked for a thinking level."),
		maxCostUsd: number("Leave out unless the user limited the cost: dollars for this whole call."),
		timeoutMs: number("Leave out unless the user limited the time: milliseconds for each child."),
	},
};

export interface Session {
	ctx: ExtensionContext;
	link: Link;
	mailbox: Mailbox;
	/** Changes with each reply of the model. */
	turn?: string;
}

/** Send a request, and put to the human whatever the supervisor wants confirmed. */
export async function confirming<O extends "call" | "start">({ ctx, link, mailbox }: Session, op: O, fields: Fields<O>): Promise<Reply<O>> {
	const confirmed: string[] = [];
	for (;;) {
		link.describe();
		mailbox.acknowledge(); // The supervisor must know which questions the model has seen.
		try {
			return await link.request(op, { ...fields, confirmed });
		} catch (error) {
			if (!(error instanceof NeedsConfirmation)) throw error;
			if (!(await ctx.ui.confirm("Subagents", error.message, { signal: ctx.signal }))) {
				throw new Error(`Not started, since no human confirmed this: ${error.message}`);
			}
			confirmed.push(error.message);
		}
	}
}

/** These requests can be repeated, so one is simply taken up again with the next supervisor. */
export async function waiting<O extends "wait" | "holdexit" | "leave">(link: Link, op: O, fields: Fields<O>, signal?: AbortSignal): Promise<Reply<O> | undefined> {
	for (;;) {
		try {
			return await link.request(op, fields, signal);
		} catch (error) {
			if (signal?.aborted) return undefined;
			if (!(error instanceof Lost)) throw error;
		}
	}
}

/** `isScripted` tells a call that another tool makes, such as a codemode script's. */
export function subagentTool(current: () => Session, isScripted: (callId: string) => boolean, afterWrites: (callId: string) => Promise<void>): ToolDefinition<any, Json> {
	return {
		name: "subagent",
		label: "Subagent",
		description: DESCRIPTION,
		parameters,
		outputSchema: { type: "object", description: "With wait: status, report and data, or children with those." },
		prepareArguments: pastValidation(parameters),
		renderCall: callCard,
		renderResult: resultCard,
		async execute(callId, args, signal) {
			const session = current();
			const scripted = isScripted(callId);
			const leaf = session.ctx.sessionManager.getLeafId();
			await afterWrites(callId);
			signal?.throwIfAborted();
			let reply = await confirming(session, "call", { arguments: asGiven(args as Json), turn: session.turn, leaf });
			if (reply.wait) reply = (await waiting(session.link, "wait", { wait: reply.wait }, signal)) ?? reply;
			if (scripted) session.mailbox.keepOutOfContext(reply.awaited);
			else if (reply.handsOver) session.mailbox.awaited = true;
			return { content: [{ type: "text", text: reply.text }], details: reply.details, structuredContent: scripted ? { ...reply.details, text: reply.text } : undefined };
		},
	};
}
