/** Keeps a fork's requests beginning as its parent's did, so that the provider's cache serves them. */

import { getCurrentSystemMessage } from "@earendil-works/pi-ai";
import { buildSessionContext, type ExtensionAPI, type ExtensionContext } from "@earendil-works/pi-coding-agent";
import { OWN } from "./own-tools.ts";

const isSystem = (message: { role: string }) => message.role === "system";
const systemMessages = ({ sessionManager }: ExtensionContext) => buildSessionContext(sessionManager.getBranch()).messages.filter(isSystem);

/** Before its first request Pi records how this process's prompt and tools differ. That is not sent. */
export function keepPrefix(pi: ExtensionAPI, ctx: ExtensionContext): void {
	pi.setActiveTools(pi.getActiveTools().filter((name) => !OWN.includes(name)));
	const inherited = systemMessages(ctx).length;
	let differences: Set<number> | undefined;
	pi.on("context_with_system", ({ messages }, ctx) => {
		const recorded = systemMessages(ctx);
		differences ??= new Set(recorded.slice(inherited).map(({ timestamp }) => timestamp));
		const isSent = (message: { role: string; timestamp: number }) => !isSystem(message) || !differences!.has(message.timestamp);
		if (!inherited || recorded.every(isSent)) return undefined;
		if (messages.filter(isSystem).length >= recorded.length) return { messages: messages.filter(isSent) };
		// Another extension has changed the list, for which Pi folds all system messages into the first.
		return { messages: [getCurrentSystemMessage(recorded.filter(isSent) as any)!, ...messages.slice(1)] };
	});
}
