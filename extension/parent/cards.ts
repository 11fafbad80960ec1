/** How calls, results and live children look in Pi. */

import { type AgentToolResult, getMarkdownTheme, type MessageRenderer, type Theme, type ToolRenderResultOptions } from "@earendil-works/pi-coding-agent";
import { Box, type Component, Markdown, Text, truncateToWidth } from "@earendil-works/pi-tui";
import type { Json } from "../shared/json.ts";

const FOLDED_LINES = 4;
const FOLDED_REPORT_LINES = 8;

/** A model's words must not steer the terminal. */
export const printable = (text: unknown) =>
	String(text ?? "").replace(/[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, "\ufffd");

/** Lines that are cut at the edge, not wrapped. */
export function clipped(lines: string[]): Component {
	return { render: (width) => lines.map((line) => truncateToWidth(line, width, "…")), invalidate() {} };
}

function folded(text: string, expanded: boolean, theme: Theme): Component {
	if (expanded) return new Text(theme.fg("toolOutput", printable(text)), 0, 0);
	const lines = printable(text).split("\n").filter(Boolean);
	const more = lines.length > FOLDED_LINES ? [theme.fg("dim", `… ${lines.length - FOLDED_LINES} more lines`)] : [];
	return clipped([...lines.slice(0, FOLDED_LINES).map((line) => theme.fg("toolOutput", line)), ...more]);
}

function markdown(text: string, expanded: boolean, theme: Theme): Component {
	const whole = new Markdown(printable(text), 0, 0, getMarkdownTheme());
	const render = (width: number) => {
		const lines = whole.render(width);
		const more = lines.length - FOLDED_REPORT_LINES;
		return expanded || more <= 1 ? lines : [...lines.slice(0, FOLDED_REPORT_LINES), truncateToWidth(theme.fg("dim", `… ${more} more lines`), width)];
	};
	return { render, invalidate: () => whole.invalidate() };
}

const inline = (...words: unknown[]) => printable(words.filter(Boolean).join(" · ")).replace(/\s+/g, " ");

export function callCard(given: unknown, theme: Theme, { expanded }: { expanded: boolean }): Component {
	const args = (given ?? {}) as Json;
	const heading = `${theme.fg("toolTitle", theme.bold("subagent"))} ${inline(args.action || (args.task || args.children ? "start" : ""))}`;
	const about = (entry?: Json) =>
		`${theme.fg("accent", inline(entry?.name || entry?.id || entry?.sessionFile))} ${theme.fg("muted", inline(entry?.agent, entry?.each?.length && `each of ${entry.each.length}`, entry?.after?.length && `after ${entry.after}`, entry?.title || entry?.task, entry?.message))}`;
	const batch: Json[] = Array.isArray(args.children) ? args.children : [];
	if (!batch.length) return clipped([`${heading} ${about(args)}`]);
	const shown = expanded ? batch : batch.slice(0, FOLDED_LINES);
	const more = batch.length > shown.length ? [theme.fg("dim", `  … ${batch.length - shown.length} more`)] : [];
	return clipped([`${heading} ${theme.fg("accent", inline(args.name))}`, ...shown.map((entry) => `  ${about(entry)}`), ...more]);
}

export function resultCard(result: AgentToolResult<Json>, { expanded }: ToolRenderResultOptions, theme: Theme): Component {
	const text = result.content.map((part) => (part.type === "text" ? part.text : "")).join("\n");
	if (expanded || result.details?.status !== "started") return result.details?.action ? folded(text, expanded, theme) : folded(text, true, theme);
	const records: Json[] = result.details.children ?? [result.details];
	if (records.length > 1) {
		const count = (queued: boolean) => records.filter((each) => each.status === "started" && each.queued === queued).length;
		const failed = records.filter((each) => each.status !== "started").map((each) => inline(each.name, each.status, each.errorMessage));
		const summary = inline(result.details.name, `${count(false)} started`, count(true) && `${count(true)} queued`);
		return folded([summary, ...failed, ...new Set(records.flatMap((each) => each.notes ?? []))].join("\n"), false, theme);
	}
	const line = (record: Json) => inline(record.queued ? "queued" : record.status, record.name, record.model, ...(record.notes ?? []));
	return folded(records.map(line).join("\n"), false, theme);
}

export const messageCard: MessageRenderer<Json> = ({ content, details }, { expanded }, theme) => {
	const [heading = "", ...body] = String(content).split("\n");
	const colour = details?.expectsReply ? "warning" : details?.error ? "error" : details?.status ? "success" : "muted";
	// What a check or a reviewer found stands in the body, and outranks the child's own report.
	const isJudged = ["check-failed", "review-failed"].includes(details?.error);
	const shown = expanded || !details?.status || details.passedTo || isJudged ? (!expanded && details?.answer) || body.join("\n") : details.report;
	const card = new Box(1, 0, (text) => theme.bg("customMessageBg", text));
	card.addChild(new Text(theme.fg(colour, printable(heading)), 0, 0));
	if (shown.trim()) card.addChild(markdown(shown.trim(), expanded, theme));
	return card;
};
