/** The `subagent` tool as the model sees it. Every character here is in every request. */

import type { ExtensionContext, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { callCard, resultCard } from "./cards.ts";
import { type Fields, type Json, type Link, Lost, NeedsConfirmation, type Reply } from "./link.ts";
import type { Mailbox } from "./mailbox.ts";

export const DESCRIPTION = `Delegate to helper agents, each a separate Pi that sees only its task.
start: launch (agent, name, title, task), resume a finished child (sessionFile, task), or several as children[]. Write task last.
status (id optional), send (id, message: answers its question or steers it), stop (id). id is a child's name or id.
start returns at once and each report later wakes you. Do not poll, redo the work or state a result before it arrives. Use wait only if you cannot go on without it.`;

const text = { type: "string" };
// `task` comes last, so that a child can boot while the model is still writing it.
const entry = ({ described }: { described: boolean }) => {
	const field = (description: string, type: Json = text) => (described ? { ...type, description } : type);
	return {
		agent: text,
		name: field("kebab-case <scope>-<role>, 2-4 words"),
		title: text,
		sessionFile: text,
		model: text,
		thinking: text,
		tools: field("Narrows the agent's tools", { type: "array", items: text }),
		isolation: field('"worktree": own git branch'),
		timeoutMs: { type: "number" },
		task: text,
	};
};

const parameters = {
	type: "object",
	required: ["action"],
	properties: {
		action: { type: "string", enum: ["start", "status", "send", "stop"] },
		id: text,
		message: text,
		wait: { type: "boolean" },
		waitMs: { type: "number" },
		children: { type: "array", items: { type: "object", properties: entry({ described: false }) } },
		...entry({ described: true }),
	},
};

export interface Session {
	ctx: ExtensionContext;
	link: Link;
	mailbox: Mailbox;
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

/** A wait changes nothing, so it is simply taken up again with the next supervisor. */
export async function waiting<O extends "wait" | "holdexit">(link: Link, op: O, fields: Fields<O>, signal?: AbortSignal): Promise<Reply<O> | undefined> {
	for (;;) {
		try {
			return await link.request(op, fields, signal);
		} catch (error) {
			if (signal?.aborted) return undefined;
			if (!(error instanceof Lost)) throw error;
		}
	}
}

export function subagentTool(session: Session): ToolDefinition<any, Json> {
	return {
		name: "subagent",
		label: "Subagent",
		description: DESCRIPTION,
		parameters,
		renderCall: callCard,
		renderResult: resultCard,
		async execute(_, args, signal) {
			let reply = await confirming(session, "call", { arguments: args as Json });
			if (reply.wait) {
				reply = (await waiting(session.link, "wait", { wait: reply.wait }, signal)) ?? reply;
				session.mailbox.awaited = true;
			}
			return { content: [{ type: "text", text: reply.text }], details: reply.details };
		},
	};
}
