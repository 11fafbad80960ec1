/** The way to `reads.mjs`, which only a Pi that was started ahead of need has loaded. */

export interface Reads {
	/** With these, a new Node notes its reads too. */
	nodeArguments: string[];
	haveChanged(): boolean;
	stop(): void;
}

export const reads: Reads | undefined = Reflect.get(globalThis, Symbol.for("pi-subagents-tui.reads"));
