"""The drill from start to finish: runs and tickets under faults, time to settle, and the audit."""

import json
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from functools import partial
from random import Random

from drill import audit, waiting
from drill.audit import Entry, Finding
from drill.faults import Fault, Faults, plan
from drill.flows import Flows
from drill.ground import Ground
from drill.ledger import Execution
from drill.ticket_audit import audit_ticket, visits_of
from drill.tickets import Tickets
from drill.tracebacks import tracebacks_in
from drill.waiting import PATIENCE_SECONDS, Stalled, within
from farm.client.http import ApiRefused, Unreachable
from farm.core.errors import FarmError

_LIVE_RUNS = 60  # at which new ones wait, or on a slow machine the faults would be over before most runs began
_RUNS_PER_TICKET = 100


@dataclass
class Result:
    faults: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    findings: list[Finding] = field(default_factory=list)
    journals: dict[str, list[Entry]] = field(default_factory=dict)  # of the runs with findings


class Course:
    def __init__(self, ground: Ground, seed: int) -> None:
        self._ground, self._random, self._tickets = ground, Random(seed), Tickets(ground)
        self._flows = Flows(ground.directory / "flow.yaml", ground.ledger.directory, ground.witness.port, self._random)
        self._result, self._began = Result(), time.monotonic()

    def run(self, runs: int, faults: int, kinds: Sequence[str], at_once: int, *, agents: bool) -> Result:
        ground, result = self._ground, self._result
        work: list[Callable[[], object]] = []
        for number, flow in enumerate(self._flows.varied(runs, agents=agents)):
            if agents and number % _RUNS_PER_TICKET == 1:
                work.append(self._tickets.new)
            work.append(partial(ground.submit, flow))
        if agents:
            self._tickets.set_up(self._flows.workflow())
        try:
            self._work_under_faults(work, plan(faults, kinds, self._random), at_once)
            self._settle()
        except FarmError as stall:  # a refusal too: what has happened so far is still audited
            result.findings.append(Finding(audit.STUCK, str(stall)))
            self._tell(str(stall))
        try:
            self._audit()
        except Unreachable as outage:
            result.findings.append(Finding(audit.STUCK, f"the audit was cut short: {outage}"))
        result.findings += [Finding(audit.LEFT_OVER, process) for process in ground.leftovers()]
        result.findings += tracebacks_in(ground.logs())
        result.counts["processes that exited and were restarted"] = sum(it.own_exits for it in ground.members)
        return result

    def _work_under_faults(self, work: Sequence[Callable[[], object]], faults: list[Fault], at_once: int) -> None:
        dealer, turn = Faults(self._ground, self._flows.waiting()), threading.Lock()

        def play(number: int) -> Fault:
            with turn:
                if not self._await_fewer_runs_than(_LIVE_RUNS):
                    raise Stalled(f"none of {_LIVE_RUNS} runs has ended in {PATIENCE_SECONDS} s")
            # Each fault brings its share of the work, so that none strikes an idle farm.
            for start in work[number * len(work) // len(faults) : (number + 1) * len(work) // len(faults)]:
                start()
            dealer.deal(faults[number])
            return faults[number]

        pool = ThreadPoolExecutor(at_once)
        try:
            for done, played in enumerate(as_completed([pool.submit(play, n) for n in range(len(faults))]), 1):
                kind = played.result().kind
                self._result.faults[kind] += 1
                self._tell(f"fault {done} of {len(faults)}, after {len(self._ground.runs)} runs: {kind}")
        finally:
            waiting.abandoned.set()
            pool.shutdown(cancel_futures=True)
            waiting.abandoned.clear()

    def _settle(self) -> None:
        """What is not over after this is for the audit to find."""
        self._tell("waiting for the last runs and tickets")
        self._ground.leader()
        self._await_fewer_runs_than(1)
        tickets = self._tickets.keys

        def one_is_over() -> bool:
            nonlocal tickets
            before, tickets = tickets, [key for key in tickets if not self._tickets.is_over(key)]
            return tickets != before

        while tickets:
            if not within(PATIENCE_SECONDS, one_is_over, every=0.5):
                break

    def _await_fewer_runs_than(self, count: int) -> bool:
        """Waits for as long as runs keep ending."""
        live: set[str] = set()

        def has_moved() -> bool:
            nonlocal live
            before, live = live, {run.id for run in self._ground.remote.runs(_LIVE_RUNS, "running")}
            return len(live) < count or not before <= live

        while within(PATIENCE_SECONDS, has_moved, every=0.5):
            if len(live) < count:
                return True
        return False

    def _audit(self) -> None:
        """All is written down before any of it is judged, and little is held, since there may be a great deal."""
        ground, result = self._ground, self._result
        tickets = [self._tickets.report(key) for key in self._tickets.keys]
        (ground.directory / "tickets.jsonl").write_text("".join(f"{it.model_dump_json()}\n" for it in tickets))
        work: dict[str, list[str]] = {visit.run: [] for ticket in tickets for visit in visits_of(ticket)}
        runs, shortages = [*ground.runs, *work], ground.shortages()
        result.findings += audit.audit_strays(runs, filter(ground.ledger.executions, {*ground.ledger.runs()} - {*runs}))
        with (ground.directory / "journals.jsonl").open("w+") as journals:
            for number, run in enumerate(runs):
                if not number % 1000:
                    self._tell(f"fetching journal {number + 1} of {len(runs)}")
                print(json.dumps({"run": run, "journal": self._journal_of(run)}), file=journals)
            journals.seek(0)
            for run, line in zip(runs, journals, strict=True):
                journal, executions = json.loads(line)["journal"], ground.ledger.executions(run)
                result.counts.update(_counts_of(journal, executions))
                if found := audit.audit(run, journal, executions, shortages):
                    result.findings += found
                    result.journals[run] = journal
                if run in work:
                    work[run] = audit.work_of(journal, executions)
        result.counts.update({"tickets": len(tickets), "  visits, which are among the runs": len(work)})
        for ticket in tickets:
            result.findings += audit_ticket(ticket, self._tickets.trail(ticket.key), work)

    def _journal_of(self, run: str) -> list[Entry]:
        try:
            return self._ground.remote.journal(run)
        except ApiRefused as refusal:
            if refusal.status == 404:
                return []
            raise

    def _tell(self, news: str) -> None:
        print(f"{time.monotonic() - self._began:5.0f} s  {news}", file=sys.stderr)


def _counts_of(journal: Sequence[Entry], executions: Sequence[Execution]) -> dict[str, int]:
    kinds = Counter(entry["kind"] for entry in journal)
    return {
        "runs": 1,
        "  succeeded": sum(entry["kind"] == "run.ended" and entry["reason"] == "success" for entry in journal),
        "steps given up as crashed": kinds["step.failed"],
        "attempts failed by a full disk": sum(map(audit.names_a_full_disk, journal)),
        "attempts handed back for a full disk": sum("since the disk of" in it.get("cause", "") for it in journal),
        "executions of steps": len(executions),
        "  cut short": sum(not execution.ended for execution in executions),
        "  of agents, and seen by their gates": sum(execution.judged for execution in executions),
        "outcomes accepted": kinds["attempt.finished"],
        "attempts lost, queued ones too": kinds["attempt.lost"],
        "late outcomes refused": sum(entry.get("said") in ("success", "verification_failed") for entry in journal),
    }
