/**
 * Places the supervisor's mail in the session, exactly once.
 *
 * Esc empties Pi's own queue without a word, so mail is held here instead: it joins a busy run at
 * a boundary, or wakes an idle one. It counts as placed only when the session file holds it.
 */

import { existsSync } from "node:fs";
import type { BoundaryResult, BoundaryState, ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Json, Link } from "./link.ts";

const LOOK_AGAIN_MS = 100;

export class Mailbox {
	/** While true, mail never starts a run: a prompt is on its way, or the user pressed Esc. */
	quiet = false;
	/** The model has waited, so all mail joins this turn. */
	awaited = false;
	/** Pi still calls itself idle while it checks a prompt, and a wake then makes it reject that. */
	promptDue = 0;
	private held = new Map<string, Json>();
	private woken = new Set<string>();
	private inSession = new Set<string>();
	private entriesRead = 0;
	private timer?: NodeJS.Timeout;

	constructor(
		private pi: ExtensionAPI,
		private ctx: ExtensionContext,
		private link: Link,
	) {}

	receive(items: Json[], held: string[]): void {
		for (const mail of items) this.held.set(mail.id, mail);
		const current = new Set(held);
		for (const id of this.held.keys()) if (!current.has(id) && !this.read().has(id)) this.held.delete(id);
		for (const { usage } of items) if (usage && !this.read().has(usage.note)) this.pi.appendUsage(usage);
		this.placeIfIdle();
	}

	/** Tell the supervisor what the session now holds. */
	acknowledge(): void {
		if (!this.held.size) return;
		const ids = [...this.held.keys()].filter((id) => this.read().has(id));
		const file = this.ctx.sessionManager.getSessionFile();
		if (!ids.length || (file && !existsSync(file))) return;
		for (const id of ids) this.held.delete(id);
		this.link.tell("placed", { ids });
	}

	placeIfIdle(): void {
		clearTimeout(this.timer);
		this.acknowledge();
		const due = this.unplaced();
		if (!due.length) return;
		// Compaction ends with no settle, so we look again until everything is placed.
		this.timer = setTimeout(() => this.placeIfIdle(), LOOK_AGAIN_MS).unref();
		if (!this.ctx.isIdle() || performance.now() < this.promptDue) return;
		// A wake that failed is not tried again; its mail is then placed without one.
		const wakes = !this.quiet && due.some((mail) => mail.wake && !this.woken.has(mail.id));
		for (const mail of due) this.pi.sendMessage(messageOf(mail), { triggerTurn: wakes && mail === due.at(-1) });
		this.woken = new Set(due.map((mail) => mail.id));
		this.acknowledge();
	}

	/** Pi ignores `continue` after an error or an abort, so then the mail stays for the settle. */
	atBoundary(event: BoundaryState, last: boolean): BoundaryResult | undefined {
		const all = last || this.awaited;
		this.awaited = false;
		const due = this.unplaced().filter((mail) => all || mail.steer);
		if (!due.length || event.outcome !== "completed") return undefined;
		const entries = due.map((mail) => ({ type: "custom_message" as const, ...messageOf(mail) }));
		return { entries: [...event.entries, ...entries], continue: event.continue || due.some((mail) => mail.wake) };
	}

	close(): void {
		this.acknowledge();
		clearTimeout(this.timer);
	}

	private unplaced(): Json[] {
		return this.held.size ? [...this.held.values()].filter((mail) => !this.read().has(mail.id)) : [];
	}

	/** The ids of all placed mail and the notes of all recorded usage, on any branch. */
	private read(): Set<string> {
		const entries = this.ctx.sessionManager.getEntries();
		for (const entry of entries.slice(this.entriesRead)) {
			if (entry.type === "custom_message") this.inSession.add((entry.details as Json | undefined)?.mailId);
			else if (entry.type === "usage" && entry.note) this.inSession.add(entry.note);
		}
		this.entriesRead = entries.length;
		return this.inSession;
	}
}

function messageOf({ id, customType, content, details }: Json) {
	return { customType, content, display: true, details: { ...details, mailId: id } };
}
