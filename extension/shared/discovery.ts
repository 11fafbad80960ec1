/** The extensions that Pi finds by itself, in the order in which it loads them. */

import { DefaultPackageManager, type ExtensionContext, getAgentDir, SettingsManager } from "@earendil-works/pi-coding-agent";

const builtinExtensions = ["mcp", "llama.cpp", "codemode", "tool-search"];

export async function discoveredExtensions(ctx: ExtensionContext): Promise<string[]> {
	const [cwd, agentDir] = [ctx.cwd, getAgentDir()];
	const settingsManager = SettingsManager.create(cwd, agentDir, { projectTrusted: ctx.isProjectTrusted() });
	const [unread] = settingsManager.drainErrors();
	if (unread) throw unread.error;
	const found = await new DefaultPackageManager({ cwd, agentDir, settingsManager, builtinExtensions }).resolve(async () => "error");
	return found.extensions.filter((each) => each.enabled).map((each) => each.path);
}
