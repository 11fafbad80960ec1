/**
 * Notes the files that this process reads, lists or looks for, from the moment that it is imported.
 * A Pi that was started ahead of need can then tell whether a new one would find the same.
 */

import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { dirname, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { isMainThread } from "node:worker_threads";

/** @typedef {(path: string) => string} Look */

/** Other Pis change these all the time, and they decide nothing. `jiti` is Pi's compiler. */
const PASSING = /^\/(proc|dev|sys)\/|\.lock$|\/jiti(\/[^/]+\.[cm]js)?$|[/.-]cache\.json$/;
const BEING_WRITTEN = "being written";

const { readdirSync, statSync } = fs;

/** @type {(look: Look) => Look} */
const orNothing = (look) => (path) => {
	try {
		return look(path);
	} catch {
		return "";
	}
};
/** npm gives every file the same time of modification. A folder's time changes with each lock in it. */
const content = orNothing((path) => {
	const found = statSync(path, { throwIfNoEntry: false });
	return !found ? "" : found.isFile() ? `${found.ino} ${found.size} ${found.ctimeMs}` : "no file";
});
const listing = orNothing((path) => readdirSync(path).filter((name) => !PASSING.test(`/${name}`)).join("/"));
/** @type {Look} */
const presence = (path) => content(path) && "there";

/** What each way of looking first showed of each path. @type {Map<Look, Map<string, string>>} */
const seen = new Map([content, listing, presence].map((look) => [look, new Map()]));
let isNoting = isMainThread;

/** @param {unknown} given */
function pathOf(given) {
	if (typeof given !== "string" && !(given instanceof URL)) return "";
	const path = orNothing(() => resolve(given instanceof URL ? fileURLToPath(given) : given))("");
	return PASSING.test(path) ? "" : path;
}

/** @type {(look: Look, given: unknown) => void} */
function note(look, given) {
	const [path, notes] = [pathOf(given), seen.get(look)];
	if (path && !notes?.has(path)) notes?.set(path, look(path));
}

/**
 * What this process writes is no news to it. Call the result once the write is over.
 * @param {unknown[]} targets
 * @param {boolean} staysOpen Writes through a descriptor are not seen.
 */
function excuse(targets, staysOpen) {
	/** @type {(path: string) => string[]} */
	const withFolders = (path) => (path === dirname(path) ? [path] : [path, ...withFolders(dirname(path))]);
	/** @type {(() => unknown)[]} */
	const renewals = [];
	for (const path of targets.map(pathOf).filter(Boolean).flatMap(withFolders)) {
		for (const [look, notes] of seen) {
			if (!notes.has(path) || ![BEING_WRITTEN, look(path)].includes(notes.get(path) ?? "")) continue;
			notes.set(path, BEING_WRITTEN);
			if (!staysOpen || look !== content) renewals.push(() => notes.set(path, look(path)));
		}
	}
	return () => renewals.forEach((renew) => renew());
}

/**
 * In all three forms of each call. A module may keep our wrappers, so they stay, switched off.
 * @param {string[]} names
 * @param {(given: any[]) => (() => void) | void} before What it returns is called afterwards.
 */
function watch(names, before) {
	/** @type {ProxyHandler<Function>} */
	const handler = {
		apply(real, self, given) {
			const after = isNoting && before(given);
			if (!after) return Reflect.apply(real, self, given);
			const callback = given.at(-1);
			if (typeof callback === "function") return Reflect.apply(real, self, given.with(-1, (/** @type {unknown[]} */ ...results) => (after(), callback(...results))));
			let result;
			try {
				result = Reflect.apply(real, self, given);
				return result instanceof Promise ? result.finally(after) : result;
			} finally {
				if (!(result instanceof Promise)) after();
			}
		},
	};
	for (const name of names) {
		for (const [owner, key] of /** @type {[any, string][]} */ ([[fs, name], [fs, `${name}Sync`], [fs.promises, name]])) {
			if (owner[key]) owner[key] = new Proxy(owner[key], handler);
		}
	}
}

/** @param {unknown} flags */
const opensToWrite = (flags) => (typeof flags === "number" ? (flags & (fs.constants.O_WRONLY | fs.constants.O_RDWR)) !== 0 : typeof flags === "string" && /[wa+]/.test(flags));

watch(["readFile"], ([path]) => note(content, path));
watch(["readdir", "opendir"], ([path]) => note(listing, path));
watch(["exists", "access"], ([path]) => note(presence, path));
// Resolving imports tries a thousand names among packages, and a package that changes has files that were read.
watch(["stat", "lstat"], ([path]) => (`${path}`.includes("/node_modules/") ? undefined : note(presence, path)));
watch(["open"], ([path, flags]) => (opensToWrite(flags) ? excuse([path], true) : note(content, path)));
watch(["writeFile", "appendFile", "truncate", "chmod", "utimes", "mkdir", "rm", "rmdir", "unlink"], ([path]) => excuse([path], false));
watch(["rename", "copyFile", "link", "symlink"], ([from, to]) => excuse([from, to], false));
syncBuiltinESMExports();

/** @type {import("./shared/reads.ts").Reads} */
export const reads = {
	nodeArguments: ["--import", import.meta.url],
	haveChanged() {
		const ownSession = process.env.PI_SUBAGENT_SESSION;
		return [...seen].some(([look, notes]) => [...notes].some(([path, was]) => was !== BEING_WRITTEN && path !== ownSession && look(path) !== was));
	},
	stop() {
		isNoting = false;
		seen.clear();
	},
};

// Pi's compiler would give an extension that imports this file a copy of its own.
Reflect.set(globalThis, Symbol.for("pi-subagents-tui.reads"), reads);
// `fork` hands these on, and nobody would stop the noting there.
if (process.execArgv.at(-2) === "--import" && process.execArgv.at(-1)?.endsWith("/reads.mjs")) process.execArgv.splice(-2);
