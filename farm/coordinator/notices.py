"""Notices: their one body for Slack and for programs, those that a run's entries call for, and posting them.

FARM_NOTIFY_URL is a secret, and a reply may quote it, so errors are in our own words.
"""

import asyncio
import hashlib
import html
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

import httpx
from pydantic import JsonValue

from farm.coordinator.jobs.outbox import Job, JobFailed
from farm.coordinator.jobs.runner import Retries
from farm.coordinator.journal.queries import Addition
from farm.core import limits
from farm.core.fence import require_lead
from farm.core.model import run_journal
from farm.core.text import as_argument, printable, shortened, ways_to_answer
from farm.engine.state import RunState, StepState
from farm.engine.user_events import question_of

KIND, LANE = "notice", "notices"
RETRIES = Retries(first_seconds=1, give_up_after=timedelta(hours=limits.OUTBOX_TRIED_HOURS))

_SECTION_CHARACTERS = 3000  # Slack refuses more
_TAME_NAME = re.compile("[A-Za-z0-9][A-Za-z0-9 _-]{0,79}")
_ERROR_CODE = re.compile(rb"[a-z]+(_[a-z]+){1,6}")  # as Slack's: `channel_is_archived`
_PASSING = (408, 425, 429)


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

    def job(self) -> Job:
        key = hashlib.sha256(ascii((self.event, self.key)).encode()).hexdigest()[:32]
        return Job(KIND, LANE, key, self._body(key))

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


def notices_for(additions: Iterable[Addition]) -> Iterator[Notice]:
    """The runs stand as they will after the commit. The questions of one `forEach` share a notice.

    A visit that fails is its walk's business.
    """
    asked: dict[tuple[str, int], tuple[RunState, int, dict[int, StepState]]] = {}
    for run, seq, entry in additions:
        if isinstance(entry, run_journal.PersonAsked) and (step := run.by_id[entry.step]).phase == "asking":
            asked.setdefault((run.id, _family(run, step)), (run, seq, {}))[2][step.index] = step
        elif isinstance(entry, run_journal.RunEnded) and run.status == "failed" and not run.start.visit:
            yield _failure(run, seq)
    for (_, family), (run, seq, steps) in asked.items():
        earlier = (run.steps[index] for index in run.asking if index not in steps)
        if run.steps[family].group is None or not any(_family(run, it) == family for it in earlier):
            yield _question(run, seq, list(steps.values()))


def _family(run: RunState, step: StepState) -> int:
    """The outermost `forEach` around it, or else itself."""
    return [step, *(it for it in run.lineage(step) if it.fans_out)][-1].index


def _key(run: RunState, seq: int) -> str:
    return f"{run.id} {run.start.at} {seq}"  # the id of a removed run may be used again


def _failure(run: RunState, seq: int) -> Notice:
    step = None if run.reason == "budget_exceeded" else run.failed_step
    logs = [f"farm logs {run.id} {as_argument(step.id)}"] if step and step.taken else []
    return Notice(
        event="run_failed",
        key=_key(run, seq),
        flow=run.start.flow.name,
        news=f"run {run.id} failed",
        detail=(step.error or "") if step else f"The run {run.over_budget}. Raise `budget` in the flow.",
        commands=[f"farm status {run.id}", *logs, f"farm retry {run.id}{'' if step else ' FLOW'}"],
        run=run.id,
        step=step.id if step else None,
        reason=step.reason if step else run.reason,
    )


def _question(run: RunState, seq: int, steps: list[StepState]) -> Notice:
    first = steps[0]
    assert first.question
    before = [f"farm status {run.id}", *([] if run.start.attachment or not run.snapshot else [f"farm diff {run.id}"])]
    after = [f"farm resume {run.id}"] if run.start.attachment else []
    return Notice(
        event="person_asked",
        key=_key(run, seq),
        flow=run.start.flow.name,
        news=f"run {run.id} has {'a question' if len(steps) == 1 else f'{len(steps):,} questions'} for a person",
        detail=first.question.question,
        commands=[*before, *ways_to_answer(run.id, first.id, question_of(run, first)), *after],
        run=run.id,
        step=first.id,
        count=len(steps),
    )


class NoticeSender:
    def __init__(self, url: str, seconds: float = limits.NOTICE_SECONDS) -> None:
        self._url, self._seconds = url, seconds
        logging.getLogger("httpx").setLevel(logging.WARNING)  # below that, it logs each request's URL

    def __call__(self, job: Job) -> None:
        try:
            # httpx's own limits are for each read, which a receiver that drips its reply would never reach.
            asyncio.run(asyncio.wait_for(self._post(job), self._seconds))
        except TimeoutError:
            raise JobFailed(f"no answer in {self._seconds:g} s") from None
        except httpx.ConnectError as error:
            raise JobFailed(f"cannot connect: {error}") from None
        except httpx.HTTPError as error:
            raise JobFailed(f"the exchange broke off ({type(error).__name__})") from None

    async def _post(self, job: Job) -> None:
        url = httpx.URL(self._url)
        client = httpx.AsyncClient(timeout=None, trust_env=url.host not in ("127.0.0.1", "localhost", "::1"))
        headers = {"Idempotency-Key": job.key, "Accept-Encoding": "identity"}
        require_lead()
        async with client, client.stream("POST", url, json=job.payload, headers=headers) as reply:
            if reply.is_success:
                return
            said = (await anext(reply.aiter_raw(128), b"")).strip()
        cause = f"it answered {reply.status_code} {httpx.codes.get_reason_phrase(reply.status_code)}".rstrip()
        if _ERROR_CODE.fullmatch(said) and said.decode() not in self._url:
            cause += f" ({said.decode()})"
        if reply.is_redirect:
            cause += ", and redirects are not followed"
        passing = reply.is_server_error or reply.status_code in _PASSING
        raise JobFailed(cause, permanent=not passing, retry_after=_delay(reply.headers.get("retry-after", "")))


def _delay(retry_after: str) -> timedelta:
    """A number of seconds, or a date."""
    with suppress(ValueError, OverflowError):
        return timedelta(seconds=float(retry_after))
    with suppress(ValueError, OverflowError, TypeError):
        return parsedate_to_datetime(retry_after) - datetime.now(UTC)
    return timedelta()
