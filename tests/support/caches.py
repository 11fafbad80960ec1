"""Has the scripted model charge for input by a provider's documented rules for its prompt cache.

A token is four bytes of the request's JSON. What a request stores can be read once its reply has
begun, and lasts five minutes from its last use.
"""

import hashlib
import itertools
import json
import math
import random
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, replace

from tests.support import anthropic

BYTES_PER_TOKEN = 4
LEAST_TOKENS = 1_024
LIFETIME_SECONDS = 300
READ_PRICE, WRITE_PRICE = 0.1, 1.25


@dataclass(frozen=True)
class Charge:
    new: int
    read: int = 0
    written: int = 0

    @property
    def full_price_tokens(self):
        return self.new + self.read * READ_PRICE + self.written * WRITE_PRICE


class _Cache:
    def __init__(self, clock=time.monotonic):
        self._clock, self._used_at, self._lock = clock, {}, threading.Lock()

    def store(self, prefixes):
        self._used_at |= dict.fromkeys(prefixes, self._clock())

    def _holds(self, prefix):
        return self._clock() - self._used_at.get(prefix, -math.inf) < LIFETIME_SECONDS

    def join(self, world, *, is_priced=True):
        """Each request then has its `charge`. Unless it `is_priced`, Pi knows of no discount."""
        models = json.loads((world.home.agent_dir / "models.json").read_text())
        provider = models["providers"]["scripted"]
        self._connect(world.model, provider)
        for cost in (each["cost"] for each in provider["models"] if "cost" in each and is_priced):
            cost["cacheRead"] = cost["input"] * READ_PRICE
            cost["cacheWrite"] = cost["input"] * WRITE_PRICE
        world.write("agent/models.json", models)
        scripted = world.model.reply_to

        def reply_to(request):
            with self._lock:
                request.charge, prefixes = self.look_up(request.body)
            request.cached_tokens = request.charge.read
            reply = scripted(request)
            world.model.closing.wait(reply.delay)
            if reply.status == 200:
                with self._lock:
                    self.store(prefixes)
            tokens = request.charge.new + request.charge.read + request.charge.written
            return replace(reply, delay=0, tokens=reply.tokens or tokens)

        world.model.reply_to = reply_to


class AnthropicCache(_Cache):
    """Tools, system prompt and messages are one row of blocks, of which at most four are marked.

    The prefix up to each mark is stored. It is found from a mark at most 20 blocks on.
    """

    MOST_MARKS, LOOK_BACK = 4, 20

    def _connect(self, model, provider):
        anthropic.serve(model)
        provider |= {"api": "anthropic-messages", "baseUrl": model.url.removesuffix("/v1")}

    def look_up(self, body):
        """The charge, and the prefixes to store."""
        digest, size, prefixes, marks = hashlib.sha256(body["model"].encode()), 0, [], []
        for place, block in _blocks(body):
            text = _compact({key: each for key, each in block.items() if key != "cache_control"})
            digest.update(place.encode() + text)
            size += len(text)
            prefixes.append((size // BYTES_PER_TOKEN, digest.hexdigest()))
            if "cache_control" in block:
                marks.append(len(prefixes))
        assert len(marks) <= self.MOST_MARKS, "Anthropic refuses this request."
        near = (each for mark in marks for each in prefixes[max(0, mark - self.LOOK_BACK) : mark])
        found = [each for each in near if self._holds(each)]
        marked = [prefixes[mark - 1] for mark in marks if prefixes[mark - 1][0] >= LEAST_TOKENS]
        read, kept = max(found, default=(0,))[0], max(marked, default=(0,))[0]
        return Charge(size // BYTES_PER_TOKEN - kept, read, kept - read), found + marked


class OpenAiCache(_Cache):
    """Every prefix is stored, free, in steps of 128 tokens, on the machine that got the request.

    The first 256 tokens and `prompt_cache_key` choose that machine. OpenAI says only that some
    requests go to further machines past about 15 a minute. If it `overflows`, each further 15 in
    the last minute add a machine, and a request goes to any of them.
    """

    STEP, ROUTED_BY, A_MINUTE = 128, 256, 15

    def __init__(self, clock=time.monotonic, *, overflows=False):
        super().__init__(clock)
        self._overflows, self._chance = overflows, random.Random(1)
        self._arrivals = defaultdict(list)

    def _connect(self, model, provider):
        provider["compat"] = {"promptCacheKeyMode": "enabled"}  # As Pi has it for OpenAI's address.

    def look_up(self, body):
        text = b"".join(map(_compact, (*body.get("tools", ()), *body["messages"])))
        route = (
            body["model"],
            body.get("prompt_cache_key"),
            text[: self.ROUTED_BY * BYTES_PER_TOKEN],
        )
        digest = hashlib.sha256(repr((route, self._machine(route))).encode())
        tokens, prefixes = len(text) // BYTES_PER_TOKEN, []
        for start, end in itertools.pairwise((0, *range(LEAST_TOKENS, tokens + 1, self.STEP))):
            digest.update(text[start * BYTES_PER_TOKEN : end * BYTES_PER_TOKEN])
            prefixes.append((end, digest.hexdigest()))
        read = max(filter(self._holds, prefixes), default=(0,))[0]
        return Charge(tokens - read, read), prefixes

    def _machine(self, route):
        now = self._clock()
        recent = self._arrivals[route] = [
            *(at for at in self._arrivals[route] if at > now - 60),
            now,
        ]
        machines = math.ceil(len(recent) / self.A_MINUTE) if self._overflows else 1
        return self._chance.randrange(machines)


def _blocks(body):
    def as_blocks(content):
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    yield from (("tools", each) for each in body.get("tools", ()))
    yield from (("system", each) for each in as_blocks(body.get("system", [])))
    for message in body["messages"]:
        yield from ((message["role"], each) for each in as_blocks(message["content"]))


def _compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
