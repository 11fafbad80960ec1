/** Records what came back for a request that failed, since Pi's text for the error may drop its status and its reset time. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { ProviderAnswer } from "../shared/protocol.ts";

const EVENT_CHARACTERS = 4_000;
const FIELD_CHARACTERS = 500;
/** These look for credentials after Pi has announced the request, so one may fail without being sent. */
const SIGNS_IN_LATE = /^(bedrock|google-vertex)/;

type Headers = Record<string, unknown>;

interface Request {
	response?: { status: number; headers: Headers };
	/** Pi stops reading at an error, and an error that it retries by itself is followed by more. */
	lastEvent?: any;
}

export function recordProviderErrors(pi: ExtensionAPI): void {
	let request: Request | undefined;
	let isAlone = true;
	pi.on("turn_start", () => void ([request, isAlone] = [undefined, true]));
	// Pi may refresh its prompt cache during a long request, and the events do not say whose they are.
	pi.on("cache_warming_decision", () => void (isAlone = false));
	pi.on("before_provider_request", () => void (request = {}));
	// It fires for error statuses too, and for each of Pi's inner tries, but never for a WebSocket.
	pi.on("after_provider_response", (response) => void (request = { response }));
	pi.on("provider_stream_event", ({ data }) => void ((request ??= {}).lastEvent = data));
	pi.on("message_end", ({ message }) => {
		if (message.role !== "assistant") return;
		if (request && isAlone && message.stopReason === "error") pi.appendEntry("subagent_provider", answerTo(request, message.api));
		request = undefined;
	});
}

function answerTo({ response, lastEvent }: Request, api: string): ProviderAnswer {
	const event = errorIn(lastEvent);
	// Over a WebSocket, the headers of the response come in the event.
	const headers: Headers = { ...response?.headers, ...(event ? lastEvent.headers : {}) };
	const header = (name: string) => String(Object.entries(headers).find(([key]) => key.toLowerCase() === name)?.[1] ?? "").slice(0, FIELD_CHARACTERS);
	return {
		status: response?.status ?? 0,
		retryAfter: header("retry-after"),
		retryAfterMs: header("retry-after-ms"),
		event,
		isUnanswered: !response && !lastEvent && !SIGNS_IN_LATE.test(api),
	};
}

/** Only the error itself: `response.failed` repeats the whole request around it. */
function errorIn(event: any): string {
	const { type, code, status, status_code, message, response, error = response?.error } = event ?? {};
	if (type !== "error" && !error) return "";
	const bounded = (key: string, value: unknown) => (/headers/i.test(key) ? undefined : typeof value === "string" ? value.slice(0, FIELD_CHARACTERS) : value);
	return JSON.stringify({ type, code, status, status_code, message, error }, bounded).slice(0, EVENT_CHARACTERS);
}
