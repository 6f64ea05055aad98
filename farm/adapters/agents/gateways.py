"""What opencode and pi share, as CLIs that reach the models of many providers."""

import json
import re
import time
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from email.utils import parsedate_to_datetime
from pathlib import Path

from farm.adapters.agents import notices
from farm.adapters.agents.conversation import Event, EventConversation, Trouble, Usage, token_count

PLUGINS = Path(__file__).with_name("plugins")

_SPENT = re.compile(
    r"insufficient.(quota|credit|balance|funds)|credit balance|exceeded your current quota|usage.?limit", re.IGNORECASE
)
_BAD_KEY = re.compile(r"no api key|api key (is missing|not valid|not found)|authentication failed", re.IGNORECASE)
_NO_MODEL = re.compile(
    r"model_not_found|\bmodel\b.{0,200}\b(not found|does not exist)|not a valid model", re.IGNORECASE
)
_BY_STATUS: dict[int | None, Trouble] = {401: "key", 402: "quota", 404: "model", 429: "rate", 529: "rate"}
_WRITTEN_KEY = re.compile(
    r'"(?:[\w-]*(?:key|token|secret|password|authorization)|access|refresh)"\s*:\s*"(?:Bearer )?([^"\\\s{!]{8,})"',
    re.IGNORECASE,
)
_SETTINGS_CHARACTERS = 2**22  # a step can write these files, and the worker reads them
_SUBJECTS = ("filePath", "path", "pattern", "url", "query", "description")


class Gateway(EventConversation):
    reports_dollars = True

    @classmethod
    @abstractmethod
    def configuration(cls, environ: Mapping[str, str]) -> str:
        """The text of the user's own settings and stored logins. A repository's are not to be trusted with keys."""

    @classmethod
    def written_keys(cls, environ: Mapping[str, str]) -> set[str]:
        return set(_WRITTEN_KEY.findall(cls.configuration(environ))) - environ.keys()

    def count_call(self, fresh: int, cache_read: int, cache_write: int, out: int, cost: float) -> None:
        """A cost of nothing means that the CLI has no price for the model."""
        so_far = self.usage or Usage(0, 0)
        tokens_in = sum(map(token_count, (fresh, cache_read, cache_write)))
        call, dollars = Usage(tokens_in, token_count(out), None, self.model, cache_read, cache_write), so_far.dollars
        if 0 < cost < 1e9:
            # The CLIs multiply binary floats, and the digits past these are their noise.
            dollars = (dollars or 0) + Decimal(f"{cost:.12f}".rstrip("0"))
        self.usage = replace(so_far.plus(call), dollars=dollars)

    def tell_tool(self, tool: str, arguments: Event) -> None:
        if tool == "bash":
            self.tell_line(f"$ {arguments.get('command')}")
        else:
            subject = str(next(filter(None, map(arguments.get, _SUBJECTS)), ""))
            self.tell_line(f"{'edit' if tool == 'write' else tool} {self.relative(subject)}")

    def fail(self, message: str, refusal: Event | None = None) -> None:
        """`refusal` is the provider's answer, as its `status`, `headers` and `body`."""
        if self.finished:
            return
        refusal = refusal or {}
        status = refusal.get("status")
        self.error = message if not status or str(status) in message else f"{status} {message}"
        self.trouble = trouble_of(message, refusal)
        self.resets_at = _reset(refusal)


def trouble_of(message: str, refusal: Event) -> Trouble | None:
    text = f"{message}\n{refusal.get('body') or ''}"
    if _SPENT.search(text):
        return "quota"
    if trouble := _BY_STATUS.get(refusal.get("status")):
        return trouble
    if notices.mentions_limit(text):
        return "rate"
    return "key" if _BAD_KEY.search(text) else "model" if _NO_MODEL.search(text) else None


def is_limit(message: str, refusal: Event) -> bool:
    return trouble_of(message, refusal) in ("rate", "quota")


def error_in(refusal: Event) -> Event:
    """The `error` object that providers answer with, or an empty one."""
    try:
        return dict(json.loads(refusal["body"])["error"])
    except (LookupError, TypeError, ValueError):
        return {}


def home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or Path.home())


def text_of(paths: Iterable[Path]) -> str:
    texts = []
    for path in paths:
        with suppress(OSError):  # the CLI says better what is wrong with it
            if path.is_file():
                with path.open(encoding="utf-8-sig", errors="replace") as file:
                    texts.append(file.read(_SETTINGS_CHARACTERS))
    return "\n".join(texts)


def _reset(refusal: Event) -> float | None:
    headers = refusal.get("headers") or {}
    stated = (
        (error_in(refusal).get("resets_at"), float),
        (headers.get("anthropic-ratelimit-unified-reset"), float),
        (headers.get("retry-after"), lambda seconds: time.time() + float(seconds)),
        (headers.get("retry-after"), lambda date: parsedate_to_datetime(date).timestamp()),
    )
    for value, read in stated:
        try:
            if value:
                return notices.plausible(read(value), time.time())
        except (TypeError, ValueError, OverflowError):
            continue
    return None
