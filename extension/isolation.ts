/** Keeps an isolated child's file tools out of the user's checkout, whose paths its task may name. */

import { realpathSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join, relative, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Isolation } from "./protocol.ts";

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
		if (toolName !== "write" && toolName !== "edit") return undefined;
		const given = String((input as { path?: unknown }).path).replace(/^@/, "");
		const path = real(resolve(cwd, given.startsWith("file://") ? fileURLToPath(given) : given.replace(/^~(?=\/)/, homedir())));
		if (!isWithin(path, checkout) || isWithin(path, worktree)) return undefined;
		return { block: true, reason: `${path} is in the user's checkout, which you must not change. Use ${join(worktree, relative(real(checkout), path))}` };
	});
}
