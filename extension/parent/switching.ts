/** Asks what is to become of the children, as Pi leaves a session or comes back to one. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Session } from "./tool.ts";

const STAY = "Stay in this session";
const KEEP = "Keep them running: their results wait for this session";
const STOP = "Stop them: each can be resumed";
const ANSWER_MS = 2_000;

export function askBeforeLeaving(pi: ExtensionAPI, current: () => Session | undefined): void {
	async function ask(): Promise<{ cancel: boolean } | undefined> {
		const session = current();
		if (session?.ctx.mode !== "tui") return undefined;
		const count = await session.link.request("atstake", {}, AbortSignal.timeout(ANSWER_MS)).catch(() => 0);
		if (!count) return undefined;
		const choice = await session.ctx.ui.select(count === 1 ? "A subagent is at work" : `${count} subagents are at work`, [STAY, KEEP, STOP]);
		if (choice === KEEP) return { cancel: !(await keep(session)) };
		return { cancel: choice !== STOP };
	}
	pi.on("session_before_switch", ask);
	pi.on("session_before_fork", ask);
}

export async function askToGoOn({ ctx, link }: Session, count: number): Promise<void> {
	const waiting = count === 1 ? "A subagent of this session is" : `${count} subagents of this session are`;
	if (await ctx.ui.confirm("Subagents", `${waiting} waiting, with unfinished work. Go on with that work?`)) await link.request("goon", {});
	else ctx.ui.notify("The work stays as it is. /agents can answer, retry or stop each.");
}

export async function keep({ ctx, link }: Session): Promise<boolean> {
	try {
		ctx.ui.notify(await link.request("keepall", {}));
		return true;
	} catch (error) {
		ctx.ui.notify(`They could not be kept: ${(error as Error).message}`, "error");
		return false;
	}
}
