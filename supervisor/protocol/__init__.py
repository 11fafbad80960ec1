"""The socket protocol: one JSON object a line. `extension/shared/protocol.ts` is generated from it.

A request is `{"seq": n, "op": …, …}`. Its reply is `{"seq": n, "value": …}`, or has `"error"` (or
`"confirm"`, a question for the human) in place of the value. The supervisor also sends
`{"event": …}` lines.
"""

PROTOCOL = 3
MAX_REQUEST_BYTES = 16 << 20
