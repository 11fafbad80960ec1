/**
 * Whether another extension has anything under way that could start a run soon.
 *
 * Pi has no word for that, so this watches Node: the timers, processes, sockets and file watchers
 * that an extension's code has made, and all file and network requests, whoever made them.
 */

import { createHook } from "node:async_hooks";
import { subscribe } from "node:diagnostics_channel";
import { realpathSync } from "node:fs";
import { dirname } from "node:path";
import { setImmediate as nextPass, setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath, pathToFileURL } from "node:url";
import * as util from "node:util";

const REQUESTS = new Set(["FSREQCALLBACK", "FSREQPROMISE", "FILEHANDLECLOSEREQ", "GETADDRINFOREQWRAP", "QUERYWRAP", "TCPCONNECTWRAP", "PIPECONNECTWRAP"]);
const OWNED = new Set(["Timeout", "Immediate", "PROCESSWRAP", "WORKER", "FSEVENTWRAP", "STATWATCHER", "TCPWRAP", "TCPSERVERWRAP", "PIPEWRAP", "PIPESERVERWRAP", "UDPWRAP"]);
const FRAMES = 40;
const POLL_MS = 5;

/** Node's own fields of a timer, in milliseconds on its own clock. */
type Resource = { _idleStart?: number; _idleTimeout?: number };

/** Bun has the hooks and never calls them. */
export const canWatch = !process.versions.bun && "getCallSites" in util;

/** From the moment that this module loads, which is before any other extension does. */
const underWay = new Map<unknown, Resource>();
if (canWatch) watch();

function watch(): void {
	const folders = [dirname(realpathSync(process.argv[1] ?? "")), dirname(fileURLToPath(import.meta.url))];
	const known = ["node:", ...folders.flatMap((folder) => [`${folder}/`, `${pathToFileURL(folder)}/`])];
	const isAnExtensions = () => util.getCallSites(FRAMES).some(({ scriptName }) => scriptName && !known.some((start) => scriptName.startsWith(start)));
	void [process.stdin, process.stdout, process.stderr]; // Each is made at its first use.
	createHook({
		init(id, type, _trigger, resource) {
			if (REQUESTS.has(type) || (OWNED.has(type) && isAnExtensions())) underWay.set(id, resource);
		},
		destroy: (id) => void underWay.delete(id),
	}).enable();
	subscribe("undici:request:create", (event: any) => void underWay.set(event.request, {}));
	for (const end of ["trailers", "error"]) subscribe(`undici:request:${end}`, (event: any) => void underWay.delete(event.request));
}

/** Returns once nothing could start a run before this many milliseconds have passed. */
export async function untilStill(ms: number): Promise<void> {
	let isOver = false;
	const limit = setTimeout(() => (isOver = true), ms);
	const dueAt = ({ _idleStart = NaN, _idleTimeout = NaN }: Resource) => _idleStart + _idleTimeout;
	const end = dueAt(limit as Resource);
	await nextPass();
	// What is no timer is due at NaN, and so never later.
	while (!isOver && ![...underWay.values()].every((each) => dueAt(each) > end)) await sleep(POLL_MS);
	clearTimeout(limit);
}
