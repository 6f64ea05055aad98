"""The pure rules of the landing queue, for many tickets at once."""

from dataclasses import replace
from itertools import combinations

import pytest

from farm.core import limits
from farm.tickets.rules import events, landing
from tests.support.landing import TERMS, Repository


def queued(*keys, **pairs):
    """All have been worked on, beside each other, and have joined in this order."""
    repository = Repository(**pairs)
    repository.push("first")
    repository.start(*keys)
    repository.do_jobs()
    repository.push("since")
    for key in keys:
        end(repository, key)
    return repository


def end(repository, key):
    repository.end(repository.walks[key].run)
    repository.do_jobs()


def under_test(repository):
    runs = (it for id, it in repository.runs.items() if it[1].checks and id not in repository.canceled)
    return {key: "".join(sorted(repository.trees[start.snapshot] - {"first", "since"})) for key, start in runs}


def test_all_are_tested_side_by_side_and_once_and_land_in_order():
    repository = queued(*"abc")
    assert under_test(repository) == {"a": "a", "b": "ab", "c": "abc"}
    for key in "cb":
        end(repository, key)
    assert (repository.landed, landing.awaited(repository.walks["c"])) == ([], "its turn to be merged")

    end(repository, "a")

    assert (repository.landed, len(repository.tested), repository.runs) == (list("abc"), 3, {})
    assert {it.ending for it in repository.walks.values()} == {"succeeded"}


def test_one_that_fails_is_passed_over_and_goes_back_only_once_those_ahead_have_landed():
    repository = queued(*"abc", clashes=["ab"])
    end(repository, "b")
    assert landing.awaited(repository.walks["b"]) == "the changes ahead, with which it fails its gates"
    end(repository, "c")  # its run was canceled
    assert under_test(repository) == {"a": "a", "c": "ac"}

    end(repository, "a")

    _, visit = repository.runs[repository.walks["b"].run]
    assert ("a" in repository.trees[visit.snapshot], "a+b" in visit.flow.steps[0].prompt) == (True, True)
    end(repository, "c")
    assert repository.landed == ["a", "c"]


@pytest.mark.parametrize("kind", ["clashes", "conflicts"])
def test_no_agent_is_paid_for_a_clash_with_a_change_that_never_lands(kind):
    repository = queued(*"ab", **{kind: ["ab"]})
    if kind == "clashes":
        end(repository, "b")

    repository.tell("a", events.Stop("stop", "owner"))
    while repository.step():
        pass

    assert (repository.landed, len(repository.walks["b"].visits)) == (["b"], 1)


def test_a_persons_push_has_all_tested_anew():
    repository = queued(*"ab")
    end(repository, "b")
    repository.push("p")
    end(repository, "a")
    assert (repository.landed, under_test(repository)) == ([], {"a": "ap", "b": "abp"})


def test_one_that_the_host_refuses_holds_up_nobody_and_lands_by_itself_once_that_is_mended():
    repository = queued(*"ab")
    repository.refusing.add("a")
    while repository.step():
        pass
    refused = repository.walks["a"]
    assert (repository.landed, refused.status) == (["b"], "waiting")
    assert "a hook says no" in landing.awaited(refused)

    repository.refusing.clear()
    while repository.step():
        pass
    assert repository.landed == ["b", "a"]


def test_a_ticket_with_no_agents_files_gets_none_from_those_ahead_until_they_have_landed():
    repository = Repository()
    repository.start(*"ab")
    repository.do_jobs()
    repository.push("since")
    end(repository, "a")
    repository.end(repository.walks["b"].run)
    repository.walks["a"].touched, repository.walks["b"].touched = True, False
    repository.do_jobs()
    assert under_test(repository) == {"a": "a"}
    end(repository, "a")
    assert under_test(repository) == {"b": "ab"}


def test_a_base_that_people_have_mended_meanwhile_sends_nobody_back():
    repository = queued("a", clashes=[("a", "since")])
    repository.push("a+since")
    while repository.step():
        pass
    assert (repository.landed, len(repository.walks["a"].visits)) == (["a"], 1)


def test_a_ticket_whose_tracker_stays_away_holds_up_nobody():
    repository = queued(*"ab")
    repository.end(repository.walks["a"].run)
    repository.refusing.add("a")
    repository.now += limits.OVERDUE_MS
    repository.tell("a", events.Failed(min(repository.walks["a"].pending), "it is down"))
    assert landing.awaited(repository.walks["a"]) == "the tracker: it is down"
    while repository.step():
        pass
    assert repository.landed == ["b"]


@pytest.mark.parametrize(("approved", "ending"), [(True, "succeeded"), (False, "failed")])
def test_commits_that_come_after_an_approval_need_their_own(approved, ending):
    repository, nodes = Repository(), TERMS.workflow.nodes
    repository.start("a", terms=with_work(nodes["work"].model_copy(update={"type": "hitl"})))
    repository.do_jobs()
    end(repository, "a")
    repository.tell("a", events.Answer("first", "owner", "", True))
    walk = repository.walks["a"]
    files = repository.id_of({"a", "theirs"})
    theirs = walk.branch.model_copy(update={"commit": files, "tree": files, "by_people": True, "joined": True})
    repository.tell("a", events.Done(walk.sync, files, branch=theirs))
    while repository.step():
        pass
    assert (repository.landed, "pushed to the branch since" in walk.question.question) == ([], True)

    repository.tell("a", events.Answer("second", "owner", "", approved))
    while repository.step():
        pass
    assert (repository.landed, walk.ending) == (["a"] * approved, ending)


def test_a_restart_past_a_changed_gate_merges_only_if_a_person_says_so():
    repository = queued("a")
    repository.tell("a", events.Stop("stop", "owner"))
    end(repository, "a")
    walk = repository.walks["a"]
    walk.checks.passed.append(replace(walk.checks.passed[0], node="land"))  # as another node's, which is unchanged
    changed = with_work(TERMS.workflow.nodes["work"].model_copy(update={"description": "other"}))
    repository.tell("a", events.Start(changed, walk.ticket, by="owner", id="again", node="land"))
    repository.do_jobs()
    assert "The checks of work have changed" in walk.question.question

    repository.tell("a", events.Answer("yes", "owner", "", True))
    while repository.step():
        pass
    assert repository.landed == ["a"]


def with_work(node):
    workflow = TERMS.workflow.model_copy(update={"nodes": TERMS.workflow.nodes | {"work": node}})
    return TERMS.model_copy(update={"workflow": workflow})


def test_only_so_many_are_tested_at_once(monkeypatch):
    monkeypatch.setattr(limits, "LANDING_CANDIDATES", 2)
    repository = queued(*"abc")
    assert list(under_test(repository)) == ["a", "b"]
    end(repository, "a")
    assert under_test(repository) == {"b": "ab", "c": "abc"}


@pytest.mark.parametrize("seed", range(30))
def test_the_base_moves_only_to_trees_that_have_passed_and_no_ticket_starves(seed):
    repository, keys = Repository(seed), list("abcdefg")
    random, pairs = repository.random, list(combinations(keys, 2))
    repository.clashes, repository.conflicts = random.sample(pairs, 4), random.sample(pairs, 2)
    repository.start(*keys)
    canceled = set()
    for number in range(400):
        chance, key = random.random(), random.choice(keys)
        if chance < 0.02:
            repository.push(f"person-{number}")
        elif chance < 0.03:
            repository.restart()
        elif chance < 0.035 and key not in repository.landed:
            canceled.add(key)
            repository.tell(key, events.Stop(f"stop-{number}", "owner"))
        elif chance < 0.05:
            repository.refusing ^= {key}
        else:
            repository.step()
        assert not repository.unmended([*repository.clashes, *repository.conflicts], repository.trees[repository.base])

    repository.refusing.clear()
    assert any(not repository.step() for _ in range(2000))

    assert sorted(repository.landed) == sorted(set(keys) - canceled)
    endings = {key: "canceled" if key in canceled else "succeeded" for key in keys}
    assert {key: it.ending for key, it in repository.walks.items()} == endings
