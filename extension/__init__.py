"""The adapter that Pi loads, in TypeScript. This file lets Python find the folder.

The entry points are at the top, since installed loaders and the supervisor name them: `parent.ts`
for the user's Pi, `child.ts` for a child, `probe.ts` for a Pi that only describes itself, and
`spare.mjs` for one that loads ahead of need, and tries its way of loading on `spare-dummy.cjs`.

`parent/` has the `subagent` tool, the link to the supervisor, the mail and what the user sees.
`child/` holds a child to its limits and decides when it is done. `shared/` serves several entry
points, and imports from neither. Start with `parent.ts` and `parent/tool.ts`, and then read
`child.ts` and `child/settling.ts`.
"""
