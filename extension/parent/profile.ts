/** What this Pi says of itself, so that its children can run as it does. */

import { existsSync } from "node:fs";
import { basename, resolve } from "node:path";
import { getSupportedThinkingLevels } from "@earendil-works/pi-ai";
import {
	type ExtensionAPI,
	type ExtensionContext,
	getAgentDir,
	hasTrustRequiringProjectResources,
	ProjectTrustStore,
	parseArgs,
	VERSION,
} from "@earendil-works/pi-coding-agent";
import type { Profile } from "../shared/protocol.ts";
import { environment, ownFile } from "./link.ts";

export const CONCURRENCY_FLAG = "subagent-concurrency";
export const commandLine = parseArgs(process.argv.slice(2));

/** Kept across reloads: what appears in a project later was never put to the user. */
const trustByFolder: Map<string, Profile["trust"]> = ((globalThis as any)[Symbol.for("pi-subagents-tui.trust")] ??= new Map());

/** Kept across reloads too. */
const atStart: { tools?: string[] } = ((globalThis as any)[Symbol.for("pi-subagents-tui.start")] ??= {});

/** Pi sends this event right after every extension has heard `session_start`. */
export function noteFirstTools(pi: ExtensionAPI): void {
	pi.on("resources_discover", () => void (atStart.tools ??= pi.getActiveTools()));
}

/** Pi also says "trusted" when there was nothing to ask about. */
function trustOf(ctx: ExtensionContext): Profile["trust"] {
	if (!ctx.isProjectTrusted()) return "declined";
	if (!trustByFolder.has(ctx.cwd)) {
		const asked =
			commandLine.projectTrustOverride ||
			hasTrustRequiringProjectResources(ctx.cwd) ||
			new ProjectTrustStore(getAgentDir()).get(ctx.cwd);
		trustByFolder.set(ctx.cwd, asked ? "granted" : "unasked");
	}
	return trustByFolder.get(ctx.cwd)!;
}

/** The runtime and its script, or a compiled Pi alone; empty leaves it to PATH. */
function ownCommand(): string[] {
	if (!/^(node|bun)/.test(basename(process.execPath))) return [process.execPath];
	const script = process.argv[1] ?? "";
	return existsSync(script) && /^(pi|cli\.[jt]s)$/.test(basename(script)) ? [process.execPath, script] : [];
}

const startFolder = process.cwd();
const absolute = (source: string) => (existsSync(resolve(startFolder, source)) ? resolve(startFolder, source) : source);

/** Pi's own list of sessions shows this for one with no name. */
function firstPrompt(ctx: ExtensionContext): string | undefined {
	const first = ctx.sessionManager.getEntries().find((entry) => entry.type === "message" && entry.message.role === "user");
	const content = (first as any)?.message.content;
	return (typeof content === "string" ? content : content?.find((part: any) => part.text)?.text)?.slice(0, 200);
}

/** Only a fork gets them, so a launch must say that they are left behind. */
function usersImages(ctx: ExtensionContext, blindModels: string[]): Profile["images"] {
	const entry: any = ctx.sessionManager.buildContextEntries().findLast((each) => each.type === "message" && each.message.role === "user");
	const content = entry?.message.content;
	const count = Array.isArray(content) ? content.filter((part) => part.type === "image").length : 0;
	return count ? { count, entry: entry.id, blindModels } : undefined;
}

export function profileOf(pi: ExtensionAPI, ctx: ExtensionContext): Profile {
	const { tools, excludeTools, noTools, noExtensions, noMcp, apiKey } = commandLine;
	const { systemPrompt, appendSystemPrompt, noContextFiles, noSkills } = commandLine;
	const allTools = pi.getAllTools();
	const { [CONCURRENCY_FLAG]: concurrency, ...extensionFlags } = Object.fromEntries(commandLine.unknownFlags);
	const models = ctx.modelRegistry.getAvailable();
	const providers = [...new Set(models.map((model) => model.provider))];
	const keyed = apiKey && providers.find((name) => ctx.modelRegistry.getProviderAuthStatus(name).source === "runtime");
	const reference = (model: { provider: string; id: string }) => `${model.provider}/${model.id}`;
	const isOurs = (source: string) => [ownFile("child.ts"), ownFile("probe.ts")].includes(source) || basename(source) === "pi-subagents-tui.ts";
	const skills = pi.getCommands().filter((command) => command.source === "skill");
	return {
		version: VERSION,
		cwd: ctx.cwd,
		env: environment(),
		command: ownCommand(),
		mode: ctx.mode,
		sessionId: ctx.sessionManager.getSessionId(),
		sessionFile: ctx.sessionManager.getSessionFile(),
		sessionName: pi.getSessionName() ?? firstPrompt(ctx),
		trust: trustOf(ctx),
		model: ctx.model && reference(ctx.model),
		thinking: pi.getThinkingLevel(),
		models: models.map((model) => ({
			provider: model.provider,
			id: model.id,
			levels: getSupportedThinkingLevels(model),
			priced: model.cost?.input > 0 || model.cost?.output > 0,
			price: (3 * (model.cost?.input || 0) + (model.cost?.output || 0)) / 4,
			contextWindow: model.contextWindow,
		})),
		scopedModels: ctx.scopedModels.map((scoped) => reference(scoped.model)),
		tools: Object.fromEntries(allTools.map((tool) => [tool.name, tool.sourceInfo.path])),
		activeTools: pi.getActiveTools(),
		firstTools: atStart.tools,
		indirectTools: allTools.filter(({ exposure }) => exposure === "codemode" || exposure === "deferred").map(({ name }) => name),
		connecting: pi.getPendingNamespaces?.().map(({ namespace }) => namespace.name),
		skills: Object.fromEntries(skills.map((skill) => [skill.name.replace(/^skill:/, ""), resolve(startFolder, skill.sourceInfo.path)])),
		flags: {
			...{ tools, excludeTools, noTools, noExtensions, noMcp, extensionFlags },
			prompt: {
				...{ noContextFiles, noSkills },
				systemPrompt: systemPrompt && absolute(systemPrompt),
				appendSystemPrompt: appendSystemPrompt?.map(absolute),
				skills: commandLine.skills?.map(absolute),
			},
			extensions: commandLine.extensions?.map(absolute).filter((source) => !isOurs(source)),
		},
		apiKey: keyed ? [keyed, apiKey] : undefined,
		concurrency: concurrency === undefined ? undefined : String(concurrency),
		images: usersImages(ctx, models.filter((model) => !model.input?.includes("image")).map(reference)),
	};
}
