/** Asks a child for its report, once, if it would end without ever having said a word. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Json } from "../shared/json.ts";

/** Some models fill every optional field with a blank. */
const isBlank = (value: unknown) => (typeof value === "string" ? !value.trim() : typeof value === "object" && !Object.keys(value ?? {}).length);

/** The result takes the arguments of `subagent_done`, and throws if the child is to call it again. */
export function requireReport(pi: ExtensionAPI): (given: Json) => void {
	let mayAsk = true;
	pi.on("message_end", ({ message }) => {
		if (message.role === "assistant" && message.content.some((part) => part.type === "text" && part.text.trim())) mayAsk = false;
	});
	return ({ keepRunning: _, ...fields }) => {
		if (!mayAsk || !Object.values(fields).every(isBlank)) return;
		mayAsk = false;
		throw new Error("You have reported nothing yet. Call subagent_done again, with all that you found or did in report.");
	};
}
