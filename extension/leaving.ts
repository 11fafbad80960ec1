/** Other extensions' exit hooks may change the checkout: Pi's own example commits it. */

import type { ExtensionContext, ModelRuntime } from "@earendil-works/pi-coding-agent";

export const modelRuntime = (ctx: ExtensionContext) => (ctx.modelRegistry as unknown as { runtime: ModelRuntime }).runtime;

/** Call it in `session_shutdown`. Ours is the first extension, so no other hook has run. */
export async function exitBeforeOtherHooks(ctx: ExtensionContext): Promise<never> {
	try {
		await modelRuntime(ctx).settleCredentialWrites(); // A refreshed token must reach auth.json.
	} finally {
		process.exit(0);
	}
}
