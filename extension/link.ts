/** The parent's end of the supervisor's socket. It connects in the background and reconnects. */

import { execFile } from "node:child_process";
import { readFileSync, realpathSync, statSync } from "node:fs";
import { connect, type Socket } from "node:net";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { getAgentDir } from "@earendil-works/pi-coding-agent";

const PROTOCOL = 1;
const CONNECT_MS = 15_000;
const RETRY_MS = 20;
const RESTART_MS = 1_000;
const AFTER_FAILURE_MS = 10_000;

export const ownFile = (name: string) => fileURLToPath(new URL(name, import.meta.url));

/** The supervisor words and checks everything, so its messages are passed on as they come. */
export type Json = Record<string, any>;

export class Lost extends Error {}
export class NeedsConfirmation extends Error {}
/** The supervisor left in good order, and did not act on the request. */
class SteppedDown extends Lost {}

export class Link {
	private socket?: Socket;
	private connecting?: Promise<void>;
	private replies = new Map<number, (reply: Json | Error) => void>();
	private sequence = 0;
	private closed = false;
	private described = "";

	constructor(
		/** Without it, as in a child, a supervisor is never started. */
		private python: string | undefined,
		private profile: () => Json,
		private onEvent: (event: Json) => void,
	) {}

	get connected(): boolean {
		return this.socket !== undefined;
	}

	open(): void {
		this.ready().catch((error: Error) => {
			if (this.closed) return;
			this.onEvent({ event: "problem", text: error.message });
			setTimeout(() => this.open(), AFTER_FAILURE_MS).unref();
		});
	}

	close(): void {
		this.closed = true;
		this.socket?.end();
	}

	async request(op: string, fields: Json = {}, signal?: AbortSignal): Promise<any> {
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
	tell(op: string, fields: Json = {}): void {
		if (this.described) this.exchange(op, fields).catch(() => {});
	}

	/** Send the profile if it has changed: the model, say, or the environment. */
	describe(): void {
		if (this.described) this.sendProfile();
	}

	private sendProfile(): void {
		const profile = this.profile();
		const text = JSON.stringify(profile);
		if (text === this.described) return;
		this.described = text;
		this.exchange("describe", { profile }).then(
			(problems: string[]) => problems.forEach((text) => this.onEvent({ event: "problem", text })),
			(error) => error instanceof Lost || this.onEvent({ event: "problem", text: error.message }),
		);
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
			if (this.python && Date.now() >= startAt) {
				await startSupervisor(this.python);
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
			await this.exchange("hello", { protocol: PROTOCOL, version: readFileSync(ownFile("VERSION"), "utf8").trim() });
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
		socket.on("data", (chunk: string) => {
			const lines = chunk.split("\n");
			lines[0] = rest + lines[0];
			rest = lines.pop() ?? "";
			for (const message of lines.map((line): Json => JSON.parse(line))) {
				if (message.event === "bye") ending = new SteppedDown();
				else if (!message.event) this.replies.get(message.seq)?.(message);
				else if (!this.closed) this.onEvent(message);
			}
		});
		socket.on("close", () => {
			if (this.socket !== socket) return;
			const wasUp = this.described !== "";
			this.socket = undefined;
			this.described = "";
			for (const settle of this.replies.values()) settle(ending);
			if (wasUp && !this.closed) this.open();
		});
		this.socket = socket;
		return socket;
	}

	private exchange(op: string, fields: Json, signal?: AbortSignal): Promise<any> {
		const seq = this.sequence++;
		return new Promise((resolve, reject) => {
			const cancel = () => {
				this.tell("cancel", { request: seq });
				settle(new Error("Aborted."));
			};
			const settle = (reply: Json | Error) => {
				this.replies.delete(seq);
				signal?.removeEventListener("abort", cancel);
				if (reply instanceof Error) reject(reply);
				else if (reply.confirm) reject(new NeedsConfirmation(reply.confirm));
				else if (reply.error) reject(new Error(reply.error));
				else resolve(reply.value);
			};
			if (!this.socket) return settle(new SteppedDown());
			this.replies.set(seq, settle);
			this.socket.write(`${JSON.stringify({ seq, op, ...fields })}\n`);
			if (signal?.aborted) cancel();
			else signal?.addEventListener("abort", cancel);
		});
	}
}

/** Our environment goes down this socket, so it must be our own user's. */
function socketPath(): string | undefined {
	const link = join(getAgentDir(), "pi-subagents-tui", "socket");
	const found = statSync(link, { throwIfNoEntry: false });
	if (found && found.uid !== process.getuid?.()) throw new Error(`${link} belongs to another user.`);
	try {
		return realpathSync(link);
	} catch {
		return undefined;
	}
}

function startSupervisor(python: string): Promise<void> {
	return new Promise((resolve, reject) => {
		const words = ["-P", "-m", "pi_subagents.supervisor", realpathSync(getAgentDir())];
		execFile(python, words, { cwd: "/", timeout: CONNECT_MS }, (error, _, said) => {
			const cause = said.trim().split("\n").pop() || error?.message;
			if (error) reject(new Error(`The subagent supervisor could not start. ${cause} Run \`pi-subagents-tui doctor\`.`));
			else resolve();
		});
	});
}
