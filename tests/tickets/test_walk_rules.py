"""A ticket's walk: its routes and limits, its questions, and what it writes outside."""

import random
from contextlib import suppress
from decimal import Decimal

import pytest
from pydantic import TypeAdapter

from farm.core.errors import Refusal
from farm.core.model.attempt import Spend, Verdict
from farm.core.model.flow import ModelStep, OutputContains, SubprocessGate
from farm.core.model.pull_request import Check, PullReview
from farm.core.model.ticket import NodeReport
from farm.engine.decision import Tick
from farm.engine.orders import order_for
from farm.engine.rules import decide
from farm.engine.transitions import begin
from farm.engine.usage import DailySpend
from farm.flows.expressions.templates import fill
from farm.tickets.recovery import ending_in
from farm.tickets.rules import entries, events
from farm.tickets.rules.decision import CancelRun
from farm.tickets.rules.jobs import BRANCH_JOB, FORGE_JOB, KINDS, TRACKER_JOB, Comment, SetStatus, SyncBranch
from farm.tickets.rules.state import Walk
from tests.support.engine import roster_of, worker
from tests.support.walking import BASE, TICKET, Walker, passed_gates, pull_request, terms, work
from tests.support.wording import faults_in, written_in

ONE, TWO = "1" * 40, "2" * 40
ENTRY = TypeAdapter(entries.Entry)
PAIR = work("build", ["check"], ["build"]) | work("check", ["end"], [{"target": "build", "limit": 2}])


def gist(chores):
    return [(it.kind, getattr(it, "mailbox", None), getattr(it, "status", None)) for it in chores]


def need(walker):
    return walker.walk.question and walker.walk.question.need


def test_the_tracker_is_written_to_in_relay_flows_order():
    walker = Walker(terms(PAIR))
    walker.end(
        "success",
        report=NodeReport(status="success", next_step="check", feedback={"required_actions": "Look"}),
        snapshot=ONE,
    )
    assert walker.run.snapshot == ONE
    walker.report("success", "end")
    assert gist(it for it in walker.delivered if not isinstance(it, SyncBranch)) == [
        ("label", None, None),
        ("mailbox", "build", None),
        ("mailbox", "check", None),
        ("status", None, "in_progress"),
        ("status", "build", "in_progress"),
        ("comment", "build", None),
        ("comment", "check", None),
        ("status", "build", "closed"),
        ("status", None, "in_progress"),  # it only looks
        ("status", "check", "in_progress"),
        ("comment", "check", None),
        ("status", "check", "closed"),
        ("status", None, "closed"),
    ]
    assert walker.walk.status == "succeeded"


def test_a_transition_above_the_nodes_does_not_keep_the_ticket_from_closing():
    walker = Walker(terms(work("a", ["end"], ["a"]), task_config={"transitionTo": {"parentStatus": "hooked"}}))
    walker.report("success", "end")
    assert [it.status for it in walker.delivered if isinstance(it, SetStatus) and not it.mailbox] == [
        "hooked",
        "closed",
    ]


def test_a_tickets_text_is_never_a_template():
    walker = Walker(terms(PAIR), TICKET.model_copy(update={"body": "${{ 1 + 1 }} and ${{"}))
    assert "${{ 1 + 1 }} and ${{" in fill(walker.run.flow.steps[0].prompt, {"'${{'": "${{"})


def test_a_route_at_its_limit_asks_and_a_yes_allows_as_many_again():
    walker = Walker(terms(PAIR))
    for _ in range(2):
        for _ in range(3 if len(walker.walk.visits) == 1 else 2):
            walker.report("success", "check")
            walker.report("failure", "build")
        assert (walker.walk.status, walker.walk.node, need(walker)) == ("waiting", "check", "limit")
        walker.answer(True)
        assert walker.walk.node == "build"


def test_a_failed_gate_takes_the_failure_route_with_its_output_but_never_to_the_end():
    walker = Walker(terms(work("a", ["end"], ["end", "a"])))
    walker.end("verification_failed", error="gate failed", excerpt="2 != 3")
    assert (walker.walk.node, len(walker.walk.visits), "2 != 3" in walker.run.flow.steps[0].prompt) == ("a", 2, True)
    only_end = Walker(terms(work("a", ["end"], ["end"])))
    only_end.end("verification_failed", error="gate failed")
    assert need(only_end) == "stuck"


@pytest.mark.parametrize(
    ("reason", "retryable", "visits"),
    [("timeout", True, 3), ("worker_error", False, 1), ("verification_failed", False, 1), ("canceled", True, 1)],
)
def test_a_visit_that_breaks_is_tried_again_if_that_could_help_and_then_asks(reason, retryable, visits):
    walker = Walker(terms(work("a", ["end"], ["a"], fallback_status="blocked")))
    while walker.walk.run:
        walker.end(reason, retryable=retryable, error="broke")
    assert (need(walker), len(walker.walk.visits), walker.walk.statuses[None]) == ("stuck", visits, "blocked")
    walker.answer(False, "enough")
    assert walker.walk.status == "failed"
    assert walker.delivered[-1].text.partition("\n")[0].endswith("**: owner would not go on: enough.")


def test_a_rejected_report_is_not_posted_and_its_node_is_visited_again_with_the_reason():
    walker = Walker(terms(work("a", ["end"], ["other"], "hitl") | work("other", ["a"], ["a"])))
    walker.report("success", "end")
    walker.answer(False, "It lacks a test.")
    assert (walker.walk.node, "It lacks a test." in walker.run.flow.steps[0].prompt) == ("a", True)
    walker.report("success", "end")
    walker.answer(True)
    summaries = [it.marker for it in walker.delivered if isinstance(it, Comment) and it.marker.endswith("summary")]
    assert (walker.walk.status, summaries) == ("succeeded", [f"{walker.walk.visits[1].run}:summary"])


def test_each_visit_gets_what_is_left_of_the_tickets_budget():
    walker = Walker(terms(PAIR, budget={"dollars": "1"}))
    walker.report("success", "check", spend=Spend(dollars=Decimal("0.75")))
    assert walker.run.flow.budget.dollars == Decimal("0.25")
    walker.end("budget_exceeded", spend=Spend(dollars=Decimal("0.5")))
    assert walker.walk.question.question.startswith("The ticket has used $1.25, over the budget of $1 a ticket")
    walker.answer(True)
    assert (walker.walk.node, walker.run.flow.budget.dollars) == ("check", 1)


def test_queued_input_stays_in_the_prompts_until_a_visit_has_reported():
    walker = Walker(terms(PAIR))
    walker.tell(events.Tell("1", "owner", "Mind the cache."))
    walker.report("success", "check")
    walker.end("timeout")
    assert "Mind the cache." in walker.run.flow.steps[0].prompt
    walker.report("failure", "build")
    assert "Mind the cache." not in walker.run.flow.steps[0].prompt


def test_with_the_tracker_and_the_git_host_down_the_walk_goes_on_from_its_own_commits():
    walker = Walker(terms(PAIR), deliver=False)
    walker.tell(events.Failed(walker.first(BRANCH_JOB), "down"))
    assert walker.walk.run is None  # it has no files yet
    walker.deliver(walker.first(BRANCH_JOB))
    walker.tell(events.Failed(walker.first(TRACKER_JOB), "down"))
    for target in ("check", "end"):
        walker.report("success", target, snapshot=ONE)
        walker.tell(events.Failed(walker.first(BRANCH_JOB), "down", snapshot=TWO))
        assert target == "end" or walker.run.snapshot == TWO
    syncs = [it.action.snapshot for it in walker.walk.pending.values() if isinstance(it.action, SyncBranch)]
    assert (walker.walk.status, syncs) == ("running", [ONE])
    walker.deliver(walker.first(BRANCH_JOB))
    assert walker.walk.status == "succeeded"


def test_a_conflict_blocks_the_next_visit_until_it_clears():
    walker = Walker(terms(PAIR))
    walker.delivers = False
    walker.report("success", "check")
    walker.tell(events.Failed(number := walker.first(TRACKER_JOB), "set it back", conflict=True))
    walker.tell(events.Failed(number, "down"))
    walker.deliver(walker.first(BRANCH_JOB))
    assert (walker.walk.status, walker.walk.run) == ("blocked", None)
    walker.delivers = True
    walker.deliver(number)
    assert (walker.walk.status, len(walker.walk.visits)) == ("running", 2)


def test_a_cancel_waits_for_the_visit_keeps_its_files_and_a_restart_goes_on_from_them():
    walker = Walker(terms(PAIR))
    walker.tell(events.Stop("1", "owner", "wrong ticket"))
    assert (type(walker.commands[-1]), walker.walk.status) == (CancelRun, "running")
    walker.end("canceled", snapshot=ONE)
    assert (walker.walk.status, "owner canceled it: wrong ticket." in walker.delivered[-1].text) == ("canceled", True)
    walker.tell(events.Start(terms(PAIR), TICKET))
    assert walker.walk.status == "canceled"
    walker.tell(events.Start(terms(work("new", ["end"], ["new"])), TICKET, by="owner", id="2"))
    assert (walker.walk.attempt, walker.walk.node, walker.run.snapshot) == (2, "new", ONE)


def test_a_status_picks_the_entry_and_takes_a_waiting_or_ended_walk_on():
    nodes = {name: node.model_copy(update={"fallback_status": "Human Needed"}) for name, node in PAIR.items()}
    by_status = terms(nodes, [{"target": "build", "status": "Start"}, {"target": "check", "status": "Review"}])
    walker = Walker(by_status, TICKET.model_copy(update={"status": "review"}))
    assert (walker.walk.node, walker.run.snapshot) == ("check", BASE)
    walker.report("failure", None)
    moved = TICKET.model_copy(update={"status": "Start"})
    walker.tell(events.Seen(moved, walker.walk.size - 1))
    assert walker.walk.status == "waiting"
    walker.tell(events.Seen(moved, walker.walk.size))
    walker.report("success", "check")
    walker.report("success", "end")
    walker.tell(events.Start(by_status, moved))
    assert (walker.walk.attempt, walker.walk.node) == (2, "build")


def some_terms(chance):
    names = ["a", "b", chance.choice("ccd"), "pr"]
    nodes = pull_request("pr", ["end"], [{"target": "a", "limit": 2}], merge=True)
    for name in names[:3]:
        forth, back = ([{"target": chance.choice([*names, "end"]), "limit": chance.randint(1, 2)}] for _ in range(2))
        gates = chance.choice([[], [SubprocessGate(command=chance.choice("xy"))], [OutputContains(value="ok")]])
        step = ModelStep(id=name, type="agent", prompt="", cli="cli", gates=gates)
        nodes |= work(name, forth, back, chance.choice(["agent", "agent", "hitl"]), step=step)
    return terms(nodes, budget=chance.choice([None, {"tokens": 2}]), state_labels={"working": "w"})


def something_happens(chance, walker, definition):
    walk, names = walker.walk, list(definition.workflow.nodes)
    request = str(chance.getrandbits(6))
    match chance.choices(["chore", "visit", "answer", "other", "apply"], [12, 4, 2, 1, 0.3])[0]:
        case "chore" if first := walk.next_job(kind := chance.choices(KINDS, [6, 3, 2])[0]):
            if chance.random() < 0.8:
                walker.peoples = f"{walk.size:040x}" if kind == BRANCH_JOB and chance.random() < 0.3 else None
                walker.deliver(walker.first(kind))
            else:
                snapshot, conflict = first.action.snapshot if kind == BRANCH_JOB else None, chance.random() < 0.4
                refused = bool(snapshot) and not conflict and chance.random() < 0.7
                walker.tell(events.Failed(walker.first(kind), "no", kind != FORGE_JOB and conflict, snapshot, refused))
        case "visit" if walk.queued_at is not None:
            walker.tell(events.Admit())
        case "visit" if walk.phase == "checking" or walk.landing.run:
            reason, ids = (
                chance.choice(["success", "verification_failed", "crashed"]),
                [it.step.id for it in walker.run.checks],
            )
            passed = dict.fromkeys(ids, (Verdict(gate="subprocess_gate", passed=True),))
            result = {"passed": passed} if reason == "success" else {"failed": chance.choice(ids)}
            walker.tell(entries.CheckEnded(at=0, reason=reason, **result))
        case "visit" if walk.question:
            walker.tell(events.Pushed(walk.size))
        case "visit" if asked := next(iter(walk.step_questions), None):
            answered = entries.StepAnswered(at=0, question=asked, step="ask", id=request, by="owner", approved=True)
            walker.tell(chance.choice([answered, entries.StepWithdrawn(at=0, question=asked, why="it is over")]))
        case "visit" if walk.run and chance.random() < 0.1:
            walker.tell(entries.StepAsked(at=0, question=f"q{walk.size}", step="ask", text="Well?", answers=0))
        case "visit" if walk.is_watched:
            checks = [Check(name="ci", state=chance.choice(["pending", "passed", "passed", "failed"]))]
            reviews = [PullReview(id=request, by="owner", approves=chance.random() < 0.8, commit=BASE)]
            walker.see(state=chance.choice(["open"] * 8 + ["merged", "closed"]), checks=checks, reviews=reviews)
        case "visit" if walk.run and chance.random() < 0.7:
            status = chance.choice(["success", "success", "failure"])
            target = chance.choice([None, *(route.target for route in walk.current_node.routes(status) * 9)])
            gates = passed_gates(walk.node, f"{walk.size:040x}") if chance.random() < 0.3 else {}
            walker.end("success", report=NodeReport(status=status, next_step=target), spend=Spend(tokens_in=1), **gates)
        case "visit" if walk.run:
            walker.end(chance.choice(["verification_failed", "timeout", "canceled", "budget_exceeded"]))
        case "answer":
            walker.tell(events.Answer(request, "owner", "", chance.random() < 0.85))
        case "apply":
            walker.tell(events.Apply(some_terms(chance), "owner"))
        case "other":
            edited = TICKET.model_copy(update={"title": request})
            stop = events.Stop(request, "owner", then=chance.choice([None, *names]))
            start = events.Start(
                definition, TICKET, by=chance.choice([None, "owner"]), id=request, queued=walk.size % 2
            )
            late = events.Done(chance.randrange(walk.size), BASE)
            walker.tell(
                chance.choice(
                    [
                        events.PassedOn(request),
                        events.Tell(request, "owner", "so"),
                        events.Seen(edited, walk.size),
                        stop,
                        start,
                        late,
                    ]
                )
            )


def test_in_any_world_a_walk_has_one_visit_at_a_time_never_hangs_and_replays_the_same():
    kinds, endings = set(), set()
    for seed in range(60):
        chance = random.Random(seed)
        definition = some_terms(chance)
        walker, questions = Walker(definition, deliver=False, changes=chance.random() < 0.8), [None]
        for _ in range(200):
            with suppress(Refusal):
                something_happens(chance, walker, definition)
            walk = walker.walk
            untried = any((it := walk.next_job(kind)) and not it.failure for kind in KINDS)
            held = (
                walk.conflict
                or untried
                or walk.is_watched
                or walk.queued_at is not None
                or walk.next_job(FORGE_JOB)
                or (walk.awaited_sync and not walk.awaited_sync.failure.refused)
            )
            assert not (walk.closing and not walk.ending and walk.next_job(BRANCH_JOB)), "it closes ahead of its push"
            if (question := walk.open_question and walk.open_question.id) != questions[-1]:
                assert question is None or question not in questions
                questions.append(question)
            assert walk.ending or walk.run or walk.question or held, "an outage holds it up, or nothing can move it"
        visits = [it.kind for it in walker.journal if it.kind.startswith("visit.")]
        assert visits == (["visit.started", "visit.ended"] * len(visits))[: len(visits)]
        assert all(count <= 2 for count in walk.route_counts.values())
        stored = (ENTRY.validate_json(entry.model_dump_json(exclude_none=True)) for entry in walker.journal)
        assert Walk.replay("walk", stored) == walk
        assert [text for _, text in written_in(walker.journal) if faults_in(text)] == []
        kinds |= {entry.kind for entry in walker.journal}
        endings |= {entry.ending for entry in walker.journal if entry.kind == "walk.ended"}
    elsewhere = {"walk.forgotten", "candidate.started", "branch.updated", "landing.ended"}  # these need a moving base
    assert kinds | elsewhere == set(ENTRY.json_schema()["discriminator"]["mapping"])
    assert endings == {"succeeded", "failed", "canceled"}


def test_the_mailbox_of_a_node_that_was_never_visited_is_closed_before_the_ticket():
    walker = Walker(terms(work("a", ["end"], ["spare"]) | work("spare", ["a"], ["a"])))
    walker.report("success", "end")
    assert gist(walker.delivered)[-2:] == [("status", "spare", "closed"), ("status", None, "closed")]


def test_a_later_visit_keeps_what_an_earlier_one_kept_and_lets_no_setup_write_over_it():
    walker = Walker(terms(PAIR, setup="make", setup_memory_limit=2**30))
    walker.report("success", "check", snapshot=ONE, keep=["dist"], worker_id="gone")
    run = begin("run", walker.run)
    (send,) = decide(run, Tick(), 0, roster_of(worker("w1", clis=("cli",))), DailySpend()).commands
    files = order_for(run, send.tokens[0]).files
    assert (files.keep, files.past_setup, files.place) == (("dist",), True, "walk")
    assert files.setup_memory_limit == 2**30


def test_no_visit_starts_from_files_that_the_store_could_not_give():
    walker = Walker(terms(PAIR))
    walker.delivers = False
    walker.report("success", "check", snapshot=ONE)
    walker.tell(events.Failed(walker.first(BRANCH_JOB), "gone"))
    assert walker.walk.run is None


@pytest.mark.slow
def test_a_ticket_is_not_closed_while_its_work_cannot_reach_its_branch():
    walker = Walker(terms(work("a", ["end"], ["a"])))
    walker.delivers = False
    walker.report("success", "end", snapshot=ONE)
    walker.tell(events.Failed(walker.first(BRANCH_JOB), "merge it", conflict=True, snapshot=ONE))
    assert (walker.walk.status, walker.walk.statuses[None]) == ("blocked", "in_progress")
    walker.delivers = True
    walker.deliver(walker.first(BRANCH_JOB))
    assert (walker.walk.status, walker.walk.statuses[None]) == ("succeeded", "closed")


def test_no_poll_undoes_a_cancel_and_each_cancel_and_restart_has_a_comment_of_its_own():
    by_status = terms(PAIR, [{"target": "build", "status": "todo"}])
    walker = Walker(by_status)
    for attempt in (1, 2):
        walker.tell(events.Stop(f"stop {attempt}", "owner"))
        walker.end("canceled")
        walker.tell(events.Start(by_status, TICKET.model_copy(update={"status": "todo"})))
        assert (walker.walk.status, walker.walk.attempt) == ("canceled", attempt)
        walker.tell(events.Start(by_status, TICKET, by="owner"))
    markers = [it.marker for it in walker.delivered if isinstance(it, Comment)]
    assert (len(set(markers)), ending_in(markers[:3]), ending_in(markers)) == (4, "canceled", None)


def test_a_cancel_ends_a_conflict_that_came_after_the_walk_had_succeeded():
    walker = Walker(terms(work("a", ["end"], ["a"])))
    walker.delivers = False
    walker.report("success", "end")
    walker.deliver(walker.first(BRANCH_JOB))
    for conflict in (False, True):
        walker.tell(events.Failed(walker.first(TRACKER_JOB), "no", conflict))
    assert walker.walk.status == "blocked"
    walker.tell(events.Stop("1", "owner"))
    assert walker.walk.status == "succeeded"
