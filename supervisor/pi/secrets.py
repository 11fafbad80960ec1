"""Keeps keys out of the error texts that we store: providers and crashes can echo them."""

import re
from collections.abc import Mapping

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
# Keys from Pi's own auth file are unknown to us, but most providers' have this shape.
_SECRET_SHAPE = re.compile(r"\bsk-[\w-]{16,}")


def is_secret(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def redact(text: str, env: Mapping[str, str]) -> str:
    for name, value in env.items():
        if len(value) >= 8 and is_secret(name):
            text = text.replace(value, "[hidden]")
    return _SECRET_SHAPE.sub("[hidden]", text)
