/** For a child that the user opens in their own Pi, which would drop its standing orders as it builds the prompt anew. */

import { getCurrentSystemMessage } from "@earendil-works/pi-ai";
import { buildSessionContext, type ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { SECTION } from "./orders.ts";

export default function opened(pi: ExtensionAPI): void {
	pi.on("before_agent_start", ({ systemPromptOptions: options }, { sessionManager }) => {
		const { messages } = buildSessionContext(sessionManager.getBranch());
		const recorded = getCurrentSystemMessage(messages as any)?.sections?.[SECTION];
		if (recorded) options.sections[SECTION] = recorded.replace(`<${SECTION}>\n`, "").replace(new RegExp(`\n</${SECTION}>$`), "");
	});
}
