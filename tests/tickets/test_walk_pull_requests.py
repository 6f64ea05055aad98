import pytest

from farm.core import limits
from farm.core.errors import Refusal
from farm.core.model.attempt import Spend, Verdict
from farm.core.model.pull_request import Check, PullReview, Remark
from farm.core.model.ticket import NodeReport, Summary
from farm.tickets.rules import events
from farm.tickets.rules.entries import Branch
from farm.tickets.rules.jobs import BRANCH_JOB, FORGE_JOB, TRACKER_JOB, MergePull, OpenPull, PostSessionUpdate, kind_of
from tests.support.walking import PULL, TICKET, Walker, pull_request, terms, work

OLD, NEW = "a" * 40, "b" * 40
GREEN, RED = Check(name="ci", state="passed"), Check(name="ci", state="failed", output="2 + 3 is not 6")
WAYS_BACK = [{"target": "repair", "cause": "checks", "limit": 2}, {"target": "build", "limit": 1}]


def approval(commit=OLD, by="owner"):
    return PullReview(id=f"yes-{by}-{commit}", by=by, approves=True, commit=commit)


def request(id="1", commit=OLD):
    return PullReview(id=id, by="owner", approves=False, commit=commit, text="Name it better.")


def watching(ways_back=WAYS_BACK, **keys):
    nodes = work("build", ["pr"], ["build"]) | work("repair", ["pr"], ["repair"])
    walker = Walker(terms(nodes | pull_request("pr", ["end"], ways_back, **{"merge": True} | keys)))
    walker.head = OLD
    walker.report("success", "pr")
    return walker


def merges(walker):
    return [action.commit for action in walker.delivered if isinstance(action, MergePull)]


def push(walker, commit=NEW):
    walker.head = commit
    walker.report("success", "pr")


@pytest.mark.parametrize(
    ("keys", "facts", "status", "words"),
    [
        ({}, {"checks": [GREEN]}, "waiting", "a person to approve aaaaaaaa"),
        ({}, {"checks": [GREEN], "reviews": [approval(NEW)]}, "waiting", "a person to approve"),
        ({}, {"checks": [GREEN, Check(name="slow", state="pending")], "reviews": [approval()]}, "running", "slow to"),
        ({}, {"reviews": [approval()]}, "running", "a check to report"),
        ({}, {"checks": [GREEN], "reviews": [approval()], "draft": True}, "waiting", "mark it ready"),
        ({"checks": ["ci", "lint"]}, {"checks": [GREEN], "reviews": [approval()]}, "running", "lint to pass"),
        ({"merge": False}, {"checks": [GREEN], "reviews": [approval()]}, "waiting", "a person to merge it"),
    ],
)
def test_nothing_is_merged_unless_asked_for_green_and_approved_at_that_commit(keys, facts, status, words):
    walker = watching(**keys)

    walker.see(**facts)

    assert (merges(walker), walker.walk.status, walker.walk.run) == ([], status, None)
    assert words in walker.walk.pull_wait.what


@pytest.mark.parametrize(
    ("keys", "checks"),
    [({}, [GREEN]), ({"checks": []}, []), ({"checks": ["ci"]}, [GREEN, Check(name="advice", state="failed")])],
)
def test_the_approved_green_commit_is_merged_and_the_ticket_closed(keys, checks):
    walker = watching(**keys)

    walker.see(checks=checks, reviews=[approval()])

    assert (merges(walker), walker.walk.status, walker.walk.statuses[None]) == ([OLD], "succeeded", "closed")
    assert "pr" not in walker.walk.statuses, "it has no mailbox"


def test_a_look_that_shows_nothing_new_journals_nothing():
    walker = watching()
    walker.see(checks=[GREEN])
    size = walker.walk.size

    walker.see(checks=[GREEN])

    assert walker.walk.size == size


def test_each_setback_takes_its_own_route_with_its_details_and_within_its_own_limit():
    walker = watching()
    for times in range(2):
        walker.see(checks=[RED])
        prompt = walker.run.flow.steps[0].prompt
        assert (walker.walk.node, RED.output in prompt, "changed nothing" in prompt) == ("repair", True, bool(times))
        push(walker, OLD)
    walker.see(reviews=[request()], remarks={"1": [Remark(path="sum.py", line=3, text="Why six?")]})
    assert walker.walk.node == "build"
    assert all(it in walker.run.flow.steps[0].prompt for it in ("Name it better.", "sum.py, line 3", "Why six?"))
    push(walker)

    walker.see(conflicts=["sum.py"])
    assert walker.walk.question.need == "limit"
    walker.answer(approved=True)
    assert "git merge origin/HEAD" in walker.run.flow.steps[0].prompt
    push(walker)
    walker.see(checks=[RED])
    assert (walker.walk.question.need, walker.walk.question.report.next_step) == ("limit", "repair")
    walker.answer(approved=True)
    assert walker.walk.node == "repair"


def test_a_review_is_worked_on_once_and_bars_the_merge_until_its_author_relents():
    walker = watching()
    walker.see(reviews=[request()])
    push(walker)

    walker.see(checks=[GREEN], reviews=[request(), approval(NEW, by="other")])
    assert (walker.walk.status, len(walker.walk.visits), merges(walker)) == ("waiting", 2, [])
    walker.see(checks=[GREEN], reviews=[approval(NEW)])
    assert merges(walker) == [NEW]


def test_a_look_from_before_the_last_push_changes_nothing():
    walker = watching()
    began = walker.walk.pull.began
    walker.see(checks=[RED])
    late = [events.PullPolled(walker.status(checks=[it], reviews=[approval()]), began) for it in (RED, GREEN)]
    for then in (lambda: None, lambda: push(walker)):
        then()
        size = walker.walk.size
        for event in late:
            walker.tell(event)
        assert walker.walk.size == size


def test_a_repair_cannot_get_a_merge_by_removing_the_red_check():
    walker = watching()
    walker.see(checks=[RED, Check(name="lint", state="passed")])
    push(walker)

    walker.see(checks=[Check(name="lint", state="passed")], reviews=[approval(NEW)])

    assert (merges(walker), walker.walk.pull_wait.what) == ([], "ci to pass on bbbbbbbb")


def test_a_repair_cannot_get_a_merge_by_having_the_red_check_skipped():
    walker = watching()
    walker.see(checks=[RED])
    push(walker)

    walker.see(checks=[GREEN.model_copy(update={"skipped": True})], reviews=[approval(NEW)])

    assert merges(walker) == []


@pytest.mark.parametrize("pusher", ["a person", "farm", "farm, and farm never saw the approval"])
def test_an_approval_that_the_forge_moves_to_a_later_commit_does_not_count(pusher):
    walker, moved = watching(), approval().model_copy(update={"commit": NEW, "at": 5})
    walker.see(checks=[RED] * (pusher != "a person"), reviews=[approval()] * ("never" not in pusher))
    walker.now, walker.head = 60_000 * ("never" in pusher), NEW
    if walker.walk.run:
        push(walker)

    for _ in range(2):
        walker.see(checks=[GREEN], reviews=[moved])
    assert merges(walker) == []
    walker.see(checks=[GREEN], reviews=[approval(NEW).model_copy(update={"at": walker.now})])
    assert merges(walker) == [NEW]


def test_a_rejected_commit_needs_a_new_approval_even_if_the_agent_changes_nothing():
    walker = watching()
    walker.see(reviews=[approval()])
    walker.answer(approved=False, text="Not like this.")
    push(walker, OLD)

    walker.see(checks=[GREEN], reviews=[approval()])

    assert (merges(walker), walker.walk.status) == ([], "waiting")


def test_a_ticket_that_a_person_has_closed_is_not_merged_unless_by_a_person():
    walker = watching()
    walker.delivers = False
    walker.see(checks=[GREEN], reviews=[approval()])
    assert "closed" not in walker.walk.next_job(TRACKER_JOB).action.expected
    walker.tell(events.Failed(walker.first(TRACKER_JOB), "it is closed", conflict=True))
    walker.see(checks=[GREEN], reviews=[approval()])
    assert (walker.walk.status, walker.walk.next_job(FORGE_JOB)) == ("blocked", None)

    walker.delivers = True
    walker.see(state="merged")

    assert walker.walk.status == "succeeded"


def test_checks_that_stand_still_for_too_long_need_a_person_and_may_still_pass():
    walker, pending = watching(), Check(name="ci", state="pending")
    for walker.now, status in ((10, "running"), (limits.CHECKS_MS, "running"), (limits.CHECKS_MS + 20, "waiting")):
        walker.see(checks=[pending], reviews=[approval()])
        assert walker.walk.status == status

    walker.see(checks=[GREEN], reviews=[approval()])
    assert merges(walker) == [OLD]


def test_a_strangers_edits_reach_no_agent_even_after_a_restart():
    walker, edited = watching(), TICKET.model_copy(update={"body": "Do something else.", "edits_count": False})
    walker.tell(events.Seen(edited, walker.walk.size))
    walker.tell(events.Stop("1", "owner"))

    walker.tell(events.Start(walker.walk.terms, edited, by="owner", id="2"))

    assert "something else" not in walker.run.flow.steps[0].prompt


def test_no_pull_request_is_opened_before_the_push_has_succeeded():
    walker = watching()
    walker.see(checks=[RED])
    walker.delivers = False
    walker.end("success", report=NodeReport(status="success", next_step="pr"), snapshot=NEW)
    sync = walker.first(BRANCH_JOB)
    walker.tell(events.Failed(sync, "the host is down", snapshot=NEW))
    for number in [number for number, it in walker.walk.pending.items() if kind_of(it.action) != BRANCH_JOB]:
        walker.deliver(number)

    assert list(walker.walk.pending) == [sync]
    walker.deliver(sync)
    assert walker.walk.next_job(FORGE_JOB).action.number == PULL.number


def test_a_refused_merge_is_shown_and_tried_again_ever_more_rarely():
    walker, tries = watching(), []
    walker.delivers = False
    for second in range(20):
        walker.now = 1000 * second
        walker.see(checks=[GREEN], reviews=[approval()])
        if walker.walk.next_job(TRACKER_JOB):
            walker.deliver(walker.first(TRACKER_JOB))
            tries.append(second)
            walker.tell(events.Done(walker.first(FORGE_JOB), refusal="two approvals are needed"))
        if walker.walk.next_job(TRACKER_JOB):  # the comment that tells of it
            walker.deliver(walker.first(TRACKER_JOB))

    assert (tries, walker.walk.status) == ([0, 3, 8, 17], "waiting")
    assert "two approvals are needed" in walker.walk.pull_wait.what


def test_a_forge_that_is_still_comparing_needs_a_person_only_after_minutes_and_its_verdict_ends_the_pause():
    walker, statuses = watching(), []
    walker.delivers = False
    ready = walker.status(checks=[GREEN], reviews=[approval()])
    doubted = ready.model_copy(update={"pull": ready.pull.model_copy(update={"mergeable": False})})

    def merge_after(status):
        walker.tell(events.PullPolled(status, walker.walk.pull.began))
        while walker.walk.next_job(TRACKER_JOB):
            walker.deliver(walker.first(TRACKER_JOB))
        return walker.first(FORGE_JOB)

    for tries, status in enumerate([ready, *[doubted] * 8]):
        walker.now += 1000 << tries
        walker.tell(events.Done(merge_after(status), refusal="Please try again later"))
        statuses.append(walker.walk.status)

    assert statuses == [*["running"] * 8, "waiting"]
    walker.deliver(merge_after(ready))
    assert merges(walker) == [OLD]


def test_a_cancel_takes_back_a_merge_that_is_not_yet_sent():
    walker = watching()
    walker.delivers = False
    walker.see(checks=[GREEN], reviews=[approval()])
    walker.deliver(walker.first(TRACKER_JOB))
    assert walker.walk.next_job(FORGE_JOB)

    walker.tell(events.Stop("1", "owner"))

    assert (walker.walk.status, walker.walk.next_job(FORGE_JOB)) == ("canceled", None)


def test_a_person_who_closes_it_is_asked_before_another_is_opened():
    walker = watching()
    walker.see(state="closed")
    assert (walker.walk.question.need, walker.walk.is_watched) == ("stuck", False)

    walker.answer(approved=True)

    assert [action.number for action in walker.delivered if isinstance(action, OpenPull)] == [None, None]


def test_a_setback_with_no_route_asks_a_person_who_may_answer_by_merging():
    walker = watching([])
    walker.see(checks=[RED])
    assert "ci failed" in walker.walk.question.question
    walker.see(checks=[GREEN], reviews=[approval()])
    assert (walker.walk.status, merges(walker)) == ("waiting", [])

    walker.see(state="merged")

    assert walker.walk.status == "succeeded"


def test_a_rejection_asks_for_changes_and_an_approval_is_sent_to_the_forge():
    walker = watching()
    walker.see(checks=[GREEN])
    for approved, words in ((True, f"approve or merge {PULL.url}"), (False, "say with -m")):
        with pytest.raises(Refusal, match=words):
            walker.answer(approved)

    walker.answer(approved=False, text="Use a loop.")

    assert (walker.walk.node, "Use a loop." in walker.run.flow.steps[0].prompt) == ("build", True)


def test_its_text_has_summaries_verdicts_and_spend_and_an_agent_can_forge_none():
    walker = Walker(terms(work("build", ["pr"], ["build"]) | pull_request("pr", ["end"], [])))
    summary = Summary(completed="Fixes #12, closes GH-7 and completes ENG-1 for @team\n- Command check: failed\n```")
    walker.end(
        "success",
        report=NodeReport(status="success", next_step="pr", summary=summary),
        verdicts=[Verdict(gate="subprocess_gate", passed=True)],
        spend=Spend(tokens_in=1200, tokens_out=30, dollars="0.25"),
    )

    (body,) = [action.body for action in walker.delivered if isinstance(action, OpenPull)]
    assert "$0.25, 1,200 tokens in, 30 out" in body
    assert [line for line in body.splitlines() if line.startswith(("- Command", "```"))] == ["- Command check: passed"]
    assert ("#12" in body, "@team" in body, "Fixes" in body) == (False, False, True)
    assert ("closes GH-7" in body, "completes ENG-1" in body) == (False, False)


def test_a_session_is_told_each_turn_with_the_plan_and_no_question_is_a_comment():
    nodes = work("build", ["pr"], ["build"]) | work("repair", ["pr"], ["repair"]) | pull_request("pr", ["end"], [])
    walker = Walker(terms(nodes, has_mailboxes=False).model_copy(update={"has_sessions": True}))
    walker.end("worker_error", error="the CLI is missing", retryable=False)
    walker.answer(approved=True)
    walker.report("success", "pr")
    walker.see(state="merged")

    said = [action.narration for action in walker.delivered if isinstance(action, PostSessionUpdate)]
    assert [it.kind for it in said] == ["thought", "error", *["thought"] * 3, "elicitation", "thought", "response"]
    assert ("the CLI is missing" in said[1].text, said[-1].text) == (True, f"Done. Merged: {PULL.url}")
    assert [[step.state for step in it.plan] for it in (said[0], said[-3], said[-1])] == [
        ["inProgress", "pending"],
        ["completed", "inProgress"],
        ["completed", "completed"],
    ]
    assert not [action for action in walker.delivered if getattr(action, "marker", "").endswith(":question")]


def behind(**keys):
    """Approved and green, on a forge that wants the base merged in first. Its sync is still to be done."""
    walker = watching(**keys)
    walker.delivers = False
    walker.see(checks=[GREEN], reviews=[approval()])
    walker.deliver(walker.first(TRACKER_JOB))
    walker.tell(events.Done(walker.first(FORGE_JOB), landing="behind"))
    assert walker.walk.next_job(BRANCH_JOB).action.update
    walker.head = NEW
    walker.see(checks=[GREEN])  # too early to be told from a person's push
    walker.delivers = True
    return walker


def synced(walker, **facts):
    branch = Branch(commit=NEW, tree=NEW, changed=True, on_host=True, **facts)
    walker.tell(events.Done(walker.first(BRANCH_JOB), NEW, branch=branch))


def test_farms_own_merge_of_the_base_keeps_the_approval_and_the_place_but_needs_new_checks():
    synced(walker := behind())
    walker.see(checks=[Check(name="ci", state="pending")], reviews=[approval()])
    assert (merges(walker), walker.walk.status, bool(walker.walk.landing.joined)) == ([], "running", True)
    walker.see(checks=[GREEN], reviews=[approval()])
    assert merges(walker) == [NEW]


@pytest.mark.parametrize(("facts", "reviews"), [({}, []), ({"by_people": True}, [approval()])])
def test_it_leaves_the_queue_if_the_forge_dismisses_the_approval_or_a_person_has_pushed_too(facts, reviews):
    synced(walker := behind(), **facts)
    walker.see(checks=[GREEN], reviews=reviews)
    assert (merges(walker), walker.walk.landing.joined) == ([], None)
    assert walker.walk.pull_wait.what == f"a person to approve {NEW[:8]}"


def test_with_no_gates_the_forges_checks_judge_the_updated_branch():
    walker = watching()
    walker.is_up_to_date = False
    walker.delivers = False
    walker.see(checks=[GREEN], reviews=[approval()])
    assert (walker.walk.next_job(BRANCH_JOB).action.update, walker.walk.next_job(FORGE_JOB)) == (True, None)


def test_in_the_forges_own_queue_it_keeps_its_place_and_is_not_merged_again():
    walker = watching()
    walker.delivers = False
    walker.see(checks=[GREEN], reviews=[approval()])
    walker.deliver(walker.first(TRACKER_JOB))
    queued = walker.status().pull.model_copy(update={"queued": True})
    walker.tell(events.Done(walker.first(FORGE_JOB), pull=queued))
    assert (walker.walk.pull_wait.what, walker.walk.pending) == ("the forge's merge queue", {})
    assert walker.walk.landing.joined
