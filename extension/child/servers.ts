/** Tells which of the MCP servers that a child should have did not start for it. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

/**
 * The result is to be called before a verdict. It looks no sooner than a result could follow, since
 * Pi does not list a server as connecting if all its tools are declared to the model.
 */
export function noteMissingServers(pi: ExtensionAPI, expected: () => string[]): () => void {
	const told = new Set<string>();
	const note = () => {
		const untold = expected().filter((server) => !told.has(server));
		if (!untold.length) return;
		const tools = pi.getAllTools();
		const connecting = (pi.getPendingNamespaces?.() ?? []).map(({ namespace }) => namespace.name);
		// pi-mcp-adapter has one tool for each server, under the server's own name.
		const hasTool = (server: string) => tools.some(({ name, namespace }) => namespace?.name === server || `${name}__`.startsWith(`${server}__`));
		const missing = untold.filter((server) => !hasTool(server) && !connecting.includes(server));
		for (const server of missing) told.add(server);
		if (missing.length) pi.appendEntry("subagent_missing_servers", missing.map((server) => server.replace(/^mcp__/, "")));
	};
	pi.on("agent_settled", note);
	return note;
}
