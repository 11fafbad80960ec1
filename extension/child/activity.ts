/**
 * Whether another extension has anything under way that could start a run soon.
 *
 * Pi has no word for that, so this watches Node: the timers, processes, sockets and file watchers
 * that an extension's code has made, and all file and network requests, whoever made them.
 * That rests on names and fields which Node may change, so it is first tried on dummies.
 */

import { createHook } from "node:async_hooks";
import { pbkdf2 } from "node:crypto";
import { subscribe } from "node:diagnostics_channel";
import { realpathSync, stat } from "node:fs";
import { dirname } from "node:path";
import { setImmediate as nextPass, setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath, pathToFileURL } from "node:url";
import * as util from "node:util";
import { runInThisContext } from "node:vm";
import { createInflate, type Inflate } from "node:zlib";

/** These count whoever made them. Node makes a server only after a lookup, with no caller in sight. */
const ANYONES = /^(FSREQ|FILEHANDLECLOSEREQ|GETADDRINFO|QUERYWRAP|(TCP|PIPE)(CONNECT|SERVER)WRAP|UDPWRAP)/;
const OWNED = /^(Timeout|Immediate|WORKER|STATWATCHER|(PROCESS|FSEVENT|TCP|PIPE)WRAP)$/;
/** Compression and cryptography on Node's threads. They are destroyed only when they are collected. */
const JOBS = /^ZLIB$|[^T]REQUEST$/;
const FRAMES = 40;
const POLL_MS = 5;
const DUMMY_MS = 60_000;

/** Node's own fields: those of a timer, in milliseconds on its own clock, and those of a running job. */
type Resource = { _idleStart?: number; _idleTimeout?: number; buffer?: unknown; ondone?: unknown };

/** What is no timer may act at any moment. */
const dueAt = ({ _idleStart = 0, _idleTimeout = 0 }: Resource) => _idleStart + _idleTimeout;
const isRunning = (job?: Resource) => Boolean(job?.buffer || job?.ondone);

/** From the moment that this module loads, which is before any other extension does. */
const underWay = new Map<unknown, Resource>();
const jobs = new Map<number, WeakRef<Resource>>();

/** Bun has the hooks and never calls them. */
export const canWatch = !process.versions.bun && watch();

/** Whether it works on this Node. If not, nothing is watched. */
function watch(): boolean {
	const folders = [dirname(realpathSync(process.argv[1] ?? "")), dirname(dirname(fileURLToPath(import.meta.url)))];
	const known = ["node:", ...folders.flatMap((folder) => [`${folder}/`, `${pathToFileURL(folder)}/`])];
	const isForeign = ({ scriptName }: util.CallSiteObject) => scriptName && !known.some((start) => scriptName.startsWith(start));
	// An error inside a hook ends the process, whoever would catch it.
	const isAnExtensions = () => orFalse(() => util.getCallSites(FRAMES).some(isForeign));
	void [process.stdin, process.stdout, process.stderr]; // Each is made at its first use.
	const hook = createHook({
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
	if (!orFalse(seesDummies)) {
		hook.disable();
		underWay.clear();
		jobs.clear();
		return false;
	}
	subscribe("undici:request:create", (event: any) => void underWay.set(event.request, {}));
	for (const end of ["trailers", "error"]) subscribe(`undici:request:${end}`, (event: any) => void underWay.delete(event.request));
	return true;
}

function orFalse(test: () => boolean): boolean {
	try {
		return test();
	} catch {
		return false;
	}
}

/**
 * Begins work of each kind as an extension would, and looks for it at once. Whether its end is seen
 * needs no proof: work that seems to go on only makes a child wait its whole second.
 */
function seesDummies(): boolean {
	const asAnExtension = runInThisContext("(begin) => begin()", { filename: "/dummy-extension.js" });
	const noted = <T>(where: Map<unknown, T>, begin: () => unknown): T[] => {
		const before = where.size;
		asAnExtension(begin);
		return [...where.values()].slice(before);
	};
	const ignore = () => {};
	// Node's clock for timers starts a little after the process does.
	const isOnTime = ({ _idleStart = 0, _idleTimeout }: Resource) => _idleTimeout === DUMMY_MS && _idleStart > 0 && _idleStart <= process.uptime() * 1_000;
	const isRunningJob = (job: WeakRef<Resource>) => isRunning(job.deref());
	let timer: NodeJS.Timeout | undefined;
	let stream: Inflate | undefined;
	try {
		// The file request and the hash cannot be cancelled, and are over at once.
		return (
			noted(underWay, () => (timer = setTimeout(ignore, DUMMY_MS))).some(isOnTime) &&
			noted(underWay, () => stat("/", ignore)).length > 0 &&
			noted(jobs, () => pbkdf2("", "", 1, 1, "sha256", ignore)).some(isRunningJob) &&
			noted(jobs, () => (stream = createInflate()).on("error", ignore).write("x")).some(isRunningJob)
		);
	} finally {
		clearTimeout(timer);
		stream?.destroy();
	}
}

/** Returns once nothing could start a run before this many milliseconds have passed. */
export async function untilStill(ms: number): Promise<void> {
	let isOver = false;
	const limit = setTimeout(() => (isOver = true), ms);
	const end = dueAt(limit as Resource);
	const isBusy = () => [...underWay.values()].some((each) => dueAt(each) <= end) || [...jobs.values()].some((job) => isRunning(job.deref()));
	await nextPass();
	while (!isOver && isBusy()) await sleep(POLL_MS);
	clearTimeout(limit);
}
