/** Puts a child's standing orders into every request, where no compaction can drop them. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Orders } from "../shared/protocol.ts";

export const SECTION = "standing_orders";

const partsOf = (content: string | any[]): any[] => (typeof content === "string" ? [{ type: "text", text: content }] : content);

export function keepOrders(pi: ExtensionAPI, { shared, own }: Orders): void {
	pi.on("before_agent_start", ({ systemPromptOptions: options }) => void (options.sections[SECTION] = shared));
	// Unlike `context`, this hook leaves the system messages where they are, and so keeps the cache.
	pi.on("context_with_system", ({ messages }, ctx) => {
		const said = messages.flatMap((message) => (message.role === "user" ? partsOf(message.content) : []));
		const lost = own.filter((paragraph) => !said.some(({ text }) => text?.includes(paragraph)));
		// Another extension may have replaced the whole system prompt.
		if (!ctx.getSystemPrompt().includes(shared)) lost.unshift(shared);
		if (!lost.length) return undefined;
		const text = lost.join("\n\n");
		const start = messages.findIndex(({ role }) => role !== "system");
		const first = messages[start];
		// They join the first message, since some chat templates refuse two from the user in a row.
		if (first?.role === "compactionSummary") first.summary += `\n\n${text}`;
		else if (first?.role === "user") first.content = [...partsOf(first.content), { type: "text", text }];
		else messages.splice(first ? start : messages.length, 0, { role: "user", content: text, timestamp: 0 });
		return { messages };
	});
}
