/** The child's side: its three tools, its launch record and its settle reports. */

import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { Checking } from "./child/check.ts";
import { reportSessions } from "./child/commands.ts";
import { keepPrefix } from "./child/fork.ts";
import { letSend } from "./child/hold.ts";
import { isolate } from "./child/isolation.ts";
import { limitTurns, skipLastCompaction } from "./child/last-turn.ts";
import { keepOrders } from "./child/orders.ts";
import { keepTools } from "./child/own-tools.ts";
import { shareCache } from "./child/prompt-cache.ts";
import { recordProviderErrors } from "./child/provider.ts";
import { requireReport } from "./child/report.ts";
import { confine } from "./child/sandbox.ts";
import { noteMissingServers } from "./child/servers.ts";
import { Settling } from "./child/settling.ts";
import { askForSlots } from "./child/slot.ts";
import { asGiven, pastValidation } from "./shared/arguments.ts";
import { exitBeforeOtherHooks, modelRuntime, startAnew } from "./shared/exiting.ts";
import { guarded } from "./shared/guard.ts";
import type { Assignment, Control } from "./shared/protocol.ts";
import { reads } from "./shared/reads.ts";

const ASK_TITLE = "pi-subagents-tui:ask";
const NO_ANSWER = "No answer arrived. Silence is never consent: if the user had to decide this, ask again before you act.";
const ORPHAN_EXIT_MS = 15_000;
const GUIDANCE = [
	"You are a subagent: another agent gave you this task, and sees only your report. Make it complete and self-contained.",
	"Processes that you leave in the background are stopped when you finish, unless subagent_done names them in keepRunning.",
	"Before you do what is destructive, or is the user's to decide, use caller_ask with forUser.",
];

const said = (text: string) => ({ content: [{ type: "text" as const, text }], details: {} });

/** Pi refuses nothing, since the supervisor reads whatever the model put in the call. */
function taking(properties: object) {
	const parameters = { type: "object", properties } as any;
	return { parameters, prepareArguments: pastValidation(parameters) };
}

/** Some providers reject a declaration with these keywords. Its orders have the whole schema. */
function declarable(schema: object): object {
	const isPlain = "type" in schema && !/"(\$\w+|anyOf|oneOf|allOf|const|enum)":|"type":\[/.test(JSON.stringify(schema));
	return isPlain ? schema : { type: "string", description: "JSON that matches the schema in your orders." };
}

export default async function child(pi: ExtensionAPI): Promise<void> {
	const firstEnvironment = { ...process.env };
	const settling = new Settling(pi);
	const { PI_SUBAGENT_API_KEY: apiKey, PI_SUBAGENT_DELEGATES: python, PI_SUBAGENT_BOOT_ONLY: bootOnly = "" } = process.env;
	// The parent's `--api-key` and our memory settings are not for the commands that we run.
	for (const name of [...bootOnly.split(" "), "PI_SUBAGENT_BOOT_ONLY"]) delete process.env[name];
	const delegate = python ? (await import("./parent.ts")).default(pi, python, { nested: true }) : undefined;
	let expectsInput = false;
	let assignment: Assignment | undefined;
	const hasTurnsLeft = limitTurns(pi, () => assignment?.maxTurns ?? null, () => settling.finished);
	const checking = new Checking(pi, () => assignment, (ctx) => settling.wouldFinish(ctx));
	skipLastCompaction(pi);
	keepTools(pi, () => assignment?.entry.tools.allow ?? [], () => !assignment?.fork?.keepsCache);
	recordProviderErrors(pi);
	const noteServers = noteMissingServers(pi, () => assignment?.servers ?? []);
	const askForReport = requireReport(pi);

	pi.on("session_start", async (_, ctx) => {
		// The same call that `--api-key` makes. A registered provider's key would lose to a stored one.
		if (apiKey) await modelRuntime(ctx).setRuntimeApiKey(...(JSON.parse(apiKey) as [string, string]));
	});
	pi.on("tool_call", () => (assignment ? undefined : { block: true, reason: "This child's limits could not be set up." }));
	pi.on("session_shutdown", async ({ reason }, ctx) => {
		if (reason === "quit" && (!assignment || assignment.readOnly)) await exitBeforeOtherHooks(ctx);
	});

	pi.registerCommand("subagent-control", {
		description: "Used by the subagent supervisor",
		async handler(text, ctx) {
			const { launch, reportsSessions, asksForSlots, pending, maySend, closing, restart, restartIfOutdated }: Control = JSON.parse(text);
			if (restart || (restartIfOutdated && (reads?.haveChanged() ?? true))) await startAnew(ctx, firstEnvironment);
			if (restartIfOutdated) return;
			expectsInput = !closing;
			if (launch) {
				reads?.stop();
				if (reportsSessions) reportSessions(ctx);
				if (launch.confinement) confine(pi, ctx, launch.confinement);
				if (launch.isolation) isolate(pi, launch.isolation);
				if (launch.schema) registerDone({ data: declarable(launch.schema) });
				if (launch.fork?.keepsCache) keepPrefix(pi, ctx);
				keepOrders(pi, launch.orders);
				shareCache(pi, ctx, launch.fork?.keepsCache ? launch.fork : null);
				assignment = launch;
				pi.appendEntry("subagent_launch", launch.entry);
				delegate?.();
			}
			if (asksForSlots) askForSlots(pi);
			if (maySend) letSend();
			if (pending) settling.expect(pending, ctx);
		},
	});

	const noteOrphaning = () => {
		if (!expectsInput || settling.finished) return;
		setTimeout(() => process.exit(1), ORPHAN_EXIT_MS).unref(); // Another extension may hang.
		pi.appendEntry("subagent_orphaned", { reason: "The supervisor is gone." });
	};
	process.stdin.once("end", guarded(noteOrphaning));

	async function finish(ctx: ExtensionContext) {
		noteServers();
		await settling.finish(ctx);
		return { ...said("Reported. You are finished."), terminate: true };
	}

	function registerDone(more: object): void {
		const report = { type: "string", description: "All that you found, in full. Without it, your last message is the report." };
		const keepRunning = {
			type: "array",
			items: { type: "string" },
			description: "Only if the task wants a process to go on: its pid or its command. Send its output to a file.",
		};
		pi.registerTool({
			name: "subagent_done",
			label: "Done",
			description: "Ends your work and gives your report to the agent that started you.",
			promptGuidelines: GUIDANCE,
			parameters: taking({ report, ...more, keepRunning }).parameters,
			prepareArguments: taking({ report, keepRunning, data: { type: "left to the supervisor" } }).prepareArguments,
			executionMode: "sequential", // Its check must see the edits that were made beside it.
			async execute(_id, args, signal, _update, ctx) {
				const given = asGiven(args as object);
				// With a schema, the check asks for what is missing.
				if (!assignment?.schema && hasTurnsLeft()) askForReport(given);
				await checking.run(ctx, given, signal, { mayRetry: hasTurnsLeft() });
				return finish(ctx);
			},
		});
	}
	registerDone({});

	pi.registerTool({
		name: "caller_ping",
		label: "Ping",
		description: "Sends a message to the agent that started you and ends your work. It can resume you later.",
		...taking({ message: { type: "string" } }),
		async execute(_id, args, _signal, _update, ctx) {
			if (!Object.values(args as object).some(Boolean)) throw new Error("caller_ping needs message.");
			return finish(ctx);
		},
	});

	pi.registerTool({
		name: "caller_ask",
		label: "Ask",
		description: "Asks the user or the agent that started you one question, and returns the answer.",
		...taking({
			question: { type: "string" },
			options: { type: "array", items: { type: "string" }, description: "Suggested answers" },
			forUser: { type: "boolean", description: "true: only a person may answer, however long that takes" },
			wait: { type: "boolean", description: "false: keep working; the answer arrives as a message" },
		}),
		// Without the signal, an abort would hang on the open dialog.
		execute: async (_id, args, signal, _update, ctx) =>
			said((await ctx.ui.input(ASK_TITLE, JSON.stringify(asGiven(args as object)), { signal })) ?? NO_ANSWER),
	});
}
