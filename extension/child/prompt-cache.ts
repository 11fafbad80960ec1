/** Lets siblings share the provider's cache of what their requests begin with. The supervisor decides who waits. */

import { createHash } from "node:crypto";
import { getCurrentSystemMessage } from "@earendil-works/pi-ai";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Json } from "../shared/json.ts";
import type { Fork, Prefix } from "../shared/protocol.ts";
import { hold } from "./hold.ts";

const PREFIX_KEY = "pi-subagents-tui:prefix";
const KEY_ENTRY = "subagent_cache_key";
const KEY_FIELDS = ["prompt_cache_key", "promptCacheKey"];
const USUAL_LIFETIME_SECONDS = 300;
/** A provider caches in steps of this many tokens, so the last few are never served. */
const STEP_TOKENS = 128;

/** `fork` is given if it keeps its parent's cache, which is warm. */
export function shareCache(pi: ExtensionAPI, ctx: ExtensionContext, fork: Fork | null): void {
	let prefix: Prefix | undefined;
	pi.on("context_with_system", async ({ messages }, ctx) => {
		if (prefix || fork) return;
		prefix = prefixOf(messages, ctx);
		if (ctx.model?.cost?.cacheRead) await hold(ctx, PREFIX_KEY, JSON.stringify(prefix), ctx.signal);
	});
	shareKey(pi, ctx, () => fork?.sessionId ?? prefix?.digest);
}

/** The tools and the system prompt, after every extension has had its say. */
function prefixOf(messages: unknown[], ctx: ExtensionContext): Prefix {
	const text = JSON.stringify(getCurrentSystemMessage(messages as any)?.toolsAdded ?? []) + ctx.getSystemPrompt();
	const lifetime = ctx.model?.promptCache?.[process.env.PI_CACHE_RETENTION === "long" ? "long" : "short"];
	const digest = createHash("sha256").update(text).digest("hex").slice(0, 32);
	return { digest, size: Buffer.byteLength(text), lifetimeSeconds: lifetime ?? USUAL_LIFETIME_SECONDS };
}

/**
 * OpenAI picks a machine by the request's key, for which Pi takes the session's id. A busy key
 * spills over to further machines, which lack this child's own history. So it goes back to its own
 * key once such misses have cost it more than that one full miss will.
 */
function shareKey(pi: ExtensionAPI, { sessionManager }: ExtensionContext, shared: () => string | undefined): void {
	const own = sessionManager.getSessionId();
	// A resume, or a fork of this child, finds the conversation cached under the last key.
	let key = (sessionManager.getBranch().findLast((entry) => entry.type === "custom" && entry.customType === KEY_ENTRY) as any)?.data as string | undefined;
	let [sentBefore, sentAt, missed] = [0, 0, 0];
	const use = (chosen: string) => pi.appendEntry(KEY_ENTRY, (key = chosen));
	pi.on("before_provider_request", ({ payload }) => {
		const fields = KEY_FIELDS.filter((field) => (payload as Json)?.[field] === own);
		if (!fields.length) return undefined;
		if (!key) use(shared() ?? own);
		else if (key !== own && missed > sentBefore) use(own);
		return { ...(payload as Json), ...Object.fromEntries(fields.map((field) => [field, key])) };
	});
	pi.on("message_end", ({ message }) => {
		if (message.role !== "assistant") return;
		const { input, cacheRead, cacheWrite } = message.usage;
		const sent = input + cacheRead + cacheWrite;
		if (!sent) return;
		const hasExpired = message.timestamp - sentAt > USUAL_LIFETIME_SECONDS * 1000;
		if (!hasExpired) missed += Math.max(0, Math.min(sent, sentBefore) - cacheRead - STEP_TOKENS);
		[sentBefore, sentAt] = [sent, message.timestamp];
	});
}
