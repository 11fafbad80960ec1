/** What the parent's session file really holds. Pi's memory may say otherwise after a write error. */

import { closeSync, fstatSync, ftruncateSync, openSync, readSync, statSync } from "node:fs";

const NEWLINE = 0x0a;
const CHUNK_BYTES = 1 << 20;

export function sizeOf(file: string): number {
	try {
		return statSync(file).size;
	} catch {
		return 0;
	}
}

/** The ids of the mail on whole, readable lines from this offset on. */
export function mailIn(file: string, offset: number): Set<string> {
	const ids = new Set<string>();
	for (const line of linesOf(file, offset <= sizeOf(file) ? offset : 0)) {
		if (!line.includes('"mailId"')) continue;
		try {
			const entry = JSON.parse(line.toString());
			if (entry.type === "custom_message") ids.add(entry.details?.mailId);
			else if (entry.type === "custom") ids.add(entry.data?.mailId);
		} catch {
			// A torn line, which Pi skips too.
		}
	}
	return ids;
}

/** Removes what a failed write left after the last whole line. The next entry would be glued to it. */
export function dropTornEnd(file: string, offset: number): void {
	let whole = offset;
	for (const line of linesOf(file, offset)) whole += line.length + 1;
	if (whole >= sizeOf(file)) return;
	const fd = openSync(file, "r+");
	try {
		ftruncateSync(fd, whole);
	} finally {
		closeSync(fd);
	}
}

function* linesOf(file: string, offset: number): Generator<Buffer> {
	if (!sizeOf(file)) return;
	const fd = openSync(file, "r");
	try {
		let pieces: Buffer[] = [];
		for (const end = fstatSync(fd).size; offset < end; ) {
			const chunk = Buffer.allocUnsafe(Math.min(CHUNK_BYTES, end - offset));
			let rest = chunk.subarray(0, readSync(fd, chunk, 0, chunk.length, offset));
			if (!rest.length) return;
			offset += rest.length;
			for (let at = rest.indexOf(NEWLINE); at >= 0; at = rest.indexOf(NEWLINE)) {
				yield Buffer.concat([...pieces, rest.subarray(0, at)]);
				[pieces, rest] = [[], rest.subarray(at + 1)];
			}
			pieces.push(rest);
		}
	} finally {
		closeSync(fd);
	}
}
