/** Gives an isolated child the instructions of the user's checkout, and keeps it from that checkout, their stash and their remotes. */

import { realpathSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join, relative, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { type ExtensionAPI, getAgentDir, loadProjectContextFiles } from "@earendil-works/pi-coding-agent";
import type { Isolation } from "../shared/protocol.ts";

/** A git command where a shell would start one: also after a keyword, a wrapper or a variable, and under `sh -c`. */
function gitCommand(name: string): RegExp {
	const start = String.raw`(^|[;&|({\x60\n]|sh\s+-\w*c\s+["'])\s*`;
	const wrappers = String.raw`((!|if|then|else|do|while|until|env|command|exec|time|nohup|sudo|timeout\s+\w+|\w+=\S*)\s+)*`;
	const options = String.raw`(-[cC]\s+("[^"]*"|'[^']*'|[^\s"']\S*)\s+|--[\w-]+(=\S+)?\s+)*`;
	return new RegExp(String.raw`${start}${wrappers}([\w./-]*/)?git\s+${options}${name}`);
}

const STASH = gitCommand(String.raw`stash\b(?!\s+(list|show))`);
const PUSH = gitCommand(String.raw`push\b`);
const WHERE = "A git worktree, whose path is in the conversation below. Commands start in your working directory, and relative paths are taken from there.";
const NO_STASH = "The stash is shared with the user, and your pop could take theirs. Copy the files aside instead.";
const NO_PUSH =
	"Nothing in this command was run. This worktree began with the user's uncommitted edits, which a push could publish. Do not push. Say so in your report, and the user will merge your work.";

/** The file, or its folders, may not exist yet. */
function real(path: string): string {
	try {
		return realpathSync(path);
	} catch {
		return join(real(dirname(path)), basename(path));
	}
}

const isWithin = (path: string, folder: string) => `${path}/`.startsWith(`${real(folder)}/`);

/** Keeps the worktree's path out of the system prompt, which its siblings then share. Its orders say where it works. */
function leaveOutPath(pi: ExtensionAPI, worktree: string): void {
	pi.on("before_agent_start", ({ systemPromptOptions: options }, { cwd }) => {
		const fromHere = (path: string) => {
			const top = [worktree, real(worktree)].find((each) => path.startsWith(`${each}/`));
			return top ? relative(real(cwd), join(real(worktree), relative(top, path))).replace(/^(?!\.\.\/)/, "./") : path;
		};
		options.contextFiles = options.contextFiles.map((file) => ({ ...file, path: fromHere(file.path) }));
		options.skills = options.skills.map((skill) => ({ ...skill, filePath: fromHere(skill.filePath) }));
		// Other extensions still find the real folder in `options.cwd`.
		options.sections.cwd = WHERE;
	});
}

export function isolate(pi: ExtensionAPI, { checkout, worktree, instructionsFrom, mayPush }: Isolation): void {
	if (instructionsFrom) {
		// Pi reads the folders above its own, and other folders are above a worktree than above the checkout.
		const above = loadProjectContextFiles({ cwd: instructionsFrom, agentDir: getAgentDir() }).filter(({ path }) => !isWithin(path, checkout) || dirname(path) === getAgentDir());
		pi.on("before_agent_start", ({ systemPromptOptions: options }) => {
			const found = new Set(loadProjectContextFiles({ cwd: dirname(worktree), agentDir: getAgentDir() }).map(({ path }) => path));
			options.contextFiles = [...above, ...options.contextFiles.filter(({ path }) => !found.has(path))];
		});
	}
	leaveOutPath(pi, worktree);
	pi.on("tool_call", ({ toolName, input }, { cwd }) => {
		const command = toolName === "bash" ? String((input as { command?: unknown }).command) : "";
		if (STASH.test(command)) return { block: true, reason: NO_STASH };
		if (!mayPush && PUSH.test(command)) return { block: true, reason: NO_PUSH };
		if (toolName !== "write" && toolName !== "edit") return undefined;
		const given = String((input as { path?: unknown }).path).replace(/^@/, "");
		const path = real(resolve(cwd, given.startsWith("file://") ? fileURLToPath(given) : given.replace(/^~(?=\/)/, homedir())));
		if (!isWithin(path, checkout) || isWithin(path, worktree)) return undefined;
		return { block: true, reason: `${path} is in the user's checkout, which you must not change. Use ${join(worktree, relative(real(checkout), path))}` };
	});
}
