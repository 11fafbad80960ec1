/** Holds a request until the supervisor lets it go. A child makes one request at a time. */

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";

let release: (() => void) | undefined;

/** It asks with a status. Other extensions would announce a dialog as a wait for the user. */
export async function hold(ctx: ExtensionContext, key: string, text: string, signal?: AbortSignal): Promise<void> {
	if (signal?.aborted) return;
	await new Promise<void>((resolve) => {
		release = resolve;
		signal?.addEventListener("abort", letSend);
		ctx.ui.setStatus(key, text);
	});
	signal?.removeEventListener("abort", letSend);
}

export function letSend(): void {
	release?.();
}
