"""The socket protocol: one JSON object a line. `extension/shared/protocol.ts` is generated from it.

A request is `{"seq": n, "op": …, …}`. Its reply is `{"seq": n, "value": …}`, or has `"error"` (or
`"confirm"`, a question for the human) in place of the value. The supervisor also sends
`{"event": …}` lines. Start at `requests.py`. `child.py` is apart: it goes through a child's Pi.
"""

PROTOCOL = 3
MAX_REQUEST_BYTES = 16 << 20
