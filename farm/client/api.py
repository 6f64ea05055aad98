"""The coordinator's whole API, with a typed method for each route. Commands, workers and `farm.Client` all use it.

Records are named through `model`, which loads each module on its first use, so that no command waits for the others'.
"""

from __future__ import annotations

import copy
import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import PurePosixPath
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Any, Literal, Self, TypeVar
from urllib.parse import quote
from uuid import uuid4

from farm.client.http import FOREVER, SLOW, ApiRefused, Connection, OnOutage, within
from farm.client.local import control
from farm.core import limits, model
from farm.core.errors import FarmError
from farm.core.ids import is_whole_id
from farm.core.model.record import Record
from farm.core.settings import Settings
from farm.core.text import printable, quoted

if TYPE_CHECKING:
    from httpx import Response

    from farm.core.tokens import TokenReport

_Record = TypeVar("_Record", bound=Record)
_Waiter = TypeVar(
    "_Waiter", "model.run_report.RunReport", "model.run_report.StepReport", "model.ticket_report.TicketReport"
)

_LONG_POLL_SECONDS = 30
_EVENT_START_SECONDS = 30
_CONSENT_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class TicketName:
    """A key, and what tells the ticket from others that have it."""

    key: str
    repo: str | None = None
    workflow: str | None = None


class Api:
    """Where a method takes a `run`, that is an id, the start of one, or `last`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._tries_once = False

    @cached_property
    def connection(self) -> Connection:
        """Made for the first request, so that no farm is started only to refuse an argument."""
        return Connection(self.settings)

    @property
    def is_local(self) -> bool:
        return self.connection.is_local

    @cached_property
    def once(self) -> Self:
        """The same API with one try for each request. It starts no farm, so a watcher does not undo `farm down`."""
        api = copy.copy(self)
        api.connection, api._tries_once = self.connection, True
        return api

    def close(self) -> None:
        if "connection" in vars(self):
            self.connection.close()

    # Runs

    def submit(self, submission: model.submission.Submission) -> str:
        """The run's id, which is an earlier run's if the key has been used before."""
        run_id: str = self._send("POST", "/runs", submission).json()["id"]
        self._ensure_worker(not submission.attachment)
        return run_id

    def retry(self, run: str, retry: model.submission.Retry) -> model.run_report.RunReport:
        """The new run. Its id is not the one that was asked for if the same retry is live already."""
        return self._status_with_worker(self._send("POST", f"/runs/{self._id_of(run)}/retry", retry).json()["id"])

    def status(self, run: str, *, wait: float = 0, since: int = 0, brief: bool = False) -> model.run_report.RunReport:
        """It waits up to `wait` seconds for the run to end or to ask a person.

        `since` leaves out the steps that are as they were at that entry, and `brief` the idle steps of a running run.
        """
        query = {"wait": wait or None, "since": since or None, "brief": brief or None}
        report = self._one(model.run_report.RunReport, "GET", _run_path(run), **query)
        return self._as_seen_here(report).model_copy(update={"steps": list(map(self._as_seen_here, report.steps))})

    def wait(self, run: str, timeout: float | None = None) -> model.run_report.RunReport:
        """The report once the run has ended or waits for a person, or after `timeout`. It outlasts any outage."""
        until = time.monotonic() + (float("inf") if timeout is None else timeout)

        def look(api: Api, run: str, seconds: float) -> model.run_report.RunReport:
            wait = round(min(max(until - time.monotonic(), 0), seconds), 3)
            return api.status(run, wait=wait, brief=timeout is None)  # then no report of a running run is returned

        first = look(self, run, 1)
        in_time = within(until - time.monotonic())
        for report in self.connection.poll(lambda: look(self.once, first.id, _LONG_POLL_SECONDS), in_time, first=first):
            if report.status != "running" or not in_time():
                break
        return report

    def cancel(self, run: str, after: int = 0) -> model.run_report.RunReport:
        """`after` is how many cancels the caller knows of."""
        run_id = self._id_of(run)
        self._send("POST", f"/runs/{run_id}/cancel", after=after)
        report = self.status(run_id)
        self._ensure_worker(bool(model.run_report.spared_steps(report)) and not model.run_report.is_attached(report))
        return report

    def say(
        self, verb: Literal["tell", "approve", "reject"], run: str, step: str, text: str, question: str | None = None
    ) -> model.run_report.RunReport:
        run_id, body = self._id_of(run), {"step": step, "text": text, "id": uuid4().hex, "question": question}
        self._send("POST", f"/runs/{run_id}/{verb}", body)
        return self._status_with_worker(run_id)  # the local farm may have stopped while the run waited

    def runs(self, limit: int, status: str | None = None) -> list[model.run_report.RunSummary]:
        return self._list(model.run_report.RunSummary, "GET", "/runs", limit=limit, status=status)

    def journal(self, run: str) -> list[dict[str, Any]]:
        """As it is stored, whichever release wrote it. Only `seq`, `at`, `kind` and `step` are promised."""
        entries: list[dict[str, Any]] = self._send("GET", f"{_run_path(run)}/journal").json()
        return entries

    def entries(self, run: str, most: int | None = None) -> list[model.run_journal.Entry]:
        """The journal as this release reads it, without the entries' times."""
        from pydantic import TypeAdapter, ValidationError

        timeless = [entry | {"at": 0} for entry in self.journal(run)[:most]]  # the API writes times as text
        try:
            return TypeAdapter(list[model.run_journal.Entry]).validate_python(timeless)
        except ValidationError:
            raise FarmError(f"run {run} was journaled by a later release; upgrade farm here") from None

    def log(self, run: str, step: str, attempt: int, offset: int) -> bytes:
        """The next piece of an attempt's log, which is empty at the end."""
        return self._send("GET", f"{_run_path(run)}/log", step=step, attempt=attempt, offset=offset).content

    # Their files. They travel as plain packs, so that no token goes near a git process.

    def snapshots(
        self, run: str, step: str | None = None, *, for_pull: bool = False
    ) -> model.snapshot_report.SnapshotRange:
        path = f"{_run_path(run)}/snapshots"
        return self._one(model.snapshot_report.SnapshotRange, "GET", path, step=step, for_pull=for_pull or None)

    @contextmanager
    def diff(
        self, snapshots: model.snapshot_report.SnapshotRange, form: model.snapshot_report.DiffForm
    ) -> Iterator[IO[bytes]]:
        with TemporaryFile() as file:
            if snapshots.after:
                query = _query(form=form, before=snapshots.before)
                self._download("GET", f"/snapshots/{snapshots.after}/diff", file, params=query)
            yield file

    def changed_files(self, snapshots: model.snapshot_report.SnapshotRange) -> list[model.snapshot_report.ChangedFile]:
        with self.diff(snapshots, "files") as listing:
            return model.snapshot_report.read_changed_files(listing.read())

    @contextmanager
    def archive(self, snapshot: str, path: PurePosixPath) -> Iterator[IO[bytes]]:
        """A file or folder, as tar."""
        query = {"path": quote(os.fsencode("/".join(path.parts)))}  # encoded once more, since it need not be text
        with TemporaryFile() as file:
            self._download("GET", f"/snapshots/{snapshot}/archive", file, params=query)
            yield file

    def fetch_pack(self, snapshot: str, haves: Iterable[str], into: IO[bytes], shallow: Iterable[str] = ()) -> None:
        """All that the snapshot reaches and `haves` do not, whose history is cut at `shallow`."""
        body = {"haves": list(haves)[: limits.OBJECTS_ASKED], "shallow": list(shallow)[: limits.OBJECTS_ASKED]}
        self._download("POST", f"/snapshots/{snapshot}/pack", into, json=body)

    def known_objects(self, ids: Sequence[str]) -> list[str]:
        """Those of these git objects that the farm has."""
        known: list[str] = self._send("POST", "/snapshots/known", {"haves": ids}).json()
        return known

    def push_start(self, run_id: str, snapshot: str, pack: IO[bytes]) -> None:
        """The files of a run that is about to be submitted."""
        self._upload(f"/runs/{run_id}/start/{snapshot}", pack)

    def push_attempt(self, run_id: str, token: str, snapshot: str, pack: IO[bytes]) -> None:
        """The pack may leave out what the attempt's starting snapshots reach."""
        self._upload(f"/runs/{run_id}/attempts/{token}/snapshots/{snapshot}", pack)

    # Flows with triggers

    def add_flow(self, flow: model.trigger.NewFlow) -> model.trigger.AddedFlow:
        return self._one(model.trigger.AddedFlow, "POST", "/flows", flow, timeout=SLOW)

    def flows(self) -> list[model.trigger.FlowReport]:
        return self._list(model.trigger.FlowReport, "GET", "/flows")

    def remove_flow(self, name: str) -> model.trigger.FlowReport:
        return self._one(model.trigger.FlowReport, "DELETE", f"/flows/{_in_path(name, 'flow')}")

    def webhook(self, flow: str, *, rotate: bool = False) -> model.trigger.Webhook:
        return self._one(model.trigger.Webhook, "POST", f"/webhooks/{_in_path(flow, 'flow')}", rotate=rotate)

    def send_event(self, event: bytes, flow: str | None = None) -> list[model.trigger.Reply]:
        """`event` is JSON. It returns once the runs have started, or something holds them up."""
        # The delivery id makes it safe to send again when the answer is lost.
        query = {"delivery": uuid4().hex, "wait": _EVENT_START_SECONDS, "flow": flow and printable(flow)}
        replies = self._list(model.trigger.Reply, "POST", "/events", event, **query)
        self._ensure_worker(any(reply.run and not reply.deduped for reply in replies))
        return replies

    # Repositories

    def add_repository(
        self,
        name: str,
        url: str,
        *,
        base: str | None = None,
        tracker: str | None = None,
        cli: str | None = None,
        settings: Mapping[str, str] | None = None,
    ) -> model.repository.AddedRepository:
        """What is left out stays as it was, and what is empty goes back to its default."""
        from farm.git.source import Source, checked_ref

        Source.of(url)  # refuses what is no URL before it is sent
        base = base and checked_ref(base)
        body = {"url": url, "base": base, "tracker": tracker, "cli": cli, "settings": dict(settings or {})}
        return self._one(model.repository.AddedRepository, "PUT", _repository_path(name), body, timeout=SLOW)

    def repositories(self) -> list[model.repository.RepositoryReport]:
        return self._list(model.repository.RepositoryReport, "GET", "/repositories")

    def remove_repository(self, name: str) -> model.repository.RepositoryReport:
        return self._one(model.repository.RepositoryReport, "DELETE", _repository_path(name))

    def start_from(self, run_id: str, repo: str, ref: str | None) -> model.repository.StartingPoint:
        """Has the farm fetch the files of a run that is about to be submitted."""
        from farm.git.source import checked_ref

        body = {"run": run_id, "ref": None if ref is None else checked_ref(ref)}
        return self._one(
            model.repository.StartingPoint, "POST", f"{_repository_path(repo)}/snapshots", body, timeout=SLOW
        )

    def ask_consent(self, repo: str) -> model.repository.ConsentLink:
        return self._one(model.repository.ConsentLink, "POST", f"{_repository_path(repo)}/connections")

    def wait_for_consent(self, link: model.repository.ConsentLink, on_outage: OnOutage) -> model.repository.Consent:
        """Until a person has followed the link, or it has lapsed."""

        def look() -> model.repository.Consent:
            time.sleep(_CONSENT_POLL_SECONDS)
            return self.once._one(model.repository.Consent, "GET", f"/connections/{link.id}")

        for consent in self.connection.poll(look, within(limits.CONNECTING_SECONDS), on_outage):
            if consent.status in ("connected", "failed"):
                return consent
        return self._one(model.repository.Consent, "GET", f"/connections/{link.id}")

    # Workflows and tickets. A method that changes a ticket returns it as that left it.

    def add_workflow(
        self, workflow: model.ticket.Workflow, *, apply: bool = False
    ) -> model.ticket_report.AddedWorkflow:
        return self._one(model.ticket_report.AddedWorkflow, "POST", "/workflows", workflow, apply=apply, timeout=SLOW)

    def workflows(self) -> list[model.ticket_report.WorkflowReport]:
        return self._list(model.ticket_report.WorkflowReport, "GET", "/workflows")

    def remove_workflow(self, name: str) -> model.ticket_report.WorkflowReport:
        return self._one(model.ticket_report.WorkflowReport, "DELETE", f"/workflows/{_in_path(name, 'workflow')}")

    def tickets(
        self, limit: int, repo: str | None = None, workflow: str | None = None, status: str | None = None
    ) -> list[model.ticket_report.WalkSummary]:
        query = _stripped(repo=repo, workflow=workflow, status=status)
        return self._list(model.ticket_report.WalkSummary, "GET", "/tickets", limit=limit, **query)

    def untaken_tickets(self, limit: int, repo: str | None = None) -> list[model.ticket_report.UntakenTicket]:
        return self._list(model.ticket_report.UntakenTicket, "GET", "/untaken", limit=limit, **_stripped(repo=repo))

    def ticket(self, name: TicketName, *, to_follow: bool = False) -> model.ticket_report.TicketReport:
        """`to_follow` sees to it that the local farm has a worker for it."""
        query = _stripped(repo=name.repo, workflow=name.workflow)
        ticket = self._one(model.ticket_report.TicketReport, "GET", _ticket_path(name), **query)
        self._ensure_worker(to_follow and _has_work(ticket))
        return self._as_seen_here(ticket)

    def new_ticket(
        self, repo: str, title: str, *, body: str | None = None, labels: Sequence[str] = (), status: str | None = None
    ) -> model.ticket_report.TicketReport:
        texts = _stripped(repo=repo, title=title, status=status)
        return self._change_ticket("/tickets", texts | {"body": body or "", "labels": labels})

    def edit_ticket(
        self,
        name: TicketName,
        *,
        title: str | None = None,
        body: str | None = None,
        status: str | None = None,
        labels: Sequence[str] = (),
        remove_labels: Sequence[str] = (),
    ) -> model.ticket_report.TicketReport:
        texts = _stripped(title=title, status=status)
        return self._steer_ticket(name, "edit", **texts, body=body, labels=labels, remove_labels=remove_labels)

    def say_to_ticket(
        self, verb: Literal["tell", "approve", "reject"], name: TicketName, text: str, question: str | None = None
    ) -> model.ticket_report.TicketReport:
        return self._steer_ticket(name, verb, text=text, **_stripped(question=question))

    def cancel_ticket(self, name: TicketName, reason: str = "") -> model.ticket_report.TicketReport:
        return self._steer_ticket(name, "cancel", text=reason)

    def restart_ticket(self, name: TicketName) -> model.ticket_report.TicketReport:
        return self._steer_ticket(name, "restart")

    def move_ticket(self, name: TicketName, node: str) -> model.ticket_report.TicketReport:
        return self._steer_ticket(name, "move", node=node)

    def recover_tickets(self, *, dry_run: bool = False) -> list[model.ticket_report.Recovered]:
        return self._list(model.ticket_report.Recovered, "POST", "/recovery", dry_run=dry_run, timeout=SLOW)

    def feed(
        self,
        limit: int,
        after: int | None = None,
        *,
        ticket: str | None = None,
        repo: str | None = None,
        workflow: str | None = None,
        kind: str | None = None,
    ) -> model.ticket_report.FeedPage:
        """The events that follow a position or, without one, the last."""
        query = _stripped(ticket=ticket, repo=repo, workflow=workflow, kind=kind)
        return self._one(model.ticket_report.FeedPage, "GET", "/feed", limit=limit, after=after, **query)

    # The farm itself

    def workers(self) -> list[model.run_report.WorkerReport]:
        return self._list(model.run_report.WorkerReport, "GET", "/workers")

    def create_token(self, name: str, role: str) -> tuple[str, TokenReport]:
        """The token is made here, and the farm learns only its digest."""
        from farm.core.tokens import TokenReport, checked_name, digest_of, new_token

        token = new_token()
        body = {"name": checked_name(name), "role": role, "digest": digest_of(token)}
        return token, self._one(TokenReport, "POST", "/tokens", body)

    def tokens(self) -> list[TokenReport]:
        from farm.core.tokens import TokenReport

        return self._list(TokenReport, "GET", "/tokens")

    def revoke_token(self, name: str) -> TokenReport:
        from farm.core.tokens import TokenReport, checked_name

        return self._one(TokenReport, "DELETE", f"/tokens/{checked_name(name)}")

    def whoami(self, seconds: float) -> model.farm_report.Identity:
        return self._one(model.farm_report.Identity, "GET", "/whoami", timeout=seconds)

    def examine(self, seconds: float) -> model.doctor.Examination:
        return self._one(model.doctor.Examination, "GET", "/doctor", timeout=seconds)

    def gc(self, days: float | None = None, *, dry_run: bool = False) -> model.farm_report.Removal:
        return self._one(model.farm_report.Removal, "POST", "/gc", days=days, dry_run=dry_run, timeout=FOREVER)

    def _id_of(self, run: str) -> str:
        """What changes a run goes by its id, since `last` may move on between two tries."""
        return run if is_whole_id(run) else self.status(run).id

    def is_starting_a_worker(self) -> bool:
        """A local farm that has none is, unless `up` has asked for none."""
        return self.is_local and control.explain_lack_of_workers(self.settings) is not None and not self.workers()

    def _ensure_worker(self, has_work: bool) -> None:
        """The local farm starts a worker only once there is work."""
        if has_work and self.is_local:
            control.ensure_worker(self.settings)

    def _as_seen_here(self, waiter: _Waiter) -> _Waiter:
        """The coordinator advises `farm worker`, since it does not know that a local farm starts its own."""
        wait = waiter.waiting_for
        is_unserved = wait and wait.kind == "worker" and wait.detail == model.roster.NONE_SERVING
        if wait and is_unserved and self.is_local and (detail := control.explain_lack_of_workers(self.settings)):
            return waiter.model_copy(update={"waiting_for": wait.model_copy(update={"detail": detail})})
        return waiter

    def _status_with_worker(self, run_id: str) -> model.run_report.RunReport:
        report = self.status(run_id)
        self._ensure_worker(not model.run_report.is_attached(report))
        return report

    def _steer_ticket(self, name: TicketName, verb: str, **body: object) -> model.ticket_report.TicketReport:
        query = _stripped(repo=name.repo, workflow=name.workflow)
        return self._change_ticket(f"{_ticket_path(name)}/{verb}", body, **query)

    def _change_ticket(self, path: str, body: dict[str, Any], **query: Any) -> model.ticket_report.TicketReport:
        ticket = self._one(model.ticket_report.TicketReport, "POST", path, body | {"id": uuid4().hex}, **query)
        self._ensure_worker(_has_work(ticket))
        return ticket

    def _one(self, kind: type[_Record], method: str, path: str, body: object = None, /, **query: Any) -> _Record:
        return kind.model_validate_json(self._send(method, path, body, **query).content)

    def _list(self, kind: type[_Record], method: str, path: str, body: object = None, /, **query: Any) -> list[_Record]:
        return [kind.model_validate(it) for it in self._send(method, path, body, **query).json()]

    def _send(self, method: str, path: str, body: object = None, timeout: object = None, **query: object) -> Response:
        """`body` is a record, a document, or JSON already. What is None stays out of the query."""
        options: dict[str, Any] = {} if timeout is None else {"timeout": timeout}
        if isinstance(body, Record):
            body = body.model_dump_json(exclude_none=True).encode()
        elif isinstance(body, dict):
            body = _utf8(json.dumps(body, ensure_ascii=False))
        if body is not None:
            options |= {"content": body, "headers": {"Content-Type": "application/json"}}
        return self._request(method, path, params=_query(**query), **options)

    def _request(self, method: str, path: str, **options: Any) -> Response:
        return (self.connection.request_once if self._tries_once else self.connection.request)(method, path, **options)

    def _download(self, method: str, path: str, into: IO[bytes], **options: Any) -> None:
        download = partial(self.connection.download, method, path, into, **options)
        return download() if self._tries_once else self.connection.insist(download)

    def _upload(self, path: str, pack: IO[bytes]) -> None:
        if (size := pack.seek(0, os.SEEK_END)) > limits.PACK_BYTES:
            raise ApiRefused(model.snapshot_report.TOO_LARGE, 413)
        self._request("PUT", path, content=_FromTheStart(pack), headers={"Content-Length": str(size)}, timeout=SLOW)


class _FromTheStart:
    """A body that can be sent again."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        while chunk := self._file.read(256 * limits.KIB):
            yield chunk


def _has_work(ticket: model.ticket_report.TicketReport) -> bool:
    return ticket.status in ("running", "blocked") or bool(ticket.untaken and ticket.untaken.soon)


def _run_path(run: str) -> str:
    if not run.strip().isalnum() or not run.isascii():
        raise FarmError(f"{run!r} is not a run's id, the start of one, or `last`; `farm runs` lists them")
    return f"/runs/{run.strip()}"


def _ticket_path(name: TicketName) -> str:
    key = _utf8(name.key).decode().strip()
    if key in ("", ".", "..") or "/" in key or not key.isprintable():
        raise FarmError(f"{quoted(key)} is not a ticket's key; `farm tickets` lists them")
    return f"/tickets/{quote(key, safe='')}"


def _repository_path(name: str) -> str:
    from farm.git.source import checked_name

    return f"/repositories/{checked_name(name)}"


def _in_path(name: str, kind: Literal["flow", "workflow"]) -> str:
    if not name.isprintable() or name in ("", ".", ".."):
        raise FarmError(f"{name!r} is not a {kind}'s name; `farm {kind} list` lists them")
    return quote(name, safe="")


def _query(**values: object) -> dict[str, object]:
    return {name: _utf8(it).decode() if isinstance(it, str) else it for name, it in values.items() if it is not None}


def _stripped(**values: str | None) -> dict[str, Any]:
    return {name: value.strip() for name, value in values.items() if value is not None}


def _utf8(text: str) -> bytes:
    """A command line may hold bytes that are no UTF-8."""
    return text.encode(errors="replace")
