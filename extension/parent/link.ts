/** The parent's end of the supervisor's socket. It connects in the background and reconnects. */

import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { existsSync, readFileSync, realpathSync, statSync } from "node:fs";
import { connect, type Socket } from "node:net";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { getAgentDir } from "@earendil-works/pi-coding-agent";
import { guarded } from "../shared/guard.ts";
import type { Event, Profile, Protocol, Requests } from "../shared/protocol.ts";

const PROTOCOL: Protocol = 3;
const CONNECT_MS = 15_000;
const RETRY_MS = 20;
const RESTART_MS = 1_000;
const AFTER_FAILURE_MS = 10_000;

/** A file of the extension, by its path from the top folder. */
export const ownFile = (name: string) => fileURLToPath(new URL(`../${name}`, import.meta.url));

/** The user's PYTHONPATH, folder and locale are for their own programs, and must not shape ours. */
export const PYTHON_OPTIONS = ["-E", "-P", "-X", "utf8"];

/** Pi takes a relative agent folder from where it was started. */
export const agentDir = () => resolve(getAgentDir());

const pidNamespace = () => (existsSync("/proc/self/ns/pid") ? statSync("/proc/self/ns/pid").ino : 0);
const newClientId = () => `${process.pid}-${pidNamespace()}-${randomBytes(8).toString("hex")}`;

/** Kept across reloads, so that this Pi keeps its runner and its children. */
const clientId: string = ((globalThis as any)[Symbol.for("pi-subagents-tui.client")] ??= newClientId());

export type Op = keyof Requests;
export type Fields<O extends Op> = Requests[O]["fields"];
export type Reply<O extends Op> = Requests[O]["reply"];
type Answer = { seq: number; value?: unknown; error?: string; confirm?: string };

export interface LinkOptions {
	python: string;
	/** A child never starts a supervisor: it ends with the one that it has. */
	nested: boolean;
	profile: () => Profile;
	onEvent: (event: Event) => void;
	warn: (problem: string) => void;
}

export class Lost extends Error {}
export class NeedsConfirmation extends Error {}
/** The supervisor left in good order, and did not act on the request. */
class SteppedDown extends Lost {}

export class Link {
	private socket?: Socket;
	private connecting?: Promise<void>;
	private replies = new Map<number, (reply: Answer | Error) => void>();
	private sequence = 0;
	private closed = false;
	private described = "";

	constructor(private options: LinkOptions) {}

	get connected(): boolean {
		return this.socket !== undefined;
	}

	open(): void {
		const failed = (error: Error) => {
			if (this.closed) return;
			setTimeout(() => this.open(), AFTER_FAILURE_MS).unref();
			this.options.warn(error.message);
		};
		guarded(() => this.ready(), failed)();
	}

	close(): void {
		this.closed = true;
		this.socket?.end();
	}

	async request<O extends Op>(op: O, fields: Fields<O>, signal?: AbortSignal): Promise<Reply<O>> {
		for (;;) {
			if (!this.socket || !this.described) await this.ready();
			try {
				return await this.exchange(op, fields, signal);
			} catch (error) {
				if (!(error instanceof SteppedDown)) throw error;
			}
		}
	}

	/** For what matters only to the supervisor that is there now. */
	tell<O extends Op>(op: O, fields: Fields<O>): void {
		if (this.described) this.exchange(op, fields).catch(() => {});
	}

	/** Send the profile if it has changed: the model, say, or the environment. */
	describe({ evenIfUnchanged = false } = {}): void {
		if (this.described) this.sendProfile({ evenIfUnchanged });
	}

	private sendProfile({ evenIfUnchanged = false } = {}): void {
		const profile = this.options.profile();
		const text = JSON.stringify(profile);
		if (text === this.described && !evenIfUnchanged) return;
		this.described = text;
		const { warn } = this.options;
		const send = async () => (await this.exchange("describe", { profile })).forEach((problem) => warn(problem));
		guarded(send, (error) => error instanceof Lost || warn(error.message))();
	}

	private ready(): Promise<void> {
		this.connecting ??= this.reach().finally(() => (this.connecting = undefined));
		return this.connecting;
	}

	private async reach(): Promise<void> {
		const giveUp = Date.now() + CONNECT_MS;
		let startAt = 0;
		while (!this.described) {
			if (this.closed) throw new Error("This session has closed.");
			if (await this.greet()) return this.sendProfile();
			if (Date.now() > giveUp) throw new Error("The subagent supervisor does not answer. Run `pi-subagents-tui doctor`.");
			if (!this.options.nested && Date.now() >= startAt) {
				const cause = await this.startDaemon("pi_subagents.supervisor");
				if (cause) throw new Error(`The subagent supervisor could not start. ${cause} Run \`pi-subagents-tui doctor\`.`);
				startAt = Date.now() + RESTART_MS;
			} else await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
		}
	}

	private async greet(): Promise<boolean> {
		const path = socketPath();
		if (!path) return false;
		const socket = this.listenTo(connect(path));
		const silence = setTimeout(() => socket.destroy(), CONNECT_MS).unref();
		try {
			const client = { id: clientId, cwd: process.cwd(), env: environment() };
			await this.exchange("hello", { protocol: PROTOCOL, version: readFileSync(ownFile("VERSION"), "utf8").trim(), client });
			if (this.closed) socket.end();
			return !this.closed && this.socket === socket;
		} catch (error) {
			socket.destroy();
			if (error instanceof Lost) return false;
			throw error;
		} finally {
			clearTimeout(silence);
		}
	}

	private listenTo(socket: Socket): Socket {
		let rest = "";
		let ending = new Lost("The subagent supervisor went away. Any child that it had started will still report.");
		socket.setEncoding("utf8").on("error", () => {});
		const hear = guarded(
			async (line: string) => {
				const message: Event | Answer = JSON.parse(line);
				if (!("event" in message)) this.replies.get(message.seq)?.(message);
				else if (message.event === "bye") ending = new SteppedDown();
				else if (message.event === "runner") await this.startRunner();
				else if (!this.closed) this.options.onEvent(message);
			},
			(error) => this.options.warn(`A message from the subagent supervisor could not be handled: ${error.message}`),
		);
		socket.on("data", (chunk: string) => {
			const lines = chunk.split("\n");
			lines[0] = rest + lines[0];
			rest = lines.pop() ?? "";
			for (const line of lines) hear(line);
		});
		socket.on("close", () => {
			if (this.socket !== socket) return;
			const wasUp = this.described !== "";
			this.socket = undefined;
			this.described = "";
			for (const finish of this.replies.values()) finish(ending);
			if (wasUp && !this.closed) this.open();
		});
		this.socket = socket;
		return socket;
	}

	private exchange<O extends Op>(op: O, fields: Fields<O>, signal?: AbortSignal): Promise<Reply<O>> {
		const seq = this.sequence++;
		return new Promise((resolve, reject) => {
			const cancel = () => {
				this.tell("cancel", { request: seq });
				finish(new Error("Aborted."));
			};
			const finish = (reply: Answer | Error) => {
				this.replies.delete(seq);
				signal?.removeEventListener("abort", cancel);
				if (reply instanceof Error) reject(reply);
				else if (reply.confirm) reject(new NeedsConfirmation(reply.confirm));
				else if (reply.error) reject(new Error(reply.error));
				else resolve(reply.value as Reply<O>);
			};
			if (!this.socket) return finish(new SteppedDown());
			this.replies.set(seq, finish);
			this.socket.write(`${JSON.stringify({ seq, op, ...fields })}\n`);
			if (signal?.aborted) cancel();
			else signal?.addEventListener("abort", cancel);
		});
	}

	/** Children are started from here, so that they are confined as this Pi is. */
	private async startRunner(): Promise<void> {
		const cause = await this.startDaemon("pi_subagents.supervisor.runner", clientId);
		if (cause) this.tell("runnerfailed", { cause });
	}

	/** Resolves once the process is ready, with the cause if it could not start. */
	private startDaemon(module: string, ...more: string[]): Promise<string | undefined> {
		return new Promise((done) => {
			const words = [...PYTHON_OPTIONS, "-m", module, agentDir(), ...more];
			execFile(this.options.python, words, { cwd: "/", timeout: CONNECT_MS }, (error, _, said) =>
				done(error ? said.trim().split("\n").pop() || error.message : undefined),
			);
		});
	}
}

/** Our environment goes down this socket, so it must be our own user's. */
function socketPath(): string | undefined {
	const link = join(agentDir(), "pi-subagents-tui", "socket");
	const found = statSync(link, { throwIfNoEntry: false });
	if (found && found.uid !== process.getuid?.()) throw new Error(`${link} belongs to another user.`);
	try {
		return realpathSync(link);
	} catch {
		return undefined;
	}
}

export function environment(): Record<string, string> {
	return { ...process.env } as Record<string, string>;
}
