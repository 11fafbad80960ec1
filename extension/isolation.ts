/** Keeps an isolated child from the user's stash, and from their checkout, whose paths its task may name. */

import { realpathSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join, relative, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Isolation } from "./protocol.ts";

const STASH = /(^|[;&|(\n])\s*git\s+(-[cC]\s+\S+\s+)*stash\b(?!\s+(list|show))/;
const NO_STASH = "The stash is shared with the user, and your pop could take theirs. Copy the files aside instead.";

/** The file, or its folders, may not exist yet. */
function real(path: string): string {
	try {
		return realpathSync(path);
	} catch {
		return join(real(dirname(path)), basename(path));
	}
}

const isWithin = (path: string, folder: string) => `${path}/`.startsWith(`${real(folder)}/`);

export function isolate(pi: ExtensionAPI, { checkout, worktree }: Isolation): void {
	pi.on("tool_call", ({ toolName, input }, { cwd }) => {
		if (toolName === "bash" && STASH.test(String((input as { command?: unknown }).command))) return { block: true, reason: NO_STASH };
		if (toolName !== "write" && toolName !== "edit") return undefined;
		const given = String((input as { path?: unknown }).path).replace(/^@/, "");
		const path = real(resolve(cwd, given.startsWith("file://") ? fileURLToPath(given) : given.replace(/^~(?=\/)/, homedir())));
		if (!isWithin(path, checkout) || isWithin(path, worktree)) return undefined;
		return { block: true, reason: `${path} is in the user's checkout, which you must not change. Use ${join(worktree, relative(real(checkout), path))}` };
	});
}
