/** Pi refuses arguments that do not match a tool's schema. The supervisor can often read them. */

import type { Json } from "./json.ts";

const isObject = (value: unknown): value is Json => typeof value === "object" && value !== null && !Array.isArray(value);

function conforms(value: unknown, schema?: Json): boolean {
	if (!schema) return true;
	if (schema.type === "array") return Array.isArray(value) && value.every((item) => conforms(item, schema.items));
	if (schema.type === "object") return isObject(value) && Object.keys(value).every((key) => conforms(value[key], schema.properties[key]));
	return typeof value === schema.type && (schema.enum?.includes(value) ?? true);
}

/** Moves what Pi would refuse out of its sight. Other extensions still see, and can change, the rest. */
export function pastValidation(schema: Json): (given: unknown) => Json {
	return (given) => {
		if (!isObject(given)) return { unvalidated: { arguments: given } };
		const entries = Object.entries(given);
		const odd = entries.filter(([key, value]) => !conforms(value, schema.properties[key]));
		if (!odd.length) return given;
		return { ...Object.fromEntries(entries.filter((entry) => !odd.includes(entry))), unvalidated: Object.fromEntries(odd) };
	};
}

export const asGiven = ({ unvalidated, ...rest }: Json): Json => ({ ...unvalidated, ...rest });
