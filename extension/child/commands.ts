/**
 * Tells the supervisor the session of each process that Pi starts, where no keeper can adopt orphans.
 * A session's id may be reused once it is empty, so each word also says until when it was in use.
 */

import type { ChildProcess } from "node:child_process";
import { subscribe } from "node:diagnostics_channel";
import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { guarded } from "../shared/guard.ts";
import type { ProcessSession } from "../shared/protocol.ts";

const STATUS_KEY = "pi-subagents-tui:sessions";
const LOOK_MS = 1_000;
/** After so long without a look, a group with the same id may be a stranger's. */
const LONGEST_GAP_MS = 5_000;

function hasGroup(id: number): boolean {
	try {
		return process.kill(-id, 0);
	} catch {
		return false;
	}
}

export function reportSessions(ctx: ExtensionContext): void {
	const { ui } = ctx;
	const began = Date.now() / 1000 - process.uptime();

	/** Always with Pi's own, in which a process stays unless it is detached, as a command is. */
	function report(...sessions: Omit<ProcessSession, "until">[]): void {
		const all = [{ id: process.pid, since: began }, ...sessions];
		ui.setStatus(STATUS_KEY, JSON.stringify(all.map((each) => ({ ...each, until: Date.now() / 1000 }))));
	}

	function follow(started: ChildProcess, id: number): void {
		const session = { id, since: Date.now() / 1000 };
		let lookedAt = Date.now();
		let hasExited = false;
		const renew = () => {
			lookedAt = Date.now();
			report(session);
		};
		const look = () => {
			if (hasGroup(id) && (!hasExited || Date.now() - lookedAt < LONGEST_GAP_MS)) renew();
			else if (hasExited) clearInterval(looking);
		};
		const looking = setInterval(guarded(look), LOOK_MS).unref();
		const noteExit = () => {
			hasExited = true;
			renew();
		};
		started.once("exit", guarded(noteExit));
		renew();
	}

	const watch = (message: unknown) => {
		const started = (message as { process: ChildProcess }).process;
		started.once("spawn", guarded(() => started.pid && follow(started, started.pid)));
	};
	subscribe("child_process", guarded(watch));
	report();
}
