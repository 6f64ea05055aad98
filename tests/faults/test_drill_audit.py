"""Each thing that the drill's audit looks for, on a journal and a ledger that have it."""

from dataclasses import replace
from random import Random

import pytest

from drill import audit
from drill.disks import Shortage
from drill.faults import KINDS, plan
from drill.ledger import Execution
from drill.ticket_audit import audit_ticket
from drill.tracebacks import tracebacks_in
from farm.core.model.run_report import SpendReport
from farm.core.model.ticket import NodeReport
from farm.core.model.ticket_report import CommentReport, LocalTicket, TicketReport, VisitReport


def started(*steps, **keys):
    return {"kind": "run.started", "flow": {"steps": [{"id": step, **keys} for step in steps]}}


def taken(token, worker="w1", step="a"):
    issued = {"kind": "attempt.issued", "step": step, "token": token, "at": "1970-01-01T00:00:00.040Z"}
    return [issued, issued | {"kind": "attempt.started", "worker": worker}]


def lost(token):
    return {"kind": "attempt.lost", "step": "a", "token": token, "handed_back": False}


def finished(token, printed, step="a"):
    outcome = {"reason": "success", "output": {"stdout_tail": printed}}
    return {
        "kind": "attempt.finished",
        "step": step,
        "token": token,
        "outcome": outcome,
        "at": "1970-01-01T00:00:00.100Z",
    }


def failed(token, error="it failed; on its worker, the disk of /w1 is full (0 MiB free)", **keys):
    return finished(token, "") | {"outcome": {"reason": "worker_error", "error": error, **keys}}


def ended(reason="success"):
    return {"kind": "run.ended", "reason": reason}


def ran(name, number=1, worker="w1", at=50, step="a"):
    return Execution(name, "run", step, number, worker, at, ended=True)


def deaths(count):
    return [entry for n in range(count) for entry in (*taken(f"t{n}"), lost(f"t{n}"))]


ONCE = [started("a"), *taken("t1"), finished("t1", "x")]
HANDED_OVER = [started("a"), *taken("t1"), lost("t1"), *taken("t2", "w2")]
BOTH = [ran("x"), ran("y", 2, "w2")]
CRASHED = [{"kind": "step.failed", "step": "a", "reason": "crashed"}, ended("step_failed")]
CHECKED = [started("a", "check"), *HANDED_OVER[1:], finished("t2", "y"), *taken("t3", step="check")]
AGENT = [started("a", type="agent"), *ONCE[1:], ended()]

CASES = {
    "a clean run": ([*ONCE, ended()], [ran("x")], set()),
    "a clean hand-over": ([*HANDED_OVER, finished("t2", "y"), ended()], BOTH, set()),
    "five deaths": ([started("a"), *deaths(5), *CRASHED], [], set()),
    "given up too soon": ([started("a"), *deaths(4), *CRASHED], [], {audit.WRONG}),
    "no journal": ([], [], {audit.LOST}),
    "no end": (ONCE, [ran("x")], {audit.STUCK}),
    "a step left out": ([started("a", "b"), *ONCE[1:], ended()], [ran("x")], {audit.WRONG}),
    "an outcome from nowhere": ([*ONCE, ended()], [], {audit.WRONG}),
    "one token run twice": ([*ONCE, ended()], [ran("x"), ran("y")], {audit.REPEATED}),
    "issued after it finished": ([*ONCE, *taken("t2"), ended()], [ran("x")], {audit.REPEATED}),
    "a lost attempt begins after the end": (
        [*HANDED_OVER, finished("t2", "y"), ended()],
        [ran("x", at=101), BOTH[1]],
        {audit.REPEATED},
    ),
    "an old token accepted": ([*HANDED_OVER, finished("t1", "x"), ended()], BOTH, {audit.STALE}),
    "an old outcome under a new token": ([*HANDED_OVER, finished("t2", "x"), ended()], BOTH, {audit.STALE}),
    "an agent that its gate has seen": (AGENT, [replace(ran("x"), judged=True)], set()),
    "an agent that no gate has seen": (AGENT, [ran("x")], {audit.WRONG}),
    "a lost attempt's files": (
        [*CHECKED, finished("t3", "x z", "check"), ended()],
        [*BOTH, ran("z", step="check")],
        {audit.STALE},
    ),
}


@pytest.mark.parametrize(("journal", "executions", "kinds"), CASES.values(), ids=CASES)
def test_the_audit_finds_exactly_what_is_there(journal, executions, kinds):
    assert {finding.kind for finding in audit.audit("run", journal, executions)} == kinds


FIRST, SECOND = ONCE[:-1], [*HANDED_OVER[:-2], *taken("t2")]
FULL = Shortage("w1", 60, 90)

ON_A_FULL_DISK = {
    "a command fails": ([*FIRST, failed("t1", exit_code=1)], [ran("x")], FULL, True),
    "a gate fails": ([*FIRST, failed("t1", reason="verification_failed")], [ran("x")], FULL, True),
    "a second attempt is not saved": ([*SECOND, failed("t2")], [ran("x", 2)], FULL, True),
    "a first attempt is not saved": ([*FIRST, failed("t1", exit_code=0)], [ran("x")], FULL, False),
    "an attempt fails unstarted": ([*SECOND, failed("t2")], [ran("x")], FULL, False),
    "the disk is not named": ([*FIRST, failed("t1", "it failed", exit_code=1)], [ran("x")], FULL, False),
    "it was full before": ([*SECOND, failed("t2")], [ran("x", 2)], Shortage("w1", 0, 39), False),
    "it was full afterwards": ([*SECOND, failed("t2")], [ran("x", 2)], Shortage("w1", 101, 200), False),
    "it was another worker's": ([*SECOND, failed("t2")], [ran("x", 2)], Shortage("w2", 60, 90), False),
    "it was the coordinators'": ([*SECOND, failed("t2")], [ran("x", 2)], Shortage("coordinators", 60, 90), False),
}


@pytest.mark.parametrize(("journal", "executions", "shortage", "is_right"), ON_A_FULL_DISK.values(), ids=ON_A_FULL_DISK)
def test_a_full_disk_excuses_only_what_the_manual_says(journal, executions, shortage, is_right):
    findings = audit.audit("run", [*journal, ended("step_failed")], executions, [shortage])
    assert {finding.kind for finding in findings} == (set() if is_right else {audit.WRONG})


def test_a_visits_work_is_its_accepted_attempts_or_what_a_failed_one_saved():
    start, before = started("a") | {"snapshot": "old"}, HANDED_OVER[1:]
    assert audit.work_of([start, *before, finished("t2", "y")], BOTH) == ["y"]
    assert audit.work_of([start, *before, failed("t2", snapshot="new")], BOTH) == ["y"]
    assert audit.work_of([start, *before, failed("t2", snapshot="old")], BOTH) == []


def test_a_run_that_nobody_asked_for_is_found():
    assert [(it.kind, it.run) for it in audit.audit_strays(["a"], ["a", "b"])] == [(audit.REPEATED, "b")]


ROUTE = (("r1", "implement", "review"), ("r2", "review", "end"))
COMMENTS = ("r1:summary", "r1:feedback", "r2:summary")
WORK = {"r1": ["x"], "r2": ["y"], "r3": []}


def ticket(route=ROUTE, comments=COMMENTS, in_tracker="closed", **keys):
    def place(texts, *mailboxes):
        comments = [CommentReport(author="farm", text=text) for text in texts]
        return LocalTicket(
            key="shop-1", title="", status=in_tracker, labels=[], assignees=[], comments=comments, mailboxes=mailboxes
        )

    history = [
        VisitReport(
            at=0,
            attempt=1,
            node=node,
            run=run,
            spend=SpendReport.model_construct(),
            report=then and NodeReport(status="success", next_step=then),
        )
        for run, node, then in route
    ]
    fixed = {"key": "shop-1", "repo": "shop", "title": "", "body": "", "url": None, "tracker": "local"}
    keys = {"status": "succeeded", "ended_at": 0} | keys
    return TicketReport(**fixed, **keys, history=history, local=place(comments[:1], place(comments[1:])))


TICKETS = {
    "a clean walk": (ticket(), "x y", set()),
    "a broken visit is repeated": (ticket([("r3", "implement", None), *ROUTE]), "x y", set()),
    "no end": (ticket(status="waiting", ended_at=None), "x y", {audit.STUCK}),
    "a write is never made": (ticket(unsent_writes=1), "x y", {audit.STUCK}),
    "it failed": (ticket(status="failed"), "x y", {audit.WRONG}),
    "it stays open": (ticket(in_tracker="in_progress"), "x y", {audit.WRONG}),
    "a node left out": (ticket(ROUTE[:1]), "x", {audit.WRONG}),
    "an accepted visit is repeated": (
        ticket([("r3", "implement", "review"), *ROUTE], (*COMMENTS, "r3:summary", "r3:feedback")),
        "x y",
        {audit.REPEATED},
    ),
    "no branch": (ticket(), None, {audit.LOST}),
    "a visit's work is missing": (ticket(), "x", {audit.LOST}),
    "a lost attempt's work": (ticket(), "x z y", {audit.STALE}),
    "work twice": (ticket(), "x y y", {audit.STALE}),
    "a comment is missing": (ticket(comments=COMMENTS[1:]), "x y", {audit.LOST}),
    "a comment twice": (ticket(comments=(*COMMENTS, "Done.", "Done.")), "x y", {audit.DOUBLED}),
    "a report twice, in other words": (ticket(comments=(*COMMENTS, "Again r1:summary")), "x y", {audit.DOUBLED}),
}


@pytest.mark.parametrize(("report", "trail", "kinds"), TICKETS.values(), ids=TICKETS)
def test_the_audit_of_a_ticket_finds_exactly_what_is_there(report, trail, kinds):
    assert {finding.kind for finding in audit_ticket(report, trail and trail.split(), WORK)} == kinds


def test_tracebacks_are_found_with_their_error_and_their_first_place(tmp_path):
    traceback = b'Traceback (most recent call last):\n  File "a.py", line 1\n    b\nKeyError: 1\n'
    (log := tmp_path / "w1.log").write_bytes(b"\xff fine\n" + traceback * 2)
    (clean := tmp_path / "w2.log").write_text("ERROR cannot store the log\n")
    assert tracebacks_in([log, clean]) == [audit.Finding(audit.TRACEBACK, f"2 of 'KeyError: 1', first at {log}:2")]


def test_the_seed_decides_the_faults():
    assert plan(20, list(KINDS), Random(1)) == plan(20, list(KINDS), Random(1)) != plan(20, list(KINDS), Random(2))
