/** `/agents`: answer, steer, stop or resume a child without leaving Pi. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { MenuItem } from "../shared/protocol.ts";
import { printable } from "./cards.ts";
import { agentDir, PYTHON_OPTIONS } from "./link.ts";
import { confirming, type Session } from "./tool.ts";

const INTERRUPT = "Interrupt and say";
const OPEN_CONSOLE = "Open the console";

export async function showMenu(pi: ExtensionAPI, session: Session, python: string): Promise<void> {
	const { ui } = session.ctx;
	try {
		const items = await session.link.request("menu", {});
		const title = items.length ? "Subagents" : "No subagents yet in this session";
		const chosen = await ui.select(title, [...items.map((item) => item.label), OPEN_CONSOLE]);
		const item = items.find((each) => each.label === chosen);
		if (item) await actOn(item, session);
		else if (chosen) await openConsole(pi, session, python);
	} catch (error) {
		ui.notify(printable((error as Error).message), "error");
	}
}

export async function completions({ link }: Session, typed: string) {
	if (/\s/.test(typed)) return null;
	const briefing = await link.request("brief", {}, AbortSignal.timeout(2_000)).catch(() => undefined);
	const choices = Object.entries({ ...briefing?.agents, keep: "Let the live ones outlive Pi" });
	const found = choices.filter(([name]) => name.toLowerCase().startsWith(typed.toLowerCase()) && name !== typed);
	return found.map(([name, description]) => ({ value: `${name} `, label: name, description }));
}

/** `/agents AGENT TASK`. Its result comes to this conversation. */
export async function launch(session: Session, words: string): Promise<void> {
	const { ctx } = session;
	const agent = words.split(/\s/, 1)[0]!;
	try {
		const task = words.slice(agent.length).trim() || (await ctx.ui.input(`The task for ${printable(agent)}`));
		if (!task) return;
		const { row, notes } = await confirming(session, "start", { entry: { agent, task }, forCaller: true });
		ctx.ui.notify(printable([`Started ${row.name}.`, ...notes].join(" ")));
	} catch (error) {
		ctx.ui.setEditorText(`/agents ${words}`); // What the user typed is not lost.
		ctx.ui.notify(printable((error as Error).message), "error");
	}
}

async function actOn(item: MenuItem, session: Session): Promise<void> {
	const { ctx, link } = session;
	const action = await ctx.ui.select(item.label + item.steps, item.live ? [item.ask ? "Answer" : "Steer", ...(item.parked && !item.ask ? ["Retry now"] : []), "Stop", ...(item.ask || item.parked ? [] : [INTERRUPT])] : ["Resume"]);
	if (action === "Retry now") return void (await link.request("retry", { name: item.id }));
	if (action === "Stop") await link.request("stop", { child: item.id });
	if (!action || action === "Stop") return;
	if (item.ask?.choices.length) {
		const labels = item.ask.choices.map(printable);
		const text = item.ask.choices[labels.indexOf((await ctx.ui.select(item.ask.question, labels)) ?? "")];
		if (text !== undefined) await link.request("answer", { ask: item.ask.id, text });
		return;
	}
	const text = await ctx.ui.input(item.ask?.question ?? action);
	if (!text?.trim()) return;
	try {
		if (item.ask) await link.request("answer", { ask: item.ask.id, text });
		else if (item.live) await link.request("send", { child: item.id, message: text, interrupt: action === INTERRUPT, mayAnswer: false });
		else await confirming(session, "start", { entry: { sessionFile: item.sessionFile, task: text }, parent: item.parent });
	} catch (error) {
		ctx.ui.pasteToEditor(text); // What the user typed is not lost.
		throw error;
	}
}

async function openConsole(pi: ExtensionAPI, { ctx }: Session, python: string): Promise<void> {
	if (!process.env.TMUX) return ctx.ui.notify("Run `pi-subagents-tui` in another terminal, in this folder.");
	const command = [python, ...PYTHON_OPTIONS, "-m", "pi_subagents.app.cli", "--agent-dir", agentDir()];
	const split = await pi.exec("tmux", ["split-window", "-h", ...command], { cwd: ctx.cwd });
	if (split.code !== 0) throw new Error(`tmux could not split the window: ${split.stderr}`);
}
