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

/** These count whoever made them. Node makes a server only after a lookup, with no caller in sight. */
const ANYONES = /^(FSREQ|FILEHANDLECLOSEREQ|GETADDRINFO|QUERYWRAP|(TCP|PIPE)(CONNECT|SERVER)WRAP|UDPWRAP)/;
const OWNED = /^(Timeout|Immediate|WORKER|STATWATCHER|(PROCESS|FSEVENT|TCP|PIPE)WRAP)$/;
/** Compression and cryptography on Node's threads. They are destroyed only when they are collected. */
const JOBS = /^ZLIB$|[^T]REQUEST$/;
const FRAMES = 40;
const POLL_MS = 5;

/** Node's own fields: those of a timer, in milliseconds on its own clock, and those of a running job. */
type Resource = { _idleStart?: number; _idleTimeout?: number; buffer?: unknown; ondone?: unknown };

/** Bun has the hooks and never calls them. */
export const canWatch = !process.versions.bun && "getCallSites" in util;

/** From the moment that this module loads, which is before any other extension does. */
const underWay = new Map<unknown, Resource>();
const jobs = new Map<number, WeakRef<Resource>>();
if (canWatch) watch();

function watch(): void {
	const folders = [dirname(realpathSync(process.argv[1] ?? "")), dirname(dirname(fileURLToPath(import.meta.url)))];
	const known = ["node:", ...folders.flatMap((folder) => [`${folder}/`, `${pathToFileURL(folder)}/`])];
	const isAnExtensions = () => util.getCallSites(FRAMES).some(({ scriptName }) => scriptName && !known.some((start) => scriptName.startsWith(start)));
	void [process.stdin, process.stdout, process.stderr]; // Each is made at its first use.
	createHook({
		init(id, type, _trigger, resource) {
			if (type === "PROMISE") return;
			if (ANYONES.test(type) || (OWNED.test(type) && isAnExtensions())) underWay.set(id, resource);
			else if (JOBS.test(type)) jobs.set(id, new WeakRef(resource));
		},
		after(id) {
			if (jobs.get(id)?.deref()?.ondone) jobs.delete(id);
		},
		destroy(id) {
			underWay.delete(id);
			jobs.delete(id);
		},
	}).enable();
	subscribe("undici:request:create", (event: any) => void underWay.set(event.request, {}));
	for (const end of ["trailers", "error"]) subscribe(`undici:request:${end}`, (event: any) => void underWay.delete(event.request));
}

/** What is no timer may act at any moment. */
const dueAt = ({ _idleStart = 0, _idleTimeout = 0 }: Resource) => _idleStart + _idleTimeout;

/** Returns once nothing could start a run before this many milliseconds have passed. */
export async function untilStill(ms: number): Promise<void> {
	let isOver = false;
	const limit = setTimeout(() => (isOver = true), ms);
	const end = dueAt(limit as Resource);
	const isRunning = (job?: Resource) => Boolean(job?.buffer || job?.ondone);
	const isBusy = () => [...underWay.values()].some((each) => dueAt(each) <= end) || [...jobs.values()].some((job) => isRunning(job.deref()));
	await nextPass();
	while (!isOver && isBusy()) await sleep(POLL_MS);
	clearTimeout(limit);
}
