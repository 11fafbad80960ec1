// pi-subagents-tui loader, format 1. `pi-subagents-tui uninstall` removes this file.
import { existsSync } from "node:fs";

const entry = "@EXTENSION@/parent.ts";
const python = "@PYTHON@";

export default async function (pi) {
	if (process.env.PI_SUBAGENT_SESSION) return; // A child loads its own side.
	if (existsSync(entry)) return void (await import(entry)).default(pi, python);
	const advice = "Subagents are off: pi-subagents-tui has moved. Run `pi-subagents-tui install`.";
	pi.on("session_start", (_, ctx) => ctx.ui.notify(advice, "warning"));
}
