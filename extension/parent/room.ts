/** How many bytes of mail the parent's context has room for. The supervisor cuts mail to fit. */

import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Mail } from "../shared/protocol.ts";
import type { Link } from "./link.ts";

const SHARE_OF_FREE_WINDOW = 1 / 4;
const BYTES_PER_TOKEN = 3;
const USUAL_WINDOW = 128_000;
const USUAL_RESERVE = 16_384;
const FIT_MS = 10_000;

const sizeOf = (mails: Mail[]) => mails.reduce((sum, { content }) => sum + Buffer.byteLength(content), 0);

export class Room {
	/** Mail that arrives while the model is silent shares one budget, however it trickles in. */
	private used = 0;

	constructor(
		private pi: ExtensionAPI,
		private ctx: ExtensionContext,
		private link: Link,
	) {}

	admits(mails: Mail[]): boolean {
		return !mails.length || sizeOf(mails) <= this.left();
	}

	/** As many of these as there is room for, cut if need be. A turn always gets at least one. */
	async fit(mails: Mail[], { startsTurn = false } = {}): Promise<Mail[]> {
		const fitted = await this.link.request("fit", { ids: mails.map(({ id }) => id), room: this.left() }, AbortSignal.timeout(FIT_MS));
		return this.used && !startsTurn && !this.admits(fitted) ? [] : fitted;
	}

	use(mails: Mail[]): void {
		this.used += sizeOf(mails);
	}

	renew(): void {
		this.used = 0;
	}

	private left(): number {
		const usage = this.ctx.getContextUsage();
		const window = usage?.contextWindow ?? USUAL_WINDOW;
		// Within its reserve Pi compacts, and the model would never see this turn's own tool results.
		const reserve = Math.min(this.pi.getSettings().compaction?.reserveTokens ?? USUAL_RESERVE, window / 4);
		const free = window - reserve - (usage?.tokens ?? window / 2); // Unknown right after a compaction.
		return Math.max(0, Math.floor(free * SHARE_OF_FREE_WINDOW * BYTES_PER_TOKEN) - this.used);
	}
}
