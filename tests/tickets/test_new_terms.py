"""A changed workflow is applied to a live walk: what it keeps, what it makes up for, and what it asks anew."""

from decimal import Decimal

import pytest

from farm.core.errors import Refusal
from farm.core.model.attempt import Spend
from farm.core.model.flow import Budget, ModelStep, OutputContains, SubprocessGate
from farm.core.model.pull_request import Check, PullReview
from farm.core.model.ticket import Node
from farm.tickets.rules import events, landing, new_terms
from farm.tickets.rules.jobs import BuildCandidate, OpenMailbox, OpenPull, SetStatus
from farm.tickets.rules.state import Walk
from tests.support.walking import Walker, judge, passed_gates, pull_request, routes, terms, work

ONE = "1" * 40
TEST, LINT = SubprocessGate(command="make test"), SubprocessGate(command="make lint")
SAYS_SO = OutputContains(value="ok")
PR = pull_request("pr", ["end"], ["build"])


def node(name, onward, *gates, type="agent", back=None, **keys):
    step = ModelStep(id=name, type="agent", prompt="", cli="cli", gates=gates, **keys)
    return work(name, onward.split(), [back or name], type, step=step)


def defined(nodes, **keys):
    return terms(nodes, **keys).model_copy(update={"judges_merges": True})


def walking(nodes, *reports, **keys):
    walker = Walker(defined(nodes, **keys))
    walker.head = ONE
    for target in reports:
        passes(walker, target)
    return walker


def passes(walker, target):
    gates = passed_gates(walker.walk.node, ONE) if walker.walk.current_node.step.gates else {"snapshot": ONE}
    walker.report("success", target, **gates)


def apply(walker, nodes, **keys):
    """Gives what the command says. A repeat must do nothing, and a replay give the same."""
    walk, event = walker.walk, events.Apply(defined(nodes, **keys).model_copy(update={"branch": "other"}), "owner")
    before, told = (walk.node, walk.question and walk.open_question.id), new_terms.objection(walk, event.terms)
    walker.tell(event)
    told, size = told or new_terms.outcome(walk, *before), walk.size
    walker.tell(event)
    assert (walk.size, walk.terms.branch) == (size, "farm/shop-1")
    assert Walk.replay("walk", walker.journal) == walk
    return ": ".join(told)


def commands(walker):
    return [gate.command for it in walker.run.checks for gate in it.step.gates]


def test_a_visit_ends_as_it_began_and_its_report_takes_the_route_that_stands_in_the_place_of_its_own():
    walker = walking(node("build", "end") | node("old", "end"), budget=Budget(dollars=Decimal(9)))
    changed, run = node("build", "review") | node("review", "end"), walker.walk.run
    assert apply(walker, changed, budget=Budget(dollars=Decimal(5))).startswith("pending: ")
    assert (walker.walk.run, "review" in walker.walk.terms.workflow.nodes) == (run, False)
    walker.report("success", "end", spend=Spend(dollars=Decimal(2)))
    assert (walker.walk.node, walker.run.flow.budget.dollars) == ("review", 3)
    assert "build ended in success, for review" in walker.run.flow.steps[0].prompt
    assert "review" in [it.mailbox for it in walker.delivered if isinstance(it, OpenMailbox)]
    assert [it.status for it in walker.delivered if isinstance(it, SetStatus) and it.mailbox == "old"] == ["closed"]
    assert apply(walker, changed, budget=Budget(dollars=Decimal(5))).startswith("unchanged: ")


def test_where_no_route_plainly_stands_in_its_place_the_agent_is_asked_again_and_told_why():
    walker = walking(node("build", "docs end") | node("docs", "end"))
    apply(walker, node("build", "end"))
    passes(walker, "docs")
    assert (walker.walk.node, walker.walk.phase) == ("build", "visiting")
    assert "have been changed since your last visit" in walker.run.flow.steps[0].prompt


def test_a_move_that_follows_goes_by_the_new_nodes():
    walker = walking(node("build", "docs") | node("docs", "end"))
    apply(walker, node("build", "review") | node("review", "end"))
    with pytest.raises(Refusal, match="no node"):
        walker.tell(events.Stop("one", "owner", then="docs"))
    walker.tell(events.Stop("two", "owner", then="review"))
    walker.end("canceled")
    assert (walker.walk.node, walker.walk.phase) == ("review", "visiting")


def test_a_ticket_whose_node_is_gone_is_left_and_named_with_the_remedy():
    walker = walking(node("build", "end"))
    size = walker.walk.size
    assert "left: build is gone" in (told := apply(walker, node("code", "end")))
    assert ("farm ticket move shop-1 NODE" in told, walker.walk.size) == (True, size)


@pytest.mark.parametrize(
    ("changed", "told"),
    [
        (node("ok", "docs", type="hitl", timeout_ms=5), "it stays at ok; its question stands"),
        (node("ok", "end", type="hitl"), "it stays at ok; it asks anew"),
        (node("ok", "docs", type="hitl") | pull_request("docs", ["end"], ["ok"]), "it stays at ok; it asks anew"),
        (node("ok", "docs"), "it goes on from ok to docs; its question is withdrawn"),
    ],
)
def test_an_approval_is_carried_over_only_if_it_means_the_same(changed, told):
    docs = node("docs", "end")
    walker = walking(node("ok", "docs", type="hitl") | docs, "docs")
    question = walker.walk.open_question.id
    assert apply(walker, docs | changed, start=["ok"]) == f"applied: {told}"
    if "stands" in told:
        walker.answer(True, question=question)
        assert walker.walk.node == "docs"
    else:
        with pytest.raises(Refusal, match="the question has changed"):
            walker.answer(True, question=question)


def test_a_node_that_now_needs_an_approval_asks_for_one_of_the_visit_that_was_running():
    walker = walking(node("build", "end"))
    apply(walker, node("build", "end", type="hitl"))
    passes(walker, "end")
    assert (walker.walk.question.need, len(walker.walk.visits)) == ("approval", 1)


def test_a_limit_or_a_budget_that_is_raised_needs_no_answer_and_the_counts_stay():
    def limited(limit):
        return node("build", "end", back={"target": "build", "limit": limit})

    walker = walking(limited(1), budget=Budget(dollars=Decimal(1)))
    walker.report("failure", "build")
    walker.report("failure", "build", spend=Spend(dollars=Decimal(2)))
    assert apply(walker, limited(1), budget=Budget(dollars=Decimal("1.5"))).endswith("its question stands")
    assert apply(walker, limited(2), budget=Budget(dollars=Decimal("1.5"))).endswith("it asks anew")
    assert walker.walk.question.need == "budget"
    assert apply(walker, limited(2), budget=Budget(dollars=Decimal(3))).endswith("its question is withdrawn")
    walker.report("failure", "build")
    assert walker.walk.question.need == "limit"


def test_a_ticket_that_is_stuck_tries_again_only_if_its_node_has_changed():
    walker = walking(node("build", "end"))
    walker.end("verification_failed", retryable=False)
    assert apply(walker, node("build", "end"), max_tickets=3).endswith("its question stands")
    apply(walker, node("build", "end", env={"A": "b"}))
    assert walker.run.flow.steps[0].env["A"] == "b"


@pytest.mark.parametrize("reason", ["success", "verification_failed"])
def test_a_changed_command_gate_runs_by_itself_before_the_pull_request_goes_on(reason):
    walker = walking(node("build", "pr", TEST) | PR, "pr")
    walker.see(
        checks=[Check(name="ci", state="passed")], reviews=[PullReview(id="1", by="a", approves=True, commit=ONE)]
    )
    assert apply(walker, node("build", "pr", TEST) | PR, max_tickets=3) == "applied: it stays at pr"
    assert walker.walk.phase == "watching"
    assert apply(walker, node("build", "pr", TEST, LINT) | PR).endswith("the changed gates of build")
    assert commands(walker) == ["make test", "make lint"]
    assert judge(walker, reason).step.env["RELAY_FLOW_NODE"] == "build"
    if reason == "success":
        assert (walker.walk.phase, len(walker.walk.visits), walker.walk.pull.void) == ("watching", 1, set())
        assert [it.check.step.gates for it in walker.walk.checks.passed] == [(TEST, LINT)]
        assert [it.number for it in walker.delivered if isinstance(it, OpenPull)] == [None, 7, 7]
    else:
        assert "2 + 3 is not 6" in walker.run.flow.steps[0].prompt


def test_a_gate_that_changes_during_its_visit_is_run_after_the_approval_and_one_that_nodes_shared_is_not_lost():
    review = node("review", "end", TEST, type="hitl")
    walker = walking(node("build", "review", TEST) | review, "review")
    apply(walker, node("build", "review", LINT) | review)
    passes(walker, "end")
    walker.answer(True)
    assert (walker.walk.ending, commands(walker)) == (None, ["make lint", "make test"])


@pytest.mark.parametrize(
    ("changed", "back_to"),
    [
        (node("build", "pr", TEST, SAYS_SO), "build"),
        (node("build", "pr", LINT, env={"KEY": "${{ ticket.key }}"}), "build"),
        (node("build", "pr", TEST, type="hitl"), "build"),
        (node("build", "ok", LINT) | node("ok", "pr", type="hitl"), "ok"),
        (node("build", "docs", TEST) | node("docs", "pr"), None),
        (node("build", "audit pr", TEST) | node("audit", "pr", SAYS_SO), None),
    ],
)
def test_for_any_other_gate_or_an_approval_that_it_has_missed_it_goes_back(changed, back_to):
    walker = walking(node("build", "pr", TEST) | PR, "pr")
    told = apply(walker, changed | PR)
    assert (walker.walk.node, walker.walk.phase) == ((back_to, "visiting") if back_to else ("pr", "watching"))
    assert (f"back from pr to {back_to}" in told) == bool(back_to)


def test_a_pull_request_that_a_person_has_closed_is_not_opened_again_for_a_changed_file():
    walker = walking(node("build", "pr") | PR, "pr")
    walker.see(state="closed")
    assert apply(walker, node("build", "pr", SAYS_SO) | PR) == "pending: it takes effect once its question is answered"
    walker.answer(True)
    assert (walker.walk.node, walker.walk.next_terms) == ("build", None)


class InTheQueue(Walker):
    def deliver(self, number):
        if not isinstance(self.walk.pending[number].action, BuildCandidate):
            super().deliver(number)


def test_a_ticket_in_the_landing_queue_leaves_it_until_it_has_passed_a_changed_gate():
    land = {"land": Node(type="merge", on_success=routes("end"), on_failure=routes("build"), pull={"merge": True})}
    walker = InTheQueue(defined(node("build", "land", TEST) | land))
    passes(walker, "land")
    assert walker.walk.landing.joined
    apply(walker, node("build", "land", LINT) | land)
    assert (walker.walk.landing.joined, commands(walker)) == (None, ["make lint"])
    judge(walker)
    assert [it.step.gates for it in landing.gates_of(walker.walk)] == [(LINT,)]
    assert walker.walk.landing.joined
