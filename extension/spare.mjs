/**
 * `node spare.mjs PI_SCRIPT [ARGUMENT…] FD`: a Pi that loads its code before anyone needs it.
 *
 * It imports Pi, and the extensions that the arguments would load, but runs none of their factories
 * and opens no session. It then reads its real arguments from the descriptor and becomes that Pi.
 * If what it loaded might differ from what a new Pi would load, it replaces itself with a new one.
 */

import fs from "node:fs";
import { enableCompileCache } from "node:module";
import { Socket } from "node:net";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { pathToFileURL } from "node:url";
import { reads } from "./reads.mjs";

/** @typedef {{ arguments: string[], cwd: string, env: Record<string, string>, refusal?: string }} Orders */
/** @typedef {typeof import("@earendil-works/pi-coding-agent")} Pi */

const READ_BY_NODE = /^(NODE_|LD_|DYLD_|SSL_|OPENSSL_|UV_|MALLOC_|LC_|LANG$|TZ$)/;
const DUMMY = join(import.meta.dirname, "spare-dummy.cjs");

const [script = "", ...expected] = process.argv.slice(2, -1);
const pipe = new Socket({ fd: Number(process.argv.at(-1)), writable: false });
const arriving = text(pipe).then((json) => /** @type {Orders} */ (json ? JSON.parse(json) : process.exit(0)));
const firstEnvironment = { ...process.env };
/** @type {Set<string | symbol>} */
const variablesUsed = new Set();
let wereVariablesListed = false;

/** Until the returned function is called. */
function noteVariables() {
	const { env } = process;
	/** @param {string | symbol} name */
	const noted = (name) => {
		variablesUsed.add(name);
		return name;
	};
	process.env = new Proxy(env, {
		get: (_, name) => Reflect.get(env, noted(name)),
		has: (_, name) => Reflect.has(env, noted(name)),
		set: (_, name, value) => Reflect.set(env, noted(name), value),
		ownKeys() {
			wereVariablesListed = true;
			return Reflect.ownKeys(env);
		},
	});
	return () => void (process.env = env);
}

/**
 * Pi has no call that only imports extensions: it caches each one's factory in a map, and runs it.
 * Until the returned function is called, its loader is stopped between the two.
 * @param {Map<unknown, unknown>} cache
 */
function stopBeforeFactories(cache) {
	cache.set = (key, value) => {
		Map.prototype.set.call(cache, key, value);
		throw new Error("Only loaded.");
	};
	return () => void Reflect.deleteProperty(cache, "set");
}

/**
 * Imports what a loader with these options finds. Returns whether Pi says that no factory ran.
 * @param {Pi} pi
 * @param {ConstructorParameters<Pi["DefaultResourceLoader"]>[0]} options
 */
async function importExtensions(pi, options) {
	const loader = new pi.DefaultResourceLoader({ ...options, noSkills: true, noPromptTemplates: true, noThemes: true, noContextFiles: true });
	await loader.reload();
	return loader.getExtensions().extensions.length === 0;
}

/**
 * Away from the user's folders and settings.
 * @param {Pi} pi
 * @param {string} folder
 */
function importDummy(pi, folder) {
	return importExtensions(pi, {
		...{ cwd: folder, agentDir: folder, noExtensions: true, additionalExtensionPaths: [DUMMY] },
		settingsManager: pi.SettingsManager.inMemory({}, { projectTrusted: false }),
	});
}

/**
 * The map that the dummy's factory goes into. No code of the user's runs while every map is watched.
 * @param {Pi} pi
 */
async function findCache(pi) {
	const { set } = Map.prototype;
	/** @type {Map<unknown, unknown> | undefined} */
	let cache;
	Map.prototype.set = function (key, value) {
		if (key !== DUMMY || typeof value !== "function") return set.call(this, key, value);
		cache = this;
		throw new Error("Only loaded.");
	};
	await importDummy(pi, import.meta.dirname).finally(() => (Map.prototype.set = set));
	return cache;
}

/**
 * The stop rests on Pi's insides, so it must hold the dummy back in another loader and another folder.
 * @param {Pi} pi
 */
async function provenCache(pi) {
	const cache = await findCache(pi);
	if (!cache) return undefined;
	const resume = stopBeforeFactories(cache);
	const isStopped = await importDummy(pi, join(import.meta.dirname, "child")).finally(resume);
	return isStopped && cache.has(DUMMY) && Reflect.get(globalThis, Symbol.for("pi-subagents-tui.dummy")) === "imported" ? cache : undefined;
}

/** Whether it went as planned. */
async function preload() {
	/** @type {Pi} */
	const pi = await import(pathToFileURL(join(dirname(fs.realpathSync(script)), "index.js")).href);
	const cache = expected.length ? await provenCache(pi).catch(() => undefined) : undefined;
	if (!cache) return true;
	const { extensions, noExtensions, projectTrustOverride } = pi.parseArgs(expected);
	const [cwd, agentDir] = [process.cwd(), pi.getAgentDir()];
	const settingsManager = pi.SettingsManager.create(cwd, agentDir, { projectTrusted: projectTrustOverride === true });
	const resume = stopBeforeFactories(cache);
	return importExtensions(pi, { cwd, agentDir, noExtensions, additionalExtensionPaths: extensions, settingsManager }).finally(resume);
}

/** @param {Orders} orders */
function changedVariables({ env }) {
	return Object.keys({ ...firstEnvironment, ...env }).filter((name) => env[name] !== firstEnvironment[name]);
}

/** @param {Orders} orders */
function isOutdated(orders) {
	const isNoticed = (/** @type {string} */ name) =>
		variablesUsed.has(name) || READ_BY_NODE.test(name) || (wereVariablesListed && !name.startsWith("PI_SUBAGENT_"));
	return changedVariables(orders).some(isNoticed) || reads.haveChanged();
}

// As Pi's own command does before it loads anything.
enableCompileCache();
process.emitWarning = () => {};
process.argv = [process.execPath, script, ...expected];

// As our extension does before any other loads.
for (const name of process.env.PI_SUBAGENT_BOOT_ONLY?.split(" ") ?? []) delete process.env[name];

fs.readFileSync(script); // So that it is noted, though it runs only after the orders.
const stopNotingVariables = noteVariables();
const isLoaded = await preload().catch(() => false);
stopNotingVariables();
const orders = await arriving;
if (orders.refusal) {
	fs.writeSync(2, `${orders.refusal}\n`);
	process.exit(1);
}
const isFit = isLoaded && !isOutdated(orders);
process.chdir(orders.cwd);
process.argv = [process.execPath, script, ...orders.arguments];
if (!isFit) {
	process.emit("exit", 0); // A module may hold a lock that it is about to take again.
	process.execve?.(process.execPath, process.argv.toSpliced(1, 0, ...reads.nodeArguments), orders.env);
}
for (const name of changedVariables(orders)) {
	if (name in orders.env) process.env[name] = orders.env[name];
	else delete process.env[name];
}
await import(pathToFileURL(script).href);
