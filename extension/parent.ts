/** The parent's side: registers the tool, forwards to the supervisor and places its mail. */

import { randomUUID } from "node:crypto";
import { readFileSync, writeSync } from "node:fs";
import { type ExtensionAPI, type ExtensionContext, VERSION } from "@earendil-works/pi-coding-agent";
import { previewCalls } from "./parent/call-preview.ts";
import { clipped, messageCard, printable } from "./parent/cards.ts";
import { trackWrites } from "./parent/earlier-writes.ts";
import { Hooks } from "./parent/hooks.ts";
import { Link, ownFile } from "./parent/link.ts";
import { Mailbox } from "./parent/mailbox.ts";
import { CONCURRENCY_FLAG, commandLine, noteFirstTools, profileOf } from "./parent/profile.ts";
import { askBeforeLeaving, askToGoOn, keep } from "./parent/switching.ts";
import { DESCRIPTION, type Session, subagentTool, waiting } from "./parent/tool.ts";
import { guarded } from "./shared/guard.ts";
import type { Json } from "./shared/json.ts";
import type { Event } from "./shared/protocol.ts";

const ROSTER_MS = 2_000;
const PROMPT_CHECK_MS = 10_000;
const LEAVE_MS = 15_000;
const SKILL = "skill/SKILL.md";
const RIVAL = "Another package also has a `subagent` tool, so pi-subagents-tui is off. Remove one of them: see `pi list`.";

/** `python` starts the supervisor and the runner. A child is `nested`, and calls the result once it has its task. */
export default function parent(pi: ExtensionAPI, python: string, { nested = false } = {}): () => void {
	let session: Session | undefined;
	let hooks: Hooks | undefined;
	const warned = new Set<string>();

	function warn(ctx: ExtensionContext, problem: string): void {
		if (warned.has(problem)) return;
		warned.add(problem);
		if (ctx.hasUI) ctx.ui.notify(printable(problem), "warning");
		else console.error(printable(problem));
	}

	function onEvent(event: Event): void {
		const { ctx, mailbox } = session!;
		if (event.event === "mail") {
			mailbox.receive(event.items, event.held, event.waiting);
			for (const { lifecycle } of event.items) if (lifecycle) hooks?.announce(lifecycle);
		} else if (event.event === "widget") {
			const draw = (line: string) => ` ${ctx.ui.theme.fg(line.trimStart().startsWith("?") ? "warning" : "muted", line)}`;
			const render = (width: number) => clipped((ctx.ui.getToolsExpanded() ? event.unfolded : event.lines).map(draw)).render(width);
			const widget = event.lines.length ? () => ({ render, invalidate() {} }) : undefined;
			ctx.ui.setWidget("subagents", widget, { placement: "belowEditor" });
		} else if (event.event === "hook") {
			session!.link.describe(); // Its tools may have changed while the child was queued.
			hooks?.runLaunchHook(event.launch);
		} else if (event.event === "lifecycle") hooks?.announce(event.data);
		else if (event.event === "problem") warn(ctx, event.text);
		else if (event.event === "profile") session!.link.describe({ evenIfUnchanged: true });
		else if (event.event === "dormant") guarded(askToGoOn)(session!, event.count);
		else if (event.event === "notice") ctx.ui.notify(printable(event.text), "warning");
	}

	const ownTool = () => pi.getAllTools().find((tool) => tool.name === "subagent");
	const isHeadless = (ctx: ExtensionContext) => ctx.mode === "print" || ctx.mode === "json";

	function offer(name: "subagent" | "subagent_enable"): void {
		const active = pi.getActiveTools();
		const wanted = [...active.filter((each) => each !== "subagent" && each !== "subagent_enable"), name];
		if (active.length !== wanted.length || !active.includes(name)) pi.setActiveTools(wanted);
	}

	// Only when it is given: another package has this flag too, and two stop Pi from starting.
	if (commandLine.unknownFlags.has(CONCURRENCY_FLAG)) pi.registerFlag(CONCURRENCY_FLAG, { type: "string" });
	for (const type of ["subagent_result", "subagent_ping", "subagent_note", "subagent_batch"]) pi.registerMessageRenderer(type, messageCard);

	noteFirstTools(pi);
	askBeforeLeaving(pi, () => session);

	const current = () => session!;
	const scripted = new Set<string>();
	pi.on("tool_execution_start", ({ toolName, toolCallId, parentToolCallId }) => {
		if (toolName === "subagent" && parentToolCallId) scripted.add(toolCallId);
	});
	const afterWrites = trackWrites(pi);
	let isRegistered = false;
	function register(): void {
		if (isRegistered || ownTool() || !pi.appendUsage) return;
		isRegistered = true;
		pi.registerTool(subagentTool(current, (callId) => scripted.delete(callId), afterWrites));
		if (pi.getActiveTools().includes("subagent")) offer("subagent");
	}

	// Registered at load, `subagent` would stop Pi from starting beside a rival's. Registered in `session_start`,
	// it would miss the list that plan mode saves and a preset filters. Pi prepares its first loadout in between.
	pi.registerTool({
		name: "subagent_enable",
		label: "Enable subagents",
		description: "Turns on the subagent tool, which delegates work to helper agents.",
		parameters: { type: "object", properties: {} },
		prepareLoadout: () => void queueMicrotask(guarded(register)),
		async execute() {
			const { roster } = await current().link.request("brief", {});
			offer("subagent");
			const text = `The subagent tool is on. For advice on using it well, read ${ownFile(SKILL)}\n${roster}`;
			return { content: [{ type: "text", text }], details: { roster } };
		},
	});

	pi.on("session_start", (event, ctx) => {
		register();
		if (!isRegistered) {
			pi.setActiveTools(pi.getActiveTools().filter((name) => name !== "subagent_enable"));
			return warn(ctx, ownTool() ? RIVAL : `Pi ${VERSION} is too old for subagents. Run \`pi update\`.`);
		}
		const tell = (problem: string) => warn(ctx, problem);
		const link = new Link({ python, nested, profile: () => profileOf(pi, ctx), onEvent, warn: tell });
		session = { ctx, link, mailbox: new Mailbox(pi, ctx, link, tell) };
		const prompted = event.reason === "startup" && commandLine.messages.length + commandLine.fileArgs.length > 0;
		session.mailbox.quiet = prompted || isHeadless(ctx) || nested;
		hooks = new Hooks(pi, session);
		if (nested) return;
		pi.registerCommand("agents", {
			description: "Answer, stop or resume subagents; AGENT TASK starts one; `keep` lets them outlive Pi",
			getArgumentCompletions: async (typed) => (await import("./parent/menu.ts")).completions(current(), typed),
			async handler(words) {
				if (words.trim().toLowerCase() === "keep") await keep(current());
				else if (words.trim()) await (await import("./parent/menu.ts")).launch(current(), words.trim());
				else await (await import("./parent/menu.ts")).showMenu(pi, current(), python);
			},
		});
		// A command, since discovering it as a skill would slow every start of Pi.
		pi.registerCommand("skill:subagents", {
			description: "Give the model advice on coordinating subagents",
			handler: async (words) => pi.sendUserMessage(`${readFileSync(ownFile(SKILL), "utf8")}\n${words}`, { deliverAs: "followUp" }),
		});
		link.open();
	});

	pi.on("before_agent_start", async (_, ctx) => {
		if (!session) return undefined;
		const tool = ownTool();
		if (tool && tool.description !== DESCRIPTION) return warn(ctx, RIVAL);
		session.link.describe();
		const briefing = await within(ROSTER_MS, session.link.request("brief", {}));
		await session?.mailbox.joinPrompt();
		if (!briefing || !tool) return undefined;
		for (const problem of briefing.problems) warn(ctx, problem);
		const entries: Json[] = ctx.sessionManager.getBranch();
		const used = entries.some(({ message }) => ["subagent", "subagent_enable"].includes(message?.toolName));
		const canEnable = pi.getAllTools().some(({ name }) => name === "subagent_enable");
		const active = pi.getActiveTools();
		if (!active.includes("subagent") && !active.includes("subagent_enable")) return undefined;
		const hidden = briefing.onDemand && canEnable && !used;
		offer(hidden ? "subagent_enable" : "subagent");
		// A compaction or another branch may have taken the last roster out of the context.
		const context: Json[] = ctx.sessionManager.buildContextEntries();
		const rosters = context.map((entry) => (entry.customType === "subagent_roster" ? entry.content : entry.message?.details?.roster));
		if (hidden || rosters.findLast(Boolean) === briefing.roster) return undefined;
		return { message: { customType: "subagent_roster", content: briefing.roster, display: false } };
	});

	previewCalls(pi, () => session?.link);

	pi.on("input", (_, ctx) => {
		if (session && ctx.isIdle()) session.mailbox.busyUntil = Math.max(session.mailbox.busyUntil, performance.now() + PROMPT_CHECK_MS);
	});
	pi.on("agent_start", () => {
		if (session) Object.assign(session.mailbox, { quiet: false, busyUntil: Infinity });
	});
	pi.on("turn_start", () => {
		if (session) session.turn = randomUUID();
		session?.mailbox.acknowledge();
	});
	pi.on("model_select", () => session?.link.describe());
	pi.on("thinking_level_select", () => session?.link.describe());

	pi.on("turn_end", (event) => {
		if (event.outcome === "completed") session?.mailbox.room.renew();
		return session?.mailbox.atBoundary(event, { last: false, goesOn: event.toolResults.length > 0 });
	});

	pi.on("agent_before_settle", async (event, ctx) => {
		if (session?.link.connected && isHeadless(ctx)) {
			session.mailbox.acknowledge();
			await waiting(session.link, "holdexit", { wakeable: event.outcome === "completed" }, ctx.signal);
		}
		return session?.mailbox.atBoundary(event, { last: true, goesOn: false });
	});

	pi.on("agent_settled", (event, ctx) => {
		if (!session) return;
		const { mailbox } = session;
		mailbox.quiet = event.aborted || isHeadless(ctx);
		mailbox.busyUntil = 0;
		// From inside this handler, Pi would put off a wake until other runs had come and gone.
		const place = async () => {
			if (session?.mailbox !== mailbox) return;
			await mailbox.placeIfIdle();
			mailbox.quiet = isHeadless(ctx);
		};
		setImmediate(guarded(place));
	});

	pi.on("session_shutdown", async (event) => {
		if (!session) return;
		const { link, mailbox } = session;
		Object.assign(mailbox, { quiet: true, busyUntil: 0 });
		guarded(() => link.describe())(); // Its tools bind the children that are yet to start without it.
		if (event.reason !== "reload") {
			const farewell = (link.connected || hooks?.hasLiveChildren) && (await within(LEAVE_MS, waiting(link, "leave", {})));
			// Only then has Pi given the terminal back.
			if (farewell && event.reason === "quit" && session.ctx.mode === "tui") process.once("exit", guarded(() => void writeSync(2, `${farewell}\n`)));
			await mailbox.placeIfIdle();
		}
		guarded(() => mailbox.close())();
		if (event.reason === "reload") link.tell("reloading", {});
		link.close();
		hooks?.close();
		session = undefined;
	});

	return () => session?.link.open();
}

/** A broken supervisor must never hold up Pi. */
function within<T>(ms: number, work: Promise<T>): Promise<T | undefined> {
	return new Promise((resolve) => {
		const timer = setTimeout(resolve, ms);
		work.then(resolve, () => resolve(undefined)).finally(() => clearTimeout(timer));
	});
}
