/**
 * `node spare.mjs PI_SCRIPT [ARGUMENT…] FD`: a Pi that loads its code before anyone needs it.
 *
 * It imports Pi, and the extensions that the arguments would load, but runs none of their factories
 * and opens no session. It then reads its real arguments from the descriptor and becomes that Pi.
 * If what it loaded might differ from what a new Pi would load, it replaces itself with a new one.
 */

import fs from "node:fs";
import { enableCompileCache, syncBuiltinESMExports } from "node:module";
import { Socket } from "node:net";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { pathToFileURL } from "node:url";

/** @typedef {{ arguments: string[], cwd: string, env: Record<string, string>, refusal?: string }} Orders */
/** @typedef {typeof import("@earendil-works/pi-coding-agent")} Pi */

const READ_BY_NODE = /^(NODE_|LD_|DYLD_|SSL_|OPENSSL_|UV_|MALLOC_|LC_|LANG$|TZ$)/;
const PASSING = /^\/proc\/|\.lock$/;

const { statSync } = fs;
const [script = "", ...expected] = process.argv.slice(2, -1);
const pipe = new Socket({ fd: Number(process.argv.at(-1)), writable: false });
const arriving = text(pipe).then((json) => /** @type {Orders} */ (json ? JSON.parse(json) : process.exit(0)));
const firstEnvironment = { ...process.env };
/** @type {Set<string | symbol>} */
const variablesUsed = new Set();
let wereVariablesListed = false;
/** @type {Map<string | URL, number | undefined>} */
const contents = new Map([[script, changedAt(script)]]);
/** @type {Map<string | URL, boolean>} */
const presences = new Map();

/** npm gives every file the same time of modification. @param {string | URL} path */
function changedAt(path) {
	try {
		return statSync(path, { throwIfNoEntry: false })?.ctimeMs;
	} catch {
		return undefined;
	}
}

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

/** Until the returned function is called. A module may keep our wrappers, so they stay, switched off. */
function noteFiles() {
	let isNoting = true;
	/** @type {(owner: any, names: string[], note: (path: string | URL) => void) => void} */
	const wrap = (owner, names, note) => {
		for (const name of names) {
			const real = owner[name];
			owner[name] = (/** @type {unknown} */ path, /** @type {unknown[]} */ ...more) => {
				if (isNoting && (typeof path === "string" || path instanceof URL) && !PASSING.test(`${path}`)) note(path);
				return real(path, ...more);
			};
		}
	};
	/** @param {string | URL} path */
	const read = (path) => void contents.set(path, changedAt(path));
	/** @param {string | URL} path */
	const sought = (path) => void presences.set(path, changedAt(path) !== undefined);
	wrap(fs, ["readFileSync", "readdirSync"], read);
	wrap(fs.promises, ["readFile", "readdir"], read);
	wrap(fs, ["existsSync", "accessSync"], sought);
	wrap(fs.promises, ["access", "stat"], sought);
	syncBuiltinESMExports();
	return () => void (isNoting = false);
}

/**
 * Pi has no call that only imports extensions: it caches each one's factory in a map, and runs it.
 * Until the returned function is called, its loader is stopped between the two.
 */
function stopBeforeFactories() {
	const { set } = Map.prototype;
	Map.prototype.set = function (key, value) {
		set.call(this, key, value);
		const mayBeFactory = typeof value === "function" && typeof key === "string" && key.startsWith("/");
		if (mayBeFactory && new Error().stack?.split("\n")[2]?.includes("loadExtensionModule")) throw new Error("Only loaded.");
		return this;
	};
	return () => void (Map.prototype.set = set);
}

/**
 * Imports what a loader with these options finds. Returns whether Pi says that no factory ran.
 * @param {Pi} pi
 * @param {ConstructorParameters<Pi["DefaultResourceLoader"]>[0]} options
 */
async function importExtensions(pi, options) {
	const loader = new pi.DefaultResourceLoader({ ...options, noSkills: true, noPromptTemplates: true, noThemes: true, noContextFiles: true });
	const resume = stopBeforeFactories();
	await loader.reload().finally(resume);
	return loader.getExtensions().extensions.length === 0;
}

/**
 * The stop rests on Pi's insides, so it is tried on a dummy, away from the user's folders and settings.
 * @param {Pi} pi
 */
async function canStopBeforeFactories(pi) {
	const folder = import.meta.dirname;
	try {
		const isStopped = await importExtensions(pi, {
			...{ cwd: folder, agentDir: folder, noExtensions: true, additionalExtensionPaths: [join(folder, "spare-dummy.cjs")] },
			settingsManager: pi.SettingsManager.inMemory({}, { projectTrusted: false }),
		});
		return isStopped && Reflect.get(globalThis, Symbol.for("pi-subagents-tui.dummy")) === "imported";
	} catch {
		return false;
	}
}

/** Whether it went as planned. */
async function preload() {
	/** @type {Pi} */
	const pi = await import(pathToFileURL(join(dirname(fs.realpathSync(script)), "index.js")).href);
	if (!expected.length || !(await canStopBeforeFactories(pi))) return true;
	const { extensions, noExtensions, projectTrustOverride } = pi.parseArgs(expected);
	const [cwd, agentDir] = [process.cwd(), pi.getAgentDir()];
	return importExtensions(pi, {
		...{ cwd, agentDir, noExtensions, additionalExtensionPaths: extensions },
		settingsManager: pi.SettingsManager.create(cwd, agentDir, { projectTrusted: projectTrustOverride === true }),
	});
}

/** @param {Orders} orders */
function changedVariables({ env }) {
	return Object.keys({ ...firstEnvironment, ...env }).filter((name) => env[name] !== firstEnvironment[name]);
}

/** @param {Orders} orders */
function isOutdated(orders) {
	const isNoticed = (/** @type {string} */ name) =>
		variablesUsed.has(name) || READ_BY_NODE.test(name) || (wereVariablesListed && !name.startsWith("PI_SUBAGENT_"));
	return (
		changedVariables(orders).some(isNoticed) ||
		[...contents].some(([path, at]) => changedAt(path) !== at) ||
		[...presences].some(([path, was]) => (changedAt(path) !== undefined) !== was)
	);
}

// As Pi's own command does before it loads anything.
enableCompileCache();
process.emitWarning = () => {};
process.argv = [process.execPath, script, ...expected];

// As our extension does before any other loads.
for (const name of process.env.PI_SUBAGENT_BOOT_ONLY?.split(" ") ?? []) delete process.env[name];

const stops = [noteVariables(), noteFiles()];
const isLoaded = await preload().catch(() => false);
for (const stop of stops) stop();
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
	process.execve?.(process.execPath, process.argv, orders.env);
}
for (const name of changedVariables(orders)) {
	if (name in orders.env) process.env[name] = orders.env[name];
	else delete process.env[name];
}
await import(pathToFileURL(script).href);
