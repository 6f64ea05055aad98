"""What a walk does about writes that are refused or keep failing, and about answers that come too late."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from farm.adapters.trackers.tracker import TrackerError
from farm.core.errors import Refusal
from farm.core.limits import CHECKS_MS, OVERDUE_MS
from farm.core.model.pull_request import Check, PullReview
from farm.core.model.signals import Signal
from farm.tickets.notices import notice_for
from farm.tickets.rules import entries, events
from farm.tickets.rules.jobs import BRANCH_JOB, FORGE_JOB, TRACKER_JOB, Comment
from farm.tickets.sync.pull_request_poller import PullRequestPoller
from farm.tickets.sync.signal_rules import Decline, to_a_live_walk
from tests.support.walking import BASE, TICKET, Walker, pull_request, terms, work

ONE, TWO = "1" * 40, "2" * 40
PAIR = work("build", ["check"], ["build"]) | work("check", ["end"], ["build"])
PROPOSING = work("build", ["pr"], ["build"]) | pull_request("pr", ["end"], ["build"], merge=True)


def notices(walker, event):
    first = len(walker.journal)
    walker.tell(event)
    found = (notice_for(walker.walk, seq, it) for seq, it in enumerate(walker.journal[first:], first))
    return [(it.event, it.detail) for it in found if it]


def drain(walker):
    walker.delivers = True
    walker.tell(events.Done(number=-1))


def by_hand(nodes):
    walker = Walker(terms(nodes))
    walker.delivers = False
    return walker


def test_a_report_that_the_tracker_refuses_reaches_the_next_agent_and_a_person_before_the_ticket_closes():
    walker = by_hand(PAIR)
    walker.report("success", "check")
    walker.tell(events.Done(walker.first(TRACKER_JOB), refusal="the issue is locked"))
    drain(walker)
    assert "comment on the sub-ticket for build: the issue is locked" in walker.run.flow.steps[0].prompt

    walker.report("success", "end")

    assert (walker.walk.question.need, walker.walk.statuses[None]) == ("closing", "in_progress")
    assert "the issue is locked" in walker.walk.question.text
    walker.answer(True)
    assert walker.walk.status == "succeeded"


def test_a_refusal_that_a_later_write_has_made_good_troubles_nobody():
    walker = Walker(terms(work("a", ["end"], ["a"], task_config={"assignee": "ann"})), deliver=False)
    assigning = next(number for number, it in walker.walk.pending.items() if it.action.kind == "assign")
    walker.tell(events.Done(assigning, refusal="no such user"))
    drain(walker)
    walker.report("failure", "a")

    assert "no such user" not in walker.run.flow.steps[0].prompt
    walker.report("success", "end")
    assert walker.walk.status == "succeeded"


def test_a_push_that_is_refused_after_a_cancel_has_a_notice():
    walker = by_hand(PAIR)
    walker.tell(events.Stop("1", "owner"))
    walker.end("canceled", snapshot=ONE)

    told = notices(walker, events.Failed(walker.first(BRANCH_JOB), "too large", snapshot=ONE, refused=True))

    assert told == [("ticket_write_failed", "shop-1 (Mend the sum): too large")]


@pytest.mark.parametrize(("nodes", "target"), [(work("a", ["end"], ["a"]), "end"), (PROPOSING, "pr")])
def test_a_host_that_stays_down_is_brought_to_a_person_and_the_walk_goes_on_when_it_is_back(nodes, target):
    walker = by_hand(nodes)
    walker.report("success", target, snapshot=ONE)
    down = events.Failed(walker.first(BRANCH_JOB), "cannot push: no route to host", snapshot=ONE)
    assert (notices(walker, down), walker.walk.status) == ([], "running")

    walker.now += OVERDUE_MS

    assert [event for event, _ in notices(walker, down)] == ["ticket_write_failed", "ticket_waiting"]
    assert notices(walker, down) == []
    drain(walker)
    assert walker.walk.phase == ("ended" if target == "end" else "watching")


def test_a_merge_that_the_forge_refuses_twice_reaches_the_tracker_a_notice_and_the_next_agent():
    walker, told = Walker(terms(PROPOSING)), []
    walker.report("success", "pr")
    walker.delivers = False
    for _ in range(2):
        walker.now += 60_000
        walker.see(
            checks=[Check(name="ci", state="passed")],
            reviews=[PullReview(id="1", by="ann", approves=True, commit=BASE)],
        )
        walker.deliver(walker.first(TRACKER_JOB))
        told += notices(walker, events.Done(walker.first(FORGE_JOB), refusal="commits must be signed"))

    assert ["commits must be signed" in detail for _, detail in told] == [True]
    drain(walker)
    assert [it for it in walker.delivered if isinstance(it, Comment) and "commits must be signed" in it.text]
    walker.answer(False, "Mend that.")
    assert "commits must be signed" in walker.run.flow.steps[0].prompt


@pytest.mark.parametrize("look", [lambda *_: None, TrackerError("no route to host")], ids=["lags", "is down"])
def test_a_forge_that_shows_nothing_for_too_long_is_brought_to_a_person(look):
    walker, told = Walker(terms(PROPOSING)), []
    walker.report("success", "pr")
    walker.now += CHECKS_MS

    walks = SimpleNamespace(
        all=lambda: [walker.walk], get=lambda _: walker.walk, apply=lambda _, event: told.extend(notices(walker, event))
    )
    trackers = SimpleNamespace(of=lambda _: SimpleNamespace(watch_seconds=0))
    poller = PullRequestPoller(walks, trackers, Mock(look=Mock(side_effect=look), stamps=lambda _: {}), Mock())
    poller.poll("shop")
    poller.poll("shop")

    assert (walker.walk.status, ["which is overdue" in detail for _, detail in told]) == ("waiting", [True])
    walker.see(checks=[Check(name="ci", state="pending")])
    assert walker.walk.status == "running"


def test_with_no_change_no_pull_request_is_opened_and_no_branch_named():
    walker = Walker(terms(PROPOSING), changes=False)
    walker.report("success", "pr")
    assert walker.walk.question.text == "Nothing has changed, so there is no pull request to open. Look again?"


def test_a_journal_that_says_succeeded_ahead_of_the_push_is_not_believed():
    walker = by_hand(work("a", ["end"], ["a"]))
    walker.report("success", "end", snapshot=ONE)
    walker.walk.apply(entries.WalkEnded(at=1, ending="succeeded"))
    assert walker.walk.status == "running"
    walker.deliver(walker.first(BRANCH_JOB))
    assert walker.walk.status == "succeeded"


def test_a_request_for_changes_is_for_one_head_of_the_pull_request():
    walker, seen = Walker(terms(PROPOSING)), []
    walker.report("success", "pr")
    for walker.head in (BASE, BASE, TWO, BASE):
        walker.see()
        seen.append(walker.walk.open_question.id)

    assert (seen[0] == seen[1], len(set(seen))) == (True, 3)
    with pytest.raises(Refusal, match="the question has changed"):
        walker.answer(False, "Shorter.", seen[0])
    walker.answer(False, "Shorter.", seen[-1])
    assert walker.walk.node == "build"


def test_a_verdict_in_a_session_counts_only_for_a_question_that_was_open_when_it_was_written():
    def response(at):
        signal = Signal(kind="prompt", id="1", key=TICKET.key, at=at, trusted=True, text="approve")
        return to_a_live_walk(signal, events.Tell("1", "ann", signal.text), TICKET, walker.walk)

    walker = Walker(terms(work("a", ["end"], ["a"], "hitl")))
    before = walker.now
    walker.report("success", "end")
    assert isinstance(response(before), Decline)
    answer = response(written := walker.now).event

    walker.delivers = False
    walker.tell(events.Pushed(walker.walk.size))
    for _ in ("while the push is being taken in", "after that"):
        with pytest.raises(Refusal, match="the question has changed"):
            walker.tell(answer)
        drain(walker)
    assert isinstance(response(written), Decline)
    walker.tell(response(walker.now).event)
    assert walker.walk.status == "succeeded"


def test_a_push_of_farms_own_during_a_look_at_the_branch_does_not_pass_for_a_persons():
    walker = Walker(terms(work("a", ["end"], [{"target": "a", "limit": 1}], "hitl")))
    walker.report("failure", "a")
    walker.answer(True)
    walker.report("failure", "a")
    began, walker.delivers = walker.walk.size, False
    walker.answer(True)  # which brings a sync, and a question about the limit

    walker.tell(events.Pushed(began))
    assert (walker.walk.question.need, walker.walk.branch_moved) == ("limit", False)
    walker.tell(events.Pushed(walker.walk.size))
    assert walker.walk.branch_moved
