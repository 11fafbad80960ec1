/** How calls, results and live children look in Pi. */

import type { AgentToolResult, MessageRenderer, Theme, ToolRenderResultOptions } from "@earendil-works/pi-coding-agent";
import { Box, type Component, Text, truncateToWidth } from "@earendil-works/pi-tui";
import type { Json } from "./link.ts";

const FOLDED_LINES = 4;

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

const inline = (...words: unknown[]) => printable(words.filter(Boolean).join(" · ")).replace(/\s+/g, " ");

export function callCard(given: unknown, theme: Theme): Component {
	const args = (given ?? {}) as Json;
	const heading = `${theme.fg("toolTitle", theme.bold("subagent"))} ${inline(args.action || (args.task || args.children ? "start" : ""))}`;
	const about = (entry?: Json) =>
		`${theme.fg("accent", inline(entry?.name || entry?.id || entry?.sessionFile))} ${theme.fg("muted", inline(entry?.agent, entry?.each?.length && `each of ${entry.each.length}`, entry?.after?.length && `after ${entry.after}`, entry?.title || entry?.task, entry?.message))}`;
	const batch: Json[] = Array.isArray(args.children) ? args.children : [];
	return clipped(batch.length ? [heading, ...batch.map((entry) => `  ${about(entry)}`)] : [`${heading} ${about(args)}`]);
}

export function resultCard(result: AgentToolResult<Json>, { expanded }: ToolRenderResultOptions, theme: Theme): Component {
	const text = result.content.map((part) => (part.type === "text" ? part.text : "")).join("\n");
	if (expanded || result.details?.status !== "started") return result.details?.action ? folded(text, expanded, theme) : folded(text, true, theme);
	const records: Json[] = result.details.children ?? [result.details];
	const line = (record: Json) => inline(record.queued ? "queued" : record.status, record.name, record.model, ...(record.notes ?? []));
	return folded(records.map(line).join("\n"), false, theme);
}

export const messageCard: MessageRenderer<Json> = ({ content, details }, { expanded }, theme) => {
	const [heading = "", ...body] = String(content).split("\n");
	const colour = details?.expectsReply ? "warning" : details?.error ? "error" : details?.status ? "success" : "muted";
	const shown = expanded || !details?.status || details.passedTo ? body.join("\n") : details.report;
	const card = new Box(1, 0, (text) => theme.bg("customMessageBg", text));
	card.addChild(new Text(theme.fg(colour, printable(heading)), 0, 0));
	card.addChild(folded(shown.trim(), expanded, theme));
	return card;
};
