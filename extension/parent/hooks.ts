/** What other extensions in the parent can hear and ask through `pi.events`. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { guarded } from "../shared/guard.ts";
import type { Json } from "../shared/json.ts";
import type { AgentLifecycle } from "../shared/protocol.ts";
import { confirming, type Session } from "./tool.ts";

export class Hooks {
	private active = new Map<string, AgentLifecycle>();
	private unsubscribe: (() => void)[];

	constructor(
		private pi: ExtensionAPI,
		private session: Session,
	) {
		this.unsubscribe = [
			pi.events.on("pi:agent:status-request", (request) => this.replay(request as Json)),
			pi.events.on("pi-subagents:start:v1", (request) => this.start(request as Json)),
		];
	}

	get hasLiveChildren(): boolean {
		return this.active.size > 0;
	}

	close(): void {
		for (const each of this.unsubscribe) each();
	}

	announce(event: AgentLifecycle): void {
		if (event.status === "queued" || event.status === "running") this.active.set(event.runId, event);
		else this.active.delete(event.runId);
		this.pi.events.emit("pi:agent:lifecycle", structuredClone(event));
	}

	runLaunchHook(launch: string): void {
		const data: Json = { env: {}, extensions: [] };
		let copy: Json;
		try {
			this.pi.events.emit("pi-subagents:child-launch:v1", data);
			// JSON would quietly drop or convert these; as null, the supervisor refuses them.
			const text = (value: unknown) => (typeof value === "string" ? value : null);
			const env = Object.fromEntries(Object.entries(data.env).map(([name, value]) => [name, text(value)]));
			const valid = data.error === undefined && typeof data.env === "object" && !Array.isArray(data.env);
			copy = valid ? { env, extensions: data.extensions.map(text) } : { error: true };
		} catch {
			copy = { error: true };
		}
		this.session.link.tell("hookran", { launch, data: copy });
	}

	private replay(request?: Json): void {
		if (request?.version !== 2 || request.parentSessionId !== this.session.ctx.sessionManager.getSessionId()) return;
		for (const event of [...this.active.values()]) this.announce(event);
	}

	private start({ entry, metadata, respond }: Json): void {
		// A model's empty list of tools is a blank. A program's means none.
		const meant = (each?: Json) => (Array.isArray(each?.tools) && !each.tools.length ? { ...each, tools: ["none"] } : each);
		const children = Array.isArray(entry?.children) ? entry.children.map(meant) : entry?.children;
		confirming(this.session, "call", { arguments: { ...meant(entry), children, action: "start" }, metadata }).then(
			guarded((reply) => respond?.(reply.details)),
			guarded((error: Error) => respond?.({ action: "start", status: "refused", errorMessage: error.message })),
		);
	}
}
