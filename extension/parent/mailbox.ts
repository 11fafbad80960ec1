/**
 * Places the supervisor's mail in the session, exactly once.
 *
 * Esc empties Pi's own queue without a word, so mail is held here instead: it joins a busy run at
 * a boundary, or wakes an idle one. It counts as placed only when the session file holds it.
 */

import type { BoundaryResult, BoundaryState, ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { guarded } from "../shared/guard.ts";
import type { Mail } from "../shared/protocol.ts";
import type { Link } from "./link.ts";
import { Room } from "./room.ts";
import { dropTornEnd, mailIn, sizeOf } from "./session-file.ts";

const LOOK_AGAIN_MS = 100;
const LONGEST_PAUSE_MS = 30_000;

interface Held {
	mail: Mail;
	/** The session file cannot hold it before this offset. */
	offset: number;
	/** A run was started while it was due, and it is not given a second. */
	hasWoken?: boolean;
	/** Pi was left to write it, with a wake or at a boundary, and that may have failed halfway. */
	handedOver?: boolean;
	/** The supervisor has been told that the model has it and the file does not. */
	unsaved?: boolean;
}

export class Mailbox {
	/** While true, mail never starts a run: a prompt is on its way, or the user pressed Esc. */
	quiet = false;
	/** The model has asked how its children stand, so all mail joins this turn. */
	awaited = false;
	/**
	 * Until then, or until a run has settled, mail is placed only at boundaries. Pi calls itself idle
	 * while it checks a prompt, which a wake makes it reject, and while slow settle handlers run.
	 */
	busyUntil = 0;
	readonly room: Room;
	private held = new Map<string, Held>();
	/** Mail that waits for the rest of its batch. It joins a turn, and starts none. */
	private waiting = new Set<string>();
	private inMemory = new Set<string>();
	private lastWake?: string;
	private entriesRead = 0;
	private timer?: NodeJS.Timeout;
	private pauseMs = LOOK_AGAIN_MS;
	private fitting?: Promise<void>;
	/** There is no room before the model's next turn, and so no use in looking again. */
	private isFull = false;
	private closed = false;

	constructor(
		private pi: ExtensionAPI,
		private ctx: ExtensionContext,
		private link: Link,
		private warn: (problem: string) => void,
	) {
		this.room = new Room(pi, ctx, link);
	}

	receive(items: Mail[], held: string[], waiting: string[]): void {
		this.waiting = new Set(waiting);
		const size = this.file ? sizeOf(this.file) : 0;
		for (const mail of items) this.held.set(mail.id, { mail, offset: this.read().has(mail.id) ? 0 : size });
		const current = new Set(held);
		for (const id of this.held.keys()) if (!current.has(id) && !this.read().has(id)) this.held.delete(id);
		guarded(() => this.placeIfIdle())();
	}

	/** Tell the supervisor what the session now holds. */
	acknowledge(): void {
		const inMemory = this.held.size ? this.read() : this.inMemory;
		const placed = [...this.held.values()].filter(({ mail }) => inMemory.has(mail.id));
		if (!placed.length) return;
		const inFile = this.file ? mailIn(this.file, Math.min(...placed.map(({ offset }) => offset))) : this.inMemory;
		const saved = placed.filter(({ mail }) => inFile.has(mail.id));
		const unsaved = placed.filter((each) => !saved.includes(each) && !each.unsaved);
		for (const each of unsaved) each.unsaved = true;
		// A new session's file appears only with its first prompt, and then holds all that came before.
		const mayYetBeSaved = this.file && !sizeOf(this.file);
		for (const { mail } of mayYetBeSaved ? saved : placed) this.held.delete(mail.id);
		const ids = (list: Held[]) => list.map(({ mail }) => mail.id);
		if (saved.length || unsaved.length) this.link.tell("placed", { saved: ids(saved), unsaved: ids(unsaved) });
	}

	async placeIfIdle(): Promise<void> {
		clearTimeout(this.timer);
		this.isFull = false;
		try {
			this.recordUsage();
			this.acknowledge();
			if (this.isIdle()) await this.placeWhatFits();
			this.pauseMs = LOOK_AGAIN_MS;
		} catch (error) {
			this.pauseMs = Math.min(2 * this.pauseMs, LONGEST_PAUSE_MS);
			this.warn(
				`A subagent's message cannot be saved in ${this.file}: ${(error as Error).message}. ` +
					"It is kept and will be tried again; `pi-subagents-tui wait NAME` prints a report meanwhile.",
			);
		}
		// Compaction ends with no settle, so we look again until everything is placed.
		clearTimeout(this.timer);
		if (!this.closed && !this.isFull && this.ready().length) this.timer = setTimeout(guarded(() => this.placeIfIdle()), this.pauseMs).unref();
	}

	/** Pi ignores `continue` after an error or an abort, so then the mail stays for the settle. */
	async atBoundary(event: BoundaryState, { last, goesOn }: { last: boolean; goesOn: boolean }): Promise<BoundaryResult | undefined> {
		const ready = new Set(this.ready().filter((mail) => last || this.awaited || mail.steer));
		const wakes = [...ready].some((mail) => mail.wake);
		const takesWaiting = wakes || goesOn || event.continue;
		this.awaited = false;
		const due = this.unplaced().filter((mail) => ready.has(mail) || (takesWaiting && this.waiting.has(mail.id)));
		if (!due.length || event.outcome !== "completed") return undefined;
		const mails = this.room.admits(due) ? due : this.stillDue(await this.room.fit(due).catch(() => []));
		this.room.use(mails);
		for (const { id } of mails) this.held.get(id)!.handedOver = true;
		const entries = mails.map((mail) => ({ type: "custom_message" as const, ...messageOf(mail) }));
		return { entries: [...event.entries, ...entries], continue: event.continue || (wakes && mails.length > 0) };
	}

	/**
	 * A run is about to start anyway. What fails here is tried again at its boundaries.
	 * If our own wake starts it, Pi has not yet written the mail that it was woken with.
	 */
	async joinPrompt(): Promise<void> {
		const due = this.unplaced().filter(({ id }) => this.waiting.has(id) && id !== this.lastWake);
		const mails = this.room.admits(due) ? due : await this.room.fit(due).catch(() => []);
		guarded(() => this.place(this.stillDue(mails), { wakes: false }))();
	}

	/** A script has these results. The session records them, and the model does not read them. */
	keepOutOfContext(ids: string[]): void {
		const given = new Set(ids);
		for (const mail of this.unplaced().filter(({ id }) => given.has(id))) {
			guarded(() => this.write(mail.id, () => this.pi.appendEntry(mail.customType, messageOf(mail).details)))();
		}
		this.acknowledge();
	}

	close(): void {
		this.closed = true;
		clearTimeout(this.timer);
		this.acknowledge();
	}

	private get file(): string | undefined {
		return this.ctx.sessionManager.getSessionFile();
	}

	private isIdle(): boolean {
		return !this.closed && this.ctx.isIdle() && performance.now() >= this.busyUntil;
	}

	private async placeWhatFits(): Promise<void> {
		const wakes = !this.quiet && this.ready().some((mail) => mail.wake && !this.held.get(mail.id)?.hasWoken);
		const due = wakes ? this.unplaced() : this.ready();
		if (this.room.admits(due)) return this.place(due, { wakes });
		this.fitting ??= this.room
			.fit(due, { startsTurn: wakes })
			.catch(() => undefined) // The next supervisor is asked again.
			.then((fitted) => {
				this.fitting = undefined;
				if (!fitted || !this.isIdle()) return;
				this.isFull = !wakes && !fitted.length;
				this.place(this.stillDue(fitted), { wakes });
			});
		await this.fitting;
	}

	private place(mails: Mail[], { wakes }: { wakes: boolean }): void {
		const failed = mails.map(({ id }) => this.held.get(id)).find((each) => each?.handedOver);
		if (failed && this.file) dropTornEnd(this.file, failed.offset);
		for (const mail of mails) {
			if (wakes && mail === mails.at(-1)) {
				// What found no room joins this run at its boundaries.
				for (const each of this.held.values()) each.hasWoken = true;
				this.held.get(mail.id)!.handedOver = true;
				this.busyUntil = Infinity;
				this.lastWake = mail.id;
				this.pi.sendMessage(messageOf(mail), { triggerTurn: true });
			} else this.write(mail.id, () => this.pi.sendMessage(messageOf(mail), { triggerTurn: false }));
			this.room.use([mail]);
		}
		this.acknowledge();
	}

	/** A question may have closed while its mail was being cut. */
	private stillDue(mails: Mail[]): Mail[] {
		const ids = new Set(this.unplaced().map(({ id }) => id));
		return mails.filter(({ id }) => ids.has(id));
	}

	private recordUsage(): void {
		for (const { usage } of [...this.held.values()].map(({ mail }) => mail)) {
			if (usage && !this.read().has(usage.note)) this.write(usage.note, () => this.pi.appendUsage(usage));
		}
	}

	/** Appends one entry, whole or not at all. Pi throws some write errors, and only logs others. */
	private write(id: string, append: () => void): void {
		const size = this.file ? sizeOf(this.file) : 0;
		try {
			append();
		} finally {
			if (this.file && !this.read().has(id)) dropTornEnd(this.file, size);
		}
		if (!this.read().has(id)) throw new Error("Pi could not write it");
	}

	private ready(): Mail[] {
		return this.unplaced().filter(({ id }) => !this.waiting.has(id));
	}

	private unplaced(): Mail[] {
		const inMemory = this.held.size ? this.read() : this.inMemory;
		return [...this.held.values()].map(({ mail }) => mail).filter(({ id }) => !inMemory.has(id));
	}

	/** The ids of all mail and the notes of all usage that Pi has in memory, on any branch. */
	private read(): Set<string> {
		const entries = this.ctx.sessionManager.getEntries();
		for (const entry of entries.slice(this.entriesRead)) {
			if (entry.type === "custom_message") this.inMemory.add((entry.details as { mailId: string } | undefined)?.mailId ?? "");
			else if (entry.type === "custom") this.inMemory.add((entry.data as { mailId: string } | undefined)?.mailId ?? "");
			else if (entry.type === "usage" && entry.note) this.inMemory.add(entry.note);
		}
		this.entriesRead = entries.length;
		return this.inMemory;
	}
}

function messageOf({ id, customType, content, details }: Mail) {
	return { customType, content, display: true, details: { ...details, mailId: id } };
}
