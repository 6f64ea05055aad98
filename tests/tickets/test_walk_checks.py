"""People's commits pass a ticket's gates before it ends, asks for approval or merges."""

import pytest

from farm.core.model.pull_request import Check, PullReview
from farm.tickets.rules import events
from farm.tickets.rules.jobs import MergePull, OpenPull
from tests.support.walking import Walker, judge, passed_gates, pull_request, terms, work

ONE, TWO, MERGED = "1" * 40, "2" * 40, "3" * 40
BUILD = work("build", ["end"], ["build"])


def walking(nodes):
    return Walker(terms(nodes).model_copy(update={"judges_merges": True}))


def passes(walker, target, files=ONE, people=None):
    walker.peoples = people
    walker.report("success", target, **passed_gates(walker.walk.node, files))


def test_a_ticket_ends_once_the_gates_have_passed_on_peoples_commits_and_needs_no_run_without_any():
    passes(alone := walking(BUILD), "end")
    passes(walker := walking(BUILD), "end", people=MERGED)
    assert (alone.walk.ending, walker.walk.phase, walker.walk.closing) == ("succeeded", "checking", None)
    order = judge(walker)
    assert (order.files.snapshot, order.touched, order.previous.work.text) == (MERGED, True, "Done.")
    assert (order.step.env["NOTE"], order.step.gates[0].command) == ("${{ no template }}", "make test")
    assert (walker.walk.ending, len(walker.walk.visits), walker.walk.snapshot) == ("succeeded", 1, MERGED)


def test_if_they_fail_the_node_whose_gates_they_are_gets_the_output_and_the_merged_files():
    walker = walking(work("build", ["docs"], ["build"]) | work("docs", ["end"], ["docs"]))
    passes(walker, "docs", people=MERGED)
    judge(walker, "verification_failed")
    assert (walker.walk.node, walker.run.snapshot) == ("build", MERGED)
    assert "2 + 3 is not 6" in walker.run.flow.steps[0].prompt
    passes(walker, "docs", TWO)
    assert (walker.walk.node, walker.walk.phase) == ("docs", "visiting")


def test_a_gate_that_several_nodes_have_runs_once_and_sends_the_ticket_to_the_first():
    walker = walking(work("build", ["review"], ["build"]) | work("review", ["end"], ["build"]))
    passes(walker, "review")
    passes(walker, "end", TWO, people=MERGED)
    assert len(walker.run.checks) == 1
    judge(walker, "verification_failed")
    assert (walker.walk.node, walker.walk.phase) == ("build", "visiting")


@pytest.mark.parametrize(("without_them", "node"), [("success", "build"), ("verification_failed", "end")])
def test_gates_that_a_later_visit_has_outdated_send_nothing_back(without_them, node):
    walker = walking(work("build", ["docs"], ["build"]) | work("docs", ["end"], ["docs"]))
    passes(walker, "docs")
    walker.peoples = MERGED
    walker.report("success", "end", snapshot=TWO, tree=TWO)
    assert judge(walker, "verification_failed").files.snapshot == MERGED
    assert judge(walker, without_them).files.snapshot == TWO
    assert (walker.walk.node, walker.walk.snapshot) == (node, MERGED)


def test_a_gate_that_has_run_on_the_host_before_any_agent_is_not_run_on_an_agents_files():
    walker = walking(work("prepare", ["build"], ["prepare"]) | BUILD)
    walker.report("success", "build", touched=False, **passed_gates("prepare", ONE))
    walker.peoples = MERGED
    walker.report("success", "end", snapshot=TWO, tree=TWO)
    assert walker.walk.ending == "succeeded"


def test_gates_that_cannot_run_ask_a_person_who_may_also_close_the_ticket_as_it_is():
    passes(walker := walking(BUILD), "end", people=MERGED)
    judge(walker, "worker_error")
    assert "cannot be run on the branch: it is red" in walker.walk.question.text
    walker.answer(True)
    walker.tell(events.Stop("move", "owner", then="end"))
    assert walker.commands[-1].id == walker.walk.run
    judge(walker, "verification_failed")
    assert walker.walk.ending == "succeeded"


@pytest.mark.parametrize("reason", ["success", "verification_failed"])
def test_an_approval_is_asked_anew_only_for_a_push_that_passes(reason):
    passes(walker := walking(work("build", ["end"], ["build"], "hitl")), "end")
    before, walker.peoples = walker.walk.open_question.id, MERGED
    walker.tell(events.Pushed(walker.walk.size))
    assert (walker.walk.open_question, walker.walk.phase) == (None, "checking")
    judge(walker, reason)
    if reason == "success":
        assert "passes its command checks" in walker.walk.question.text
        assert walker.walk.open_question.id != before
    else:
        assert (walker.walk.question, walker.walk.phase) == (None, "visiting")


@pytest.mark.parametrize("reason", ["success", "verification_failed"])
def test_a_push_to_a_pull_request_is_judged_before_the_merge_and_the_body_claims_what_holds(reason):
    ways_back = [{"target": "repair", "cause": "integration"}, {"target": "build"}]
    nodes = work("build", ["pr"], ["build"]) | work("repair", ["pr"], ["repair"])
    walker = walking(nodes | pull_request("pr", ["end"], ways_back, merge=True))
    walker.head = ONE
    passes(walker, "pr")
    walker.head = walker.peoples = MERGED
    ready = {
        "checks": [Check(name="ci", state="passed")],
        "reviews": [PullReview(id="1", by="owner", approves=True, commit=MERGED)],
    }
    walker.see(**ready)
    assert not any(isinstance(it, MergePull) for it in walker.delivered)
    judge(walker, reason)
    if reason != "success":
        assert walker.walk.node == "repair"
        walker.report("success", "pr", snapshot=TWO, tree=TWO)
        assert judge(walker).files.snapshot == TWO
        return
    first, second = (it.body for it in walker.delivered if isinstance(it, OpenPull))
    assert ("Command check: passed" in first, "Command check: passed" in second) == (True, False)
    assert "Command check of build: passed" in second
    walker.see(**ready)
    assert [it.commit for it in walker.delivered if isinstance(it, MergePull)] == [MERGED]
