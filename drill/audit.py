"""Holds a run's journal against what its steps wrote down. It uses none of the engine, which is what it judges."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from drill.disks import Shortage
from drill.flows import CHECKING_STEP
from drill.ledger import Execution
from farm.core import limits

Entry = dict[str, Any]

LOST = "runs or work lost"
STUCK = "runs or tickets stuck"
WRONG = "wrong results"
REPEATED = "finished steps run again"
STALE = "stale outcomes accepted"
DOUBLED = "comments doubled"
LEFT_OVER = "processes left over"
TRACEBACK = "tracebacks in logs"
KINDS = (LOST, STUCK, WRONG, REPEATED, STALE, DOUBLED, LEFT_OVER, TRACEBACK)

_FULL_DISK = re.compile(r"; on its worker, the disk of .* is full")


@dataclass(frozen=True)
class Finding:
    kind: str
    detail: str
    run: str | None = None


@dataclass
class _Attempt:
    number: int
    issued_at: int
    worker: str | None = None
    current: bool = True


def audit(
    run: str, journal: Sequence[Entry], executions: Sequence[Execution], shortages: Sequence[Shortage] = ()
) -> list[Finding]:
    if not journal:
        return [Finding(LOST, "the farm took it, and has no journal of it", run)]
    found = list(_audit_ending(journal))
    agents = {step["id"] for step in journal[0]["flow"]["steps"] if step.get("type") == "agent"}
    for step in dict.fromkeys(
        [*(entry["step"] for entry in journal if "step" in entry), *(it.step for it in executions)]
    ):
        entries = [entry for entry in journal if entry.get("step") == step]
        its_own = {it.name: it for it in executions if it.step == step}
        problems = [
            *_audit_step(entries, its_own, shortages),
            *(_audit_gate(entries, its_own) if step in agents else ()),
        ]
        found += [(kind, f"step {step}: {detail}") for kind, detail in problems]
    return [Finding(kind, detail, run) for kind, detail in found]


def audit_strays(known: Collection[str], witnessed: Iterable[str]) -> list[Finding]:
    cause = "its steps ran, though nobody submitted it and no ticket has it as a visit"
    return [Finding(REPEATED, cause, run) for run in witnessed if run not in known]


def work_of(journal: Sequence[Entry], executions: Sequence[Execution]) -> list[str]:
    """The lines that a visit's run has added, by its journal. A failed attempt's stay too, if its files were saved."""
    lines, taken = [], [it["token"] for it in journal if it["kind"] == "attempt.started"]
    for entry in filter(_is_final, journal):
        if _is_success(entry):
            lines += _printed(entry)
        elif entry["outcome"].get("snapshot") not in (None, journal[0].get("snapshot")):
            number = taken.index(entry["token"]) + 1
            lines += [it.name for it in executions if it.number == number and it.ended][-1:]
    return lines


def names_a_full_disk(entry: Entry) -> bool:
    return entry["kind"] == "attempt.finished" and bool(_FULL_DISK.search(entry["outcome"].get("error") or ""))


def _audit_ending(journal: Sequence[Entry]) -> Iterator[tuple[str, str]]:
    endings = [entry["reason"] for entry in journal if entry["kind"] == "run.ended"]
    printed = {entry["step"]: _printed(entry) for entry in journal if _is_success(entry)}
    steps = [step["id"] for step in journal[0]["flow"]["steps"]]
    if not endings:
        yield STUCK, "it has not ended"
    elif endings != ["success"]:
        if endings != ["step_failed"] or not _failed_by_design(journal):
            yield WRONG, f"it ended as {' and '.join(endings)}"
    elif missing := [step for step in steps if step not in printed]:
        yield WRONG, f"it succeeded without {', '.join(missing)}"
    elif CHECKING_STEP in printed:
        accepted = [name for step in steps if step != CHECKING_STEP for name in printed[step]]
        if (trail := printed[CHECKING_STEP][:-1]) != accepted:
            yield STALE, f"its checkout holds the lines of {trail}, but the journal accepted {accepted}"


def _failed_by_design(journal: Sequence[Entry]) -> bool:
    """Every flow succeeds, unless too many workers die under a step, or by an outcome that a full disk excuses."""
    taken = {entry["token"] for entry in journal if entry["kind"] == "attempt.started"}
    lost = (entry for entry in journal if entry["kind"] == "attempt.lost" and not entry.get("handed_back"))
    deaths = Counter(entry["step"] for entry in lost if entry["token"] in taken)
    crashed = [entry["step"] for entry in journal if entry["kind"] == "step.failed"]
    failed = [entry for entry in journal if _is_final(entry) and not _is_success(entry)]
    died_enough = all(deaths[step] >= limits.DEATHS_PER_STEP for step in crashed)
    return bool(crashed or failed) and died_enough and all(map(names_a_full_disk, failed))


def _audit_step(
    entries: Sequence[Entry], executions: dict[str, Execution], shortages: Sequence[Shortage]
) -> Iterator[tuple[str, str]]:
    attempts: dict[str, _Attempt] = {}
    finished = False
    for entry in entries:
        match entry["kind"]:
            case "attempt.issued":
                if finished:
                    yield REPEATED, f"it was issued again as {entry['token']}"
                for earlier in attempts.values():
                    earlier.current = False
                number = 1 + sum(it.worker is not None for it in attempts.values())
                attempts[entry["token"]] = _Attempt(number, _time_of(entry))
            case "attempt.started":
                attempts[entry["token"]].worker = entry["worker"]
            case "attempt.lost":
                attempts[entry["token"]].current = False
            case "attempt.finished":
                yield from _audit_outcome(entry, attempts[entry["token"]], executions, shortages)
                attempts[entry["token"]].current = False
                if _is_final(entry):
                    finished = True
                    at = _time_of(entry)
                    for late in (it for it in executions.values() if it.began_at > at):
                        yield REPEATED, f"{late.name} began {late.began_at - at} ms after it had finished"
    # An attempt whose start the coordinator never heard of shares its number with the next.
    issued = Counter(attempt.number for attempt in attempts.values())
    for number, times in Counter(it.number for it in executions.values()).items():
        if times > issued[number]:
            yield REPEATED, f"attempt {number} ran {times} times on {issued[number]} tokens"


def _audit_outcome(
    entry: Entry, attempt: _Attempt, executions: dict[str, Execution], shortages: Sequence[Shortage]
) -> Iterator[tuple[str, str]]:
    token, printed = entry["token"], _printed(entry)
    source = executions.get(printed[-1]) if printed else None
    if not attempt.current:
        yield STALE, f"{token} was no longer current when its outcome was accepted"
    elif names_a_full_disk(entry):
        if fault := _why_no_excuse(entry, attempt, executions.values(), shortages):
            yield WRONG, f"{token} failed for a full disk, though {fault}: {entry['outcome']['error']}"
    elif source is None or not source.ended:
        yield WRONG, f"no execution reached the outcome of {token}: {entry['outcome'].get('error') or printed}"
    elif (source.number, source.worker) != (attempt.number, attempt.worker):
        holder = f"attempt {attempt.number} on {attempt.worker}"
        yield STALE, f"{token} was {holder}, but its outcome is that of attempt {source.number} on {source.worker}"


def _why_no_excuse(
    entry: Entry, attempt: _Attempt, executions: Iterable[Execution], shortages: Sequence[Shortage]
) -> str | None:
    """A worker's full disk may fail a program of the step, or an attempt after the first. It hands back all others."""
    outcome, at = entry["outcome"], _time_of(entry)
    if not any(
        it.disk == attempt.worker and it.began_at <= at and attempt.issued_at <= it.ended_at for it in shortages
    ):
        return f"that of {attempt.worker} had room"
    if not any((it.number, it.worker) == (attempt.number, attempt.worker) for it in executions):
        return "it never began, and so was to be handed back"
    if attempt.number == 1 and not outcome.get("exit_code") and outcome["reason"] != "verification_failed":
        return "it was the first and none of its programs failed, and so it was to be handed back"
    return None


def _audit_gate(entries: Sequence[Entry], executions: dict[str, Execution]) -> Iterator[tuple[str, str]]:
    """Of an agent. A report that claims no success needs none."""
    for entry in filter(_is_success, entries):
        if entry["outcome"]["output"].get("status") != "failure":
            for unseen in (name for name in _printed(entry) if name in executions and not executions[name].judged):
                yield WRONG, f"the work of {unseen} was accepted, though no gate had seen it"


def _time_of(entry: Entry) -> int:
    return round(datetime.fromisoformat(entry["at"]).timestamp() * 1000)


def _is_final(entry: Entry) -> bool:
    return entry["kind"] == "attempt.finished" and entry.get("retry_at") is None


def _is_success(entry: Entry) -> bool:
    return _is_final(entry) and entry["outcome"]["reason"] == "success"


def _printed(entry: Entry) -> list[str]:
    outcome = entry["outcome"]
    output = outcome.get("output") or {}
    text: str = output.get("stdout_tail") or output.get("summary", {}).get("completed") or outcome.get("excerpt", "")
    return text.split()
