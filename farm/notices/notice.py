"""A notice, and the one body that serves both Slack and programs."""

import hashlib
import html
import re
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from farm import limits
from farm.flows.problems import printable, shortened
from farm.journal.outbox import Parcel

KIND, LANE = "notice", "notices"

_SECTION_CHARACTERS = 3000  # Slack refuses more
_TAME_NAME = re.compile("[A-Za-z0-9][A-Za-z0-9 _-]{0,79}")


@dataclass(frozen=True)
class Notice:
    event: str  # such as `run_failed`
    key: str  # any text that names the occasion; one notice is sent for it
    flow: str
    news: str  # farm's own words alone, to follow the flow's name: "run 4k2 failed"
    detail: str = ""
    commands: Sequence[str] = ()  # what to type next
    run: str | None = None
    step: str | None = None
    reason: str | None = None
    count: int | None = None

    def parcel(self) -> Parcel:
        key = hashlib.sha256(ascii((self.event, self.key)).encode()).hexdigest()[:32]
        return Parcel(KIND, LANE, key, self._body(key))

    def _body(self, key: str) -> JsonValue:
        """Only keys that Slack documents. Users' text goes where no markup is read: `plain_text` and `metadata`."""
        flow, step, detail = _bounded(self.flow), _bounded(self.step or ""), _bounded(self.detail)
        commands = "\n".join(it for it in self.commands if len(it) <= limits.NOTICE_CHARACTERS)
        facts: dict[str, JsonValue] = {"id": key, "flow": flow, "run": self.run, "step": step, "reason": self.reason}
        facts |= {"count": self.count, "detail": detail, "next": commands}
        sections = (f"{flow}: {self.news}", f'Step "{step}": {detail}' if step else detail, commands)
        # Slack and its imitators find links and mentions in `text`, even in a bare name.
        name = self.flow if _TAME_NAME.fullmatch(self.flow) else "farm"
        return {
            "text": f"{name}: {self.news}",
            "blocks": [_section(text) for text in sections if text.strip()],
            "metadata": {"event_type": self.event, "event_payload": {name: it for name, it in facts.items() if it}},
        }


def _bounded(text: str) -> str:
    lines = text[: limits.NOTICE_CHARACTERS + 1].splitlines()
    return shortened("\n".join(map(printable, lines)), limits.NOTICE_CHARACTERS)


def _section(text: str) -> JsonValue:
    escaped = html.escape(text, quote=False)
    # Counted in UTF-16, as JavaScript would, and never cut inside an entity.
    fitting = escaped.encode("utf-16-le")[: 2 * _SECTION_CHARACTERS].decode("utf-16-le", errors="ignore")
    return {"type": "section", "text": {"type": "plain_text", "text": re.sub(r"&\w*\Z", "", fitting), "emoji": False}}
