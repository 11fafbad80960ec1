/** Decides, after each run, whether the child is done or other work will wake it. */

import { setTimeout as sleep } from "node:timers/promises";
import { type ExtensionAPI, type ExtensionContext, parseArgs } from "@earendil-works/pi-coding-agent";
import { discoveredExtensions } from "../shared/discovery.ts";
import { guarded } from "../shared/guard.ts";
import type { PendingWork, SettleReport } from "../shared/protocol.ts";
import { canWatch, untilStill } from "./activity.ts";
import { Background } from "./background.ts";

const QUIET_MS = 1_000;
const OURS = /^builtin:|[\\/]pi-subagents-tui\.ts$/;

type Wait = (ms: number) => Promise<unknown>;

const isPending = (work: PendingWork) => Boolean(work.tasks.length || work.subagents || work.commands.length);

export class Settling {
	finished = false;
	private verdict = false;
	/** Counts runs and checks, so that a check that was overtaken can tell. */
	private generation = 0;
	private settled = false;
	private answered = false;
	private alone = false;
	private known: PendingWork = { tasks: [], subagents: 0, commands: [] };
	private background: Background;
	private ctx?: ExtensionContext;

	constructor(private pi: ExtensionAPI) {
		this.background = new Background(pi, () => this.ctx && this.expect(this.known, this.ctx));
		pi.on("session_start", (_, ctx) => {
			this.ctx = ctx;
			if (!canWatch) loadsOnlyUs(ctx).then((alone) => (this.alone = alone), () => {});
		});
		pi.on("agent_start", () => {
			this.generation++;
			this.settled = this.finished = false;
		});
		// Pi ignores `terminate` beside another call, or when a steer is queued.
		pi.on("turn_start", (_, ctx) => {
			if (this.verdict) ctx.abort();
		});
		pi.on("turn_end", ({ message }) => {
			this.answered = message.role === "assistant" && message.stopReason === "stop";
		});
		pi.on("agent_settled", (_, ctx) => {
			this.settled = true;
			// Only another extension could start a run after a clean answer.
			const mayCutShort = this.answered && (canWatch || this.alone);
			this.check(ctx, mayCutShort ? untilStill : sleep);
		});
		pi.on("session_shutdown", () => {
			this.generation++;
			this.settled = false;
		});
	}

	/** Work that the supervisor knows of: an open question, or this child's own children. */
	expect(work: PendingWork, ctx: ExtensionContext): void {
		this.known = work;
		if (this.settled) this.check(ctx, sleep);
	}

	/** Whether an answer now would be its last. */
	wouldFinish(ctx: ExtensionContext): boolean {
		const { work, unknown } = this.survey(ctx);
		return !(unknown || isPending(work) || ctx.hasPendingMessages());
	}

	async finish(ctx: ExtensionContext): Promise<void> {
		this.verdict = true;
		const { work, cleanups } = this.survey(ctx);
		await Promise.allSettled(cleanups.map(async (cleanup) => cleanup()));
		this.report("done", work);
	}

	/** If its report cannot be written, the supervisor ends the child as it stands. */
	private check = guarded((ctx: ExtensionContext, wait: Wait) => this.reportWhenQuiet(ctx, wait));

	private async reportWhenQuiet(ctx: ExtensionContext, wait: Wait): Promise<void> {
		const generation = ++this.generation;
		const overtaken = () => generation !== this.generation || this.verdict;
		await wait(QUIET_MS); // Even the shortest lets Pi announce the settle before our report.
		let cleaned = false;
		while (!overtaken()) {
			const { work, unknown, cleanups } = this.survey(ctx);
			if (!ctx.isIdle() || ctx.hasPendingMessages()) await sleep(QUIET_MS);
			else if (unknown || isPending(work)) return this.report("waiting", work);
			else if (cleaned) return this.report("done", work);
			else {
				await Promise.allSettled(cleanups.map(async (cleanup) => cleanup()));
				cleaned = true;
			}
		}
	}

	/** Asks the other extensions. Whatever cannot be understood means waiting, never done. */
	private survey(ctx: ExtensionContext) {
		const work: PendingWork = { ...this.known, tasks: [...this.known.tasks], commands: this.background.commands };
		const cleanups: (() => unknown)[] = [];
		let unknown = false;
		const isTask = (task: any) => typeof task?.id === "string" && typeof (task.name ?? "") === "string";
		this.pi.events.emit("pi-subagents:pending-work:v1", {
			pending(list: () => PendingWork["tasks"]) {
				try {
					const tasks = list();
					if (Array.isArray(tasks) && tasks.every(isTask)) work.tasks.push(...tasks.map(({ id, name }) => ({ id, name: name ?? id })));
					else unknown = true;
				} catch {
					unknown = true;
				}
			},
			cleanup(run: () => unknown) {
				if (typeof run === "function") cleanups.push(run);
				else unknown = true;
			},
			// For work that ends without waking the child.
			recheck: () => this.expect(this.known, ctx),
		});
		if (unknown) work.commands = []; // They are then not all that it waits for.
		return { work, unknown, cleanups };
	}

	private report(state: "waiting" | "done", waitingOn: PendingWork): void {
		this.finished = state === "done";
		this.pi.appendEntry("subagent_settle", { state, waitingOn } satisfies SettleReport);
	}
}

async function loadsOnlyUs(ctx: ExtensionContext): Promise<boolean> {
	const { extensions = [], noExtensions } = parseArgs(process.argv.slice(2));
	const sources = extensions.slice(1); // The first is child.ts.
	if (!noExtensions) sources.push(...(await discoveredExtensions(ctx)));
	return sources.every((source) => OURS.test(source));
}
